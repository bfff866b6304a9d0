//! The reactor, threads and pollers of an idle one-core `spdk_tgt`. Counters follow the clock.

use serde_json::{Value, json};

use super::{TICK_RATE, Target};
use crate::sim::members::Members;
use crate::sim::reply::{Answer, encode};

pub const NVMF_THREAD: &str = "nvmf_tgt_poll_group_000";

/// One tick in this many counts as busy.
const TICKS_PER_BUSY_TICK: u64 = 100;
/// What the reactor spends on each operation of a pretended load.
const TICKS_PER_OPERATION: u64 = 5_000;
const TICKS_PER_SPIN: u64 = 250;

struct Thread {
    id: u32,
    name: &'static str,
    active_pollers: &'static [&'static str],
    /// With their periods, in ticks.
    timed_pollers: &'static [(&'static str, u64)],
}

const THREADS: [Thread; 3] = [
    Thread {
        id: 1,
        name: "app_thread",
        active_pollers: &[],
        timed_pollers: &[("rpc_subsystem_poll_servers", TICK_RATE / 250)],
    },
    Thread {
        id: 2,
        name: NVMF_THREAD,
        active_pollers: &["nvmf_poll_group_poll"],
        timed_pollers: &[],
    },
    Thread {
        id: 3,
        name: "iscsi_poll_group_0",
        active_pollers: &["iscsi_poll_group_poll"],
        timed_pollers: &[("iscsi_poll_group_handle_nop", TICK_RATE)],
    },
];

pub fn reactors(target: &mut Target) -> Answer {
    let ticks = target.ticks();
    let work = target.pretended_operations(ticks) * TICKS_PER_OPERATION;
    let busy = ticks.min(ticks / TICKS_PER_BUSY_TICK + work);
    let jiffies = ticks / (TICK_RATE / 100);
    let threads = THREADS.map(
        |thread| json!({"name": thread.name, "id": thread.id, "cpumask": "1", "elapsed": ticks}),
    );
    encode(json!({
        "tick_rate": TICK_RATE,
        "reactors": [{
            "lcore": 0, "busy": busy, "idle": ticks - busy, "in_interrupt": false,
            "irq": 0, "sys": 0, "usr": jiffies, "lw_threads": threads,
        }],
    }))
}

pub fn stats(target: &mut Target) -> Answer {
    let share = target.ticks() / THREADS.len() as u64;
    let busy = share / TICKS_PER_BUSY_TICK;
    let threads = THREADS.map(|thread| {
        json!({
            "name": thread.name, "id": thread.id, "cpumask": "1",
            "busy": busy, "idle": share - busy,
            "active_pollers_count": thread.active_pollers.len(),
            "timed_pollers_count": thread.timed_pollers.len(),
            "paused_pollers_count": 0,
        })
    });
    encode(json!({"tick_rate": TICK_RATE, "threads": threads}))
}

pub fn pollers(target: &mut Target) -> Answer {
    let threads = THREADS.map(|thread| thread.pollers(target.ticks()));
    encode(json!({"tick_rate": TICK_RATE, "threads": threads}))
}

/// Like SPDK, never looks at its parameters.
pub fn iobuf_stats(_: &mut Target, _: Members) -> Answer {
    let unused = json!({"cache": 0, "main": 0, "retry": 0});
    let module = |name| json!({"module": name, "small_pool": unused, "large_pool": unused});
    encode(["accel", "bdev"].map(module))
}

impl Thread {
    fn pollers(&self, ticks: u64) -> Value {
        let active = self.active_pollers.iter().zip(1..).map(|(name, id)| {
            json!({
                "name": name, "id": id, "state": "waiting",
                "run_count": ticks / TICKS_PER_SPIN, "busy_count": 0,
            })
        });
        let timed_ids = self.active_pollers.len() + 1..;
        let timed = timed_ids.zip(self.timed_pollers).map(|(id, (name, period))| {
            json!({
                "name": name, "id": id, "state": "waiting",
                "run_count": ticks / period, "busy_count": ticks / period, "period_ticks": period,
            })
        });
        json!({
            "name": self.name, "id": self.id,
            "active_pollers": Value::from_iter(active),
            "timed_pollers": Value::from_iter(timed),
            "paused_pollers": [],
        })
    }
}
