//! Checks what a scheduler would. Our pod bypasses it, and the kubelet fails one that does not fit.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::amounts::Amounts;
use super::api::PodApi;
use crate::lifecycle::{Error, Workload};

pub const NODE_POLL: Duration = Duration::from_secs(1);
const CORDON_PATIENCE: Duration = Duration::from_secs(60);
/// Time for a device plugin to register with a kubelet that has just started.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// What our Node has left for a new pod.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeRoom {
    pub is_cordoned: bool,
    /// Its `kubernetes.io/hostname` label.
    pub hostname: Option<String>,
    /// The hugepages that the kubelet found when it started, in bytes.
    pub hugepage_capacity: u64,
    /// Those of them that it offers to pods.
    pub hugepages_allocatable: u64,
    /// Those that other pods have.
    pub hugepages_taken: u64,
    /// All that it offers to pods.
    pub allocatable: Amounts,
    /// What other pods ask for.
    pub taken: Amounts,
}

/// Surveys the Node once it is not cordoned. A cordon announces a drain or a reboot.
pub async fn await_uncordoned(api: &PodApi, port: u16) -> Result<(Vec<Workload>, NodeRoom), Error> {
    let deadline = Instant::now() + CORDON_PATIENCE;
    let (mut pods, mut room) = api.survey(port).await?;
    if room.is_cordoned {
        tracing::info!(port, "the start waits until the Node is uncordoned");
    }
    while room.is_cordoned {
        if Instant::now() >= deadline {
            let cause = "the Node is cordoned: uncordon it, and start again";
            return Err(Error::Refused(cause.into()));
        }
        sleep(NODE_POLL).await;
        (pods, room) = api.survey(port).await?;
    }
    Ok((pods, room))
}

/// Refuses a pod that would not fit after the host's preparation either, which leaves pods `cpus`.
///
/// Hugepages and devices may yet come with it.
pub fn foresee(room: &NodeRoom, needs: &Amounts, cpus: Option<usize>) -> Result<(), Error> {
    let (mut room, mut needs) = (room.clone(), needs.clone());
    needs.retain(|name, _| !name.contains('/') && !name.starts_with("hugepages-"));
    room.allocatable.extend(cpus.map(|count| ("cpu".to_owned(), count as u64 * 1000)));
    describe_lack(&room, &needs).map_or(Ok(()), |lack| {
        Err(Error::Refused(format!("once the host is prepared, {lack}; so it was left as it is")))
    })
}

pub async fn await_room(
    api: &PodApi,
    port: u16,
    needs: &Amounts,
    patience: Duration,
) -> Result<(), Error> {
    let (deadline, mut is_logged) = (Instant::now() + patience, false);
    loop {
        let (_, room) = api.survey(port).await?;
        let Some(lack) = describe_lack(&room, needs) else { return Ok(()) };
        if Instant::now() >= deadline {
            return Err(Error::Refused(lack));
        }
        if !std::mem::replace(&mut is_logged, true) {
            tracing::info!(port, "the start waits for room: {lack}");
        }
        sleep(NODE_POLL).await;
    }
}

fn describe_lack(room: &NodeRoom, needs: &Amounts) -> Option<String> {
    needs.iter().find_map(|(name, &need)| {
        let is_extended = name.contains('/');
        let offered = room.allocatable.get(name).copied().or(is_extended.then_some(0))?;
        let taken = room.taken.get(name).copied().unwrap_or(0);
        (offered.saturating_sub(taken) < need).then(|| {
            let [need, offered, taken] = [need, offered, taken].map(|it| show(name, it));
            let advice = if is_extended { ": check its device plugin" } else { "" };
            format!(
                "the pod needs {need} of {name}, but the Node offers {offered}, of which other pods have {taken}{advice}"
            )
        })
    })
}

fn show(name: &str, thousandths: u64) -> String {
    if name == "memory" || name.starts_with("hugepages-") {
        format!("{} MiB", (thousandths / 1000) >> 20)
    } else {
        (thousandths as f64 / 1000.0).to_string()
    }
}
