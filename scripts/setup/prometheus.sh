#!/usr/bin/env bash
# Prometheus and promtool, from Debian. They are unpacked, since installing them starts a service.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

folder=$TEST_TOOLS_DIR/prometheus
if [[ -x $folder/prometheus && -x $folder/promtool ]]; then
    exit
fi
command -v apt-get >/dev/null || die "please put the programs prometheus and promtool in $folder"

echo "Installing Prometheus in $folder"
((EUID != 0)) || apt-get update -qq
packages=(prometheus)
# A package of its own from Debian 13 on.
[[ -z $(apt-cache madison promtool) ]] || packages+=(promtool)

rm -rf "$folder"
mkdir -p "$folder/unpacked"
cd "$folder/unpacked"
apt-get download -qq -o APT::Sandbox::User=root "${packages[@]}"
for package in ./*.deb; do
    dpkg-deb --extract "$package" .
done
mv usr/bin/{prometheus,promtool} "$folder"
rm -rf "$folder/unpacked"
