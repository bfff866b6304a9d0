//! Who runs a worker's SPDKs: a kubelet or a dockerd, each played.

use std::collections::BTreeSet;
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use spdk_agent_tests::cluster::{Cluster, Worker, paths, poll};
use spdk_agent_tests::http::Endpoint;
use spdk_agent_tests::kubelet::StandIn;
use spdk_agent_tests::sbctl::Release;
use spdk_agent_tests::snode::script;
use spdk_agent_tests::{Process, eventually};

use crate::evidence::{list, port, text};
use crate::site::{Mode, Site};

pub enum Runtime {
    Kubelet(StandIn),
    Dockerd { api: Endpoint, _process: Process },
}

impl Runtime {
    pub fn start(cluster: &Cluster, worker: &Worker, mode: Mode) -> Self {
        if mode != Mode::Docker {
            return Self::Kubelet(start_kubelet(cluster, worker));
        }
        let mut dockerd = script(&cluster.sandbox, Release::Beta, "fake_dockerd.py");
        let mut process =
            Process::spawn(dockerd.arg(&worker.folder).arg(worker.listen.to_string()));
        let api = Endpoint::at((worker.listen, 2375));
        eventually("dockerd listens", || {
            process.assert_running();
            api.is_open()
        });
        Self::Dockerd { api, _process: process }
    }

    /// How many SPDKs run.
    pub fn running(&self) -> usize {
        match self {
            Self::Kubelet(kubelet) => kubelet.running(),
            Self::Dockerd { api, .. } => {
                containers(api).iter().filter(|it| it["State"] == "running").count()
            }
        }
    }
}

impl Site<'_> {
    pub fn workload_name(&self, node: &Value) -> String {
        match self.mode {
            Mode::Docker => format!("spdk_{}", port(node)),
            _ => format!("snode-spdk-pod-{}-{}", port(node), &text(&node["cluster_id"])[..6]),
        }
    }

    /// The names of the worker's SPDK pods, or of all its containers.
    pub fn workloads(&self) -> BTreeSet<String> {
        if let Runtime::Dockerd { api, .. } = &self.runtime {
            return containers(api)
                .iter()
                .map(|it| text(&it["Names"][0])[1..].to_owned())
                .collect();
        }
        let selector = format!("spec.nodeName={}&labelSelector=role", self.worker.name);
        let pods = self.cluster.admin.list(&format!("{}?fieldSelector={selector}", paths::PODS));
        pods.iter().map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect()
    }

    pub fn pod(&self, node: &Value) -> Option<Value> {
        self.cluster.admin.get(&format!("{}/{}", paths::PODS, self.workload_name(node)))
    }

    pub fn socket(&self, node: &Value) -> PathBuf {
        let folder = if self.mode == Mode::Docker { "host/mnt/ramdisk" } else { "run" };
        self.path(&format!("{folder}/spdk_{}/spdk.sock", port(node)))
    }

    pub fn crash(&self, node: &Value) {
        let Runtime::Kubelet(kubelet) = &self.runtime else {
            let pid = serde_json::from_value(self.spdk(node)["pid"].take()).expect("a pid");
            return kill(Pid::from_raw(pid), Signal::SIGKILL).expect("kill SPDK");
        };
        kubelet.crash(&self.workload_name(node));
        poll("the kubelet has reported it", || {
            let pod = self.pod(node).expect("the node's pod");
            pod["status"]["containerStatuses"][0]["state"].get("terminated").cloned()
        });
    }
}

fn containers(dockerd: &Endpoint) -> Vec<Value> {
    list(&dockerd.get("/containers/json").json()).to_vec()
}

/// Its SPDK knows only what the pod tells it.
fn start_kubelet(cluster: &Cluster, worker: &Worker) -> StandIn {
    let (sandbox, folder) = (cluster.sandbox.clone(), worker.folder.clone());
    StandIn::start_with(cluster, worker, move |pod, socket| {
        let container = &pod["spec"]["containers"][0];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let variables = container["env"].as_array().expect("variables").iter();
        let [.., cores, _memory] = &container["command"].as_array().expect("a command")[..] else {
            panic!("the launcher lacks its arguments: {container}");
        };
        let mut spdk = script(&sandbox, Release::Beta, "fake_spdk.py");
        spdk.arg(&folder).arg(socket).arg(text(cores));
        spdk.envs(variables.map(|it| (text(&it["name"]), text(&it["value"]))));
        spdk
    })
}
