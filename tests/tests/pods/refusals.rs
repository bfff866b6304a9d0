//! Starts that are refused.

mod restarts;
mod system_bus;

use std::fs;
use std::net::TcpListener;
use std::sync::mpsc::TryRecvError::Empty;
use std::thread;

use serde_json::json;
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::kubelet::StandIn;
use spdk_agent_tests::{OPS_PORT, PATIENCE, eventually};

use self::system_bus::SystemBus;
use crate::rig::{PORT, Rig, drive};

pub fn a_refused_start_loses_nothing(cluster: &Cluster) {
    let (rig, _kubelet, agent) = Rig::running(cluster, "refusals");
    rig.host.nvme("0000:51:00.0", "nvme0", "S0").namespace("nvme0n1", 1 << 30).mount("/data");
    rig.start(PORT);
    rig.start(PORT + 2);
    agent.await_state("up");
    let uid = rig.uid(PORT);

    for (changes, status, cause) in [
        (json!({"ssd_pcie": [drive(PORT + 2)]}), 200, "live instance on port 4424"),
        (json!({"ssd_pcie": ["0000:51:00.0"]}), 200, "is in use"),
        (json!({"cluster_id": "other1"}), 200, "held by an instance of cluster"),
        (json!({"l_cores": "0@1,1@40"}), 200, "CPUs 1,40 are asked for, but only 0-31"),
        (json!({"server_ip": "192.0.2.77"}), 200, "no address of this worker"),
        (json!({"namespace": "default"}), 200, "forbidden"),
        (json!({"spdk_mem": 1_u64 << 40}), 200, "shortfall"),
        (json!({"socket": 7}), 200, "no NUMA node 7"),
        (json!({"cluster_mode": "docker", "cluster_ip": "logs"}), 422, "cluster_ip"),
        (json!({"pod_network": true}), 200, "pod-network mode"),
        (json!({"l_cores": "0@1 $(true)"}), 422, "l_cores"),
    ] {
        rig.start_with(PORT, changes).assert_failed(status, cause);
    }
    let _holder = TcpListener::bind((rig.worker.listen, PORT + 4)).expect("a free port");
    for port in [PORT + 4, OPS_PORT] {
        rig.start_with(PORT + 4, json!({"rpc_port": port})).assert_failed(200, "in use");
    }
    assert_eq!((rig.uid(PORT), rig.pods().len()), (uid, 2));
    rig.assert_answers(PORT);
}

pub fn settings_bound_what_is_started(cluster: &Cluster) {
    let rig = Rig::new(cluster, "bounds");
    let _kubelet = StandIn::start(cluster, &rig.worker);
    let lists = [("--allowed-images", "localhost/ultra"), ("--allowed-namespaces", "simplyblock")];
    let _agent = rig.launch().flags(&lists).spawn();
    let other_image = json!({"spdk_image": "localhost/ultra-other"});
    rig.start_with(PORT, other_image).assert_failed(200, "--allowed-images");
    rig.start_with(PORT, json!({"namespace": "default"}))
        .assert_failed(200, "--allowed-namespaces");
    assert!(rig.pods().is_empty());
    rig.start(PORT);
}

