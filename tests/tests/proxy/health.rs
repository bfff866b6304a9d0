//! What the ops port says about the agent and each instance.

use spdk_agent_tests::{Agent, Launch, RPC_PORT, Sandbox, Spdk, eventually};

use crate::fixtures::{call, gated, ping, serving};

/// The agent is healthy, and says that its instance is not, because it is `what`.
#[track_caller]
fn assert_only_the_instance_is_unready(agent: &Agent, what: &str) {
    assert_eq!(agent.ops.get("/livez").status, 200);
    assert_eq!(agent.ops.get("/readyz").status, 200);
    let instance = agent.ops.get(&format!("/readyz/{RPC_PORT}"));
    assert_eq!(instance.status, 503);
    assert!(instance.body.contains(what), "{instance:?}");
}

#[test]
fn an_instance_is_ready_only_while_spdk_answers() {
    let sandbox = Sandbox::enter();
    let mut spdk = Spdk::new(&sandbox, "spdk.sock");
    let agent = Launch::run(&sandbox, spdk.socket()).flag("--stall-timeout", "200ms").spawn();
    assert_only_the_instance_is_unready(&agent, "stopped");

    spdk.start();
    agent.await_ready(RPC_PORT);

    spdk.freeze();
    agent.await_link("stalled");
    assert_only_the_instance_is_unready(&agent, "stalled");
    spdk.thaw();
    agent.await_ready(RPC_PORT);

    spdk.kill();
    agent.await_state("crashed");
    assert_only_the_instance_is_unready(&agent, "crashed");
}

#[test]
fn an_unknown_instance_is_not_found() {
    let agent = Launch::daemon(&Sandbox::enter()).spawn();
    for path in ["/readyz/4422", "/readyz/none"] {
        assert_eq!(agent.ops.get(path).status, 404, "{path}");
    }
}

#[test]
fn the_link_fails_after_three_retries_and_is_still_tried() {
    let (mut spdk, agent) = serving(&[]);
    spdk.kill();
    eventually("a fifth attempt is made", || {
        let link = agent.instance()["link"].take();
        let attempts = link["attempts"].as_u64().unwrap_or(0);
        if attempts > 0 {
            assert_eq!(link["state"], if attempts > 3 { "failed" } else { "retrying" }, "{link}");
        }
        attempts >= 5
    });
    assert!(agent.instance()["link"]["last_error"].as_str().unwrap().contains("refused"));

    spdk.start();
    assert_eq!(agent.await_link("connected")["attempts"], 0);
}

#[test]
fn status_shows_the_instance_and_its_calls() {
    let (spdk, agent) = serving(&[("--max-concurrent-calls", "1")]);
    agent.try_send(&gated().timeout(0.5)).unwrap_err();
    agent.await_calls("abandoned", 1);
    let _sent = agent.begin(&gated(), "sent");
    let _waiting = agent.begin(&call("rpc_get_methods"), "waiting");

    let instance = agent.instance();
    assert_eq!(instance["socket"], spdk.socket().to_str().unwrap());
    assert_eq!(
        instance["spdk_version"],
        spdk.call("spdk_get_version", serde_json::Value::Null)["version"]
    );
    assert_eq!(agent.calls("waiting")[0]["method"], "rpc_get_methods");
    let abandoned = &agent.calls("abandoned")[0];
    assert_eq!(abandoned["method"], "bdev_get_bdevs");
    assert!(abandoned["age_seconds"].as_f64() >= Some(0.9), "{abandoned}");
}

#[test]
fn the_reason_for_a_drop_is_in_the_status_the_metrics_and_the_log() {
    let (mut spdk, agent) = serving(&[]);
    agent.try_send(&gated().timeout(0.5)).unwrap_err();
    spdk.kill();
    agent.try_send(&ping()).unwrap_err();

    let (instance, metrics) = (agent.instance(), agent.metrics());
    for (method, reason, sent) in
        [("bdev_get_bdevs", "timeout", true), ("spdk_get_version", "unreachable", false)]
    {
        let failures = instance["failures"].as_array().unwrap();
        let failure = failures.iter().find(|failure| failure["method"] == method).unwrap();
        assert!(failure["reason"] == reason && failure["sent"] == sent, "{failure}");

        let labels = [("method", method), ("reason", reason)];
        assert_eq!(metrics.sum("spdk_proxy_rpc_failures_total", &labels), 1.0);
        eventually("the failure is logged", || {
            agent.process.log().lines().any(|line| line.contains(method) && line.contains(reason))
        });
    }
}
