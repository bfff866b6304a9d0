#!/usr/bin/env bash
# simplyblock's control plane, whose clients the tests drive. tests/src/sbctl.rs names the same releases.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

for release in 26.3.2.1 26.4.0b2; do
    need_venv "sbctl-$release" "sbctl==$release"
done
