//! Modules, the IOMMU, hugepages, and the drives against the config.

use probes::capabilities::{Report as Kernel, Verdict};
use probes::modules::{LoadFailures, State};

use super::finding::{Check, Finding, Level, SEE_THE_HOST};
use super::memory::{self, HUGEPAGES};
use super::outlook::foresee;
use crate::base::folders::HostSettings;
use crate::host::slots::{Problem, Report, Store};

pub(super) const MODULES: Check = Check("modules");
pub(super) const IOMMU: Check = Check("iommu");
pub(super) const DRIVES: Check = Check("drives");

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
    let outlook = match &slots.config {
        Some(config) => foresee(settings, config, slots.inputs.as_ref()),
        None => Vec::from_iter(memory::page_size(settings, Level::Warning)),
    };
    let objects = |check: Check| outlook.iter().any(|finding| finding.check == check.0);
    findings.extend(hugepages(settings, verdict("hugepages"), &slots, objects(HUGEPAGES)));
    findings.extend(drives(settings, &slots));
    // A check does not both pass and fail. That of the modules has a line for each.
    findings.retain(|it| it.level != Level::Ok || it.is_of_modules() || !objects(Check(it.check)));
    findings.extend(outlook);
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

/// How the pools stand today. That is beside the point if something hinders a reservation.
fn hugepages(
    settings: &HostSettings,
    verdict: &Verdict,
    slots: &Report,
    is_hindered: bool,
) -> Vec<Finding> {
    match verdict.capable {
        None => return vec![HUGEPAGES.unknown(&verdict.reason, SEE_THE_HOST)],
        Some(false) => {
            return vec![HUGEPAGES.failure(
                &verdict.reason,
                "boot a kernel that has 2 MiB hugepages (CONFIG_HUGETLBFS)",
            )];
        }
        Some(true) if is_hindered => return Vec::new(),
        Some(true) if slots.hugepages.is_empty() => return vec![HUGEPAGES.ok(&verdict.reason)],
        Some(true) => {}
    }
    let reserve = settings.command("devices reserve-hugepages");
    let findings = slots.hugepages.iter().map(|pool| {
        let summary = format!("socket {} needs {} pages, and has {}", pool.socket, pool.needed, pool.total);
        match pool.total >= pool.needed {
            true => HUGEPAGES.ok(summary),
            false => HUGEPAGES.warning(
                summary,
                format!("the next start of an instance reserves them; `{reserve}` does it now, before memory fragments"),
            ),
        }
    });
    findings.collect()
}

fn drives(settings: &HostSettings, slots: &Report) -> Vec<Finding> {
    let problems = (slots.problems.iter())
        .map(|Problem { message, remedy, .. }| DRIVES.failure(message, remedy.advice(settings)));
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
