//! A worker with two drives for each slot, and a simplyblock cluster that has no node yet.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, Worker};
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::sbctl::Release;
use spdk_agent_tests::snode::{NODE_API_PORT, script};
use spdk_agent_tests::{Launch, Process, agent_binary, eventually, run};

use crate::plane::Plane;
use crate::runtime::Runtime;

pub const ADDED: &str = "Node add result: Success";
pub const TENANTS: &str = "blue=5000,green=5001";
const DRIVE_SIZE: u64 = 1 << 30;

/// Who has installed the agent.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Chart,
    /// simplyblock's operator, in its DaemonSet. A sidecar of each SPDK pod serves RPC.
    Hosted,
    /// An administrator, without Kubernetes. The cluster plays no part.
    Docker,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Each drive gets a journal and a data partition, through an nbd device.
    OneSlot,
    /// One drive of each is its journal, and the cluster sets the number of CPUs.
    TwoSlots,
    /// Two slots like that, each of a tenant of its own.
    TwoTenants,
}

pub struct Site<'a> {
    pub cluster: &'a Cluster,
    pub worker: Worker<'a>,
    pub host: FakeHost,
    pub mode: Mode,
    pub shape: Shape,
    pub plane: Plane,
    pub runtime: Runtime,
    _kernel: Process,
}

impl<'a> Site<'a> {
    /// `name` has six characters, with which the cluster's id and so the pods' names start.
    pub fn new(cluster: &'a Cluster, name: &str, mode: Mode, shape: Shape) -> Self {
        let worker = match mode {
            Mode::Chart | Mode::Docker => cluster.worker(name),
            Mode::Hosted => cluster.hosted_worker(name),
        };
        let host = FakeHost::new(worker.folder.join("host"));
        host.cpus(1, 16, 1).interface("eth1", 0);
        for number in 1..=2 * shape.slots() {
            let (address, name) = (format!("0000:{number:02}:00.0"), format!("nvme{number}"));
            let controller = host.nvme(&address, &name, &serial(&address));
            controller.namespace(&format!("{name}n1"), DRIVE_SIZE).node();
            host.disk(&format!("nbd{number}"), "", 0);
        }

        fs::create_dir(worker.folder.join("gates")).expect("create the gates' folder");
        let mut kernel = script(&cluster.sandbox, Release::Beta, "fake_kernel.py");
        let mut kernel = Process::spawn(kernel.arg(&worker.folder));
        eventually("the kernel is ready", || {
            kernel.assert_running();
            kernel.stdout().contains("ready")
        });
        let runtime = Runtime::start(cluster, &worker, mode);

        let mut plane = Plane::start(cluster, &worker, name, NODE_API_PORT);
        let mut settings = match shape {
            Shape::OneSlot => json!({}),
            Shape::TwoSlots => json!({"spdk_vcpu_count": 12, "max_subsys": 20}),
            Shape::TwoTenants => json!({"spdk_vcpu_count": 4, "max_subsys": 20}),
        };
        if mode == Mode::Docker {
            settings["mode"] = "docker".into();
        }
        plane.call(json!(["create_cluster", format!("{name}00-4d0b"), settings]));
        let site = Self { cluster, worker, host, mode, shape, plane, runtime, _kernel: kernel };
        site.configure();
        site
    }

    /// What an init container does before each new agent.
    #[track_caller]
    pub fn configure(&self) {
        let mut command = self.cluster.sandbox.command(agent_binary());
        command.args(["configure", "--max-lvol=10", "--nodes-per-socket"]);
        command.arg(self.shape.slots().to_string());
        if self.shape == Shape::TwoTenants {
            command.args(["--tenants", TENANTS]);
        }
        command.args(["--host-root", "host", "--state-dir", "state", "--run-dir", "run"]);
        command.env("KUBECONFIG", &self.worker.kubeconfig).current_dir(&self.worker.folder);
        match self.mode {
            Mode::Chart => command.env("NODE_NAME", &self.worker.name),
            Mode::Docker => command.env_remove("KUBECONFIG"),
            Mode::Hosted => {
                command.env("SPDK_AGENT_HOSTED", "true").env("HOSTNAME", &self.worker.name)
            }
        };
        run(&mut command).success();
    }

    pub fn launch(&self) -> Launch {
        match self.mode {
            Mode::Chart => self.worker.launch(),
            Mode::Hosted => self.worker.hosted_launch(),
            Mode::Docker => (self.worker.launch().without("NODE_NAME").without("KUBECONFIG"))
                .flag("--runtime", "docker")
                .env("DOCKER_HOST", format!("unix://{}", self.path("docker.sock").display())),
        }
    }

    /// Makes the task that adds every slot of the worker.
    pub fn queue_add(&mut self) {
        let options = match self.shape {
            Shape::OneSlot => json!({"num_partitions_per_dev": 1, "jm_percent": 3}),
            Shape::TwoSlots | Shape::TwoTenants => json!({}),
        };
        assert!(self.plane.call(json!(["queue_add", options])).is_string());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.worker.folder.join(name)
    }

    /// The slots of the stored config.
    pub fn slots(&self) -> Vec<Value> {
        let text = fs::read(self.path("state/sn_config_file")).expect("read the config");
        let mut config: Value = serde_json::from_slice(&text).expect("it is JSON");
        serde_json::from_value(config["nodes"].take()).expect("a list of slots")
    }
}

impl Shape {
    pub fn slots(self) -> usize {
        match self {
            Self::OneSlot => 1,
            Self::TwoSlots | Self::TwoTenants => 2,
        }
    }
}

pub fn serial(address: &str) -> String {
    format!("S{}", &address[5..7])
}
