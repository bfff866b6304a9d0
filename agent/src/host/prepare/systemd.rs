//! Has the host's systemd restart units and run programs, in the host's context and not in ours.
//!
//! It asks over D-Bus, because in a container `systemctl` may see a chroot, do nothing, and succeed.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use probes::{Host, distribution};
use tokio::time::{sleep, timeout};
use zbus::connection::Builder;
use zbus::proxy::CacheProperties;
use zbus::{Connection, OwnedObjectPath, OwnedVariant, Variant};
use zbus_systemd::systemd1::{ManagerProxy, ServiceProxy};

use super::Obstacle;

/// As systemd's own tools have it. zbus would look in `/var/run`.
const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";
const TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than systemd waits before it kills a service.
const STOP_PATIENCE: Duration = Duration::from_secs(120);
const PROGRAM_PATIENCE: Duration = Duration::from_secs(20 * 60);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const QUOTED_LINES: usize = 4;

/// One of the host's programs, with its arguments.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    name: &'static str,
    words: Vec<String>,
}

impl Command {
    /// `None` if the [whole](Host::whole) host lacks the program.
    pub fn find(host: &Host, name: &'static str) -> Result<Option<Self>, Obstacle> {
        let path = distribution::program(host, name)?;
        Ok(path.map(|path| Self { name, words: vec![path.display().to_string()] }))
    }

