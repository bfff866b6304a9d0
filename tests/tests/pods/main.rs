//! Instances in pods, through the node API and against a real API server.

mod handover;
mod interrupted;
mod kills;
mod policy;
mod races;
mod real_kubelet;
mod refusals;
mod rig;
mod states;

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{Sandbox, scenarios};

#[test]
fn beside_each_other() {
    let cluster = Cluster::start(&Sandbox::enter());
    cluster.scenarios(scenarios![
        states::an_instance_goes_through_every_state,
        states::each_state_outlives_the_agent_and_a_reboot,
        states::the_pod_is_what_simplyblock_expects,
        handover::an_agent_that_resumes_serves_what_its_successor_left,
        policy::an_agent_has_only_the_spdk_pods_of_its_node,
        kills::a_kill_succeeds_only_once_spdk_is_dead,
        kills::without_the_kubelet_only_the_lock_is_proof,
        kills::simplyblocks_own_pods_are_covered,
        kills::a_pending_pod_may_be_booting,
        kills::a_process_outlives_a_pod_whose_lock_is_hidden,
        kills::a_slow_kill_outlasts_its_first_caller,
        refusals::the_node_has_to_offer_every_resource,
        races::a_start_and_a_drive_operation_exclude_each_other,
        races::fifty_starts_leave_four_pods,
        races::repeats_join_a_start_and_a_kill_calls_it_off,
        refusals::a_refused_start_loses_nothing,
        refusals::settings_bound_what_is_started,
        refusals::the_kubelet_has_to_advertise_the_hugepages,
        interrupted::a_displaced_instance_is_forgotten_whatever_becomes_of_the_pod,
        interrupted::a_retry_mends_a_start_that_was_cut_off,
    ]);
}

#[test]
fn with_the_api_server_down() {
    states::an_outage_takes_no_instance_down(&Cluster::start(&Sandbox::enter()));
}
