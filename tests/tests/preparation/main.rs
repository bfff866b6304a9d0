//! Starts that prepare the host: against a real API server and D-Bus, on folders that stand in for hosts.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod isolation;
mod kubelet;
mod layouts;
mod machine;
mod modules;
mod openshift;
mod operator;
mod rig;
mod rollouts;
#[path = "../pods/refusals/system_bus.rs"]
mod system_bus;
mod systemd;

use std::process::ExitCode;

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{Suite, scenarios};

fn main() -> ExitCode {
    let enter = || {
        let cluster = Cluster::enter();
        operator::install_kinds(&cluster);
        cluster
    };
    Suite::from_args()
        .side_by_side(
            "cluster",
            enter,
            scenarios![
                kubelet::one_restart_brings_the_policy_and_the_hugepages,
                kubelet::a_kubelet_that_fails_gets_its_old_settings_back,
                kubelet::a_crash_loop_is_not_waited_out,
                kubelet::a_rollback_spares_what_somebody_else_has_written,
                kubelet::a_stale_ready_is_no_sign_of_life,
                kubelet::the_health_check_stands_in_for_a_heartbeat,
                kubelet::systemd_rolls_back_for_a_dead_agent,
                kubelet::the_next_agent_keeps_a_change_that_has_worked,
                kubelet::the_next_agent_starts_a_kubelet_that_was_left_stopped,
                kubelet::a_failed_change_refuses_no_start_on_a_kubelet_that_will_do,
                kubelet::a_retry_joins_the_change_and_learns_of_its_failure,
                layouts::a_right_kubelet_is_not_touched,
                layouts::each_setting_is_changed_where_it_counts,
                layouts::other_kubelets_are_told_what_to_set,
                layouts::a_start_that_cannot_succeed_prepares_nothing,
                layouts::the_kubelet_is_not_changed_under_another_spdk,
                layouts::bad_settings_stop_the_agent,
                isolation::update_grub_sets_the_next_boot_once,
                isolation::grubby_and_tuned_replace_an_old_list,
                isolation::a_wider_isolation_is_kept,
                isolation::the_drop_in_does_what_a_cloud_image_keeps_from_tuned,
                isolation::a_failure_is_undone_and_refuses_no_start,
                isolation::other_hosts_are_told_what_to_set,
                modules::with_nvme_tcp_a_failed_installation_is_a_warning,
                modules::apt_installs_what_the_kernel_lacks,
                modules::only_an_ubuntu_that_lacks_them_is_touched,
                openshift::a_start_waits_for_the_reboot_into_the_pool,
                openshift::the_parallel_add_limit_counts_at_creation,
                openshift::the_last_node_to_leave_a_pool_retires_it,
                openshift::isolation_alone_has_a_pool_for_the_host,
                openshift::what_cannot_work_changes_nothing,
                rollouts::a_restart_does_not_wait_for_the_pools_other_nodes,
                rollouts::a_host_that_works_stays_in_its_own_pool,
            ],
        )
        .in_turn(
            "cluster",
            enter,
            scenarios![
                openshift::eight_workers_join_at_once,
                openshift::the_wait_outlasts_an_outage_and_a_lost_entry,
                openshift::a_missing_right_is_named
            ],
        )
        .finish()
}
