#!/usr/bin/env bash
# LVM, vdoformat and XFS's tools for a guest, with their libraries. They are Debian 13's, since 12's LVM knows no dm-vdo.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

# qemu.sh says why a guest cannot run here.
[[ $(uname -m) == x86_64 ]] && grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release || exit 0

packages=(lvm2 vdo xfsprogs)
folder=$TEST_TOOLS_DIR/lvm
# Written last, so that an interrupted or outdated install is done again.
stamp=$folder/packages
[[ ! -f $stamp || $(<"$stamp") != "${packages[*]}" ]] || exit 0

echo "Installing ${packages[*]} in $folder"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch"/{lists/partial,archives/partial,sources,root}
touch "$scratch/status"
# shellcheck disable=SC2016 # apt fills it in.
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$scratch/list"
# An apt of its own, to which nothing is installed. The machine's packages and lists stay as they are.
apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::State::Status=$scratch/status"
    -o "Dir::Cache=$scratch" -o "Dir::Etc::SourceList=$scratch/list" -o "Dir::Etc::SourceParts=$scratch/sources"
    -o APT::Sandbox::User=root -o Debug::NoLocking=true -o Acquire::Languages=none)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends "${packages[@]}"
for package in "$scratch"/archives/*.deb; do
    dpkg-deb --extract "$package" "$scratch/root"
done

rm -rf "$folder"
mkdir -p "$folder"
libraries=$scratch/root/usr/lib/x86_64-linux-gnu
for program in sbin/lvm bin/vdoformat sbin/mkfs.xfs sbin/xfs_growfs; do
    cp "$scratch/root/usr/$program" "$folder"
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --list "$folder/${program#*/}" |
        grep -o "$libraries/[^ ]*" | sort -u | xargs cp --target-directory "$folder"
done
echo "${packages[*]}" >"$stamp"
