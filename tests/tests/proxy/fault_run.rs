//! A seeded run of callers through every fault at once, checked against the simulator's journal.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::{Agent, Launch, Sandbox, Spdk, eventually};

use crate::fixtures::{NEVER, call, create};

const CALLERS: u8 = 12;
const FAULTS: usize = 16;

fn seeded(stream: u8) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &[stream; 32])
}

/// What the callers and the faults share.
struct Run<'a> {
    agent: &'a Agent,
    /// Odd while SPDK is being replaced, which loses its bdevs.
    epoch: AtomicUsize,
    answered: AtomicUsize,
    fresh_listings: AtomicUsize,
    is_over: AtomicBool,
}

impl Run<'_> {
    /// Returns the names of the bdevs that this caller was told exist.
    fn act_as_caller(&self, caller: u8) -> Vec<String> {
        let (mut random, mut created) = (seeded(caller), Vec::new());
        for turn in (0..100_000).take_while(|_| !self.is_over.load(SeqCst)) {
            let name = format!("bdev-{caller}-{turn}");
            match random.random_range(0..10) {
                0 => drop(self.agent.rpc.begin(&create(&name))),
                1 => self.call_slowly(&name),
                2 => self.read_slowly(random.random_range(100_000..600_000)),
                _ => created.extend(self.create_and_list(name)),
            }
            thread::sleep(Duration::from_millis(random.random_range(0..10)));
        }
        created
    }

    fn create_and_list(&self, name: String) -> Option<String> {
        let epoch = self.epoch.load(SeqCst);
        assert_eq!(
            self.agent.try_send(&create(&name).timeout(2)).ok()?.result(),
            name,
            "another call's reply"
        );
        self.answered.fetch_add(1, SeqCst);
        if let Ok(listing) = self.agent.try_send(&call("bdev_get_bdevs"))
            && epoch.is_multiple_of(2)
            && epoch == self.epoch.load(SeqCst)
        {
            assert!(listing.body.contains(&format!("\"{name}\"")), "a stale listing lacks {name}");
            self.fresh_listings.fetch_add(1, SeqCst);
        }
        Some(name)
    }

    /// SPDK answers after the caller's time is up, and that reply must reach nobody.
    fn call_slowly(&self, name: &str) {
        let slow =
            Request::call("bdev_get_bdevs", json!({"name": name, "timeout": 80})).timeout(0.02);
        if let Ok(response) = self.agent.try_send(&slow) {
            assert_eq!(response.json()["error"]["code"], -110, "another call's reply");
        }
    }

    fn read_slowly(&self, bytes: usize) {
        let mut caller =
            self.agent.rpc.begin(&Request::call("simulator_reply", json!({"bytes": bytes})));
        thread::sleep(Duration::from_millis(50));
        if let Ok(response) = caller.receive() {
            assert_eq!(
                response.result().as_str().map(str::len),
                Some(bytes),
                "a cut or foreign reply"
            );
        }
    }

    fn inject(&self, fault: usize, kind: u8, spdk: &mut Spdk) {
        match kind {
            0 => self.hang_up_in_the_queue(&format!("left-{fault}"), spdk),
            // Also cuts off whatever replies were being written.
            1 | 2 => {
                self.epoch.fetch_add(1, SeqCst);
                if kind == 1 {
                    spdk.kill()
                } else {
                    spdk.terminate()
                }
                spdk.start();
                self.epoch.fetch_add(1, SeqCst);
            }
            _ => {
                let cut_off = Request::call("simulator_reply", json!({"bytes": 34_000_000}));
                assert!(self.agent.try_send(&cut_off).is_err(), "a cut reply passed for whole");
            }
        }
    }

    /// With SPDK frozen, two listings fill the bulk places, so a third surely waits.
    fn hang_up_in_the_queue(&self, name: &str, spdk: &Spdk) {
        let marked =
            |method, mark| self.agent.rpc.begin(&Request::call(method, json!({"lvs_name": mark})));
        let shows = |method: &str, stages: &[&str]| {
            stages
                .iter()
                .flat_map(|stage| self.agent.calls(stage))
                .filter(|call| call["method"] == method)
                .count()
        };
        eventually("earlier fillers have ended", || {
            shows("bdev_lvol_get_lvols", &["sent", "waiting"]) == 0
        });
        spdk.freeze();
        let _fillers = ["a", "b"].map(|mark| marked("bdev_lvol_get_lvols", mark));
        eventually("the fillers have arrived", || {
            shows("bdev_lvol_get_lvols", &["sent", "waiting"]) == 2
        });
        let leaver = marked("nvmf_get_stats", name);
        eventually("the leaver waits", || shows("nvmf_get_stats", &["waiting"]) == 1);
        drop(leaver);
        eventually("the leaver is gone", || shows("nvmf_get_stats", &["waiting"]) == 0);
        let impatient = Request::call("nvmf_get_stats", json!({"lvs_name": name})).timeout(1.1);
        assert!(self.agent.try_send(&impatient).is_err(), "a frozen SPDK has answered");
        spdk.thaw();
    }
}

