//! simplyblock's control plane itself, against the agent under our chart, in its DaemonSet and with Docker.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod docker_starts;
mod evidence;
mod interruptions;
mod life;
mod plane;
mod runtime;
mod site;
mod two_clusters;

use std::process::ExitCode;

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{Suite, scenarios};

fn main() -> ExitCode {
    Suite::from_args()
        .side_by_side(
            "cluster",
            cluster_for_both_modes,
            // The longest first.
            scenarios![
                interruptions::an_add_recovers_from_killed_agents_under_our_chart,
                interruptions::an_add_recovers_from_killed_agents_in_the_daemon_set,
                two_clusters::each_tenant_adds_restarts_and_removes_its_node,
                two_clusters::a_second_cluster_waits_until_the_first_has_left,
                life::one_slot_under_our_chart,
                life::one_slot_in_the_daemon_set,
                life::two_slots_under_our_chart,
                life::two_slots_in_the_daemon_set,
                life::two_slots_under_docker,
                interruptions::an_add_goes_on_through_roll_outs_of_the_daemon_set,
                interruptions::an_add_goes_on_through_handovers,
                docker_starts::a_slow_pull_and_a_late_create_leave_the_drives_free,
                docker_starts::neither_a_start_nor_a_kill_takes_dockerds_word,
                docker_starts::only_an_end_that_a_kill_has_caused_is_no_trouble,
                docker_starts::without_multi_threading_spdk_gets_one_call_at_a_time,
            ],
        )
        .finish()
}

fn cluster_for_both_modes() -> Cluster {
    let cluster = Cluster::enter();
    cluster.add_hosted_account();
    cluster
}
