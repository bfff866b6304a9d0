//! A worker whose host is a folder, with a bus and a systemd of its own.

use std::fs;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, Worker, paths};
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::kubelet::allow_spdk_pods;
use spdk_agent_tests::snode::{Reply, Snode};
use spdk_agent_tests::{Launch, PASSWORD, USERNAME, agent_binary, run, wait_for};

use crate::machine::Machine;
use crate::system_bus::SystemBus;
use crate::systemd;

pub const TOPOLOGY: (&str, &str) = ("CPU_TOPOLOGY_ENABLED", "true");
pub const ISOLATION: (&str, &str) = ("CORE_ISOLATION", "true");
pub const BRIEF_WAIT: (&str, &str) = ("SPDK_AGENT_PREPARATION_WAIT", "1s");
pub const GOES_ON: &str = "That goes on in the background";

pub struct Rig<'a> {
    pub cluster: &'a Cluster,
    pub worker: Worker<'a>,
    pub host: FakeHost,
    /// The six characters that name its pods and its pool.
    pub cluster_id: String,
    machine: Arc<Mutex<Machine>>,
    _bus: SystemBus,
}

impl<'a> Rig<'a> {
    pub fn new(cluster: &'a Cluster, name: &str) -> Self {
        allow_spdk_pods(cluster);
        let worker = cluster.worker(name);
        let labels = json!({"kubernetes.io/hostname": name});
        cluster.admin.patch(&worker.path(), json!({"metadata": {"labels": labels}}));
        let host = FakeHost::new(worker.folder.join("host"));
        host.cpus(1, 8, 1).folder("/run/dbus").write("/proc/cmdline", "root=/dev/sda1 ro");
        let machine = Arc::new(Mutex::new(Machine::new(&host, &cluster.admin, worker.path())));
        let bus = SystemBus::start(&cluster.sandbox, &host.path("/run/dbus/system_bus_socket"));
        let served = machine.clone();
        bus.serve(async move |bus, call| systemd::answer(&served, bus, call).await);
        let cluster_id = format!("c{:0>5}", worker.address.rsplit('.').next().unwrap());
        Self { cluster, worker, host, cluster_id, machine, _bus: bus }
    }

    /// Like [`Self::new`], where the kubelet has counted enough hugepages.
    pub fn with_pages(cluster: &'a Cluster, name: &str) -> Self {
        let rig = Self::new(cluster, name);
        rig.host.hugepages(0, 2048, 2048);
        rig.machine().report();
        rig
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().unwrap()
    }

    pub fn launch(&self, variables: &[(&str, &str)]) -> Launch {
        self.worker.launch().envs(variables.iter().copied())
    }

    /// Writes a config whose `isolated_cores` are `cores`.
    pub fn configure(&self, cores: &[u32]) {
        let mut config: Value =
            include_str!("../../fixtures/slots/simplyblock.json").parse().unwrap();
        config["isolated_cores"] = json!(cores);
        for name in ["sn_config_file", "sn_config_file_read_only"] {
            self.write_state(name, &config.to_string());
        }
    }

    pub fn body(&self, changes: Value) -> Value {
        let mut body = json!({
            "server_ip": self.worker.listen, "rpc_port": self.port(), "rpc_username": USERNAME,
            "rpc_password": PASSWORD, "cluster_id": self.cluster_id, "cluster_mode": "kubernetes",
            "spdk_image": "localhost/ultra:test", "l_cores": "0@2", "spdk_mem": 1_u64 << 30,
        });
        body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        body
    }

    /// Of its own, since the workers of one cluster share the names of pods.
    fn port(&self) -> u16 {
        4400 + self.worker.address.rsplit('.').next().unwrap().parse::<u16>().unwrap()
    }

    pub fn start_with(&self, changes: Value) -> Reply {
        Snode::at(self.worker.listen).post("spdk_process_start", self.body(changes))
    }

    pub fn start(&self) -> Reply {
        self.start_with(json!({}))
    }

    /// Gives the Node a live SPDK pod on port 9000, and returns its path.
    pub fn add_neighbour(&self) -> String {
        let name = format!("snode-spdk-pod-9000-{}", self.cluster_id);
        let containers = json!([{"name": "spdk-container", "image": "ultra"}]);
        let spec = json!({
            "nodeName": self.worker.name, "containers": containers,
            "serviceAccountName": "simplyblock-storage-node-sa",
        });
        self.cluster.admin.create(paths::PODS, json!({"metadata": {"name": name}, "spec": spec}));
        format!("{}/{name}?gracePeriodSeconds=0", paths::PODS)
    }

    /// Starts SPDK, which must succeed, and removes its pod again.
    #[track_caller]
    pub fn assert_starts(&self) {
        self.start().results();
        self.drop_pod();
    }

    /// Asks again for as long as the preparation goes on.
    pub fn keep_starting(&self) -> Reply {
        wait_for("the preparation ends", || {
            Some(self.start()).filter(|reply| !reply.envelope.to_string().contains(GOES_ON))
        })
    }

    /// Removes its pod, so that the next start is not taken for a repeat.
    #[track_caller]
    pub fn drop_pod(&self) {
        let path = self.pod_path().expect("a pod");
        self.cluster.admin.delete(&format!("{path}?gracePeriodSeconds=0"));
    }

    pub fn pod_path(&self) -> Option<String> {
        let selector =
            format!("fieldSelector=spec.nodeName={}&labelSelector=role", self.worker.name);
        let pod = self.cluster.admin.list(&format!("{}?{selector}", paths::PODS)).pop()?;
        Some(format!("{}/{}", paths::PODS, pod["metadata"]["name"].as_str()?))
    }

    pub fn write_state(&self, name: &str, text: &str) {
        fs::create_dir_all(self.worker.folder.join("state")).unwrap();
        fs::write(self.worker.folder.join("state").join(name), text).unwrap();
    }

    pub fn has_state(&self, name: &str) -> bool {
        self.worker.folder.join("state").join(name).exists()
    }

    pub fn text(&self, path: &str) -> String {
        fs::read_to_string(self.host.path(path)).unwrap()
    }

    /// Fails unless `doctor` has one finding on the preparation: at `level`, and with `text`.
    #[track_caller]
    pub fn assert_doctor(&self, variables: &[(&str, &str)], level: &str, text: &str) {
        let (agent, mut doctor) =
            (self.launch(variables).command(), self.cluster.sandbox.command(agent_binary()));
        doctor.args(["doctor", "--json"]).args(agent.get_args().skip(1));
        doctor.envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let report: Value = run(&mut doctor).stdout.parse().unwrap();
        let mut findings = report["findings"].as_array().unwrap().clone();
        findings.retain(|finding| finding["check"] == "preparation");
        let is_it = |it: &Value| it["level"] == level && it.to_string().contains(text);
        assert!(matches!(&findings[..], [only] if is_it(only)), "{findings:#?}");
    }
}
