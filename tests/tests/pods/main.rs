//! Instances in pods, through the node API and against a real API server.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod handover;
mod hosted;
mod interrupted;
mod kills;
mod log_shipper;
mod on_call;
mod owners;
mod policy;
mod races;
mod real_kubelet;
mod refusals;
mod rig;
mod rights;
mod states;
mod upgrade;

use std::process::ExitCode;

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{Suite, scenarios};

fn main() -> ExitCode {
    Suite::from_args()
        .side_by_side(
            "cluster",
            hosted::cluster,
            scenarios![
                hosted::a_roll_out_cuts_no_call_and_a_crash_is_not_the_next_pods,
                hosted::the_sidecar_has_the_proxys_certificate_and_costs_no_exclusive_cpu,
                hosted::simplyblocks_own_pod_is_adopted_as_it_runs,
                hosted::the_node_api_is_open_and_says_so_until_it_has_a_list,
                log_shipper::a_docker_control_plane_gets_spdks_log,
                states::an_instance_goes_through_every_state,
                states::each_state_outlives_the_agent_and_a_reboot,
                states::the_pod_is_what_simplyblock_expects,
                states::the_pod_loads_nbd_unless_loading_modules_is_turned_off,
                handover::an_agent_that_resumes_serves_what_its_successor_left,
                upgrade::the_release_hands_over_to_this_build_and_back_without_a_lost_call,
                upgrade::this_build_opens_what_the_release_stored,
                upgrade::a_node_restarts_with_a_replaced_drive_also_after_a_rollback,
                on_call::status_tells_how_a_pod_has_ended,
                on_call::a_reboot_waits_for_every_pod_and_operation,
                on_call::the_budget_holds_a_drain_back_and_gives_way_to_the_operators,
                on_call::a_password_is_rotated_with_no_refused_call,
                on_call::a_sidecar_follows_a_rotation,
                owners::a_slot_is_its_clusters_until_that_leaves_or_is_released,
                owners::an_edit_counts_once_the_owners_start_bears_it_out,
                owners::no_plan_and_no_command_takes_an_owned_slot,
                owners::an_lblk_slot_is_owned_whatever_cpus_a_start_names,
                owners::what_the_release_has_started_is_owned_and_a_corrupt_file_frees_nothing,
                owners::a_tenant_reaches_only_its_own,
                owners::a_first_spdk_that_never_answers_leaves_the_slot_free,
                owners::a_node_keeps_its_cpus_and_its_tenant_when_tenants_come,
                owners::a_deployment_replans_its_owned_slot_as_its_settings_change,
                policy::an_agent_has_only_the_spdk_pods_of_its_node,
                kills::a_kill_succeeds_only_once_spdk_is_dead,
                kills::without_the_kubelet_only_the_lock_is_proof,
                kills::simplyblocks_own_pods_are_covered,
                kills::a_pending_pod_may_be_booting,
                kills::a_process_outlives_a_pod_whose_lock_is_hidden,
                kills::a_slow_kill_outlasts_its_first_caller,
                refusals::the_node_has_to_offer_every_resource,
                refusals::what_cannot_be_read_permits_no_start,
                refusals::two_instances_never_have_the_two_ports_of_one_drive,
                races::a_start_and_a_drive_operation_exclude_each_other,
                races::fifty_starts_leave_four_pods,
                races::repeats_join_a_start_and_a_kill_calls_it_off,
                refusals::a_refused_start_loses_nothing,
                refusals::settings_bound_what_is_started,
                refusals::the_kubelet_has_to_advertise_the_hugepages,
                interrupted::a_displaced_instance_is_forgotten_whatever_becomes_of_the_pod,
                interrupted::a_retry_mends_a_start_that_was_cut_off,
            ],
        )
        .in_turn("cluster", Cluster::enter, scenarios![states::an_outage_takes_no_instance_down])
        .alone(
            "cluster",
            scenarios![
                rights::a_missing_right_turns_one_part_off_until_the_chart_adds_it,
                real_kubelet::the_pod_runs_and_rpc_reaches_it_through_the_host_path
            ],
        )
        .finish()
}