/// Ends the callers even if a fault's check panics.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn no_fault_misdelivers_repeats_or_leaks_a_call() {
    let sandbox = Sandbox::enter();
    let mut spdk = Spdk::new(&sandbox, "spdk.sock").journal("journal").started();
    let agent = Launch::run(&sandbox, spdk.socket()).flag("--stall-timeout", NEVER).start();
    let (epoch, answered, fresh_listings, is_over) = Default::default();
    let run = &Run { agent: &agent, epoch, answered, fresh_listings, is_over };

    let created: Vec<_> = thread::scope(|scope| {
        let callers: Vec<_> =
            (1..=CALLERS).map(|caller| scope.spawn(move || run.act_as_caller(caller))).collect();
        let (mut random, ending) = (seeded(0), Ending(&run.is_over));
        for fault in 0..FAULTS {
            let goal = run.answered.load(SeqCst) + random.random_range(5..30);
            eventually("calls get through", || run.answered.load(SeqCst) >= goal);
            // The dear cut-off comes once, and after the last restart, which would hide a leak.
            let kind = match FAULTS - fault {
                1 => 3,
                2 | 3 => 0,
                _ => random.random_range(0..3),
            };
            run.inject(fault, kind, &mut spdk);
        }
        drop(ending);
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    assert!(run.fresh_listings.load(SeqCst) > 0);
    assert!(agent.metrics().sum("spdk_proxy_rpc_calls_shared_total", &[]) > 0.0);

    eventually("no call is left", || agent.instance()["calls"] == json!([]));
    let mut runs = HashMap::<String, usize>::new();
    for line in std::fs::read_to_string(sandbox.path("journal")).unwrap().lines() {
        assert!(!line.contains("left-"), "sent after its caller had left: {line}");
        let entry: Value = serde_json::from_str(line).unwrap();
        if entry["method"] == "bdev_null_create" {
            let request: Value = serde_json::from_str(entry["request"].as_str().unwrap()).unwrap();
            *runs.entry(request["params"]["name"].as_str().unwrap().to_owned()).or_default() += 1;
        }
    }
    assert!(runs.values().all(|&count| count == 1), "a call ran twice");
    assert!(
        created.iter().all(|name| runs.contains_key(name)),
        "a call was answered but never ran"
    );

    // All that the pool and the monitor do not hold must be free, and all must be once the agent is gone.
    let held = agent.metrics().sum("spdk_proxy_unix_connections_open", &[]) as usize + 1;
    assert!(held <= 16 + 8 + 4 + 1, "{held} connections are kept");
    let take = |count| {
        (0..count)
            .map(|_| spdk.connect())
            .collect::<Vec<_>>()
            .iter_mut()
            .for_each(|it| drop(it.call("spdk_get_version", Value::Null)))
    };
    take(64 - held);
    drop(agent);
    take(64);
}
