//! A worker in memory: its runtime, its SPDK processes, and what the host shows of them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use probes::PciAddress;
use spdk_client::{Client, Config, Link};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::instances::{Frontend, Instance, InstanceSpec, RpcPort, Watcher};
use crate::lifecycle::evidence::Evidence;
use crate::lifecycle::runtime::{InstanceRuntime, Nouns, Observer, Removal, Reply, Start};
use crate::lifecycle::{Error, Launch, Phase, StartRequest, StoredInstance, Workload};

/// Each way of a request to the runtime, so that events can fall in between.
const LATENCY: Duration = Duration::from_millis(30);

#[derive(Debug, Clone, PartialEq)]
pub struct Process {
    /// That of its workload.
    pub uid: String,
    pub port: u16,
    pub cluster: String,
    pub drives: Vec<PciAddress>,
    /// From then on it listens, and holds its lock.
    pub has_booted: bool,
}

#[derive(Debug, Default)]
pub struct Truth {
    pub workloads: Vec<Workload>,
    pub processes: Vec<Process>,
    /// What the watch has delivered.
    pub delivered: Vec<Workload>,
    pub is_runtime_down: bool,
    /// Writes take effect, but are answered with an error.
    pub loses_replies: bool,
    pub is_proc_hidden: bool,
    pub violations: Vec<String>,
}

impl Truth {
    /// Runs the pending workloads on `port`.
    pub fn run(&mut self, port: u16) {
        let is_due = |it: &&mut Workload| it.port == port && it.phase == Phase::Pending;
        for workload in self.workloads.iter_mut().filter(is_due).filter(|it| !it.is_deleted) {
            (workload.phase, workload.has_container) = (Phase::Running, true);
            let Workload { uid, cluster, drives, .. } = workload.clone();
            let new = Process { uid, port, cluster: cluster.unwrap(), drives, has_booted: false };
            let rival = self.processes.iter().find(|it| it.port == port || it.drives == new.drives);
            self.violations.extend(rival.map(|rival| format!("{new:?} runs beside {rival:?}")));
            self.processes.push(new);
        }
    }

    pub fn boot(&mut self, port: u16) {
        self.processes.iter_mut().filter(|it| it.port == port).for_each(|it| it.has_booted = true);
    }

    /// Takes the next step in cleaning up on `port`: stop processes, report that, or remove workloads.
    pub fn reap(&mut self, port: u16) {
        let (before, workloads) = (self.processes.len(), &mut self.workloads);
        let is_wanted = |uid: &str| workloads.iter().any(|it| it.uid == uid && !it.is_deleted);
        self.processes.retain(|it| it.port != port || is_wanted(&it.uid));
        if self.processes.len() < before {
            return;
        }
        workloads.retain(|it| it.port != port || !(it.is_deleted && it.phase == Phase::Ended));
        for workload in workloads.iter_mut().filter(|it| it.port == port) {
            let has_process = self.processes.iter().any(|it| it.uid == workload.uid);
            if !has_process && (workload.is_deleted || workload.phase == Phase::Running) {
                workload.phase = Phase::Ended;
            }
        }
    }

    pub fn booted_on(&self, port: u16) -> Option<&Process> {
        self.processes.iter().find(|it| it.port == port && it.has_booted)
    }
}

/// Clones share the truth.
#[derive(Clone, Default)]
pub struct World(pub watch::Sender<Truth>);

impl World {
    async fn request<T>(&self, effect: impl FnOnce(&mut Truth) -> T) -> Result<T, Error> {
        let unanswered = || Error::Fault("the runtime does not answer".into());
        sleep(LATENCY).await;
        let mut result = None;
        self.0.send_modify(|truth| result = (!truth.is_runtime_down).then(|| effect(truth)));
        sleep(LATENCY).await;
        result.ok_or_else(unanswered)
    }

    async fn write<T>(&self, effect: impl FnOnce(&mut Truth) -> T) -> Result<T, Error> {
        let (result, is_lost) = self.request(|truth| (effect(truth), truth.loses_replies)).await?;
        (!is_lost).then_some(result).ok_or(Error::Fault("the reply is lost".into()))
    }

    fn has_listener(&self, socket: &Path) -> bool {
        let is_its = |it: &Process| socket.ends_with(format!("spdk_{}/spdk.sock", it.port));
        self.0.borrow().processes.iter().any(|it| it.has_booted && is_its(it))
    }

