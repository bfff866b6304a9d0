//! simplyblock's own clients add, check, restart and shut down two storage nodes, in the order in
//! which its control plane uses them.

use std::ffi::OsString;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, NAMESPACE, paths};
use spdk_agent_tests::kubelet::StandIn;
use spdk_agent_tests::pki::{Authority, MountedSecret};
use spdk_agent_tests::sbctl::{Outcome, Release};
use spdk_agent_tests::snode::{ControlPlane, NODE_API_PORT};
use spdk_agent_tests::two_slots::Rig;
use spdk_agent_tests::{PASSWORD, USERNAME, eventually};

/// The control plane's own figure. Nothing else covers the start of a pod.
const CONNECT_RETRIES: u32 = 10;
const PORTS: [u16; 2] = [4420, 4422];

pub fn stable(cluster: &Cluster) {
    walk(cluster, "stable", Release::Stable, None);
}

pub fn beta(cluster: &Cluster) {
    walk(cluster, "beta26", Release::Beta, None);
}

/// In turn, since certificates are for the one address 127.0.0.1.
pub fn both_with_mutual_tls(cluster: &Cluster) {
    let authority = Authority::new(&cluster.sandbox, "simplyblock");
    let secret = MountedSecret::new(&cluster.sandbox, &authority.issue("proxy"), &authority);
    let own = authority.issue("node-api");
    let mut agent = secret.server_environment("required");
    agent.push(("SPDK_AGENT_NODE_API_TLS_CERTIFICATE", own.certificate.into()));
    agent.push(("SPDK_AGENT_NODE_API_TLS_KEY", own.key.into()));
    let tls = Tls { agent, client: authority.client_environment(Some(&authority.issue("caller"))) };
    walk(cluster, "tls-st", Release::Stable, Some(&tls));
    walk(cluster, "tls-be", Release::Beta, Some(&tls));
}

struct Tls {
    agent: Vec<(&'static str, OsString)>,
    client: Vec<(&'static str, OsString)>,
}

/// `name` has six characters, and serves as the cluster's id and the host's name.
fn walk(cluster: &Cluster, name: &str, release: Release, tls: Option<&Tls>) {
    let worker = cluster.worker(&format!("{name}.example.com"));
    let rig = Rig::within(&cluster.sandbox, &worker.folder);
    let _kubelet = StandIn::start(cluster, &worker);
    let address = if tls.is_some() { Ipv4Addr::LOCALHOST.into() } else { worker.listen };
    let launch = worker.launch().listen(address).flag("--pod-hugepages", "0");
    let _agent = launch.envs(tls.iter().flat_map(|tls| tls.agent.clone())).spawn();

    let address = SocketAddr::new(address, NODE_API_PORT);
    let variables = tls.map_or(&[][..], |tls| &tls.client);
    let client = ControlPlane::start(&cluster.sandbox, release, address, variables);
    let mut walk = Walk { cluster, rig, client, release, name, address };

    walk.size_the_slots();
    (0..2).for_each(|node| walk.add(node));
    (0..2).for_each(|node| walk.check_health(node));
    walk.restart(0);
    (0..2).for_each(|node| walk.check_health(node));
    walk.shut_down(0);
    walk.check_health(1);
    walk.shut_down(1);
}

/// A storage node is known by its number, which is also its slot's and its drive's.
struct Walk<'a> {
    cluster: &'a Cluster,
    rig: Rig,
    client: ControlPlane,
    release: Release,
    name: &'a str,
    address: SocketAddr,
}

impl Walk<'_> {
    fn size_the_slots(&mut self) {
        let info = self.ask("info");
        assert_eq!(info["hostname"], self.name);
        for node in 0..2 {
            let slot = &info["nodes_config"]["nodes"][node];
            assert!(self.client.validates(slot), "{slot}");
            let edit = json!({
                "max_lvol": 20 + node, "huge_page_memory": 1 << 30, "numa_node": 0,
                "ssd_list": slot["ssd_pcis"], "small_pool_count": 8192, "large_pool_count": 1024,
            });
            assert_eq!(self.client.snode("persist_node_config", edit), true);
            let slot = self.slot(node);
            assert!(self.client.validates(&slot) && slot["max_lvol"] == 20 + node, "{slot}");
        }
        assert_eq!(self.ask("set_hugepages"), true);
    }

    fn add(&mut self, node: usize) {
        // A folder has no kernel to move a drive, so the test does that.
        self.rig.drives[node].0.bind("vfio-pci");
        let drive = self.drive(node);
        assert_eq!(self.client.snode("bind_device_to_spdk", drive), true);
        self.start(node);

        let cores = self.slot(node)["isolated"].take();
        let listed = cores.to_string().replace([',', '[', ']'], " ");
        eventually("the container's list counts", || {
            fs::write(self.rig.state("allowed_list"), &listed).expect("write the list");
            self.ask("read_allowed_list") == cores
        });
        let arguments = json!({"cores": cores, "number_of_alceml_devices": 1});
        let roles = self.client.snode("recalculate_cores_distribution", arguments);
        assert_eq!(roles["app_thread_core"], json!([0]));
        for route in ["ifc_is_roce", "ifc_is_tcp"] {
            assert_eq!(self.client.snode(route, json!({"nic": "eth1"})), false);
        }
        self.set_up_spdk(node);
        let key = self.client.snode("write_key_file", json!({"name": "key", "content": "k"}));
        assert_eq!(key, "/etc/simplyblock/dhchap_keys/key");
    }

