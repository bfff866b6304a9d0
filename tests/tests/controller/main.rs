//! `spdk-agent controller` in a real control plane, under the shipped RBAC.
//!
//! One cluster serves all scenarios. A failure names its scenario.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod agents;
mod app;
mod guards;
mod interruptions;
mod relay;
mod retirement;
mod rig;
mod stops;
mod triggers;

use spdk_agent_tests::cluster::{Cluster, Scenario};
use spdk_agent_tests::{Sandbox, agent_binary, run, scenarios};

use crate::rig::Controller;

/// These share one controller.
const SIDE_BY_SIDE: &[Scenario] = scenarios![
    agents::an_unreachable_worker_keeps_its_record_until_it_leaves_duty,
    agents::an_agent_that_answers_is_left_alone,
    agents::only_the_nodes_own_address_is_tried,
    agents::a_probe_only_agent_is_no_storage_worker,
    agents::a_shared_host_nqn_is_named,
    guards::the_handshake_gives_a_stateful_set_a_new_claim,
    guards::each_step_waits_for_the_one_before,
    guards::only_local_claims_in_listed_namespaces_are_touched,
    guards::consent_counts_for_one_outage,
    guards::fencing_counts_for_one_outage,
    guards::fencing_that_is_being_deleted_does_not_count,
    guards::a_pod_on_another_node_holds_the_claim,
    guards::an_unscheduled_pod_waits_for_the_handshake_and_goes_with_its_claim,
];

/// Each of these starts its own controllers, or changes what holds for the whole cluster.
const IN_TURN: &[Scenario] = scenarios![
    stops::the_default_is_a_dry_run,
    stops::the_budget_counts_every_node_that_is_not_ready,
    stops::an_incomplete_scan_is_reported_and_retried,
    stops::cleanup_removes_marks_of_any_name,
    triggers::a_change_of_readiness_starts_a_scan_and_a_heartbeat_does_not,
    retirement::an_empty_selector_keeps_every_record,
    retirement::records_outlast_a_failed_read_and_go_in_spite_of_a_kill,
    interruptions::a_restart_spends_no_attempt,
    interruptions::a_kill_at_any_step_is_resumed,
    interruptions::a_change_just_before_a_delete_stops_it,
    interruptions::of_two_controllers_one_acts,
];

#[test]
fn in_a_cluster() {
    let cluster = Cluster::start(&Sandbox::enter());
    let _helpers = rig::prepare(&cluster);
    stops::missing_prerequisites_are_named_until_they_are_installed(&cluster);

    let shared = Controller::acting(&cluster, &["--max-unhealthy-nodes=99", rig::LONG_LEASE]);
    cluster.scenarios(SIDE_BY_SIDE);
    drop(shared);
    IN_TURN.chunks(1).for_each(|scenario| cluster.scenarios(scenario));
}

#[test]
fn all_bad_settings_are_named_at_once() {
    let flags = [
        "--remediate-namespaces=apps,Not_A_Name",
        "--storage-selector=role in (storage)",
        "--max-unhealthy-nodes=0",
        "--leader-lease-duration=1s",
        "--stuck-annotation=remediation.openstack.org/safe-to-delete",
        "--dry-run=perhaps",
    ];
    let finished = run(Sandbox::enter().command(agent_binary()).arg("controller").args(flags));
    assert_eq!(finished.code, Some(2));
    for flag in flags.into_iter().chain(["--kubeconfig="]) {
        let name = flag.split_once('=').unwrap().0;
        assert!(finished.stderr.contains(name), "{name} is missing from {}", finished.stderr);
    }
}