    pub fn with(&self, arguments: &[&str]) -> Self {
        // systemd would put a variable's value in place of `$NAME`.
        let arguments = arguments.iter().map(|argument| argument.replace('$', "$$"));
        Self { name: self.name, words: self.words.iter().cloned().chain(arguments).collect() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnitState {
    /// It starts or stops, or is about to.
    Busy,
    Active,
    Inactive,
    Failed,
}

pub struct Systemd {
    host: Host,
    bus: Connection,
    manager: ManagerProxy<'static>,
}

impl Systemd {
    pub async fn connect(host: &Host) -> anyhow::Result<Self> {
        let addresses = env::var("DBUS_SYSTEM_BUS_ADDRESS").unwrap_or_else(|_| addresses(host));
        let bus = connect(&addresses).await?;
        Ok(Self { host: host.clone(), manager: in_time(ManagerProxy::new(&bus)).await?, bus })
    }

    /// Restarts `unit` if it runs. Like [`Self::start`], it only queues the job.
    pub async fn try_restart(&self, unit: &str) -> anyhow::Result<()> {
        in_time(self.manager.try_restart_unit(unit.into(), "replace".into())).await.map(drop)
    }

    pub async fn start(&self, unit: &str) -> anyhow::Result<()> {
        // After many failures systemd refuses a start, and this lets it forget them.
        let _ = in_time(self.manager.reset_failed_unit(unit.into())).await;
        let job = in_time(self.manager.start_unit(unit.into(), "replace".into())).await;
        job.map(drop).with_context(|| format!("cannot start {unit}"))
    }

    /// Returns once `unit` has stopped. One that does not exist is fine.
    pub async fn stop(&self, unit: &str) -> anyhow::Result<()> {
        let stopping = async {
            if matches!(self.state(unit).await?, UnitState::Busy | UnitState::Active) {
                in_time(self.manager.stop_unit(unit.into(), "replace".into())).await?;
            }
            self.await_rest(unit, STOP_PATIENCE).await
        };
        match stopping.await.with_context(|| format!("cannot stop {unit}"))? {
            UnitState::Active => bail!("{unit} was stopped, and runs again"),
            _ => Ok(()),
        }
    }

    pub async fn state(&self, unit: &str) -> anyhow::Result<UnitState> {
        Ok(self.look_up(unit).await?.0)
    }

    /// How often systemd has restarted `unit` by itself, since it was last started.
    pub async fn restarts(&self, unit: &str) -> anyhow::Result<u32> {
        let service = ServiceProxy::builder(&self.bus).path(self.look_up(unit).await?.1);
        let service = in_time(service.cache_properties(CacheProperties::No).build()).await?;
        in_time(service.n_restarts()).await
    }

    /// Has `commands` run in turn, without the agent. Only a failure of the first keeps the rest off.
    pub async fn launch(&self, unit: &str, what: &str, commands: &[Command]) -> anyhow::Result<()> {
        let properties = vec![("Description", what.into()), exec_start(commands)];
        self.start_transient(unit, properties).await
    }

    /// Runs `command` to its end. An error has the last lines of its output.
    pub async fn run(&self, command: &Command, variables: &[&str]) -> anyhow::Result<()> {
        let name = command.name;
        let (unit, log) =
            (format!("spdk-agent-{name}.service"), format!("/run/spdk-agent-{name}.log"));
        // An earlier agent's may still run, and a package manager must not be cut off.
        self.await_rest(&unit, PROGRAM_PATIENCE).await?;
        let log_here = self.host.whole()?.path(&log);
        let _ = tokio::fs::remove_file(&log_here).await;
        tracing::info!("running on the host: {}", command.words.join(" "));
        let properties = vec![
            ("RemainAfterExit", true.into()),
            ("Environment", variables.to_vec().into()),
            ("StandardOutputFile", log.as_str().into()),
            exec_start(std::slice::from_ref(command)),
        ];
        self.start_transient(&unit, properties).await?;
        let state = self.await_rest(&unit, PROGRAM_PATIENCE).await?;
        self.discard(&unit).await?;
        if state != UnitState::Active {
            let output = tokio::fs::read(&log_here).await.unwrap_or_default();
            let output = String::from_utf8_lossy(&output);
            let lines = Vec::from_iter(output.lines().filter(|line| !line.trim().is_empty()));
            let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].join(" ");
            bail!("{name} failed on the host (its output is in {log}): {last:.600}");
        }
        Ok(())
    }

    /// Ends a transient unit, which frees its name.
    pub async fn discard(&self, unit: &str) -> anyhow::Result<()> {
        self.stop(unit).await?;
        if self.state(unit).await? == UnitState::Failed {
            in_time(self.manager.reset_failed_unit(unit.into())).await?;
        }
        Ok(())
    }

    async fn start_transient(
        &self,
        unit: &str,
        properties: Vec<(&str, Variant<'_>)>,
    ) -> anyhow::Result<()> {
        self.discard(unit).await?;
        let properties = (properties.into_iter().chain([("Type", "oneshot".into())]))
            .map(|(name, value)| Ok((name.to_owned(), OwnedVariant::try_from(value)?)))
            .collect::<zbus::Result<_>>()?;
        let job = self.manager.start_transient_unit(unit.into(), "fail".into(), properties, vec![]);
        in_time(job).await.map(drop).with_context(|| format!("cannot start {unit}"))
    }

    async fn await_rest(&self, unit: &str, patience: Duration) -> anyhow::Result<UnitState> {
        let waiting = async {
            loop {
                match self.state(unit).await? {
                    UnitState::Busy => sleep(POLL_INTERVAL).await,
                    state => return Ok(state),
                }
            }
        };
        let late = |_| anyhow!("{unit} is still busy after {patience:?}");
        timeout(patience, waiting).await.map_err(late)?
    }

    async fn look_up(&self, unit: &str) -> anyhow::Result<(UnitState, OwnedObjectPath)> {
        let mut units = in_time(self.manager.list_units_by_names(vec![unit.into()])).await?;
        let (_, _, _, state, _, _, path, job, _, _) =
            units.pop().with_context(|| format!("systemd takes {unit} for no unit's name"))?;
        let state = match (&*state, job) {
            ("active", 0) => UnitState::Active,
            ("inactive", 0) => UnitState::Inactive,
            ("failed", 0) => UnitState::Failed,
            _ => UnitState::Busy,
        };
        Ok((state, path))
    }
}

/// The first must not be one that may fail: systemd would go on with the rest when it is stopped.
fn exec_start(commands: &[Command]) -> (&'static str, Variant<'static>) {
    let lines = commands.iter().enumerate();
    let lines = lines.map(|(index, it)| (it.words[0].clone(), it.words.clone(), index > 0));
    ("ExecStart", Vec::from_iter(lines).into())
}

/// The host's own socket, and then one that is mounted here. A folder never leads to this machine's.
fn addresses(host: &Host) -> String {
    let own = host.whole().ok().map(|whole| whole.path(SYSTEM_BUS));
    let mounted = host.is_live().then(|| Path::new(SYSTEM_BUS).to_owned());
    let escape = |byte: &u8| match *byte as char {
        plain if plain.is_ascii_alphanumeric() || "-_/.".contains(plain) => plain.to_string(),
        _ => format!("%{byte:02x}"),
    };
    let paths = own.into_iter().chain(mounted);
    let paths = paths.map(|path| String::from_iter(path.as_os_str().as_bytes().iter().map(escape)));
    Vec::from_iter(paths.map(|path| format!("unix:path={path}"))).join(";")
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
    async fn a_folder_has_only_its_own_bus_and_a_silent_one_is_given_up() {
        let folder = tempfile::Builder::new().prefix("a;b c").tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("run/dbus")).unwrap();
        let host = Host::new(folder.path());
        let _listener = UnixListener::bind(host.path(SYSTEM_BUS)).unwrap();
        let address = addresses(&host);
        assert!(address.contains("a%3bb%20c") && !address.contains(';'), "{address}");

        let outcome = timeout(2 * TIMEOUT, connect(&address)).await.expect("an end");
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(&address) && error.contains("no answer within 30s"), "{error}");
    }
}