    /// Reports `view` now, and whenever it changes.
    async fn follow<T: Clone + PartialEq>(&self, view: impl Fn() -> T, mut report: impl FnMut(T)) {
        let (mut changes, mut last) = (self.0.subscribe(), None);
        loop {
            let now = view();
            if last.replace(now.clone()).as_ref() != Some(&now) {
                report(now);
            }
            changes.changed().await.expect("we hold a sender");
        }
    }
}

impl InstanceRuntime for World {
    fn nouns(&self) -> Nouns {
        Nouns { workload: "box", server: "the fake", executor: "the fake" }
    }

    fn accept(&self, request: StartRequest) -> Result<Launch, Error> {
        request.for_pod("own")
    }

    fn await_ready<'a>(&'a self, _: &'a Launch) -> Reply<'a, Vec<Workload>> {
        self.list()
    }

    fn check<'a>(&'a self, _: Start<'a>) -> Reply<'a, ()> {
        Box::pin(self.request(|_| ()))
    }

    fn create<'a>(&'a self, instance: &'a StoredInstance) -> Reply<'a, String> {
        let workload = Workload {
            name: format!("{}-{}", instance.launch.port(), instance.launch.cluster),
            uid: instance.start_id.clone(),
            ..crate::lifecycle::record::tests::workload_of(instance, Phase::Pending)
        };
        let create = |truth: &mut Truth| {
            let name = workload.name.clone();
            if truth.workloads.iter().any(|it| it.name == name) {
                return Err(Error::Refused(format!("{name} exists")));
            }
            truth.workloads.push(workload);
            Ok(name)
        };
        Box::pin(async { self.write(create).await? })
    }

    fn remove<'a>(&'a self, workload: &'a Workload, removal: Removal) -> Reply<'a, ()> {
        Box::pin(self.write(move |truth| {
            let is_it = |it: &Workload| it.uid == workload.uid;
            truth.workloads.iter_mut().filter(|it| is_it(it)).for_each(|it| it.is_deleted = true);
            truth.workloads.retain(|it| !is_it(it) || removal == Removal::Graceful);
        }))
    }

    fn list(&self) -> Reply<'_, Vec<Workload>> {
        Box::pin(self.request(|truth| truth.workloads.clone()))
    }

    fn watch<'a>(&'a self, observer: Observer<'a>) -> BoxFuture<'a, ()> {
        // A new watch starts with a fresh list.
        self.0.send_modify(|truth| truth.delivered = truth.workloads.clone());
        let view = || {
            let truth = self.0.borrow();
            (!truth.is_runtime_down).then(|| truth.delivered.clone()).ok_or("it is down".to_owned())
        };
        Box::pin(self.follow(view, observer))
    }
}

impl Evidence for World {
    fn listens(&self, socket: PathBuf) -> Reply<'_, bool> {
        Box::pin(async move { Ok(self.has_listener(&socket)) })
    }

    fn is_provably_dead(&self, socket: PathBuf) -> BoxFuture<'_, bool> {
        Box::pin(async move { !self.has_listener(&socket) })
    }

    fn process_on(&self, port: u16) -> Reply<'_, Option<u32>> {
        Box::pin(async move {
            let truth = self.0.borrow();
            let found = truth.processes.iter().any(|it| it.port == port).then_some(1);
            (!truth.is_proc_hidden).then_some(found).ok_or(Error::Fault("/proc is hidden".into()))
        })
    }
}

impl Frontend for World {
    fn connect(&self, spec: &InstanceSpec) -> (Client, Watcher) {
        let socket = &spec.socket;
        let (world, path) = (self.clone(), socket.to_owned());
        let watcher: Watcher = Box::new(|report| {
            Box::pin(async move {
                let away = || Link::Retrying { attempts: 1, error: "refused".into() };
                let link = || if world.has_listener(&path) { Link::Connected } else { away() };
                world.follow(link, report).await;
            })
        });
        (Client::new(socket, Config::default()), watcher)
    }

    fn port_for(&self, _: &Arc<Instance>) -> Box<dyn RpcPort> {
        Box::new(self.clone())
    }
}

impl RpcPort for World {
    fn set_open(&self, _: bool) -> anyhow::Result<()> {
        Ok(())
    }
}
