//! Plays the kubelet for SPDK pods, at a pace that the test sets. It needs no privileges.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::allow_spdk_pods;
use crate::cluster::{Api, Cluster, Worker, paths};
use crate::{Process, Sandbox, agent_binary};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// How far a [`StandIn`] takes a pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    /// It does nothing, like a kubelet that is down. Its SPDKs run on.
    Down,
    /// It ends deleted pods, and leaves new ones pending.
    Pull,
    /// It runs containers, whose SPDK does not listen yet.
    Boot,
    /// It runs a simulator in each, on the pod's host path.
    Run,
}

/// A worker's stand-in kubelet. Dropping it kills its simulators.
#[derive(Debug)]
pub struct StandIn(Arc<Mutex<Inner>>);

/// The command of the SPDK in a pod, which is to listen on a socket.
type SpdkCommand = dyn Fn(&Value, &Path) -> Command + Send;

struct Launcher(Box<SpdkCommand>);

impl fmt::Debug for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Launcher")
    }
}

#[derive(Debug)]
struct Inner {
    launcher: Launcher,
    api: Api,
    sandbox: Sandbox,
    node: String,
    pace: Pace,
    /// By the UID of their pod, with its name. `None` after a crash.
    spdks: HashMap<String, (String, Option<Process>)>,
    /// By the UID of their pod.
    sidecars: HashMap<String, Process>,
}

impl StandIn {
    /// Starts at [`Pace::Run`]. The Node gets 1 TiB of hugepages, and SPDK pods their account.
    pub fn start(cluster: &Cluster, worker: &Worker) -> Self {
        let sandbox = cluster.sandbox.clone();
        Self::start_with(cluster, worker, move |_, socket| {
            let mut command = sandbox.command(agent_binary());
            command.args(["simulator", "--flavor", "simplyblock", "--rpc-socket"]).arg(socket);
            command
        })
    }

    /// Like [`start`](Self::start), where `spdk` makes the command from a pod and its socket.
    pub fn start_with(
        cluster: &Cluster,
        worker: &Worker,
        spdk: impl Fn(&Value, &Path) -> Command + Send + 'static,
    ) -> Self {
        allow_spdk_pods(cluster);
        let hugepages = json!({"hugepages-2Mi": "1Ti"});
        worker.patch_status(json!({"capacity": hugepages, "allocatable": hugepages}));
        let inner = Arc::new(Mutex::new(Inner {
            launcher: Launcher(Box::new(spdk)),
            api: cluster.admin.clone(),
            sandbox: cluster.sandbox.clone(),
            node: worker.name.clone(),
            pace: Pace::Run,
            spdks: HashMap::new(),
            sidecars: HashMap::new(),
        }));
        let weak = Arc::downgrade(&inner);
        thread::spawn(move || {
            while let Some(inner) = Weak::upgrade(&weak) {
                inner.lock().map(|mut inner| inner.sync()).ok();
                drop(inner);
                thread::sleep(POLL_INTERVAL);
            }
        });
        Self(inner)
    }

    /// Sets how far it takes pods from now on.
    pub fn set_pace(&self, pace: Pace) {
        self.inner().pace = pace;
    }

    /// Kills the SPDK of the pod called `name`, which ends its container.
    pub fn crash(&self, name: &str) {
        let mut inner = self.inner();
        let mut spdks = inner.spdks.values_mut().filter(|(pod, _)| pod == name);
        assert!(spdks.any(|(_, spdk)| spdk.take().is_some()), "no SPDK runs in {name}");
    }

    /// How many simulators run.
    pub fn running(&self) -> usize {
        self.inner().spdks.values().filter(|(_, spdk)| spdk.is_some()).count()
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().expect("an unpoisoned lock")
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if let Ok(mut inner) = self.0.lock() {
            inner.pace = Pace::Down;
            inner.spdks.clear();
            inner.sidecars.clear();
        }
    }
}

