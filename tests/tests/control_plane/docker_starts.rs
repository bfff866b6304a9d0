//! Starts under Docker, with dockerd or SPDK held up at a chosen moment.

use std::fs;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::http::Request;
use spdk_agent_tests::snode::Snode;
use spdk_agent_tests::{PASSWORD, RPC_PORT, USERNAME, eventually};

use crate::site::{Mode, Shape, Site};

const START: &str = "spdk_process_start";

pub fn a_slow_pull_and_a_killed_agent_leave_the_next_start_possible(cluster: &Cluster) {
    let site = Site::new(cluster, "dockst", Mode::Docker, Shape::OneSlot);
    let launch =
        || site.launch().flag("--allowed-images", "absent").flag("--preparation-wait", "1");
    let (agent, api) = (launch().spawn(), Snode::at(site.worker.listen));
    let [pull, create] = ["pull", "create"].map(|name| site.path("gates").join(name));
    for gate in [&pull, &create] {
        fs::write(gate, "").expect("close a gate");
    }

    api.post(START, body(&site, "another")).assert_failed(200, "--allowed-images");
    api.post(START, body(&site, "absent")).assert_failed(200, "has not pulled absent yet");
    fs::remove_file(&pull).expect("open a gate");
    eventually("the pull has gone on", || site.path("pulled").exists());

    let _call = api.0.begin(&Snode::posting(START, body(&site, "absent").to_string()));
    eventually("the container is created", || create.with_extension("reached").exists());
    drop(agent);
    fs::remove_file(&create).expect("open a gate");
    assert_eq!((site.workloads().len(), site.runtime.running()), (1, 0));

    let _agent = launch().spawn();
    assert_eq!(api.post(START, body(&site, "absent")).results(), true);
    assert_eq!((site.workloads().len(), site.runtime.running()), (1, 1));
}

pub fn without_multi_threading_spdk_gets_one_call_at_a_time(cluster: &Cluster) {
    let site = Site::new(cluster, "serial", Mode::Docker, Shape::OneSlot);
    let (agent, api) = (site.launch().spawn(), Snode::at(site.worker.listen));
    fs::write(site.path("gates/held"), "").expect("close a gate");
    for (is_threaded, second_call) in [(Value::Null, "waiting"), (json!(true), "sent")] {
        let mut body = body(&site, "ultra");
        body["multi_threading_enabled"] = is_threaded;
        assert_eq!(api.post(START, body).results(), true);
        agent.await_state("up");
        let _callers = ["sent", second_call]
            .map(|stage| agent.begin(&Request::call("held", Value::Null), stage));
    }
}

fn body(site: &Site, image: &str) -> Value {
    let slot = &site.slots()[0];
    json!({
        "server_ip": site.worker.listen, "rpc_port": RPC_PORT, "rpc_username": USERNAME, "rpc_password": PASSWORD,
        "l_cores": slot["l-cores"], "ssd_pcie": slot["ssd_pcis"], "spdk_image": image,
        "cluster_id": "dockst00", "cluster_mode": "docker",
    })
}
