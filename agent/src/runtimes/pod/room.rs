//! Checks what a scheduler would. Our pod bypasses it, and the kubelet fails one that does not fit.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::start::NODE_POLL;
use super::{Amounts, Error, NodeRoom};
use crate::k8s::spdk_pod::PodApi;

/// Time for a device plugin to register with a kubelet that has just started.
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn await_room(api: &PodApi, port: u16, needs: &Amounts) -> Result<(), Error> {
    let (deadline, mut is_logged) = (Instant::now() + PATIENCE, false);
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
