//! Measures what 100 agents ask of one real API server, at their start and at rest.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use spdk_agent_tests::cluster::{Audited, Cluster, PROXY_SERVICE, paths};
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::{Sandbox, eventually};

const AGENTS: usize = 100;
const REPAIRS: usize = 20;
const LARGE_CLUSTER: f64 = 5000.0;
/// Lets the last writes of the start land.
const SETTLING: Duration = Duration::from_secs(5);
/// Long enough for every watch to end once, and be renewed.
const REST_MINUTES: u64 = 5;

fn main() {
    let cluster = Cluster::start(&Sandbox::enter());
    let workers: Vec<_> =
        (0..AGENTS).map(|number| cluster.worker(&format!("worker-{number}"))).collect();
    let requests = || {
        cluster
            .requests()
            .into_iter()
            .filter(|request| !request.node.is_empty())
            .collect::<Vec<_>>()
    };

    let before = requests().len();
    let _agents: Vec<_> = workers
        .iter()
        .map(|worker| {
            FakeHost::new(worker.folder.join("host"));
            worker.launch().spawn()
        })
        .collect();
    for worker in &workers {
        cluster.await_addresses(&worker.name, PROXY_SERVICE, &[&worker.address]);
        eventually("there is a Lease", || cluster.admin.get(&worker.lease_path()).is_some());
    }
    sleep(SETTLING);
    let started = requests().len();
    sleep(Duration::from_secs(60 * REST_MINUTES));
    let all = requests();

    println!("{AGENTS} agents on one API server.\n");
    println!("| Request | At start, per node | At rest, per node and minute |\n|---|---|---|");
    let (start, rest) =
        (per_node(&all[before..started], 1), per_node(&all[started..], REST_MINUTES));
    for kind in start.keys().chain(rest.keys()).collect::<BTreeSet<_>>() {
        let [start, rest] =
            [&start, &rest].map(|figures| figures.get(kind).copied().unwrap_or(0.0));
        println!("| {kind} | {start:.1} | {rest:.1} |");
    }
    let [start, rest] = [start, rest].map(|figures| figures.values().sum::<f64>());
    println!("| **all** | {start:.1} | {rest:.1} |\n");
    println!(
        "{LARGE_CLUSTER} nodes would make {:.0} requests to start, and {:.0} a second at rest.",
        start * LARGE_CLUSTER,
        rest * LARGE_CLUSTER / 60.0
    );

    let repairs = workers.iter().take(REPAIRS).map(|worker| time_to_repair(&cluster, &worker.name));
    println!(
        "A deleted slice is back within {:.0?}, at worst of {REPAIRS}.",
        repairs.max().unwrap_or_default()
    );
}

fn time_to_repair(cluster: &Cluster, host: &str) -> Duration {
    let slice = format!("{}/{PROXY_SERVICE}.{host}", paths::SLICES);
    let started = Instant::now();
    cluster.admin.delete(&slice);
    eventually("the slice is back", || cluster.admin.get(&slice).is_some());
    started.elapsed()
}

fn per_node(requests: &[Audited], minutes: u64) -> BTreeMap<String, f64> {
    let mut figures = BTreeMap::new();
    for request in requests {
        *figures.entry(format!("{} {}", request.verb, request.resource)).or_default() +=
            1.0 / (AGENTS as f64 * minutes as f64);
    }
    figures
}
