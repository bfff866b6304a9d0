//! This host's VDO stacks, and the cluster's classes for them.

use indicatif::HumanBytes;
use probes::Host;
use probes::memory::Memory;

use super::finding::{Check, Finding, SEE_THE_HOST};
use crate::host::vdo::storage_class::{DHCHAP_LABEL, DHCHAP_SELECTOR, uses_vdo};
use crate::host::vdo::{self, Backing, FLOOR, Monitor, StackReport};
use crate::k8s::client::connection::Connection;
use crate::k8s::client::request::Failure;
use crate::k8s::publish::classes;

pub(super) const VDO: Check = Check("vdo");

/// What each volume takes, outside hugepages.
const MEMORY: u64 = 450 << 20;
const NEARLY_FULL: f64 = 0.9;
const CLAIMS_SHOWN: usize = 10;
const PRUNE: &str = "run `spdk-agent vdo prune`";

/// `has_plugin` says that the CSI plugin makes the volumes, with tools of its own.
pub(super) fn examine_host(host: &Host, has_plugin: bool) -> Vec<Finding> {
    let stacks = match Monitor::new(host.clone()).report() {
        Ok(stacks) => stacks,
        Err(error) => return vec![VDO.unknown(error, SEE_THE_HOST)],
    };
    let mut findings = Vec::from_iter(stacks.iter().map(stack));
    match vdo::stale_entries(host) {
        Ok(stale) => findings.extend(stale.iter().map(|it| {
            let (device, volume) = (it.device.escape_debug(), it.volume);
            VDO.warning(
                format!("LVM's devices file still has {device}, of the volume {volume}"),
                PRUNE,
            )
        })),
        Err(error) => findings.push(VDO.unknown(error, SEE_THE_HOST)),
    }
    let is_loaded = ["dm_vdo", "kvdo"]
        .iter()
        .any(|it| host.exists(format!("/sys/module/{it}")).unwrap_or(false));
    if is_loaded || !stacks.is_empty() {
        findings.push(memory(host));
    }
    if host.is_live() && !has_plugin {
        findings.push(match vdo::check_tools(host, true) {
            Ok(version) => VDO.ok(format!("LVM {version} and vdoformat are installed")),
            Err(error) if stacks.is_empty() => {
                VDO.ok(format!("not in use; for `vdo up`: {error:#}"))
            }
            Err(error) => VDO.warning("`vdo up` cannot work here", format!("{error:#}")),
        });
    }
    findings
}

fn stack(stack: &StackReport) -> Finding {
    let volume = stack.volume;
    match (&stack.statistics, stack.backing) {
        (_, Backing::Gone) => VDO.warning(
            format!("{volume} is orphaned: its device is gone"),
            format!("unmount it, and {PRUNE}"),
        ),
        (_, Backing::Reconnecting) => VDO.warning(
            format!("the device of {volume} is reconnecting"),
            "look at `nvme list-subsys`",
        ),
        (None, _) => VDO.unknown(
            format!("{volume}: {}", stack.error.as_deref().unwrap_or_default()),
            SEE_THE_HOST,
        ),
        (Some(it), _) if it.mode == "read-only" => VDO.failure(
            format!("the pool of {volume} is read-only, and may have lost data"),
            "copy the data off; the kernel's log has the cause",
        ),
        (Some(it), _) => {
            let summary = format!(
                "the pool of {volume} is {}, and {:.0}% full",
                it.mode,
                100.0 * it.fullness()
            );
            match it.fullness() > NEARLY_FULL {
                true => VDO.warning(summary, "run fstrim, or grow the volume and then its stack"),
                false => VDO.ok(summary),
            }
        }
    }
}

fn memory(host: &Host) -> Finding {
    match Memory::read(host).map(|memory| memory.available) {
        Ok(free) if free >= MEMORY => {
            VDO.ok(format!("there is memory for {} more volumes", free / MEMORY))
        }
        Ok(free) => VDO.warning(
            format!(
                "another volume needs {}, and {} are available",
                HumanBytes(MEMORY),
                HumanBytes(free)
            ),
            "free some memory, or reserve fewer hugepages",
        ),
        Err(error) => VDO.unknown(error, SEE_THE_HOST),
    }
}

pub(super) async fn examine_classes(connection: &Connection) -> Result<Vec<Finding>, Failure> {
    let (all, mut findings) = (classes::all(connection).await?, Vec::new());
    for (name, parameters) in &all {
        if parameters.contains_key(DHCHAP_LABEL) && !parameters.contains_key(DHCHAP_SELECTOR) {
            findings.push(VDO.warning(
                format!("StorageClass {name} keeps volumes from no node: nothing reads its {DHCHAP_LABEL}"),
                format!("replace the class by one with {DHCHAP_SELECTOR}, as `spdk-agent vdo storage-class` prints it"),
            ));
        }
    }
    let of_vdo = Vec::from_iter(all.iter().filter(|it| uses_vdo(it.1)).map(|it| it.0.as_str()));
    if of_vdo.is_empty() {
        return Ok(findings);
    }
    let names = of_vdo.join(", ");
    findings.push(match classes::has_capable_node(connection, "vdo").await? {
        true => VDO.ok(format!("a Node can run the volumes of StorageClass {names}")),
        false => VDO.failure(
            format!("no Node can run the volumes of StorageClass {names}"),
            "give a node Linux 6.9 or later, and run the agent there with --load-modules",
        ),
    });
    let small = classes::claims_under(connection, &of_vdo, FLOOR).await?;
    if !small.is_empty() {
        let (shown, floor) = (small[..small.len().min(CLAIMS_SHOWN)].join(", "), FLOOR >> 30);
        findings.push(VDO.failure(
            format!(
                "claims under VDO's floor of {floor} GiB can never be mounted ({}): {shown}",
                small.len()
            ),
            format!("ask for {floor}Gi or more"),
        ));
    }
    Ok(findings)
}
