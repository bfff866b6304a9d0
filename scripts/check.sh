#!/usr/bin/env bash
# Runs the tests that need nothing from `make setup`.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

# Parts of the names of all others.
needs_tools=(
    '[cluster]' '[guest' cluster:: guest:: kernels::
    install:: rendering:: stand_ins:: variants::
    oracle:: rollback::the_release real_clients::sbctl promtool_tests spdk_tools::
    every_eligible_whole_disk_is_taken
    nothing_changes_while_this_node_has_an_spdk_pod
    twenty_handovers_under_load_fail_no_call_and_run_none_twice
)

# These tests spend most of their time waiting, unless a real SPDK spins.
if [[ -z ${SPDK_TGT:-} ]]; then
    export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$((3 * $(nproc)))}
fi

# With no tools in sight, a test that is missing from that list fails, and says what it needs.
TEST_TOOLS_DIR=/nonexistent scripts/test.sh -- "${needs_tools[@]/#/--skip=}"
