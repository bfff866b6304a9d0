//! The node API in a cluster: the control plane's orders, and starts that meet drive operations.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod clients;
mod starts;

use std::process::ExitCode;

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{Suite, scenarios};

fn main() -> ExitCode {
    Suite::from_args()
        .side_by_side(
            "cluster",
            Cluster::enter,
            scenarios![
                clients::stable,
                clients::beta,
                clients::both_with_mutual_tls,
                starts::a_wipe_and_a_start_of_its_slot_exclude_each_other,
                starts::partitioning_and_a_restart_of_the_exporter_exclude_each_other,
                starts::an_added_drive_is_cleared_unless_it_has_become_anothers,
                starts::a_start_takes_no_new_drive_with_someone_elses_data,
            ],
        )
        .finish()
}
