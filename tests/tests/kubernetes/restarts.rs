//! Restarts and rest leave no trace in the API server.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;
use spdk_agent_tests::cluster::{Cluster, NODE_API_SERVICE, PROXY_SERVICE, Worker};
use spdk_agent_tests::{Launch, RPC_PORT, eventually};

use crate::fixtures::*;

const RESTARTS: usize = 20;

pub fn no_restart_costs_a_look_up_or_a_write(cluster: &Cluster) {
    let worker = cluster.worker("restarts");
    set_kernel(&worker, &["dm_vdo"]);
    let mut spdk = spdk_of(cluster, &worker);
    let launch = worker.launch().instance(spdk.socket());
    let mut agent = launch.clone().spawn();
    // The name is there before SPDK has ever run, and a stopped instance is no trouble.
    await_settled(cluster, &worker);
    cluster.await_addresses(&worker.name, NODE_API_SERVICE, &[&worker.address]);
    let (slice, labels) =
        (await_record(cluster, &worker), worker.node()["metadata"]["labels"].take());
    assert_eq!(slice["ports"], json!([{"name": "proxy-4422", "port": 4422, "protocol": "TCP"}]));
    let slice_writes = writes(&worker, "endpointslices");
    spdk.start();

    thread::scope(|scope| {
        let (running, done) = channel::<()>();
        let worker = &worker;
        let resolver = scope.spawn(move || {
            let mut look_ups = 0;
            while done.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
                for service in [PROXY_SERVICE, NODE_API_SERVICE] {
                    assert_eq!(cluster.resolve(&worker.name, service), [worker.address.as_str()]);
                }
                look_ups += 1;
            }
            look_ups
        });
        for signal in [Signal::SIGTERM, Signal::SIGKILL].into_iter().cycle().take(RESTARTS) {
            agent.await_ready(RPC_PORT);
            if signal == Signal::SIGTERM {
                spdk.terminate()
            } else {
                spdk.kill()
            }
            agent.await_state("crashed");
            spdk.start();
            agent.await_ready(RPC_PORT);
        }
        worker.await_condition(SPDK_UNREACHABLE, "False");
        await_renewal(cluster, worker);

        let (node, node_writes) = (worker.node(), writes(worker, "nodes"));
        await_report(cluster, worker, |it| it["instancesUp"] == "1/1");
        let reports = writes(worker, "storageagents");
        for signal in [Signal::SIGTERM, Signal::SIGKILL].into_iter().cycle().take(RESTARTS) {
            agent.process.signal(signal);
            assert_eq!(agent.process.wait().success(), signal == Signal::SIGTERM);
            agent = launch.clone().start();
            // Only an agent that has compared everything could have written something.
            eventually("the new agent has read all", || {
                let metrics = agent.metrics();
                metrics.values("spdk_agent_kubernetes_watch_up", &[]) == [1.0; 7]
                    && metrics.values("spdk_agent_dns_unpublished", &[]) == [0.0]
            });
        }
        assert_eq!((worker.node(), writes(worker, "nodes")), (node, node_writes));
        await_renewal(cluster, worker);
        assert_eq!(writes(worker, "storageagents"), reports);
        drop(running);
        assert!(resolver.join().unwrap() > 0);
    });
    assert_eq!(writes(&worker, "endpointslices"), slice_writes);
    assert_eq!(await_record(cluster, &worker), slice);
    assert_eq!(worker.node()["metadata"]["labels"], labels);
}

pub fn a_handover_writes_nothing_and_the_agent_in_charge_repairs(cluster: &Cluster) {
    let worker = cluster.worker("handover");
    set_kernel(&worker, &["dm_vdo"]);
    let old = worker.launch().spawn();
    await_settled(cluster, &worker);
    let (node, slice) = (worker.node(), await_record(cluster, &worker));

    let new = worker.launch().spawn();
    eventually("the old agent stands by", || old.process.log().contains("handed over"));
    await_renewal(cluster, &worker);
    assert_eq!((worker.node(), await_record(cluster, &worker)), (node, slice));

    drop(new);
    let path = slice_path(PROXY_SERVICE, "handover");
    cluster.admin.delete(&path);
    await_object(cluster, &path, |_| true);
}

pub fn at_rest_only_the_lease_is_written(cluster: &Cluster) {
    let worker = cluster.worker("at-rest");
    assert_rest(cluster, &worker, worker.launch());
}

pub fn at_rest_without_the_node_api_no_pod_is_read(cluster: &Cluster) {
    let worker = cluster.worker("at-rest-without-api");
    assert_rest(cluster, &worker, worker.launch().switch("--no-node-api"));
    let requests = worker.requests();
    assert!(requests.iter().all(|request| request.resource != "pods"), "{requests:#?}");
}

fn assert_rest(cluster: &Cluster, worker: &Worker, launch: Launch) {
    set_kernel(worker, &["dm_vdo"]);
    // A probe each 40 ms gives hours' worth of them in half a minute.
    let _agent = launch.flag("--probe-interval", "40ms").spawn();
    await_settled(cluster, worker);
    await_renewal(cluster, worker);

    let before = worker.requests().len();
    for minute in 0..2 {
        let heartbeat = format!("2030-01-01T00:0{minute}:00Z");
        worker.patch_status(
            json!({"conditions": [{"type": "Ready", "lastHeartbeatTime": heartbeat}]}),
        );
        await_renewal(cluster, worker);
    }
    let requests = worker.requests();
    let at_rest = &requests[before..];
    let is_renewal = |verb: &str, resource: &str| (verb, resource) == ("patch", "leases");
    assert!((2..=3).contains(&at_rest.len()), "{at_rest:#?}");
    assert!(at_rest.iter().all(|it| is_renewal(&it.verb, &it.resource)), "{at_rest:#?}");

    let watches: Vec<_> = requests.iter().filter(|request| request.verb == "watch").collect();
    assert!(watches.iter().any(|watch| watch.resource == "nodes"), "{watches:#?}");
    for watch in watches {
        let is_crd = watch.resource == "customresourcedefinitions";
        assert!(
            watch.uri.contains(if is_crd { "simplyblock.io" } else { "%3Dat-rest" }),
            "{watch:?}"
        );
    }
}
