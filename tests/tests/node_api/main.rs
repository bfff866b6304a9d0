//! The node API, through HTTP and through simplyblock's own clients.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod access;
mod config;
mod drives;
mod guest;
mod handover;
mod inventory;
mod openapi;
mod orders;
mod requests;
mod rig;
mod starts;
mod threads;

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{Sandbox, scenarios};

#[test]
fn in_a_cluster() {
    Cluster::start(&Sandbox::enter()).scenarios(scenarios![
        orders::stable,
        orders::beta,
        orders::both_with_mutual_tls,
        starts::a_wipe_and_a_start_of_its_slot_exclude_each_other,
        starts::partitioning_and_a_restart_of_the_exporter_exclude_each_other,
        starts::an_added_drive_is_cleared_unless_it_has_become_anothers,
        starts::a_start_takes_no_new_drive_with_someone_elses_data,
    ]);
}
