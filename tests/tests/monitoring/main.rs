//! SPDK's metrics, and what is built on all metrics: the reference, the alerts and the dashboard.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod alerts;
mod collecting;
mod dashboard;
mod drives;
mod figures;
mod fixtures;
mod prometheus;
mod reference;
mod trouble;
mod worker;

use std::process::ExitCode;

use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{Scenario, Suite, scenarios};

use crate::prometheus::Prometheus;
use crate::worker::BusyWorker;

const ALONE: &[Scenario<fn()>] = scenarios![
    alerts::the_rules_pass_their_promtool_tests,
    alerts::every_rule_has_a_test_and_a_line_in_the_manual,
    alerts::every_runbook_that_a_rule_names_exists,
    collecting::spdk_is_asked_at_a_scrape_and_not_again_within_the_interval,
    collecting::scrapes_share_a_collection_even_if_the_first_hangs_up,
    collecting::a_collection_waits_in_the_bulk_lane_and_a_full_lane_is_not_a_dead_spdk,
    collecting::the_cap_drops_whole_bdevs_and_says_how_much,
    collecting::it_can_be_switched_off,
    collecting::bad_settings_are_refused_together,
    drives::a_reading_shows_everywhere_and_outlasts_the_agent,
    drives::a_hung_drive_is_asked_once_goes_stale_and_holds_up_no_other,
    drives::a_recent_reading_does_not_vouch_for_a_drive_that_has_failed_since,
    drives::no_drive_is_asked_while_a_caller_waits,
    figures::a_volume_shows_from_its_bdev_to_its_subsystem,
    figures::every_figure_lands_in_its_own_series,
    figures::what_spdk_leaves_out_is_absent_and_not_zero,
    figures::repeated_and_overlong_names_are_dropped_and_counted,
    figures::each_instance_has_its_own_figures_and_its_own_fate,
    figures::the_rpc_port_shows_none_of_it,
    trouble::spdk_is_up_only_between_its_initialisation_and_its_end,
    trouble::a_dead_spdk_has_no_figures_however_fresh_they_are,
    trouble::a_stalled_spdk_is_not_asked,
    trouble::scrapes_of_a_frozen_spdk_leave_two_calls_at_most,
    trouble::a_method_that_never_ends_is_sent_once_and_costs_only_its_own_figures,
    trouble::a_bad_reply_costs_only_its_own_figures_and_is_logged_once,
];

const MONITORED: &[Scenario<fn(&Monitored)>] = scenarios![
    the_manual_describes_every_metric,
    promtool_finds_no_fault_in_the_metrics,
    every_query_of_the_dashboard_has_data,
    every_selector_of_an_alert_matches,
    odd_names_arrive_intact,
];

fn main() -> ExitCode {
    Suite::from_args().alone("", ALONE).in_turn("cluster", Monitored::start, MONITORED).finish()
}

/// A worker with every feature on, and a real Prometheus that scrapes it.
struct Monitored {
    prometheus: Prometheus,
    worker: BusyWorker,
    _cluster: Cluster,
}

impl Monitored {
    fn start() -> Self {
        let cluster = Cluster::enter();
        let worker = BusyWorker::start(&cluster);
        let prometheus = Prometheus::scraping(&cluster.sandbox, worker.ops_address);
        Self { prometheus, worker, _cluster: cluster }
    }
}

fn the_manual_describes_every_metric(it: &Monitored) {
    reference::assert_describes(&it.worker.agent);
}

fn promtool_finds_no_fault_in_the_metrics(it: &Monitored) {
    prometheus::assert_lint_free(&it.worker.agent);
}

fn every_query_of_the_dashboard_has_data(it: &Monitored) {
    dashboard::assert_every_query_has_data(&it.prometheus, || it.worker.work());
}

fn every_selector_of_an_alert_matches(it: &Monitored) {
    alerts::assert_every_selector_matches(&it.prometheus);
}

fn odd_names_arrive_intact(it: &Monitored) {
    figures::assert_names_arrive_intact(&it.prometheus, &it.worker.spdk);
}
