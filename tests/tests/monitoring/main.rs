//! SPDK's metrics, and what is built on all metrics: the reference, the alerts and the dashboard.

// It tells clippy that the helpers are test code too.
#![cfg(test)]

mod alerts;
mod collecting;
mod dashboard;
mod figures;
mod fixtures;
mod prometheus;
mod reference;
mod trouble;
mod worker;

use spdk_agent_tests::Sandbox;
use spdk_agent_tests::cluster::Cluster;

use crate::prometheus::Prometheus;
use crate::worker::BusyWorker;

/// One test, since a cluster is costly.
#[test]
fn a_worker_with_every_feature_in_a_real_prometheus() {
    let cluster = Cluster::start(&Sandbox::enter());
    let worker = BusyWorker::start(&cluster);
    reference::assert_describes(&worker.agent);
    prometheus::assert_lint_free(&worker.agent);

    let prometheus = Prometheus::scraping(&cluster.sandbox, worker.ops_address);
    dashboard::assert_every_query_has_data(&prometheus, || worker.work());
    alerts::assert_every_selector_matches(&prometheus);
    figures::assert_names_arrive_intact(&prometheus, &worker.spdk);
}