    fn check_health(&mut self, node: usize) {
        assert_eq!(self.ask("is_live"), true);
        assert!(self.is_up(node));
        assert!(self.rpc(node, 0, "get_version", json!({})).value()["version"].is_string());
        let ping = json!({"ip_address": "127.0.0.1", "ifname": "eth1"});
        assert_eq!(self.client.snode("ping_ip", ping), true);
    }

    fn restart(&mut self, node: usize) {
        let first = self.pod(node).expect("the first pod");
        self.shut_down(node);
        assert_eq!(self.ask("set_hugepages"), true);
        assert_eq!(self.client.snode("spdk_process_kill", self.process(node)), true);
        self.start(node);
        assert_ne!(self.pod(node).expect("a new pod")["metadata"]["uid"], first["metadata"]["uid"]);

        self.rig.drives[node].0.bind("vfio-pci");
        self.set_up_spdk(node);
        let attachable = self.ask("info")["spdk_pcie_list"].take();
        assert!(attachable.as_array().expect("a list").contains(&self.drive(node)["device_pci"]));
    }

    fn shut_down(&mut self, node: usize) {
        self.rig.drives[node].0.bind("nvme");
        let drive = self.drive(node);
        let too_early = self.client.try_snode("bind_device_to_nvme", drive.clone());
        assert_eq!(too_early, Outcome::Raised("Invalid http status: 500".into()));

        assert_eq!(self.client.snode("spdk_process_kill", self.process(node)), true);
        assert!(!self.is_up(node));
        assert!(matches!(self.rpc(node, 0, "get_version", json!({})), Outcome::Raised(_)));
        assert_eq!(self.client.snode("bind_device_to_nvme", drive), true);
        if self.release == Release::Beta {
            assert_eq!(self.client.snode("spdk_process_cleanup", self.process(node)), true);
        }
        eventually("the pod is gone", || self.pod(node).is_none());
    }

    fn start(&mut self, node: usize) {
        let slot = self.slot(node);
        let arguments = json!({
            "l_cores": slot["l-cores"], "spdk_mem": slot["huge_page_memory"], "socket": 0,
            "total_mem": 2_647_483_648_u64, "system_mem": slot["sys_memory"],
            "ssd_pcie": slot["ssd_pcis"], "namespace": NAMESPACE, "timeout": 300,
            "spdk_image": "example.com/spdk:1", "spdk_proxy_image": "example.com/proxy:1",
            "cluster_id": format!("{}-0001", self.name), "cluster_mode": "kubernetes",
            "cluster_ip": "192.0.2.1", "multi_threading_enabled": true,
            "server_ip": self.address.ip(), "rpc_port": PORTS[node],
            "rpc_username": USERNAME, "rpc_password": PASSWORD,
        });
        assert_eq!(self.client.snode("spdk_process_start", arguments), self.pod_name(node));
        assert_eq!(self.ask("read_allowed_list"), json!([]), "what is there is an earlier pod's");
    }

    /// The bdev's name is taken if this is not a new SPDK of the node's own.
    fn set_up_spdk(&mut self, node: usize) {
        self.rpc(node, CONNECT_RETRIES, "get_version", json!({})).value();
        let bdev = json!({"name": "drive", "block_size": 512, "num_blocks": 8});
        assert_eq!(self.rpc(node, 0, "bdev_malloc_create", bdev).value(), "drive");
    }

    fn ask(&mut self, method: &str) -> Value {
        self.client.snode(method, json!({}))
    }

    fn rpc(&mut self, node: usize, retry: u32, method: &str, keywords: Value) -> Outcome {
        self.client.rpc(PORTS[node], retry, method, keywords)
    }

    fn is_up(&mut self, node: usize) -> bool {
        self.client.try_snode("spdk_process_is_up", self.process(node)).value()[0] == true
    }

    fn slot(&mut self, node: usize) -> Value {
        self.ask("info")["nodes_config"]["nodes"][node].take()
    }

    fn drive(&mut self, node: usize) -> Value {
        json!({"device_pci": self.slot(node)["ssd_pcis"][0]})
    }

    fn process(&self, node: usize) -> Value {
        json!({"rpc_port": PORTS[node], "cluster_id": format!("{}-0001", self.name)})
    }

    fn pod_name(&self, node: usize) -> String {
        format!("snode-spdk-pod-{}-{}", PORTS[node], self.name)
    }

    fn pod(&self, node: usize) -> Option<Value> {
        self.cluster.admin.get(&format!("{}/{}", paths::PODS, self.pod_name(node)))
    }
}
