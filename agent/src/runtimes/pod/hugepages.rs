//! Gets a pod its hugepages: first from the kernel, and then from the kubelet.

use std::collections::BTreeMap;
use std::time::Duration;

use probes::memory::Hugepages;
use tokio::time::{Instant, sleep};

use super::api::PodApi;
use super::room::{NODE_POLL, NodeRoom};
use super::{PodRuntime, kubelet};
use crate::base::folders::HostSettings;
use crate::base::tasks::blocking;
use crate::host::prepare::HugepagePools;
use crate::host::slots::{self, Config};
use crate::lifecycle::runtime::Start;
use crate::lifecycle::{Error, Launch, Phase, Workload};

const MIB: u64 = 1 << 20;

impl PodRuntime {
    /// Refuses unless the kubelet will advertise them. It may be `is_restarted` for another reason.
    pub(super) async fn reserve_hugepages(
        &self,
        start: Start<'_>,
        room: &NodeRoom,
        is_restarted: bool,
    ) -> Result<(), Error> {
        let (launch, pods) = (&start.instance.launch, start.workloads);
        let (port, wanted) = (launch.port(), self.settings.hugepage_bytes(launch));
        if wanted == 0 {
            return Ok(());
        }
        let needs = needs(launch, wanted.saturating_add(bytes_beside(start)), start.config);
        let running = pods.iter().filter(|pod| pod.port == port && pod.phase == Phase::Running);
        let own = running.map(|pod| pod.hugepage_bytes).sum();
        let (host, node, used) =
            (self.host.clone(), launch.numa_node, launch.spdk_bytes.min(wanted));
        let reserved = blocking(move || reserve(&host, &needs, node, used, own))
            .await
            .map_err(|error| Error::Refused(format!("{error:#}")))?;

        let Some(lack) = describe_lack(room, wanted) else { return Ok(()) };
        let unknown_to_kubelet = reserved.saturating_sub(room.hugepage_capacity);
        if available(room).saturating_add(unknown_to_kubelet) < wanted {
            let advice = "stop other pods that have hugepages, or reserve more";
            return Err(Error::Refused(format!("{lack}: {advice}")));
        }
        if !self.settings.may_restart_kubelet && !is_restarted {
            return Err(Error::Refused(format!(
                "{lack}. The host now has {} MiB: restart the kubelet, so that it counts them, \
                 and start again; or run the agent with --restart-kubelet",
                reserved / MIB
            )));
        }
        Ok(())
    }

    /// A kubelet that `has_restarted` since the reservation only has yet to tell the API server.
    pub(super) async fn advertise_hugepages(
        &self,
        launch: &Launch,
        room: &NodeRoom,
        has_restarted: bool,
    ) -> Result<(), Error> {
        let (port, wanted) = (launch.port(), self.settings.hugepage_bytes(launch));
        let Some(lack) = describe_lack(room, wanted) else { return Ok(()) };
        let settings = &self.settings.preparation;
        if !has_restarted {
            if !self.settings.may_restart_kubelet {
                return Err(Error::Refused(format!(
                    "{lack}: restart the kubelet, and start again"
                )));
            }
            tracing::warn!(port, "restarting the kubelet: {lack}");
            kubelet::restart(&self.host.host, &settings.kubelet_units).await.map_err(|error| {
                Error::Refused(format!("{lack}, and the kubelet cannot be restarted: {error:#}"))
            })?;
        }
        await_advertised(&self.api, port, wanted, settings.kubelet_timeout).await
    }
}

/// The bytes that our other live pods have on the same NUMA node.
fn bytes_beside(Start { instance, workloads, stored, .. }: Start<'_>) -> u64 {
    let launch = &instance.launch;
    let is_near = |pod: &&Workload| {
        stored.iter().any(|it| it.owns(pod) && it.launch.numa_node == launch.numa_node)
    };
    let others = workloads.iter().filter(|pod| pod.is_live() && pod.port != launch.port());
    others.filter(is_near).map(|pod| pod.hugepage_bytes).sum()
}

/// The pages to reserve per NUMA node: for all slots at once, so that one kubelet restart will do.
///
/// The pods on the NUMA node of `launch` ask for `bytes`, which may be more than the config foresaw.
fn needs(launch: &Launch, bytes: u64, config: Option<&Config>) -> BTreeMap<u32, u64> {
    let pages = bytes.max(launch.total_bytes.unwrap_or(0)).div_ceil(Hugepages::PAGE_SIZE);
    let mut needs = config.map(slots::hugepage_need).unwrap_or_default();
    needs.entry(launch.numa_node).and_modify(|need| *need = pages.max(*need)).or_insert(pages);
    needs
}

/// Returns the bytes in all the host's pools. SPDK will use `used` bytes on `node`, and has `own`.
fn reserve(
    host: &HostSettings,
    needs: &BTreeMap<u32, u64>,
    node: u32,
    used: u64,
    own: u64,
) -> anyhow::Result<u64> {
    let pools = HugepagePools::new(host);
    for (pool, need) in needs {
        match pools.reserve(*pool, *need) {
            Err(error) if *pool == node => return Err(error),
            Err(error) => tracing::warn!("another slot will lack hugepages: {error:#}"),
            Ok(_) => {}
        }
    }
    // Only a kernel moves the count of free pages along with their total.
    if host.host.is_live() {
        let pages = |bytes: u64| bytes.div_ceil(Hugepages::PAGE_SIZE);
        pools.ensure_free(node, pages(used), pages(own))?;
    }
    let pools = Hugepages::all(&host.host)?;
    Ok(pools.iter().map(|pool| pool.total).sum::<u64>().saturating_mul(Hugepages::PAGE_SIZE))
}

fn available(room: &NodeRoom) -> u64 {
    room.hugepages_allocatable.saturating_sub(room.hugepages_taken)
}

fn describe_lack(room: &NodeRoom, wanted: u64) -> Option<String> {
    (available(room) < wanted).then(|| {
        format!(
            "the pod needs {} MiB of hugepages, but the kubelet advertises {} MiB, of which other pods have {} MiB",
            wanted / MIB,
            room.hugepages_allocatable / MIB,
            room.hugepages_taken / MIB
        )
    })
}

async fn await_advertised(
    api: &PodApi,
    port: u16,
    wanted: u64,
    patience: Duration,
) -> Result<(), Error> {
    let deadline = Instant::now() + patience;
    loop {
        // The API server may run in the unit that we have restarted.
        let lack = match api.survey(port).await {
            Ok((_, room)) => describe_lack(&room, wanted),
            Err(failure) => Some(failure.message),
        };
        let Some(lack) = lack else { return Ok(()) };
        if Instant::now() >= deadline {
            return Err(Error::Refused(format!(
                "{patience:?} after the kubelet's restart, {lack}"
            )));
        }
        sleep(NODE_POLL).await;
    }
}
