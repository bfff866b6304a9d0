//! Starts under Docker, with dockerd or SPDK held up at a chosen moment.

use std::fs;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::http::Request;
use spdk_agent_tests::snode::Snode;
use spdk_agent_tests::{PASSWORD, RPC_PORT, USERNAME, eventually};

use crate::site::{Mode, Shape, Site};

const START: &str = "spdk_process_start";

pub fn a_slow_pull_and_a_late_create_leave_the_drives_free(cluster: &Cluster) {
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
    eventually("dockerd is asked to create", || create.with_extension("reached").exists());
    drop(agent);
    let agent = launch().spawn();
    fs::remove_file(&create).expect("open a gate");
    eventually("the late container is removed", || {
        agent.process.log().contains("never started") && site.workloads().is_empty()
    });

    // The control plane's next add has another port.
    let mut again = body(&site, "absent");
    again["rpc_port"] = json!(RPC_PORT + 2);
    assert_eq!(api.post(START, again).results(), true);
    assert_eq!((site.workloads().len(), site.runtime.running()), (1, 1));
}

pub fn neither_a_start_nor_a_kill_takes_dockerds_word(cluster: &Cluster) {
    let site = Site::new(cluster, "noword", Mode::Docker, Shape::OneSlot);
    let launch = || site.launch().flag("--kill-timeout", "10");
    let (agent, api) = (launch().spawn(), Snode::at(site.worker.listen));
    api.post(START, body(&site, "broken")).assert_failed(500, "has ended with exit code 1");
    eventually("status tells of it", || {
        agent.instance().to_string().contains("docker logs spdk_4422")
    });
    assert_eq!(api.post(START, body(&site, "ultra")).results(), true);
    agent.await_state("up");

    // A new agent does without inspecting its containers, which waits for one that is stuck.
    drop(agent);
    for file in ["gates/inspect", "leaves-processes"] {
        fs::write(site.path(file), "").expect("instruct dockerd");
    }
    let agent = launch().spawn();
    let process = |verb: &str, cluster: &str| {
        api.get(&format!("spdk_process_{verb}?rpc_port={RPC_PORT}&cluster_id={cluster}"))
    };
    process("kill", "dockst").assert_failed(500, "still has its socket");
    assert!(site.workloads().is_empty());
    agent.await_troubles(&["SpdkNotServing"]);

    // Whose an SPDK is that runs after the kill, the record does not tell.
    assert_eq!(process("is_up", "other0").results(), true);
    process("kill", "other0").assert_failed(500, "still has its socket");
}

pub fn only_an_end_that_a_kill_has_caused_is_no_trouble(cluster: &Cluster) {
    let site = Site::new(cluster, "wanted", Mode::Docker, Shape::OneSlot);
    let (agent, api) = (site.launch().spawn(), Snode::at(site.worker.listen));
    let start = || {
        assert_eq!(api.post(START, body(&site, "ultra")).results(), true);
        agent.await_state("up");
    };
    let kill = || api.get(&format!("spdk_process_kill?rpc_port={RPC_PORT}&cluster_id=dockst"));
    let [gate, refusal] = ["gates/remove", "refuses-removal"].map(|name| site.path(name));

    start();
    fs::write(&gate, "").expect("close a gate");
    std::thread::scope(|scope| {
        scope.spawn(|| kill().results());
        agent.await_state("crashed");
        fs::remove_file(&gate).expect("open a gate");
    });
    assert_eq!(agent.instance()["last_end"]["was_ordered"], true);
    agent.await_troubles(&[]);

    start();
    fs::write(&refusal, "").expect("instruct dockerd");
    kill().assert_failed(500, "the device is busy");
    fs::remove_file(&refusal).expect("instruct dockerd");
    site.crash(&json!({"rpc_port": RPC_PORT}));
    agent.await_state("crashed");
    kill().results();
    assert_eq!(agent.instance()["last_end"]["was_ordered"], false);
    agent.await_troubles(&["SpdkNotServing"]);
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
