//! `spdk-agent controller` in a real control plane, under the shipped RBAC.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod agents;
mod app;
mod fencers;
mod guards;
mod interruptions;
mod other_remediators;
mod outages;
mod overload;
mod relay;
mod remediator;
mod resources;
mod retirement;
mod rig;
mod settings;
mod stage;
mod stops;
mod storage_agents;
mod triggers;
mod unreachable;

use std::process::ExitCode;

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{Scenario, Suite, scenarios};

use crate::stage::Stage;

/// These share one controller.
const SIDE_BY_SIDE: &[Scenario<fn(&Cluster)>] = scenarios![
    agents::an_unreachable_worker_keeps_its_record_while_it_is_meant_for_storage,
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
    outages::the_reboot_of_the_fencing_is_part_of_the_outage,
    overload::an_agent_backs_off_and_waits_as_told_while_rpc_goes_on,
    overload::an_agent_gets_over_a_hung_request_and_a_compacted_watch,
    resources::the_api_server_refuses_a_bad_spec_with_its_cause,
    resources::the_default_is_a_dry_run_and_kubectl_shows_it,
    resources::it_asks_after_fencing_and_takes_only_an_answer_to_that_request,
    resources::pausing_keeps_consent_and_disabling_removes_it,
    resources::of_two_resources_one_is_in_charge_and_each_takes_its_marks_along,
    resources::the_flags_marks_have_an_id_too,
    resources::a_mark_of_an_earlier_release_keeps_its_consent,
    fencers::a_failed_timed_out_or_doubled_remediation_does_not_count,
    fencers::a_vanished_remediation_pauses_and_its_successor_asks_anew,
    fencers::deleting_the_dead_node_strands_no_claim,
    fencers::a_node_that_registers_again_has_recovered,
    fencers::a_machine_deletion_counts_though_it_is_deleted_as_it_finishes,
    fencers::a_new_machine_of_the_same_name_keeps_only_the_claims_that_it_runs,
];

/// Each of these starts its own controllers, or changes what holds for the whole cluster.
const IN_TURN: &[Scenario<fn(&Cluster)>] = scenarios![
    stops::the_default_is_a_dry_run,
    stops::the_budget_counts_every_node_that_is_not_ready,
    stops::an_incomplete_scan_is_reported_and_retried,
    stops::cleanup_removes_marks_of_any_name,
    other_remediators::their_claims_are_never_marked_unmarked_or_deleted,
    outages::a_restarted_controller_knows_the_outage_from_the_mark,
    outages::a_recovery_between_two_scans_ends_the_outage,
    triggers::a_change_of_readiness_starts_a_scan_and_a_heartbeat_does_not,
    retirement::an_empty_selector_keeps_every_record,
    retirement::records_outlast_a_failed_read_and_go_in_spite_of_a_kill,
    retirement::a_storage_agent_that_changes_before_its_delete_is_judged_again,
    storage_agents::the_retries_show_until_the_agent_is_back,
    storage_agents::neither_rest_nor_a_restart_costs_a_write,
    storage_agents::a_lagging_watch_shows_no_trouble,
    storage_agents::stuck_status_writes_delay_no_verdict,
    storage_agents::news_does_not_cut_a_backoff_short,
    interruptions::a_restart_spends_no_attempt,
    interruptions::a_kill_at_any_step_is_resumed,
    interruptions::a_change_just_before_a_delete_stops_it,
    interruptions::of_two_controllers_one_acts,
    resources::a_resource_wins_over_the_flags_until_it_is_gone,
    resources::an_edit_stops_a_delete_and_the_finalizer_sees_one_through,
    resources::cleanup_removes_what_a_resource_has_left,
    fencers::a_recovery_just_before_the_nodes_deletion_ends_the_outage,
    overload::the_controller_backs_off_waits_as_told_and_goes_on,
    // Last, since it leaves the cluster without StorageAgents.
    retirement::records_go_without_the_crd_and_its_rights,
];

fn main() -> ExitCode {
    Suite::from_args()
        .alone(
            "",
            scenarios![
                settings::all_bad_settings_are_named_at_once,
                unreachable::a_silent_api_server_is_named_in_the_log
            ],
        )
        .in_turn::<Cluster, _>(
            "cluster",
            Stage::without_medik8s,
            scenarios![stops::missing_prerequisites_are_named_until_they_are_installed],
        )
        .side_by_side("cluster", Stage::with_a_controller, SIDE_BY_SIDE)
        .in_turn("cluster", Stage::with_medik8s, IN_TURN)
        .finish()
}