pub fn the_kubelet_has_to_advertise_the_hugepages(cluster: &Cluster) {
    let (rig, _kubelet, agent) = Rig::running(cluster, "hugepages");
    let advertise = |size: &str| {
        let pages = json!({"hugepages-2Mi": size});
        rig.worker.patch_status(json!({"capacity": pages, "allocatable": pages}));
    };
    advertise("0");
    let reply = rig.start_with(PORT, json!({}));
    reply.assert_failed(200, "needs 1536 MiB of hugepages, but the kubelet advertises 0 MiB");
    reply.assert_failed(200, "restart the kubelet");
    assert_eq!(rig.host.read(FakeHost::hugepage_knob(0)).trim(), "1024");
    assert!(rig.pods().is_empty());
    drop(agent);

    // Both addresses are the test's own, so the machine's systemd is out of the agent's reach.
    let addresses = ["no-bus", "bus"].map(|name| system_bus::address(&rig.path(name))).join(";");
    let launch =
        || rig.launch().switch("--restart-kubelet").env("DBUS_SYSTEM_BUS_ADDRESS", &addresses);
    let agent = launch().flag("--kubelet-units", "other.service").spawn();
    rig.start_with(PORT, json!({})).assert_failed(200, "cannot reach the system bus");
    let bus = SystemBus::start(&cluster.sandbox, &rig.path("bus"));
    rig.start_with(PORT, json!({})).assert_failed(200, "ServiceUnknown");
    let calls = restarts::serve(&bus, "k3s-agent.service");
    rig.start_with(PORT, json!({})).assert_failed(200, "Unit other.service not found");
    let assert_restarts = |unit: &str| {
        let method = "/org/freedesktop/systemd1 org.freedesktop.systemd1.Manager.TryRestartUnit";
        assert_eq!(calls.recv_timeout(PATIENCE), Ok(format!("{method} {unit} replace")));
    };
    assert_restarts("other.service");
    drop(agent);

    let _agent = launch().spawn();
    thread::scope(|scope| {
        scope.spawn(|| rig.start(PORT));
        for unit in ["kubelet.service", "k3s-agent.service", "k3s.service"] {
            assert_restarts(unit);
        }
        assert!(rig.pods().is_empty());
        advertise("2Gi");
    });

    rig.start_with(PORT, json!({"l_cores": "0@2"})).results();
    assert_eq!(calls.try_recv(), Err(Empty), "the pod that is replaced leaves its pages");
}

pub fn the_node_has_to_offer_every_resource(cluster: &Cluster) {
    let rig = Rig::new(cluster, "resources");
    let _kubelet = StandIn::start(cluster, &rig.worker);
    let topology = [("CPU_TOPOLOGY_ENABLED", "true"), ("SKIP_KUBELET_CONFIGURATION", "true")];
    let agent = rig.launch().envs(topology).spawn();
    rig.worker.patch_status(json!({"allocatable": {"cpu": "1500m", "memory": "64Gi"}}));
    thread::scope(|scope| {
        scope.spawn(|| rig.start(PORT));
        eventually("the start waits for the device plugin", || {
            agent.process.log().contains("needs 1 of numa-align/numa-0, but the Node offers 0")
        });
        assert!(rig.pods().is_empty());
        rig.worker.patch_status(json!({"allocatable": {"numa-align/numa-0": "2"}}));
    });

    let cause = "needs 1 of cpu, but the Node offers 1.5, of which other pods have 1";
    rig.start_with(PORT + 2, json!({})).assert_failed(200, cause);
    assert_eq!(rig.pods().len(), 1);
    // The pod that is replaced leaves its share.
    rig.start_with(PORT, json!({"l_cores": "0@2"})).results();
}

pub fn what_cannot_be_read_permits_no_start(cluster: &Cluster) {
    let rig = Rig::new(cluster, "blind");
    rig.configure_four_slots();
    let (_kubelet, _agent) = (StandIn::start(cluster, &rig.worker), rig.launch().spawn());
    rig.start(PORT);

    let config = rig.path("state/sn_config_file");
    let saved = fs::read(&config).expect("a config");
    fs::write(&config, "{").expect("damage the config");
    rig.start_with(PORT + 2, json!({})).assert_failed(200, "cannot tell whether a slot is free");
    fs::write(&config, saved).expect("mend the config");

    rig.host.write("/sys/devices/system/cpu/online", "many");
    rig.start_with(PORT + 2, json!({})).assert_failed(200, "no list of CPUs");
    assert_eq!(rig.pods().len(), 1);
}

pub fn two_instances_never_have_the_two_ports_of_one_drive(cluster: &Cluster) {
    let (rig, _kubelet, _agent) = Rig::running(cluster, "ports");
    let (first, second) = (PORT, PORT + 2);
    for (port, name) in [(first, "nvme0"), (second, "nvme1")] {
        rig.host.nvme(&drive(port), name, "S0").namespace(&format!("{name}n1"), 1 << 30);
        rig.host.write(format!("/sys/class/nvme/{name}/subsysnqn"), "nqn.2020-01.example:one");
    }
    rig.start(first);
    let cause = format!("the instance on port {first} has its other port, {}", drive(first));
    rig.start_with(second, json!({})).assert_failed(200, &cause);
    assert_eq!(rig.pods().len(), 1);

    // Neither the instance itself nor one that has ended is in the way.
    rig.start_with(first, json!({"ssd_pcie": [drive(first), drive(second)]})).results();
    rig.start(first);
    rig.kill(first);
    rig.start(second);
}
