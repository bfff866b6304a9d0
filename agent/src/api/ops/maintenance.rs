//! Whether this worker can be rebooted now: `/maintenance`. What cannot be seen is an obstacle too.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use probes::{Host, Unreadable, processes};
use serde::{Deserialize, Serialize};
use spdk_client::api::SpdkClient;
use spdk_client::{CallOptions, Link};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::spdk_metrics::collection::{Method, Miss};
use crate::base::tasks;
use crate::daemon::ChangeLock;
use crate::instances::{Instance, Instances, State};
use crate::lifecycle::Manager;

/// For each source.
const PATIENCE: Duration = Duration::from_secs(5);
/// The commands that change the worker without asking the agent.
const CHANGING_COMMANDS: [&str; 5] = ["configure", "config", "devices", "slots", "vdo"];

#[derive(Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub can_reboot: bool,
    pub obstacles: Vec<Obstacle>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Obstacle {
    /// `running`, `hosts`, `operation` or `unknown`.
    pub kind: String,
    pub port: Option<u16>,
    pub message: String,
}

impl Obstacle {
    fn new(kind: &str, port: Option<u16>, message: impl Display) -> Self {
        Self { kind: kind.into(), port, message: message.to_string() }
    }

    pub fn unknown(port: Option<u16>, message: impl Display) -> Self {
        Self::new("unknown", port, message)
    }
}

impl From<Vec<Obstacle>> for Verdict {
    fn from(obstacles: Vec<Obstacle>) -> Self {
        Self { can_reboot: obstacles.is_empty(), obstacles }
    }
}

pub struct Maintenance {
    host: Host,
    /// `None` where the agent only probes.
    manager: Option<Manager>,
    change_lock: ChangeLock,
    /// However many ask, the runtime and SPDK get one question at a time.
    turn: Mutex<()>,
}

impl Maintenance {
    pub fn new(host: Host, manager: Option<Manager>, change_lock: ChangeLock) -> Self {
        Self { host, manager, change_lock, turn: Mutex::default() }
    }

    pub async fn check(&self, instances: &Instances) -> Verdict {
        let _turn = self.turn.lock().await;
        // First, since a start that ends meanwhile has left a workload.
        let mut obstacles = self.operations();
        let all = instances.all();
        let (of_instances, live_ports) =
            tokio::join!(join_all(all.iter().map(of_instance)), self.live_ports());
        obstacles.extend(of_instances.into_iter().flatten());
        match live_ports {
            Ok(mut ports) => {
                ports.retain(|port| obstacles.iter().all(|it| it.port != Some(*port)));
                let message = "an SPDK runs or is about to, whose hosts the agent cannot see";
                let running = |port| Obstacle::new("running", Some(port), message);
                obstacles.extend(ports.into_iter().map(running));
            }
            Err(cause) => obstacles
                .push(Obstacle::unknown(None, format!("cannot tell which SPDKs run: {cause}"))),
        }
        let (host, has_spdk) = (self.host.clone(), obstacles.iter().any(|it| it.port.is_some()));
        let search = timeout(PATIENCE, tasks::blocking(move || of_processes(&host, has_spdk)));
        let unknown = |cause: &dyn Display| {
            vec![Obstacle::unknown(None, format!("cannot see the host's processes: {cause}"))]
        };
        obstacles.extend(match search.await {
            Ok(found) => found.unwrap_or_else(|error| unknown(&error)),
            Err(late) => unknown(&late),
        });
        obstacles.into()
    }

    fn operations(&self) -> Vec<Obstacle> {
        let mut names = self.manager.as_ref().map(Manager::operations).unwrap_or_default();
        if names.is_empty() && self.change_lock.is_held() {
            names.push("a change of the worker, or a handover,".into());
        }
        let obstacle = |name| Obstacle::new("operation", None, format!("{name} is under way"));
        names.into_iter().map(obstacle).collect()
    }

    async fn live_ports(&self) -> anyhow::Result<BTreeSet<u16>> {
        let Some(manager) = &self.manager else { return Ok(BTreeSet::new()) };
        Ok(timeout(PATIENCE, manager.live_ports()).await??)
    }
}

async fn of_instance(instance: &Arc<Instance>) -> Vec<Obstacle> {
    let (port, health) = (Some(instance.port()), instance.health.borrow().clone());
    // One that waits with `--hold` is starting whenever SPDK is away.
    let is_coming = health.state == State::Starting && instance.spec.cluster.is_some();
    if !is_coming && spdk_client::is_provably_dead(&instance.spec.socket).await {
        return Vec::new();
    }
    let running = |message| Obstacle::new("running", port, message);
    let unknown_hosts = |cause: &dyn Display| {
        Obstacle::unknown(port, format!("cannot tell which hosts are connected: {cause}"))
    };
    match health.link {
        Some(Link::Connected) => {
            let hosts = match controllers(instance).await {
                Ok(0) => None,
                Ok(count) => Some(Obstacle::new(
                    "hosts",
                    port,
                    format!("NVMe-oF hosts are connected; controllers: {count}"),
                )),
                Err(cause) => Some(unknown_hosts(&cause)),
            };
            [running("SPDK runs")].into_iter().chain(hosts).collect()
        }
        Some(Link::Stalled) => vec![running("SPDK runs"), unknown_hosts(&"SPDK does not answer")],
        _ if is_coming => vec![running("SPDK is starting")],
        _ => vec![Obstacle::unknown(port, "SPDK does not answer, but nothing proves it dead")],
    }
}

/// Each has one admin queue. Asking a subsystem for its hosts' names would pause it.
async fn controllers(instance: &Instance) -> anyhow::Result<u64> {
    if Method::PollGroups.is_unfinished(&instance.client) {
        return Err(Miss::Unfinished.into());
    }
    let spdk = instance.client.with_options(CallOptions::within(PATIENCE));
    let groups = match spdk.nvmf_get_stats().await.map_err(Miss::from) {
        Err(Miss::Unsupported | Miss::NotInitialised) => return Ok(0),
        stats => stats?.poll_groups,
    };
    let count: Option<u64> = groups.iter().map(|group| group.current_admin_qpairs).sum();
    count.ok_or_else(|| anyhow::anyhow!("this SPDK does not count them"))
}

/// An SPDK that the agent knows nothing of, unless it `has_spdk` anyway, and a command at work.
fn of_processes(host: &Host, has_spdk: bool) -> Result<Vec<Obstacle>, Unreadable> {
    let read = |pid: u32, name| Ok(host.read(format!("/proc/{pid}/{name}"))?.unwrap_or_default());
    let mut found = Vec::new();
    processes::find(host, |pid| {
        let name: String = read(pid, "comm")?;
        // SPDK names its main thread after its core.
        if name.strip_prefix("reactor_").is_some_and(|core| core.parse::<u32>().is_ok()) {
            let message = format!("process {pid} is an SPDK that the agent does not serve");
            found.extend((!has_spdk).then(|| Obstacle::new("running", None, message)));
        } else if name == "spdk-agent"
            && let Some(command) = read(pid, "cmdline")?.split('\0').nth(1)
            && CHANGING_COMMANDS.contains(&command)
        {
            let message = format!("process {pid} runs `spdk-agent {command}`");
            found.push(Obstacle::new("operation", None, message));
        }
        Ok(false)
    })?;
    Ok(found)
}
