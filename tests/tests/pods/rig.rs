//! A worker with four slots, a stand-in kubelet and an agent, and the control plane's calls to it.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, Worker, paths};
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::kubelet::StandIn;
use spdk_agent_tests::snode::{Reply, Snode};
use spdk_agent_tests::{
    Agent, Launch, PASSWORD, USERNAME, agent_binary, eventually, run, wait_for,
};

pub const PORT: u16 = 4422;

pub struct Rig<'a> {
    pub cluster: &'a Cluster,
    pub worker: Worker<'a>,
    pub host: FakeHost,
    pub snode: Snode,
    /// Pods of all workers share a namespace, so each worker gets a cluster of its own.
    pub cluster_id: String,
}

/// The drive of the slot that the tests give to `port`.
pub fn drive(port: u16) -> String {
    format!("0000:{:02x}:00.0", 0x41 + (port - PORT) / 2)
}

impl<'a> Rig<'a> {
    pub fn new(cluster: &'a Cluster, name: &str) -> Self {
        Self::on(cluster, cluster.worker(name))
    }

    /// One whose agent has simplyblock's account. Launch it with [`Worker::hosted_launch`].
    pub fn hosted(cluster: &'a Cluster, name: &str) -> Self {
        Self::on(cluster, cluster.hosted_worker(name))
    }

    fn on(cluster: &'a Cluster, worker: Worker<'a>) -> Self {
        let host = FakeHost::new(worker.folder.join("host"));
        host.cpus(2, 16, 1).memory(256 << 30);
        let number = worker.address.rsplit('.').next().expect("an address");
        let cluster_id = format!("c{number:0>5}-4d0b");
        Self { cluster, snode: Snode::at(worker.listen), worker, host, cluster_id }
    }

    /// The usual start of a scenario.
    pub fn running(cluster: &'a Cluster, name: &str) -> (Self, StandIn, Agent) {
        let rig = Self::new(cluster, name);
        let (kubelet, agent) = (StandIn::start(cluster, &rig.worker), rig.launch().spawn());
        (rig, kubelet, agent)
    }

    pub fn launch(&self) -> Launch {
        self.worker.launch().flag("--kill-timeout", "6")
    }

    /// Gives the host four drives, and a config with a slot for each.
    pub fn configure_four_slots(&self) {
        self.add_four_drives();
        self.configure(&agent_binary());
    }

    pub fn add_four_drives(&self) {
        for slot in 0..4 {
            let (name, serial) = (format!("nvme{slot}"), format!("S{slot}"));
            let controller = self.host.nvme(&drive(PORT + 2 * slot), &name, &serial);
            controller.numa_node(i32::from(slot / 2)).namespace(&format!("{name}n1"), 1 << 30);
        }
    }

    pub fn configure(&self, program: &Path) {
        let arguments = "configure --max-lvol 10 --sockets-to-use 0,1 --nodes-per-socket 2";
        run(&mut self.command(program, arguments)).success();
    }

    /// One of the agent's commands, aimed at this worker.
    pub fn command(&self, program: &Path, arguments: &str) -> Command {
        let mut command = self.cluster.sandbox.command(program);
        command.args(arguments.split(' ')).arg("--host-root").arg(self.host.root());
        command.arg("--state-dir").arg(self.path("state")).arg("--run-dir").arg(self.path("run"));
        command
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.worker.folder.join(name)
    }

    pub fn socket(&self, port: u16) -> PathBuf {
        self.path(&format!("run/spdk_{port}/spdk.sock"))
    }

    /// The body of a start, with `changes`.
    pub fn body(&self, port: u16, changes: Value) -> Value {
        let mut body = json!({
            "server_ip": self.worker.listen, "rpc_port": port, "cluster_ip": "192.0.2.1",
            "rpc_username": USERNAME, "rpc_password": PASSWORD, "namespace": "simplyblock",
            "cluster_id": self.cluster_id, "cluster_mode": "kubernetes", "socket": 0,
            "spdk_image": "localhost/ultra:test", "l_cores": "0@1", "spdk_mem": 1_u64 << 30,
            "ssd_pcie": [drive(port)],
        });
        for (field, value) in changes.as_object().expect("an object") {
            body[field] = value.clone();
        }
        body
    }

