//! The states of a managed instance, and how each makes a call end.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, poll};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::kubelet::{Pace, StandIn};
use spdk_agent_tests::{PASSWORD, Spdk, eventually};

use crate::rig::{PORT, Rig, version};

#[track_caller]
fn assert_stopped(rig: &Rig, port: u16) {
    assert!(!rig.rpc(port).is_open());
    eventually("is_up says no", || !rig.is_up(port));
}

#[track_caller]
fn assert_crashed(rig: &Rig, port: u16) {
    assert!(rig.rpc(port).is_open());
    assert!(rig.rpc(port).send(&version()).is_err());
    let arbiter = rig.rpc(port).send(&Request::call("jc_ha_status", Value::Null));
    assert_eq!(arbiter.expect("an answer for the arbiter").status, 500);
    assert!(!rig.is_up(port));
}

pub fn an_instance_goes_through_every_state(cluster: &Cluster) {
    let (rig, kubelet, agent) = Rig::running(cluster, "states");
    kubelet.set_pace(Pace::Pull);
    rig.start(PORT);
    rig.await_stored(PORT, "stage", "pending");
    assert_stopped(&rig, PORT);

    kubelet.set_pace(Pace::Boot);
    agent.await_state("starting");
    eventually("is_up says yes", || rig.is_up(PORT));
    let mut early = agent.begin(&version(), "waiting");
    kubelet.set_pace(Pace::Run);
    assert!(early.receive().expect("the call goes through").result()["version"].is_string());
    agent.await_state("up");
    poll("the StorageAgent shows it, with its cluster", || {
        let object = cluster.admin.get(&rig.worker.storage_agent_path())?;
        let shown = &object["status"]["agent"]["instances"][0];
        (shown["state"] == "up" && shown["cluster"] == rig.cluster_id[..6]).then_some(())
    });

    // The pod still says that it runs.
    kubelet.set_pace(Pace::Down);
    kubelet.crash(&rig.pod_name(PORT));
    agent.await_state("crashed");
    assert_crashed(&rig, PORT);
    kubelet.set_pace(Pace::Run);
    rig.await_stored(PORT, "stage", "ended");
    assert_crashed(&rig, PORT);

    rig.start(PORT);
    agent.await_state("up");
    rig.kill(PORT);
    assert_eq!((kubelet.running(), rig.pod(PORT)), (0, None));
    assert_eq!(agent.instance()["state"], "stopped");
    assert!(!rig.rpc(PORT).is_open() && !rig.is_up(PORT), "at once");

    rig.start(PORT);
    agent.await_state("up");
    cluster.admin.delete(&rig.pod_path(PORT));
    agent.await_state("stopped");
    assert_stopped(&rig, PORT);
    assert!(!agent.process.log().contains(PASSWORD));
}

pub fn each_state_outlives_the_agent_and_a_reboot(cluster: &Cluster) {
    let (rig, kubelet, agent) = Rig::running(cluster, "restarts");
    let [starting, up, crashed, killed, deleted] = [0, 2, 4, 6, 8].map(|offset| PORT + offset);
    for port in [up, crashed, killed, deleted] {
        rig.start(port);
        rig.await_stored(port, "has_answered", true);
    }
    rig.kill(killed);
    kubelet.set_pace(Pace::Boot);
    rig.start(starting);
    rig.await_stored(starting, "stage", "running");
    rig.await_stored(deleted, "stage", "running");
    drop(agent);
    kubelet.crash(&rig.pod_name(crashed));
    cluster.admin.delete(&rig.pod_path(deleted));

    let agent = rig.launch().spawn();
    rig.assert_answers(up);
    assert_eq!(agent.instance()["state"], "starting");
    assert_stopped(&rig, killed);
    assert_crashed(&rig, crashed);
    eventually("a pod that was deleted meanwhile counts as killed", || !rig.rpc(deleted).is_open());

    drop((agent, kubelet));
    fs::remove_dir_all(rig.path("run")).expect("empty the run folder");
    let _agent = rig.launch().spawn();
    assert_crashed(&rig, up);
    assert!(!rig.rpc(starting).is_open(), "its SPDK will never come");
    assert_stopped(&rig, killed);
}

