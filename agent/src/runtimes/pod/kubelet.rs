//! Restarts the kubelet, which counts hugepages only when it starts.

use anyhow::bail;
use probes::Host;

use crate::host::prepare::systemd::Systemd;

/// Restarts those of `units` that run. It waits only until systemd has queued the jobs.
pub async fn restart(host: &Host, units: &[String]) -> anyhow::Result<()> {
    let systemd = Systemd::connect(host).await?;
    let mut failures = Vec::new();
    for unit in units {
        failures
            .extend(systemd.try_restart(unit).await.err().map(|error| format!("{unit}: {error}")));
    }
    // A host has only one of the units, as a rule.
    if failures.len() == units.len() {
        bail!(failures.join("; "));
    }
    Ok(())
}