    pub fn start_with(&self, port: u16, changes: Value) -> Reply {
        self.snode.post("spdk_process_start", self.body(port, changes))
    }

    #[track_caller]
    pub fn start(&self, port: u16) {
        assert_eq!(self.start_with(port, json!({})).results(), self.pod_name(port));
    }

    pub fn ask(&self, route: &str, port: u16) -> Reply {
        self.snode
            .get(&format!("spdk_process_{route}?rpc_port={port}&cluster_id={}", self.cluster_id))
    }

    #[track_caller]
    pub fn kill(&self, port: u16) {
        assert_eq!(self.await_answer("kill", port).results(), true);
    }

    #[track_caller]
    pub fn is_up(&self, port: u16) -> bool {
        self.await_answer("is_up", port).envelope["results"] == true
    }

    /// On a busy machine the agent may have to say 500 first.
    #[track_caller]
    fn await_answer(&self, route: &str, port: u16) -> Reply {
        wait_for(&format!("{route} gives 200"), || {
            Some(self.ask(route, port)).filter(|it| it.status == 200)
        })
    }

    pub fn rpc(&self, port: u16) -> Endpoint {
        Endpoint::at((self.worker.listen, port))
    }

    #[track_caller]
    pub fn assert_answers(&self, port: u16) {
        let reply = self.rpc(port).send(&version()).expect("a reply from SPDK");
        assert!(reply.result()["version"].is_string());
    }

    pub fn pod_name(&self, port: u16) -> String {
        format!("snode-spdk-pod-{port}-{}", &self.cluster_id[..6])
    }

    pub fn pod_path(&self, port: u16) -> String {
        format!("{}/{}", paths::PODS, self.pod_name(port))
    }

    pub fn pod(&self, port: u16) -> Option<Value> {
        self.cluster.admin.get(&self.pod_path(port))
    }

    #[track_caller]
    pub fn uid(&self, port: u16) -> Value {
        self.pod(port).expect("the pod exists")["metadata"]["uid"].take()
    }

    #[track_caller]
    pub fn await_deletion(&self, port: u16) {
        eventually("the pod is deleted", || {
            self.pod(port).expect("a pod")["metadata"]["deletionTimestamp"].is_string()
        });
    }

    /// Makes the pod of `port` on `node`, as simplyblock's own node API would.
    pub fn create_foreign_pod(&self, port: u16, node: &str) {
        let env = json!([{"name": "PCI_ALLOWED", "value": drive(port)}]);
        let containers = json!([
            {"name": "spdk-container", "image": "ultra", "env": env},
            {"name": "spdk-proxy-container", "image": "simplyblock"},
        ]);
        let labels = json!({"role": "simplyblock-storage-node"});
        let spec = json!({
            "nodeName": node, "containers": containers,
            "serviceAccountName": "simplyblock-storage-node-sa",
        });
        let metadata = json!({"name": self.pod_name(port), "labels": labels});
        self.cluster.admin.create(paths::PODS, json!({"metadata": metadata, "spec": spec}));
    }

    /// The SPDK pods on this worker.
    pub fn pods(&self) -> Vec<Value> {
        let selector =
            format!("fieldSelector=spec.nodeName={}&labelSelector=role", self.worker.name);
        self.cluster.admin.list(&format!("{}?{selector}", paths::PODS))
    }

    /// Waits until the file of `port` has `value` in `field`.
    #[track_caller]
    pub fn await_stored(&self, port: u16, field: &str, value: impl Into<Value>) {
        let (path, value) = (self.path(&format!("state/instances/{port}.json")), value.into());
        eventually(&format!("{field} is stored as {value}"), || {
            let text = std::fs::read(&path).expect("the instance is stored");
            serde_json::from_slice::<Value>(&text).expect("a whole file")[field] == value
        });
    }
}

pub fn version() -> Request {
    Request::call("spdk_get_version", Value::Null)
}