impl Inner {
    /// A request that fails is made again in the next round.
    fn sync(&mut self) {
        if self.pace == Pace::Down {
            return;
        }
        let selector = format!("spec.nodeName={}&labelSelector=role", self.node);
        let path = format!("{}?fieldSelector={selector}", paths::PODS);
        let Ok(reply) = self.api.try_send("GET", &path, &Value::Null) else { return };
        let Some(pods) = reply.body["items"].as_array() else { return };
        self.spdks.retain(|uid, _| pods.iter().any(|pod| pod["metadata"]["uid"] == **uid));
        self.sidecars.retain(|uid, _| pods.iter().any(|pod| pod["metadata"]["uid"] == **uid));
        pods.iter().for_each(|pod| self.sync_pod(pod));
    }

    fn sync_pod(&mut self, pod: &Value) {
        let [name, uid] = ["name", "uid"].map(|key| pod["metadata"][key].as_str().expect(key));
        let path = format!("{}/{name}", paths::PODS);
        if pod["metadata"]["deletionTimestamp"].is_string() {
            self.spdks.remove(uid);
            self.sidecars.remove(uid);
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            self.api.try_send("DELETE", &path, &options).ok();
            return;
        }
        if self.pace == Pace::Pull || pod["status"]["phase"] == "Failed" {
            return;
        }
        if !self.sidecars.contains_key(uid) {
            let sidecar = self.sidecar(pod);
            self.sidecars.extend(sidecar.map(|sidecar| (uid.to_owned(), sidecar)));
        }
        if self.pace == Pace::Run && !self.spdks.contains_key(uid) {
            let spdk = self.simulator(pod, uid);
            self.spdks.insert(uid.to_owned(), (name.to_owned(), Some(spdk)));
        }
        let (has_crashed, has_sidecar) =
            (matches!(self.spdks.get(uid), Some((_, None))), self.sidecars.contains_key(uid));
        // A pod runs for as long as any of its containers does.
        let phase = if has_crashed && !has_sidecar { "Failed" } else { "Running" };
        let (state, details) = match has_crashed {
            true => ("terminated", json!({"exitCode": 137})),
            false => ("running", json!({})),
        };
        let reported = &pod["status"]["containerStatuses"][0]["state"];
        if pod["status"]["phase"] != phase || (has_crashed && reported[state].is_null()) {
            let container = json!({"name": "spdk-container", "state": {state: details}});
            let status = json!({"phase": phase, "containerStatuses": [container]});
            let patch = json!({"metadata": {"uid": uid}, "status": status});
            self.api.try_send("PATCH", &format!("{path}/status"), &patch).ok();
        }
    }

    /// Runs the agent's container of `pod`, with the paths in its variables led to the host's.
    fn sidecar(&self, pod: &Value) -> Option<Process> {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let text = |value: &Value| value.as_str().expect("a string").to_owned();
        let containers = list(&pod["spec"]["containers"]);
        let container = containers.iter().find(|it| it["command"][0] == "spdk-agent")?;
        let on_host = |value: String| {
            let mounted = list(&container["volumeMounts"]).into_iter().find_map(|mount| {
                let rest = value.strip_prefix(&text(&mount["mountPath"]))?;
                let volumes = list(&pod["spec"]["volumes"]);
                let volume = volumes.iter().find(|volume| volume["name"] == mount["name"])?;
                Some(text(&volume["hostPath"]["path"]) + rest)
            });
            mounted.unwrap_or(value)
        };
        let mut command = self.sandbox.command(agent_binary());
        command.args(list(&container["command"])[1..].iter().map(text));
        for variable in list(&container["env"]) {
            command.env(text(&variable["name"]), on_host(text(&variable["value"])));
        }
        Some(Process::spawn(&mut command))
    }

    /// A pod of simplyblock's own making keeps its socket to itself.
    fn simulator(&self, pod: &Value, uid: &str) -> Process {
        let mut volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
        let shared = volumes.find(|volume| volume["name"] == "rpc-socket");
        let folder = shared.and_then(|volume| volume["hostPath"]["path"].as_str());
        let folder = folder.map_or_else(|| self.sandbox.path(uid), PathBuf::from);
        std::fs::create_dir_all(&folder).expect("create a socket's folder");
        Process::spawn(&mut (self.launcher.0)(pod, &folder.join("spdk.sock")))
    }
}
