//! Reads dockerd's containers into our own terms.
//!
//! A list comes from dockerd's memory, while an inspection waits for a container on which it is stuck.
//! So a container is inspected only for what the list lacks, and only once.

use std::collections::HashMap;
use std::time::Duration;

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum as State};
use parking_lot::Mutex;
use probes::PciAddress;
use tokio::time::timeout;

use super::dockerd::{Dockerd, Failure};
use super::{CLUSTER_LABEL, DRIVES_LABEL, NAME_PREFIX, PROXY_PREFIX, START_ID_LABEL};
use crate::instances::Ending;
use crate::lifecycle::{Phase, Workload};

/// No decision depends on how a container has ended.
const ENDING_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Containers {
    dockerd: Dockerd,
    /// The latest list, by id.
    known: Mutex<HashMap<String, Workload>>,
}

impl Containers {
    pub fn new(dockerd: Dockerd) -> Self {
        Self { dockerd, known: Mutex::default() }
    }

    pub async fn list(&self) -> Result<Vec<Workload>, Failure> {
        let listed = self.dockerd.list(&[NAME_PREFIX]).await?;
        let mut workloads = Vec::from_iter(listed.into_iter().filter_map(workload));
        for workload in workloads.iter_mut().filter(|it| !is_proxy(it)) {
            let known = self.known.lock().get(&workload.uid).cloned();
            if !workload.is_live() {
                workload.ending = known.and_then(|it| it.ending);
                if workload.ending.is_none() && !workload.is_deleted {
                    workload.ending = self.ending(workload).await;
                }
            } else if workload.start_id.is_none() {
                workload.drives = match known.filter(Workload::is_live) {
                    Some(known) => known.drives,
                    None => self.drives_of_stranger(workload).await?,
                };
            }
        }
        *self.known.lock() = workloads.iter().map(|it| (it.uid.clone(), it.clone())).collect();
        Ok(workloads)
    }

    async fn drives_of_stranger(&self, workload: &Workload) -> Result<Vec<PciAddress>, Failure> {
        let container = self.dockerd.inspect(&workload.uid).await.map_err(|mut failure| {
            failure.message = format!("cannot tell which drives {} has: {failure}", workload.name);
            failure
        })?;
        let variables = container.and_then(|it| it.config?.env).unwrap_or_default();
        Ok(variables
            .iter()
            .filter_map(|it| it.strip_prefix("PCI_ALLOWED="))
            .flat_map(drives)
            .collect())
    }

    async fn ending(&self, workload: &Workload) -> Option<Ending> {
        let container = timeout(ENDING_PATIENCE, self.dockerd.inspect(&workload.uid)).await;
        let state = container.ok()?.ok()??.state?;
        Some(Ending {
            time: state.finished_at.and_then(|time| humantime::parse_rfc3339(&time).ok()),
            out_of_memory: state.oom_killed,
            log: Some(format!("docker logs {}", workload.name)),
            ..Ending::of_container(state.exit_code?.try_into().ok()?)
        })
    }
}

pub(super) fn is_proxy(workload: &Workload) -> bool {
    workload.name.starts_with(PROXY_PREFIX)
}

/// The name and the port of SPDK's container, or of simplyblock's proxy beside it.
fn instance_name(listed: &str) -> Option<(&str, u16)> {
    let name = listed.strip_prefix('/')?;
    let digits = name.strip_prefix(PROXY_PREFIX).or_else(|| name.strip_prefix(NAME_PREFIX))?;
    digits.parse::<u16>().ok().filter(|port| port.to_string() == digits).map(|port| (name, port))
}

fn workload(container: ContainerSummary) -> Option<Workload> {
    let (name, port) = container.names.iter().flatten().find_map(|name| instance_name(name))?;
    let mut labels = container.labels.unwrap_or_default();
    let phase = match container.state {
        // A proxy has no SPDK, but is killed with its instance, since it has the port.
        _ if name.starts_with(PROXY_PREFIX) => Phase::Ended,
        Some(State::CREATED) => Phase::Pending,
        Some(State::EXITED | State::DEAD | State::REMOVING) => Phase::Ended,
        _ => Phase::Running,
    };
    Some(Workload {
        name: name.into(),
        namespace: String::new(),
        uid: container.id?,
        port,
        cluster: labels.remove(CLUSTER_LABEL),
        start_id: labels.remove(START_ID_LABEL),
        drives: labels.get(DRIVES_LABEL).map(|list| drives(list)).unwrap_or_default(),
        hugepage_bytes: 0,
        phase,
        has_container: true,
        is_deleted: container.state == Some(State::REMOVING),
        ending: None,
    })
}

fn drives(list: &str) -> Vec<PciAddress> {
    list.split_whitespace().filter_map(|address| address.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_simplyblocks_very_names_count() {
        assert_eq!(instance_name("/spdk_4420"), Some(("spdk_4420", 4420)));
        assert_eq!(instance_name("/spdk_proxy_4420"), Some(("spdk_proxy_4420", 4420)));
        for name in
            ["/spdk_04420", "/spdk_+4420", "/spdk_4420_old", "/my_spdk_4420", "/web/spdk_4420"]
        {
            assert_eq!(instance_name(name), None, "{name}");
        }
    }
}
