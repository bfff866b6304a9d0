//! An API server that sheds load, fails, hangs, or has compacted a watch's version away.

use std::time::Duration;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, Worker, paths};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::{Agent, Process, Spdk};

use crate::agents::slice_path;
use crate::app::*;
use crate::relay::{Relay, plain_proxy};
use crate::rig::*;

const SHED: &str = "429 Too Many Requests\r\nRetry-After: 2";
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// The least of the first waits after a failure. Jitter makes each up to twice as long.
const BACKOFF_MILLISECONDS: [u128; 4] = [200, 400, 800, 1600];

/// Answers the requests with `text` with `status`, and returns the first gaps between them.
///
/// `cause` brings about the first. `meanwhile` runs all along, and must not shorten any wait.
fn gaps<const N: usize>(
    relay: &Relay,
    (text, status): (&str, &str),
    cause: impl FnOnce(),
    mut meanwhile: impl FnMut(),
) -> [Duration; N] {
    relay.answer(text, status);
    let before = relay.count(text);
    cause();
    until(&format!("{text} has been tried again"), || {
        meanwhile();
        relay.count(text) > before + N
    });
    relay.stop_refusing();
    let times = &relay.times(text)[before..];
    std::array::from_fn(|index| times[index + 1] - times[index])
}

#[track_caller]
fn assert_backs_off(gaps: [Duration; 4]) {
    let mut pairs = gaps.iter().zip(BACKOFF_MILLISECONDS);
    assert!(pairs.all(|(gap, least)| gap.as_millis() >= least), "{gaps:?}");
}

#[track_caller]
fn assert_waits_as_told(gaps: [Duration; 2]) {
    assert!(gaps.iter().all(|gap| *gap >= RETRY_AFTER), "{gaps:?}");
}

/// An agent with an SPDK, behind a relay.
struct Relayed<'a> {
    agent: Agent,
    relay: Relay,
    worker: Worker<'a>,
    _helpers: (Spdk, Process),
}

impl<'a> Relayed<'a> {
    fn start(cluster: &'a Cluster, name: &str, port: u16, prepare: impl FnOnce(&Relay)) -> Self {
        let worker = cluster.worker(name);
        let proxy = plain_proxy(cluster, &worker.kubeconfig, port);
        let relay = Relay::to(cluster, port);
        prepare(&relay);
        let spdk =
            Spdk::new(&cluster.sandbox, worker.folder.join("spdk.sock")).simulated().started();
        let agent = worker.launch().switch(&relay.flag).instance(spdk.socket()).start();
        Self { agent, relay, worker, _helpers: (spdk, proxy) }
    }

    fn call(&self) {
        self.agent.send(&Request::call("spdk_get_version", Value::Null)).result();
    }
}

pub fn an_agent_backs_off_and_waits_as_told_while_rpc_goes_on(cluster: &Cluster) {
    let relayed = Relayed::start(cluster, "shed", 8002, |_| ());
    let (slice, creation) = (slice_path(&relayed.worker), format!("POST {}", paths::SLICES));
    let lose_the_slice = || {
        await_object(cluster, &slice, |it| it["ports"][0]["port"] == 4422);
        cluster.admin.delete(&slice);
    };
    let mut changes = 0;
    let mut meanwhile = || {
        relayed.call();
        changes += 1;
        let labels = json!({"example.com/change": changes.to_string()});
        cluster.admin.patch(&relayed.worker.path(), json!({"metadata": {"labels": labels}}));
    };
    await_object(cluster, &slice, |_| true);
    relayed.worker.await_condition("StorageAgentDnsUnpublished", "False");

    let failing = (&*creation, "503 Service Unavailable");
    assert_backs_off(gaps(&relayed.relay, failing, lose_the_slice, &mut meanwhile));
    await_object(cluster, &slice, |_| true);
    relayed.worker.await_condition("StorageAgentDnsUnpublished", "False");
    let shedding = (&*creation, SHED);
    assert_waits_as_told(gaps(&relayed.relay, shedding, lose_the_slice, &mut meanwhile));
    await_object(cluster, &slice, |_| true);
    assert!(relayed.agent.process.log().contains("(429)"));
}

pub fn an_agent_gets_over_a_hung_request_and_a_compacted_watch(cluster: &Cluster) {
    let mut trap = None;
    let relayed = Relayed::start(cluster, "hung", 8003, |relay| {
        relay.rewind("/storagenodes?");
        trap = Some(relay.trap(&format!("POST {}", paths::LEASES)));
    });
    let _never_answered = trap.unwrap().caught();
    until("it has given the request up, and made another", || {
        relayed.call();
        cluster.admin.get(&relayed.worker.lease_path()).is_some()
    });
    let log = relayed.agent.process.log();
    assert!(log.contains("did not answer within 15s") && log.contains("(410)"), "{log}");

    // Only a watch that works again tells of this.
    let storage_node = json!({
        "apiVersion": "storage.simplyblock.io/v1alpha2",
        "kind": "StorageNode",
        "metadata": {"name": "hung"},
        "spec": {"workerNode": "hung"},
        "status": {"ports": {"rpc": 4430}},
    });
    cluster.admin.create(STORAGE_NODES, storage_node);
    await_object(cluster, &slice_path(&relayed.worker), |it| it["ports"][1]["port"] == 4430);
}

pub fn the_controller_backs_off_waits_as_told_and_goes_on(cluster: &Cluster) {
    let (host, relay) = (Host::new(cluster, "pressed"), Relay::start(cluster));
    let claim = host.local_claim();
    relay.rewind("/selfnoderemediations?");
    let mut started = None;
    let start = || started = Some(Controller::acting(cluster, &[&relay.flag, LONG_LEASE]));
    let lease = format!("GET {}/spdk-agent-controller", paths::LEASES);
    // The election and the check of it both read the Lease, so two requests may wait side by side.
    let [one, two, three, four] = gaps(&relay, (&lease, SHED), start, || ());
    assert_waits_as_told([one + two, three + four]);
    let controller = started.unwrap();
    controller.await_ready();

    // Only a scan with a claim to judge lists the volumes.
    let (volumes, mut changes) = ("GET /api/v1/persistentvolumes?", 0);
    let mut meanwhile = || {
        changes += 1;
        claim.annotate(json!({CONSENT_ID: changes.to_string()}));
    };
    let die = || drop(host.die());
    assert_backs_off(gaps(&relay, (volumes, "500 Internal Server Error"), die, &mut meanwhile));
    claim.await_hold("AwaitingConsent");
    assert_waits_as_told(gaps(&relay, (volumes, SHED), || (), &mut meanwhile));

    let trap = relay.trap(&format!("DELETE {}", claim.path));
    claim.answer();
    let _never_answered = trap.caught();
    claim.await_gone();
    let log = controller.process.log();
    assert!(log.contains("did not answer within 15s") && log.contains("(410)"), "{log}");
}
