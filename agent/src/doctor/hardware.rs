//! Modules, the IOMMU, hugepages, and the drives against the config.

use probes::capabilities::{Report as Kernel, Verdict};
use probes::memory::{Hugepages, Memory};
use probes::modules::{LoadFailures, State};

use super::finding::{Check, Finding, Level};
use crate::host::HostSettings;
use crate::slots::{Report, Store};

const MODULES: Check = Check("modules");
const IOMMU: Check = Check("iommu");
const HUGEPAGES: Check = Check("hugepages");
const DRIVES: Check = Check("drives");

const SEE_THE_HOST: &str =
    "run as root, with the host's /proc, /sys, /dev, /boot and /lib/modules under --host-root";

pub(super) fn examine(settings: &HostSettings, probe_only: bool) -> Vec<Finding> {
    let kernel = Kernel::read(&settings.host, &LoadFailures::default());
    let verdict = |name| &kernel.capabilities[name];
    let mut findings = vec![module(
        "nvme-tcp",
        verdict("nvme-tcp"),
        "to attach volumes on this node",
        Level::Warning,
    )];
    if probe_only {
        return findings;
    }
    let slots = Report::read(&settings.host, &Store::new(&settings.state_dir));
    let has_nvme_slots =
        slots.config.iter().flat_map(|config| &config.slots).any(|slot| !slot.ssd_pcis.is_empty());
    let has_iommu = verdict("iommu").capable == Some(true);
    let drivers =
        if has_iommu { &["vfio-pci", "uio-pci-generic"][..] } else { &["uio-pci-generic"] };
    let driver =
        drivers.iter().find(|driver| verdict(driver).capable == Some(true)).unwrap_or(&drivers[0]);
    let level = if has_nvme_slots { Level::Failure } else { Level::Warning };
    findings.extend([
        module(driver, verdict(driver), "to hand drives to SPDK", level),
        module("nbd", verdict("nbd"), "to partition drives", Level::Warning),
        iommu(verdict("iommu")),
    ]);
    findings.extend(hugepages(verdict("hugepages"), &slots, Memory::read(&settings.host).ok()));
    findings.extend(drives(&slots));
    findings
}

fn module(name: &str, verdict: &Verdict, purpose: &str, level: Level) -> Finding {
    let summary = format!("{name}, needed {purpose}: {}", verdict.reason);
    let is_installed = verdict.modules.iter().all(|module| module.state != State::Absent);
    match verdict.capable {
        Some(true) => MODULES.ok(summary),
        None => MODULES.unknown(summary, SEE_THE_HOST),
        Some(false) if is_installed => MODULES.at(
            level,
            summary,
            format!("`modprobe {name}`, or run the agent with --load-modules; on Talos, list it in machine.kernel.modules"),
        ),
        Some(false) => MODULES.at(level, summary, "install this kernel's extra modules, such as linux-modules-extra"),
    }
}

fn iommu(verdict: &Verdict) -> Finding {
    match verdict.capable {
        Some(true) => IOMMU.ok(&verdict.reason),
        None => IOMMU.unknown(&verdict.reason, SEE_THE_HOST),
        Some(false) => IOMMU.warning(
            format!("{}, so nothing confines a drive's DMA", verdict.reason),
            "turn VT-d or AMD-Vi on in the firmware, and boot with intel_iommu=on iommu=pt",
        ),
    }
}

fn hugepages(verdict: &Verdict, slots: &Report, memory: Option<Memory>) -> Vec<Finding> {
    match verdict.capable {
        None => return vec![HUGEPAGES.unknown(&verdict.reason, SEE_THE_HOST)],
        Some(false) => {
            return vec![HUGEPAGES.failure(
                &verdict.reason,
                "boot a kernel that has 2 MiB hugepages (CONFIG_HUGETLBFS)",
            )];
        }
        Some(true) if slots.hugepages.is_empty() => return vec![HUGEPAGES.ok(&verdict.reason)],
        Some(true) => {}
    }
    let lacking: u64 =
        slots.hugepages.iter().map(|pool| pool.needed.saturating_sub(pool.total)).sum();
    let would_fit = memory.is_none_or(|memory| lacking * Hugepages::PAGE_SIZE <= memory.available);
    let findings = slots.hugepages.iter().map(|pool| {
        let summary = format!("socket {} needs {} pages, and has {}", pool.socket, pool.needed, pool.total);
        match (pool.total >= pool.needed, would_fit) {
            (true, _) => HUGEPAGES.ok(summary),
            (false, true) => HUGEPAGES.warning(
                summary,
                "the next start of an instance reserves them; hugepages=N on the kernel's command line is surer",
            ),
            (false, false) => HUGEPAGES.failure(
                format!("{summary}; the available memory cannot hold the rest"),
                "free some memory, or configure a smaller --max-lvol or --max-size",
            ),
        }
    });
    findings.collect()
}

fn drives(slots: &Report) -> Vec<Finding> {
    let problems = slots.problems.iter().map(|problem| {
        let fix = match problem.reason {
            "DriveMissing" | "DriveReplaced" => {
                "put the drive back, or remove it in the control plane and run `spdk-agent configure` while no SPDK runs"
            }
            "ConfigEdited" => "adopt the edit with `spdk-agent configure --upgrade`, or undo it",
            "ConfigUnreadable" => "run as root, with the agent's --state-dir",
            _ => "run `spdk-agent configure` while no SPDK runs; it sets the old file aside",
        };
        DRIVES.failure(&problem.message, fix)
    });
    let findings: Vec<_> = problems
        .chain(slots.unknown.iter().map(|cause| DRIVES.unknown(cause, SEE_THE_HOST)))
        .collect();
    match &slots.config {
        _ if !findings.is_empty() => findings,
        Some(config) => vec![DRIVES.ok(format!(
            "the {} drives of {} slots are present",
            slots.drives.len(),
            config.slots.len()
        ))],
        None => vec![DRIVES.ok("no slots are configured")],
    }
}
