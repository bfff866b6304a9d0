//! The agent in a real Kubernetes control plane, holding a pod-bound token under the shipped RBAC.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod cleanup;
mod drives;
mod fixtures;
mod health;
mod labels;
mod outage;
mod permissions;
mod relay;
mod resources;
mod restarts;
mod settings;
mod slices;
mod storage_agents;

use std::process::ExitCode;

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{Scenario, Suite, scenarios};

/// The longest come first.
const SIDE_BY_SIDE: &[Scenario<fn(&Cluster)>] = scenarios![
    restarts::no_restart_costs_a_look_up_or_a_write,
    health::a_crash_shows_in_the_condition_and_not_in_dns,
    restarts::a_handover_writes_nothing_and_the_agent_in_charge_repairs,
    health::a_slow_spdk_is_no_trouble_in_a_handover_until_it_stalls,
    restarts::at_rest_only_the_lease_is_written,
    restarts::at_rest_without_the_node_api_no_pod_is_read,
    storage_agents::the_table_shows_the_worker_and_a_lasting_crash_costs_no_write,
    drives::the_condition_follows_the_readings_and_an_old_one_is_not_health,
    storage_agents::a_deleted_or_edited_one_is_put_back,
    slices::a_deleted_or_edited_slice_is_repaired,
    slices::the_node_apis_record_has_each_tenants_port,
    slices::the_record_follows_the_node,
    slices::each_address_family_has_its_slice,
    slices::a_collision_is_reported_and_overwrites_nothing,
    slices::a_name_too_long_for_dns_is_reported,
    slices::the_operators_slices_are_left_alone,
    labels::labels_follow_the_kernel_unless_an_admin_takes_over,
    labels::an_override_made_during_a_write_wins,
    labels::probe_only_just_labels_as_its_pods_account,
    health::a_broken_configuration_shows_in_its_condition,
    health::a_live_agent_undoes_being_taken_for_dead,
    health::leases_show_a_shared_host_nqn,
    cleanup::cleanup_removes_only_what_is_ours,
    permissions::the_policies_pass_the_type_check,
    permissions::a_token_reaches_only_our_part_of_its_own_node,
    permissions::a_token_reaches_only_its_own_records,
    permissions::like_names_keep_their_own_suffixed_records,
    permissions::a_token_reaches_only_its_own_lease_and_events,
    permissions::a_token_reaches_only_its_own_part_of_its_own_storage_agent,
];

/// These change the whole cluster.
const IN_TURN: &[Scenario<fn(&Cluster)>] = scenarios![
    resources::ports_and_names_follow_whichever_version_is_stored,
    storage_agents::a_missing_crd_or_right_is_no_error,
    outage::the_agent_serves_without_the_api_server_and_catches_up,
];

fn main() -> ExitCode {
    Suite::from_args()
        .alone("", scenarios![settings::bad_settings_are_refused_with_their_cause])
        .side_by_side("cluster", Cluster::enter, SIDE_BY_SIDE)
        .in_turn("cluster", Cluster::enter, IN_TURN)
        .finish()
}
