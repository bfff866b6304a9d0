//! Reads dockerd's containers into our own terms.

use std::collections::HashMap;

use bollard::models::{
    ContainerInspectResponse, ContainerStateStatusEnum as Status, ContainerSummaryStateEnum,
};
use parking_lot::Mutex;

use super::dockerd::{Dockerd, Failure};
use super::{CLUSTER_LABEL, NAME_PREFIX, PROXY_PREFIX, START_ID_LABEL};
use crate::instances::Ending;
use crate::lifecycle::{Phase, Workload};

/// Each container as we read it last, by its id, and the state that it was listed with.
type Known = HashMap<String, (Option<ContainerSummaryStateEnum>, Workload)>;

pub(super) struct Containers {
    dockerd: Dockerd,
    known: Mutex<Known>,
}

impl Containers {
    pub fn new(dockerd: Dockerd) -> Self {
        Self { dockerd, known: Mutex::default() }
    }

    /// It inspects only what has changed, since that waits for a container on which dockerd is stuck.
    pub async fn list(&self) -> Result<Vec<Workload>, Failure> {
        let mut present = Known::new();
        for summary in self.dockerd.list(&[NAME_PREFIX]).await? {
            let named = summary.names.iter().flatten().find_map(|name| instance_name(name));
            let (Some(id), Some((name, port))) = (summary.id, named) else { continue };
            let known = self.known.lock().get(&id).filter(|it| it.0 == summary.state).cloned();
            let workload = match known {
                Some((_, workload)) if workload.name == name => Some(workload),
                _ => self.dockerd.inspect(&id).await?.map(|it| workload(&id, name, port, it)),
            };
            present.extend(workload.map(|workload| (id, (summary.state, workload))));
        }
        let mut workloads = Vec::from_iter(present.values().map(|it| it.1.clone()));
        workloads.sort_by(|a, b| a.name.cmp(&b.name));
        *self.known.lock() = present;
        Ok(workloads)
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

fn workload(id: &str, name: &str, port: u16, container: ContainerInspectResponse) -> Workload {
    let (config, state) =
        (container.config.unwrap_or_default(), container.state.unwrap_or_default());
    let mut labels = config.labels.unwrap_or_default();
    let drives = config.env.iter().flatten().filter_map(|it| it.strip_prefix("PCI_ALLOWED="));
    let phase = match state.status {
        // A proxy has no SPDK, but is killed with its instance, since it has the port.
        _ if name.starts_with(PROXY_PREFIX) => Phase::Ended,
        Some(Status::CREATED) => Phase::Pending,
        Some(Status::EXITED | Status::DEAD | Status::REMOVING) => Phase::Ended,
        _ => Phase::Running,
    };
    Workload {
        name: name.into(),
        namespace: String::new(),
        uid: id.into(),
        port,
        cluster: labels.remove(CLUSTER_LABEL),
        start_id: labels.remove(START_ID_LABEL),
        drives: drives.flat_map(str::split_whitespace).filter_map(|it| it.parse().ok()).collect(),
        hugepage_bytes: 0,
        phase,
        has_container: true,
        is_deleted: state.status == Some(Status::REMOVING),
        ending: (phase == Phase::Ended).then(|| Ending {
            time: state.finished_at.and_then(|time| humantime::parse_rfc3339(&time).ok()),
            out_of_memory: state.oom_killed,
            log: Some(format!("docker logs {name}")),
            ..state.exit_code.map(|code| Ending::of_container(code as i32)).unwrap_or_default()
        }),
    }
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
