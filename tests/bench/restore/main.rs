//! Measures the restore of 2,000 bdevs against `rpc.py load_config`, on the same file and SPDK.
//!
//! `BDEVS` sets another number.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use spdk_agent_tests::{Launch, RPC_PORT, Sandbox, Spdk, agent_binary, run};

const RUNS: usize = 3;
const TARGET: f64 = 5.0;

struct Bench {
    sandbox: Sandbox,
    spdk: Spdk,
    bdevs: Vec<String>,
}

fn main() {
    let count: usize = std::env::var("BDEVS").map_or(2000, |it| it.parse().expect("a number"));
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let mut connection = spdk.connect();
    for number in 0..count {
        let params = json!({"name": format!("null{number}"), "num_blocks": 8, "block_size": 512});
        connection.call("bdev_null_create", params);
    }
    let mut bench = Bench { bdevs: spdk.bdevs(), sandbox, spdk };
    run(&mut bench.config("save")).success();

    let theirs = bench.median(|bench| {
        let file = bench.sandbox.path("state/spdk-config/4422/config.json");
        run(bench.spdk.rpc_py().args(["load_config", "-j"]).arg(file)).success()
    });
    let by_hand = bench.median(|bench| run(&mut bench.config("restore")).success());
    let by_agent = bench.median(|bench| {
        let agent = Launch::run(&bench.sandbox, bench.spdk.socket()).switch("--persist").spawn();
        agent.await_ready(RPC_PORT);
        agent
    });

    let spdk = if bench.spdk.is_real() { "a real SPDK" } else { "the simulator" };
    println!("Restoring {count} null bdevs into {spdk}, median of {RUNS}\n");
    println!("| By | Time | Against `rpc.py` | Target |\n|---|---|---|---|");
    println!("| `rpc.py load_config` | {:.2} s | | |", theirs.as_secs_f64());
    let ours = [("`config restore`", by_hand), ("The agent, from its start until ready", by_agent)];
    for (name, time) in ours {
        let (seconds, factor) = (time.as_secs_f64(), theirs.div_duration_f64(time));
        let verdict = if factor < TARGET { ", missed" } else { "" };
        println!("| {name} | {seconds:.2} s | {factor:.1}× | {TARGET}×{verdict} |");
    }
}

impl Bench {
    fn config(&self, verb: &str) -> Command {
        let mut command = self.sandbox.command(agent_binary());
        command.args(["config", verb, "--spdk-socket"]).arg(self.spdk.socket());
        command.arg("--state-dir").arg(self.sandbox.path("state"));
        command
    }

    /// Each run has a new SPDK, which must have every bdev afterwards.
    fn median<T>(&mut self, restore: impl Fn(&Self) -> T) -> Duration {
        let mut times = [(); RUNS].map(|()| {
            self.spdk.kill();
            self.spdk.start();
            let began = Instant::now();
            let _running = restore(self);
            let time = began.elapsed();
            assert_eq!(self.spdk.bdevs(), self.bdevs);
            time
        });
        times.sort();
        times[RUNS / 2]
    }
}
