//! Slow readers of large replies cannot take the agent's memory.

use serde_json::json;
use spdk_agent_tests::eventually;
use spdk_agent_tests::http::{Failure, Request};

use crate::fixtures::{NEVER, assert_serves, simulated};

const MIB: u64 = 1 << 20;

fn reply_of(bytes: usize) -> Request {
    Request::call("simulator_reply", json!({"bytes": bytes}))
}

#[test]
fn a_thousand_callers_and_slow_readers_of_10_mb_stay_under_128_mib_and_memory_returns() {
    let (_spdk, agent) = simulated(&[("--write-timeout", NEVER)]);
    let at_rest = agent.process.memory("VmRSS");

    // Nobody reads yet, so the replies pile up in the agent. One at a time, since
    // replies that race for the last memory can all lose.
    let mut slow_readers = Vec::new();
    for _ in 0..8 {
        slow_readers.push(agent.rpc.begin(&reply_of(10_000_000)));
        eventually("the call has ended", || {
            agent.metrics().values("spdk_proxy_rpc_calls_total", &[]).iter().sum::<f64>()
                == slow_readers.len() as f64
        });
    }
    let request = |number| reply_of(if number % 50 == 0 { 10_000_000 } else { 1000 });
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
        agent.send(&reply_of(10_000_000).explained()).problem().summary(),
        (503, "no_memory", true)
    );

    let whole = slow_readers.into_iter().filter_map(|mut reader| reader.receive().ok());
    assert_eq!(
        whole.filter(|response| response.body.len() > 10_000_000).count(),
        6,
        "64 MiB hold six"
    );

    let peak = agent.process.memory("VmHWM");
    assert!(peak < 128 * MIB, "the peak was {} MiB", peak / MIB);
    eventually("the memory returns", || agent.process.memory("VmRSS") < at_rest + 10 * MIB);
    assert_eq!(agent.metrics().sum("spdk_proxy_reply_memory_bytes", &[]), 0.0);
    assert_serves(&agent);
}
