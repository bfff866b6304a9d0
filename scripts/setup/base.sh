#!/usr/bin/env bash
# The programs that the harness itself runs.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_programs curl openssl mount ip:iproute2 unshare:util-linux wipefs:util-linux script:bsdutils
