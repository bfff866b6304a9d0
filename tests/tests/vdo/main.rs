//! Client-side VDO: on folders that stand in for hosts, in a cluster, and with real LVM and dm-vdo.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod classes;
mod reports;
mod rig;
mod stacks;

use std::process::ExitCode;

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{Suite, scenarios};

fn main() -> ExitCode {
    Suite::from_args()
        .alone(
            "",
            scenarios![
                reports::list_status_and_metrics_agree_also_for_a_probe_only_agent,
                reports::a_stack_that_does_not_answer_hangs_no_report,
                reports::prune_takes_only_what_is_gone_closed_and_ours,
                reports::the_doctor_names_each_trouble,
            ],
        )
        .in_turn(
            "cluster",
            Cluster::enter,
            scenarios![
                classes::the_api_server_accepts_the_class_and_the_doctor_judges_it,
                classes::the_storage_agent_counts_the_stacks,
            ],
        )
        .in_sequence(
            "guest",
            rig::boot,
            scenarios![
                stacks::missing_or_old_tools_are_named,
                stacks::what_is_foreign_unreadable_or_small_is_left_as_it_is,
                stacks::a_creation_that_is_killed_at_each_step_is_finished,
                stacks::the_saving_shows_and_the_features_switch_while_it_is_mounted,
                stacks::a_path_that_holds_its_writes_hangs_no_command,
                stacks::it_grows_while_it_is_mounted,
                stacks::it_comes_back_through_either_of_two_paths,
                stacks::a_clone_comes_up_beside_its_source_whatever_step_is_killed,
                stacks::an_unplugged_disks_leftovers_are_pruned_beside_a_mounted_neighbour,
                stacks::a_mounted_xfs_catches_up_with_its_volume,
            ],
        )
        .finish()
}
