//! A whole worker: an emulated host with systemd, a kubelet and NVMe drives, which runs our image.
//!
//! The scenarios are one worker's life, so each starts where the last one ended.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod charts;
mod guards;
mod instance;
mod kubelet;
mod network;
mod node_api;
mod operator;
mod packages;
mod pods;
mod root_disk;
mod worker;

use std::process::ExitCode;

use spdk_agent_tests::{Scenario, Suite, scenarios};

use crate::worker::Worker;

const SCENARIOS: &[Scenario<fn(&mut Worker)>] = scenarios![
    operator::the_daemonset_gets_ready_on_an_unprepared_host,
    guards::configure_leaves_out_the_drives_that_the_host_uses,
    guards::the_node_api_refuses_them,
    kubelet::one_that_does_not_come_back_gets_its_old_settings,
    operator::an_instance_starts_and_holds_its_drives,
    kubelet::the_instance_has_cpus_of_its_own,
    operator::a_roll_out_cuts_no_call,
    operator::doctor_works_in_the_pod,
    operator::the_agent_stays_small_and_leaves_no_host_view_pod,
    operator::a_kill_frees_the_drives,
    charts::an_older_chart_of_simplyblock_gets_ready,
    packages::a_failed_installation_is_quoted,
    packages::an_instance_starts_after_the_installation,
    charts::our_own_chart_claims_drives_and_runs_its_controller,
    guards::without_a_view_of_the_host_the_agent_changes_no_drive,
];

fn main() -> ExitCode {
    Suite::from_args().in_sequence("guest with a kubelet", Worker::boot, SCENARIOS).finish()
}
