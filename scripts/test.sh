#!/usr/bin/env bash
# Runs the workspace's tests. Arguments go to `cargo test`.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

options=(--workspace --all-features --locked)

# Every end-to-end test creates a network namespace. Without root that takes a
# user namespace, which a process cannot enter once it has threads.
if ((EUID != 0)); then
    unshare --map-root-user --net true ||
        die "the end-to-end tests CANNOT RUN here: they need root or unprivileged user namespaces"
    options+=(--config "target.'cfg(unix)'.runner = ['unshare', '--map-root-user']")
fi

# A real SPDK spins a core.
if [[ -n ${SPDK_TGT:-} ]]; then
    export RUST_TEST_THREADS=${RUST_TEST_THREADS:-1}
fi

# `cargo test` does not build a binary for another package's tests.
cargo build --workspace --all-features --locked
log=$(mktemp)
trap 'rm -f "$log"' EXIT
cargo test "${options[@]}" "$@" | tee "$log"
# Cargo itself passes when a filter has a typo.
grep -Eq '^running [1-9]|: test$' "$log" || die "no test matches: $*"
