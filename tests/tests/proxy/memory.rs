//! Slow readers of large replies cannot take the agent's memory.

use serde_json::json;
use spdk_agent_tests::http::{Failure, Request};
use spdk_agent_tests::pki::{Authority, MountedSecret};
use spdk_agent_tests::{Agent, Cgroups, Launch, RPC_PORT, Sandbox, ScriptedSpdk, eventually};

use crate::fixtures::{NEVER, PATIENT, assert_serves, call, scripted, simulated};

const MIB: u64 = 1 << 20;
const CAP: u64 = 128 * MIB;
const LARGE: usize = 10_000_000;

/// An agent that the kernel kills if it needs more than [`CAP`].
struct Capped {
    agent: Agent,
    at_rest: u64,
    _cgroups: Option<Cgroups>,
}

impl Capped {
    fn new(agent: Agent) -> Self {
        let cgroups = Cgroups::with_memory_cap(&agent.sandbox, CAP);
        cgroups.iter().for_each(|cgroups| cgroups.admit(&agent.process));
        Self { at_rest: agent.process.memory("RssAnon"), agent, _cgroups: cgroups }
    }

    /// Counts as cgroup v2 does, though the cap may be of v1: with the sockets, and
    /// without the pages of the program's file, which the kernel can take back.
    fn assert_fits(&self) {
        let process = &self.agent.process;
        let peak = process.memory("VmHWM") - process.memory("RssFile") + unsent_bytes();
        assert!(peak < CAP, "the peak was {} MiB", peak / MIB);
    }

    fn assert_recovers(&self) {
        let Self { agent, at_rest, .. } = self;
        eventually("the memory returns", || {
            agent.metrics().sum("spdk_proxy_reply_memory_bytes", &[]) == 0.0
                && agent.process.memory("RssAnon") < at_rest + 10 * MIB
        });
        assert_serves(agent);
    }
}

/// What the kernel holds for the RPC port's callers, on our side of their connections.
fn unsent_bytes() -> u64 {
    let sockets = std::fs::read_to_string("/proc/thread-self/net/tcp").expect("list TCP sockets");
    let port = format!(":{RPC_PORT:04X}");
    let unsent = |socket: &str| match socket.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, _, queues, ..] if local.ends_with(&port) => {
            u64::from_str_radix(queues.split_once(':')?.0, 16).ok()
        }
        _ => None,
    };
    sockets.lines().filter_map(unsent).sum()
}

fn reply_of(bytes: usize) -> Request {
    Request::call("simulator_reply", json!({"bytes": bytes}))
}

fn await_ended(agent: &Agent, calls: usize) {
    eventually("the calls have ended", || {
        agent.metrics().values("spdk_proxy_rpc_calls_total", &[]).iter().sum::<f64>()
            == calls as f64
    });
}

#[test]
fn a_thousand_callers_and_slow_readers_of_10_mb_stay_under_128_mib_and_memory_returns() {
    let (_spdk, agent) = simulated(&[("--write-timeout", NEVER)]);
    let capped = Capped::new(agent);
    let agent = &capped.agent;

    // Nobody reads yet, so the replies pile up in the agent. One at a time, since
    // replies that race for the last memory can all lose.
    let mut slow_readers = Vec::new();
    for _ in 0..16 {
        slow_readers.push(agent.rpc.begin(&reply_of(LARGE)));
        await_ended(agent, slow_readers.len());
    }
    let request = |number| reply_of(if number % 50 == 0 { LARGE } else { 1000 });
    let crowd: Vec<_> = (0..1000).map(|number| agent.rpc.begin(&request(number))).collect();
    let mut answered = 0;
    for (number, mut caller) in crowd.into_iter().enumerate() {
        match caller.receive() {
            Ok(response) => answered += usize::from(response.result().is_string()),
            Err(failure) => assert_eq!((failure, number % 50), (Failure::Dropped, 0)),
        }
    }
    assert_eq!(answered, 980, "only the large replies fail");
    assert_eq!(
        agent.send(&reply_of(LARGE).explained()).problem().summary(),
        (503, "no_memory", true)
    );
    capped.assert_fits();

    let whole = slow_readers.into_iter().filter_map(|mut reader| reader.receive().ok());
    assert_eq!(whole.filter(|response| response.body.len() > LARGE).count(), 6, "64 MiB hold six");
    capped.assert_recovers();
}

/// The worst case: replies fill the budget, and each reader holds as much as it can beside them.
#[test]
fn a_thousand_slow_readers_of_10_mb_listings_in_tls_stay_under_128_mib_and_memory_returns() {
    const LISTINGS: usize = 6;
    let sandbox = Sandbox::enter();
    let (spdk, authority) = (ScriptedSpdk::listen(&sandbox), Authority::new(&sandbox, "cluster"));
    let secret = MountedSecret::new(&sandbox, &authority.issue("server"), &authority);
    let launch = Launch::proxy(&sandbox, spdk.socket()).envs(secret.server_environment("disabled"));
    let flags = [("--write-timeout", NEVER), ("--bulk-calls", "1"), PATIENT];
    let mut agent = launch.flags(&flags).start();
    agent.rpc = agent.rpc.with_tls(authority.client(None));
    let capped = Capped::new(agent);
    let agent = &capped.agent;

    let _first = agent.begin(&call("bdev_get_iostat"), "sent");
    let listing = |number| {
        Request::call("bdev_lvol_get_lvols", json!({"lvs_name": format!("{}", number % LISTINGS)}))
    };
    let readers: Vec<_> = (0..1000).map(|number| agent.rpc.begin(&listing(number))).collect();
    agent.await_calls("waiting", 1000);
    spdk.next_request().reply(json!([]));
    let reply = format!("{{\"id\":1,\"result\":\"{}\"}}\n", "x".repeat(LARGE));
    (0..LISTINGS).for_each(|_| spdk.next_request().write(&reply));
    await_ended(agent, 1001);
    assert_serves(agent);
    capped.assert_fits();

    let outcomes = readers.into_iter().map(|mut reader| reader.receive());
    let mut answers = outcomes.filter(|outcome| outcome.as_ref().err() != Some(&Failure::Dropped));
    for _ in 0..3 {
        assert!(answers.next().expect("some get answers").unwrap().body == reply);
    }
    drop(answers);
    capped.assert_recovers();
}

#[test]
fn a_long_reply_that_stops_halfway_is_let_go_at_the_timeout() {
    let (spdk, agent) = scripted(&[]);
    let held = || agent.metrics().sum("spdk_proxy_reply_memory_bytes", &[]);
    let mut caller = agent.rpc.begin(&call("any").timeout(2));
    let request = spdk.next_request();
    request.write(&"x".repeat(1_000_000));

    assert_eq!(caller.receive(), Err(Failure::Dropped));
    eventually("nothing is left", || held() == 0.0 && agent.instance()["calls"] == json!([]));
}
