#!/usr/bin/env bash
# Packs a binary as a .deb and a tarball. Usage: dist.sh BINARY FOLDER
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

(($# == 2)) || die "usage: $0 BINARY FOLDER"
binary=$(realpath "$1")
output=$(realpath --canonicalize-missing "$2")
need_programs dpkg-deb:dpkg dpkg-shlibdeps:dpkg-dev strip:binutils

version=$("$binary" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root
share=$root/usr/share
umask 022

install -D --strip "$binary" "$root/usr/bin/spdk-agent"
install -D -m 644 -t "$root/usr/lib/systemd/system" systemd/*.service
install -D -m 600 -t "$root/etc/spdk-agent" systemd/config.toml
install -D -m 644 -t "$share/doc/spdk-agent" README.md
install -D -m 644 -t "$share/doc/spdk-agent/docs" docs/*
install -D -m 644 -t "$share/doc/spdk-agent/monitoring" monitoring/*.*

mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
"$binary" man-pages "$share/man/man1"
gzip -9n "$share"/man/man1/*
"$binary" completions bash >"$share/bash-completion/completions/spdk-agent"
"$binary" completions zsh >"$share/zsh/vendor-completions/_spdk-agent"
"$binary" completions fish >"$share/fish/vendor_completions.d/spdk-agent.fish"

mkdir -p "$output"
name=spdk-agent-$version-linux-$architecture
# Unpacking an upgrade must not overwrite the settings.
tar -C "$root" --owner=0 --group=0 --transform "s|^|$name/|;s|config.toml$|&.example|" -czf "$output/$name.tar.gz" etc usr

# dpkg-shlibdeps insists on a source package's control file.
install -D /dev/null "$scratch/debian/control"
libraries=$(cd "$scratch" && dpkg-shlibdeps -O "$root/usr/bin/spdk-agent" 2>/dev/null)
install -D -t "$root/DEBIAN" systemd/debian/*
echo /etc/spdk-agent/config.toml >"$root/DEBIAN/conffiles"
cat >"$root/DEBIAN/control" <<CONTROL
Package: spdk-agent
Version: $version
Architecture: $architecture
Maintainer: The spdk-agent maintainers
Section: admin
Priority: optional
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: ${libraries#shlibs:Depends=}, util-linux
Recommends: kmod, nvme-cli
Suggests: lvm2 (>= 2.03.24), vdo (>= 8.2), e2fsprogs, xfsprogs
Description: Node agent for SPDK storage workers
 Fronts SPDK's JSON-RPC socket over HTTP(S), probes the kernel, and manages
 NVMe drives and config slots.
CONTROL
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$output/spdk-agent_${version}_$architecture.deb" >/dev/null
ls "$output"/spdk-agent[-_]"$version"[-_]*
