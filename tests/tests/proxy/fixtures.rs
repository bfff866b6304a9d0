//! The set-ups and calls that most tests start from.

use serde_json::{Value, json};
use spdk_agent_tests::http::{Failure, Request};
use spdk_agent_tests::{Agent, Launch, Sandbox, ScriptedSpdk, Spdk, eventually};

/// Seconds that outlast any test, for a timeout that must not be what ends something.
pub const NEVER: &str = "3600";

/// Keeps a listing that the test sits on from counting as hung.
pub const PATIENT: (&str, &str) = ("--bulk-patience", NEVER);

/// The calls whose 500 makes the two-node arbiter declare SPDK dead.
pub const ARBITER_METHODS: [&str; 2] = ["jc_lease_renew", "jc_ha_status"];

/// A new sandbox, with an agent that has `flags` in front of a running SPDK.
pub fn serving(flags: &[(&str, &str)]) -> (Spdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let agent = Launch::run(&sandbox, spdk.socket()).flags(flags).start();
    (spdk, agent)
}

/// Like [`serving`], and always with the simulator.
pub fn simulated(flags: &[(&str, &str)]) -> (Spdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::new(&sandbox, "spdk.sock").simulated().started();
    let agent = Launch::run(&sandbox, spdk.socket()).flags(flags).start();
    (spdk, agent)
}

/// Like [`serving`], with the test playing SPDK.
pub fn scripted(flags: &[(&str, &str)]) -> (ScriptedSpdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = ScriptedSpdk::listen(&sandbox);
    let launch = Launch::run(&sandbox, spdk.socket()).flags(&[PATIENT]);
    (spdk, launch.flags(flags).start())
}

/// A call without parameters.
pub fn call(method: &str) -> Request {
    Request::call(method, Value::Null)
}

/// A call that any SPDK answers at once, and that changes nothing.
pub fn ping() -> Request {
    call("spdk_get_version")
}

/// A call that leaves a trace: the bdev `name`. It fails if it runs twice.
pub fn create(name: &str) -> Request {
    Request::call("bdev_null_create", json!({"name": name, "num_blocks": 8, "block_size": 512}))
}

/// A call that SPDK sits on until [`open_gate`].
pub fn gated() -> Request {
    Request::call("bdev_get_bdevs", json!({"name": "gate", "timeout": 3_600_000}))
}

/// Lets every [`gated`] call finish, by creating the bdev that they wait for.
pub fn open_gate(spdk: &Spdk) {
    spdk.create_bdev("gate");
}

/// Leaves as many urgent calls [`gated`] and abandoned as the pool allows: 35.
pub fn wedge_the_urgent_lane(agent: &Agent) {
    eventually("the urgent lane has taken all that it may", || {
        let callers: Vec<_> = (0..24).map(|_| agent.rpc.begin(&gated().timeout(0.2))).collect();
        for mut caller in callers {
            assert_eq!(caller.receive(), Err(Failure::Dropped));
        }
        agent.calls("abandoned").len() >= 35
    });
}

/// A call whose parameters are padded to make its body `length` bytes long.
pub fn call_of_length(length: usize) -> Request {
    let (start, end) = (r#"{"id":1,"method":"padded","params":[""#, r#""]}"#);
    Request::post([start, &"x".repeat(length - start.len() - end.len()), end].concat())
}

/// Fails unless a call gets through to SPDK and back.
#[track_caller]
pub fn assert_serves(agent: &Agent) {
    assert!(agent.send(&ping()).result()["version"].is_string());
}

/// Like [`serving`], with one place for all lanes, so that one call can fill it.
pub fn serving_one_at_a_time(flags: &[(&str, &str)]) -> (Spdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let agent =
        Launch::run(&sandbox, spdk.socket()).switch("--multi-threading=false").flags(flags).start();
    (spdk, agent)
}
