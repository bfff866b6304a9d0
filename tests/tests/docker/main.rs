//! The .deb with `--runtime docker`, in a guest with a real dockerd and NVMe drives.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod fabrics;
mod life;
mod migration;
mod outages;
mod peers;
mod worker;

use std::process::ExitCode;

use spdk_agent_tests::{Suite, scenarios};

fn main() -> ExitCode {
    Suite::from_args()
        .in_sequence(
            "guest with dockerd",
            worker::Worker::boot,
            scenarios![
                outages::without_dockerd_the_agent_serves_and_says_what_is_missing,
                life::the_slot_is_sized_and_gets_its_hugepages,
                life::a_refused_start_names_the_cause_and_leaves_no_container,
                life::a_node_is_added,
                outages::a_frozen_dockerd_stops_neither_calls_nor_an_upgrade,
                outages::calls_go_on_while_dockerd_restarts,
                life::a_node_is_restarted_by_starts_that_join,
                life::a_crash_is_seen_and_the_node_is_shut_down,
                migration::simplyblocks_containers_are_served_until_the_next_start,
                fabrics::a_subsystem_is_connected_and_disconnected_unless_in_use,
            ],
        )
        .finish()
}
