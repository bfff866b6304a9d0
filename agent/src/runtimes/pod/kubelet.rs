//! Restarts the kubelet, which counts hugepages only when it starts.
//!
//! It asks over D-Bus, because in a container `systemctl` may see a chroot, do nothing, and succeed.

use std::env;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tokio::runtime::Handle;
use tokio::time::timeout;
use zbus::Connection;
use zbus::connection::Builder;
use zbus_systemd::systemd1::ManagerProxy;

/// As systemd's own tools have it, and the chart mounts it. zbus would look in `/var/run`.
const SYSTEM_BUS: &str = "unix:path=/run/dbus/system_bus_socket";
const TIMEOUT: Duration = Duration::from_secs(30);

/// Restarts those of `units` that run. It blocks, but only until systemd has queued the jobs.
pub fn restart(units: &[String]) -> anyhow::Result<()> {
    let addresses = env::var("DBUS_SYSTEM_BUS_ADDRESS").unwrap_or_else(|_| SYSTEM_BUS.into());
    Handle::current()
        .block_on(restart_on(&addresses, units))
        .context("the kubelet cannot be restarted")
}

async fn restart_on(addresses: &str, units: &[String]) -> anyhow::Result<()> {
    let systemd = in_time(ManagerProxy::new(&connect(addresses).await?)).await?;
    let mut failures = Vec::new();
    for unit in units {
        let job = in_time(systemd.try_restart_unit(unit.clone(), "replace".into())).await;
        failures.extend(job.err().map(|error| format!("{unit}: {error}")));
    }
    // A host has only one of the units, as a rule.
    if failures.len() == units.len() {
        bail!(failures.join("; "));
    }
    Ok(())
}

/// Takes the first bus that answers. Semicolons separate the addresses.
async fn connect(addresses: &str) -> anyhow::Result<Connection> {
    let mut failures = Vec::new();
    for address in addresses.split_terminator(';') {
        match in_time(Builder::address(address).build()).await {
            Ok(bus) => return Ok(bus),
            Err(error) => failures.push(error.to_string()),
        }
    }
    bail!("cannot reach the system bus at {addresses:?}: {}", failures.join("; "))
}

async fn in_time<T>(step: impl Future<Output = zbus::Result<T>>) -> anyhow::Result<T> {
    Ok(timeout(TIMEOUT, step).await.map_err(|_| anyhow!("no answer within {TIMEOUT:?}"))??)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_bus_is_given_up() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("bus");
        let _listener = UnixListener::bind(&socket).unwrap();
        let (address, units) = (format!("unix:path={}", socket.display()), ["a.service".into()]);
        let outcome = timeout(2 * TIMEOUT, restart_on(&address, &units)).await.expect("an end");
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(&address) && error.contains("no answer within 30s"), "{error}");
    }
}
