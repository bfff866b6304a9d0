#!/usr/bin/env bash
# What builds the agent's udev feature, packs it, and checks its units.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_programs pkg-config dpkg-deb:dpkg dpkg-shlibdeps:dpkg-dev strip:binutils systemd-analyze:systemd
pkg-config --exists libudev || apt_install libudev-dev
