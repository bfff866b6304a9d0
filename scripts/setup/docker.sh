#!/usr/bin/env bash
# dockerd for a guest. Unpacked, since installing it may replace the machine's own Docker.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

# qemu.sh and kubelet.sh say why it cannot run here. The latter installs containerd and runc.
[[ $(uname -m) == x86_64 && $EUID == 0 ]] && grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release || exit 0

folder=$TEST_TOOLS_DIR/docker
[[ ! -x $folder/dockerd ]] || exit 0

echo "Installing dockerd in $folder"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
apt-get update -qq
(cd "$scratch" && apt-get download -qq -o APT::Sandbox::User=root docker.io)
dpkg-deb --extract "$scratch"/*.deb "$scratch/root"
mkdir -p "$folder"
# In two steps, so that an interrupted install is done again.
cp "$scratch/root/usr/sbin/dockerd" "$folder/draft"
mv "$folder/draft" "$folder/dockerd"