pub fn an_outage_takes_no_instance_down(cluster: &Cluster) {
    let (rig, kubelet, agent) = Rig::running(cluster, "outage");
    let (late, unknown) = (PORT + 2, PORT + 4);
    rig.start(PORT);
    rig.await_stored(PORT, "has_answered", true);
    kubelet.set_pace(Pace::Down);
    rig.start(late);
    cluster.stop_api_server();

    rig.ask("kill", PORT).assert_failed(500, "API server");
    rig.start_with(PORT, json!({})).assert_failed(500, "API server");
    assert!(rig.is_up(PORT));
    rig.assert_answers(PORT);

    drop(agent);
    let agent = rig.launch().spawn();
    rig.assert_answers(PORT);
    assert!(rig.is_up(PORT));
    rig.ask("is_up", unknown).assert_failed(500, "cannot tell");

    // Its pod comes up, and only its socket can say so.
    let _spdk = Spdk::new(&cluster.sandbox, rig.socket(late)).simulated().started();
    agent.await_ready(late);
    eventually("its port opens", || rig.rpc(late).is_open());
    rig.assert_answers(late);
    assert!(rig.is_up(late));

    cluster.start_api_server();
    kubelet.set_pace(Pace::Pull);
    eventually("the watch is back", || rig.ask("is_up", unknown).status == 200);
    rig.kill(PORT);
    assert_eq!(kubelet.running(), 0);
}

pub fn the_pod_is_what_simplyblock_expects(cluster: &Cluster) {
    let rig = Rig::new(cluster, "shape");
    let kubelet = StandIn::start(cluster, &rig.worker);
    kubelet.set_pace(Pace::Pull);
    rig.worker.patch_status(json!({"allocatable": {"numa-align/numa-1": "1"}}));
    let _agent =
        (rig.launch().flags(&[("--host-run-dir", "/run/sb"), ("--host-state-dir", "/var/sb")]))
            .envs([("CPU_TOPOLOGY_ENABLED", "True"), ("SKIP_KUBELET_CONFIGURATION", "true")])
            .spawn();
    let changes = json!({
        "l_cores": "0@17,1@18", "socket": 1, "total_mem": 5_000_000_001_u64, "namespace": null,
        "ssd_pcie": ["0000:41:00.0", "0000:4A:00.0"],
    });
    rig.start_with(PORT, changes).results();

    let pod = rig.pod(PORT).expect("a pod");
    assert!(!pod.to_string().contains(PASSWORD));
    let labels = json!({"app": "spdk-app-4422", "role": "simplyblock-storage-node"});
    assert_eq!(pod["metadata"]["labels"], labels);
    let list = |value: &Value| value.as_array().cloned().expect("a list");
    let [container] = &list(&pod["spec"]["containers"])[..] else { panic!("{pod}") };
    assert_eq!([&container["name"], &container["imagePullPolicy"]], ["spdk-container", "Always"]);
    assert_eq!(list(&container["command"])[4..], ["0@17,1@18", "1024"]);
    let resources =
        json!({"cpu": "2", "hugepages-2Mi": "1536Mi", "memory": "4Gi", "numa-align/numa-1": "1"});
    assert_eq!(container["resources"], json!({"limits": resources, "requests": resources}));
    let named =
        |all: &Value, name: &str| list(all).into_iter().find(|it| it["name"] == name).expect(name);
    for (name, value) in [
        ("SSD_PCIE", " -A 0000:41:00.0  -A 0000:4a:00.0"),
        ("PCI_ALLOWED", "0000:41:00.0 0000:4a:00.0"),
        ("TOTAL_HP", "5000"),
        ("RPC_PORT", "4422"),
        ("NSOCKET", "1"),
    ] {
        assert_eq!(named(&container["env"], name)["value"], value);
    }
    for (name, on_host, inside) in [
        ("dev-vol", "/dev", "/dev"),
        ("rpc-socket", "/run/sb/spdk_4422", "/mnt/ramdisk/spdk_4422"),
        ("etc-simplyblock", "/var/sb", "/etc/simplyblock"),
    ] {
        assert_eq!(named(&pod["spec"]["volumes"], name)["hostPath"]["path"], on_host);
        assert_eq!(named(&container["volumeMounts"], name)["mountPath"], inside);
    }

    let mode = |path| fs::metadata(rig.path(path)).expect(path).permissions().mode() & 0o777;
    assert_eq!([mode("state/instances/4422.json"), mode("run/spdk_4422")], [0o600, 0o700]);
    let on_node = format!("spec.nodeName%3D{}", rig.worker.name);
    let requests = rig.worker.requests();
    let mut reads = requests.iter().filter(|it| it.resource == "pods" && !it.is_write()).peekable();
    assert!(reads.peek().is_some() && reads.all(|it| it.uri.contains(&on_node)), "{requests:#?}");
}

pub fn the_pod_loads_nbd_unless_loading_modules_is_turned_off(cluster: &Cluster) {
    for (name, setting, loads) in [("nbd", "", true), ("no-nbd", "false", false)] {
        let rig = Rig::new(cluster, name);
        let kubelet = StandIn::start(cluster, &rig.worker);
        kubelet.set_pace(Pace::Pull);
        let _agent = rig.launch().env("SPDK_AGENT_LOAD_MODULES", setting).spawn();
        rig.start(PORT);
        let pod = rig.pod(PORT).expect("a pod");
        assert_eq!(pod["spec"].to_string().contains("modprobe nbd"), loads, "{pod}");
    }
}
