//! Measures the agent against the limits of simplyblock's DaemonSet, on a large worker in a folder.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::json;
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::http::Endpoint;
use spdk_agent_tests::kubelet::StandIn;
use spdk_agent_tests::snode::Snode;
use spdk_agent_tests::{PASSWORD, Sandbox, USERNAME, agent_binary, eventually, run};

const DRIVES: u32 = 24;
const PROCESSES: u32 = 2000;
const RUNS: usize = 5;
const ROUNDS: usize = 200;
const MIB: f64 = (1 << 20) as f64;

fn main() {
    let cluster = Cluster::bare(&Sandbox::enter());
    cluster.add_hosted_account();
    let worker = cluster.hosted_worker("large");
    let host = FakeHost::new(worker.folder.join("host"));
    host.cpus(2, 64, 2).memory(1 << 40);
    for number in 0..DRIVES {
        let (address, name) = (format!("0000:{:02x}:00.0", number + 1), format!("nvme{number}"));
        let drive = host.nvme(&address, &name, &format!("S{number}"));
        drive
            .numa_node((number % 2) as i32)
            .namespace(&format!("{name}n1"), 4 << 40)
            .content(0, &[0]);
    }
    (0..PROCESSES).for_each(|number| _ = host.process(1000 + number, "busy", "/dev/null"));

    let configure = |_| {
        // Each run plans afresh.
        std::fs::remove_dir_all(worker.folder.join("state")).ok();
        let mut command = cluster.sandbox.command(agent_binary());
        command.current_dir(&worker.folder).env("KUBECONFIG", &worker.kubeconfig);
        command.envs([("SPDK_AGENT_HOSTED", "true"), ("HOSTNAME", &worker.name)]);
        command.args([
            "configure",
            "--max-lvol=75",
            "--sockets-to-use=0,1",
            "--nodes-per-socket=2",
        ]);
        let before = children_time();
        run(command.args(["--host-root=host", "--state-dir=state", "--run-dir=run"])).success();
        children_time() - before
    };
    let cpu = (0..RUNS).map(configure).max().unwrap_or_default();

    let _kubelet = StandIn::start(&cluster, &worker);
    let agent = worker.hosted_launch().without("SPDK_AGENT_SPDK_METRICS").spawn();
    let snode = Snode::at(worker.listen);
    let slots = snode.get("info").results()["nodes_config"]["nodes"].take();
    let slots = Vec::from_iter((4420_u16..).step_by(2).zip(slots.as_array().expect("slots")));
    for (port, slot) in &slots {
        let start = json!({
            "server_ip": worker.listen, "rpc_port": port, "rpc_username": USERNAME,
            "rpc_password": PASSWORD, "cluster_id": "5f2c9a", "cluster_mode": "kubernetes",
            "spdk_image": "ultra", "l_cores": slot["l-cores"], "ssd_pcie": slot["ssd_pcis"],
            "socket": slot["socket"], "spdk_mem": slot["huge_page_memory"],
        });
        snode.post("spdk_process_start", start).results();
        eventually("the sidecar listens", || Endpoint::at((worker.listen, *port)).is_open());
    }
    for _ in 0..ROUNDS {
        snode.get("info").results();
        for (port, _) in &slots {
            snode.get(&format!("spdk_process_is_up?rpc_port={port}")).results();
        }
        agent.metrics();
    }

    let memory = |field| agent.process.memory(field) as f64 / MIB;
    println!("| Measure | Figure | Target |\n|---|---|---|");
    println!("| `configure`, CPU time, worst of {RUNS} | {:.2} s | 2 s |", cpu.as_secs_f64());
    println!("| The agent's peak resident memory | {:.1} MiB | 64 MiB |", memory("VmHWM"));
    println!("| Anonymous memory at the end | {:.1} MiB | |", memory("RssAnon"));
}

/// User and system time of the children that have ended, with their own children's.
fn children_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).expect("read the children's usage");
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}
