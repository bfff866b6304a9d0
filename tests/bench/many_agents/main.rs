//! Measures the controller with 5,000 agents on a real API server: its memory, and how soon it
//! shows that 100 have fallen silent. `AGENTS` and `RENEWAL_SECONDS` change the load.

mod crowd;
mod objects;

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use kube::config::Kubeconfig;
use kube::{Client, Config};
use spdk_agent_tests::cluster::{API_PORT, Cluster};
use spdk_agent_tests::{Process, agent_binary};
use tokio::time::{Instant, sleep};

use crate::crowd::Crowd;

const LEASE_DURATION: Duration = Duration::from_secs(40);
const PATIENCE: Duration = Duration::from_secs(600);
/// One agent in this many falls silent at a time.
const SILENT_ONE_IN: usize = 50;
const MIB: f64 = (1 << 20) as f64;

fn setting(name: &str, default: usize) -> usize {
    let parse = |text: String| text.parse().ok().filter(|number| *number > 0);
    std::env::var(name).map_or(Some(default), parse).unwrap_or_else(|| panic!("{name} is no count"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let size = setting("AGENTS", 5000).max(SILENT_ONE_IN);
    let interval = Duration::from_secs(setting("RENEWAL_SECONDS", 10) as u64);
    let cluster = Cluster::enter();
    cluster.apply(include_str!("../../../manifests/controller.yaml"));
    // Each try takes its whole timeout, as at a dead worker.
    let _mute = TcpListener::bind((Ipv4Addr::UNSPECIFIED, objects::HEALTH_PORT)).expect("a port");
    let admin = Kubeconfig::read_from(cluster.admin_kubeconfig()).expect("a kubeconfig");
    let client = Client::try_from(Config::try_from(admin).expect("a config")).expect("a client");
    let crowd = Crowd::new(client, size);
    let node_size = crowd.populate().await;
    println!("{size} agents, whose Nodes have {:.1} KiB each.\n", node_size as f64 / 1024.0);
    tokio::select! {
        () = crowd.renew(interval) => {}
        () = crowd.report_nodes() => {}
        () = crowd.observe() => {}
        () = measure(&cluster, &crowd, size, interval) => {}
    }
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "waited {PATIENCE:?} in vain until {what}");
        sleep(Duration::from_millis(250)).await;
    }
}

async fn measure(cluster: &Cluster, crowd: &Crowd, size: usize, interval: Duration) {
    until("each Lease is renewed", || crowd.renewals.get() >= size).await;
    let [early, late] = [0, 1].map(|first| Vec::from_iter((first..size).step_by(SILENT_ONE_IN)));
    let token = cluster.token("spdk-agent-controller", None);
    let mut command = cluster.sandbox.command(agent_binary());
    command.arg("controller").env("KUBECONFIG", cluster.kubeconfig("controller", &token, API_PORT));
    let controller = Process::spawn(&mut command);
    let (started, renewals) = (Instant::now(), crowd.renewals.get());

    crowd.silent.borrow_mut().extend(&early);
    let has = |number: &usize, state| crowd.first_shown(*number, state).is_some();
    let is_shown = |number| ["Connected", "Retrying", "Failed"].iter().any(|it| has(&number, it));
    until("each agent is shown", || (0..size).all(is_shown)).await;
    let filled = started.elapsed();
    crowd.silent.borrow_mut().extend(&late);
    until("the silent have failed", || early.iter().chain(&late).all(|it| has(it, "Failed"))).await;

    let memory = |field| controller.memory(field) as f64 / MIB;
    let rate = (crowd.renewals.get() - renewals) as f64 / started.elapsed().as_secs_f64();
    let alive = Vec::from_iter((0..size).filter(|it| !crowd.silent.borrow().contains(it)));
    let wanted_rate = alive.len() as f64 / interval.as_secs_f64();
    println!("| Measure | Figure | Target |\n|---|---|---|");
    let (peak, last) = (memory("VmHWM"), memory("VmRSS"));
    let verdict = if peak < 150.0 { "" } else { " **missed**" };
    println!("| The controller's peak resident memory | {peak:.1} MiB | under 150 MiB{verdict} |");
    println!("| Its resident memory at the end | {last:.1} MiB | |");
    println!("| From its start until each StorageAgent has a `connection` | {filled:.0?} | |");
    for (silent, when) in [(&early, "as it starts"), (&late, "once all are shown")] {
        for state in ["Retrying", "Failed"] {
            let delay = |number: &usize| {
                let shown =
                    crowd.first_shown(*number, state).or(crowd.first_shown(*number, "Failed"));
                shown.expect("it has failed") - (crowd.renewed.borrow()[number] + LEASE_DURATION)
            };
            let mut delays = Vec::from_iter(silent.iter().map(|it| delay(it).as_secs_f64()));
            delays.sort_by(f64::total_cmp);
            let (count, median, worst) =
                (delays.len(), delays[delays.len() / 2], delays[delays.len() - 1]);
            println!(
                "| {count} fall silent {when}: from expiry to `{state}`, median and worst | {median:.1} s, {worst:.1} s | |"
            );
        }
    }
    let doubted = alive.iter().filter(|it| has(it, "Retrying") || has(it, "Failed")).count();
    println!("| Live agents shown as silent | {doubted} | 0 |");
    println!("| Renewals that the API server took | {rate:.0}/s | {wanted_rate:.0}/s |");
}
