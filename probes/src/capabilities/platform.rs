//! What SPDK needs of the machine: an IOMMU and hugepages.

use super::Verdict;
use crate::{Host, Unreadable};

const IOMMU_UNITS: &str = "/sys/class/iommu";
const IOMMU_GROUPS: &str = "/sys/kernel/iommu_groups";
const HUGEPAGES: &str = "/sys/kernel/mm/hugepages";

pub fn iommu(host: &Host) -> Result<Verdict, Unreadable> {
    for group in host.list(IOMMU_GROUPS)?.unwrap_or_default() {
        // VFIO's unsafe mode makes up groups that isolate nothing.
        if host.read(format!("{IOMMU_GROUPS}/{group}/name"))?.as_deref() != Some("vfio-noiommu") {
            return Ok(Verdict::known(true, format!("{IOMMU_GROUPS} has groups")));
        }
    }
    if let Some(unit) = host.list(IOMMU_UNITS)?.unwrap_or_default().first() {
        return Ok(Verdict::known(true, format!("{IOMMU_UNITS} has {unit}")));
    }
    missing_from_sysfs(host, format!("{IOMMU_GROUPS} has no group of an IOMMU"))
}

/// True if the kernel offers them. Reserving some is a later step.
pub fn hugepages(host: &Host) -> Result<Verdict, Unreadable> {
    let mut pools = Vec::new();
    for pool in host.list(HUGEPAGES)?.unwrap_or_default() {
        let size = pool.trim_start_matches("hugepages-");
        pools.push(match host.read(format!("{HUGEPAGES}/{pool}/nr_hugepages"))? {
            Some(count) => format!("{size} ({count} reserved)"),
            None => size.to_owned(),
        });
    }
    if pools.is_empty() {
        return missing_from_sysfs(host, format!("{HUGEPAGES} has no page size"));
    }
    Ok(Verdict::known(true, format!("{HUGEPAGES} has {}", pools.join(" and "))))
}

/// That something is not in sysfs means false only if sysfs is there.
pub fn missing_from_sysfs(host: &Host, reason: String) -> Result<Verdict, Unreadable> {
    if host.list("/sys")?.unwrap_or_default().is_empty() {
        return Ok(Verdict::unknown("/sys is not mounted"));
    }
    Ok(Verdict::known(false, reason))
}
