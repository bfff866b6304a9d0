//! The daemon's rounds.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::future::{join, join_all};
use parking_lot::Mutex;
use probes::PciAddress;
use tracing::{info, warn};

use super::notes::Notes;
use super::roster::Holder;
use super::spdk::Asker;
use super::{Answer, Drive, DriveHealth, Miss, PATIENCE, State, kernel};
use crate::base::folders::HostSettings;
use crate::base::settings::{Setting, Settings, Sources};
use crate::base::tasks;
use crate::instances::Instances;

const ENABLED: Setting =
    Setting::switch("drive-health", "Read the drives' health, from SPDK or from the kernel")
        .default("true");
const INTERVAL: Setting =
    Setting::value("drive-health-interval", "TIME", "How often each drive's health is read")
        .default("5m");

/// How soon a drive is seen to be due, to have come or to have gone.
const ROUND_INTERVAL: Duration = Duration::from_secs(30);
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const INTERVALS_UNTIL_STALE: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub struct DriveHealthSettings {
    enabled: bool,
    interval: Duration,
}

impl Settings for DriveHealthSettings {
    fn read(sources: &mut Sources) -> Self {
        Self { enabled: sources.get(&ENABLED), interval: sources.get(&INTERVAL) }
    }
}

/// What the latest round has left. Whoever asks for it never waits for a drive.
#[derive(Default)]
pub struct Monitor(Mutex<Option<(Vec<Drive>, Notes)>>);

impl Monitor {
    /// `None` before the first round. Readings age even if no round ever ends again.
    pub fn drives(&self) -> Option<Vec<DriveHealth>> {
        let latest = self.0.lock();
        latest.as_ref().map(|(roster, notes)| DriveHealth::of_all(roster, notes, SystemTime::now()))
    }

    pub async fn run(
        self: Arc<Self>,
        settings: DriveHealthSettings,
        host: HostSettings,
        instances: Instances,
    ) -> Infallible {
        if !settings.enabled {
            *self.0.lock() = Some(Default::default());
            return std::future::pending().await;
        }
        host.await_view().await;
        let run_dir = host.run_dir.clone();
        let mut rounds = Rounds {
            notes: tasks::blocking(move || Notes::load(&run_dir)).await,
            interval: settings.interval,
            host,
            instances,
            askers: BTreeMap::new(),
            failed_at: BTreeMap::new(),
        };
        let mut shown = BTreeMap::new();
        loop {
            let host = rounds.host.clone();
            match tasks::blocking(move || Drive::all(&host)).await {
                Ok(roster) => {
                    rounds.make(&roster).await;
                    *self.0.lock() = Some((roster, rounds.notes.clone()));
                }
                Err(error) => warn!("cannot list the drives for their health: {error}"),
            }
            shown = log_news(self.drives().unwrap_or_default(), &shown);
            tokio::time::sleep(settings.interval.min(ROUND_INTERVAL)).await;
        }
    }
}

/// Logs each drive whose state is not as `before`, and returns the states.
fn log_news(drives: Vec<DriveHealth>, before: &BTreeMap<String, State>) -> BTreeMap<String, State> {
    for drive in drives.iter().filter(|drive| drive.state != State::Unsupported) {
        if drive.state != before.get(&drive.serial).copied().unwrap_or(State::Ok) {
            match drive.problem() {
                Some(problem) => warn!("{problem}"),
                None => info!("{} is healthy", drive.name()),
            }
        }
    }
    drives.into_iter().map(|drive| (drive.serial, drive.state)).collect()
}

struct Rounds {
    interval: Duration,
    host: HostSettings,
    instances: Instances,
    notes: Notes,
    /// By RPC port.
    askers: BTreeMap<u16, Asker>,
    /// A drive that was asked in vain is left alone for as long as one that answered.
    failed_at: BTreeMap<PciAddress, Instant>,
}

impl Rounds {
    async fn make(&mut self, roster: &[Drive]) {
        self.failed_at.retain(|_, time| time.elapsed() < self.interval);
        let (mut of_kernel, mut of_spdk) = (Vec::new(), Vec::new());
        for drive in roster.iter().filter(|drive| self.is_due(drive)) {
            match drive.holder {
                Holder::Kernel(address) => of_kernel.push(address),
                Holder::Spdk(address) => of_spdk.push(address),
                Holder::Nobody(_) | Holder::NotNvme => {}
            }
        }
        let (host, patience) = (self.host.clone(), self.interval.clamp(LEAST_PATIENCE, PATIENCE));
        let of_kernel = join_all(of_kernel.iter().map(|it| kernel::ask(&host, *it, patience)));
        let (of_kernel, of_spdk) = join(of_kernel, self.ask_spdk(&of_spdk, patience)).await;

        let before = self.notes.clone();
        for (address, answer) in of_kernel.into_iter().chain(of_spdk) {
            if matches!(answer, Err(Miss::Failed(_))) {
                self.failed_at.insert(address, Instant::now());
            }
            let lifetime = self.interval.max(patience) * INTERVALS_UNTIL_STALE;
            self.notes.record(address, answer, lifetime);
        }
        self.notes.keep_only(roster);
        let notes = self.notes.clone();
        if notes != before
            && let Err(error) = tasks::blocking(move || notes.save(&host.run_dir)).await
        {
            warn!("`devices` and `doctor` will lack the drives' latest health: {error:#}");
        }
    }

    fn is_due(&self, drive: &Drive) -> bool {
        let (note, now) = (self.notes.of(drive), SystemTime::now());
        !note.is_some_and(|note| note.is_current(now) && note.is_younger_than(self.interval, now))
            && drive.holder.address().is_some_and(|it| !self.failed_at.contains_key(&it))
    }

    /// An answer for each of `due`. The instances are asked side by side.
    async fn ask_spdk(
        &mut self,
        due: &[PciAddress],
        patience: Duration,
    ) -> BTreeMap<PciAddress, Answer> {
        let mut answers = BTreeMap::new();
        if due.is_empty() {
            return answers;
        }
        let (instances, mut askers) = (self.instances.all(), std::mem::take(&mut self.askers));
        let asking = Vec::from_iter(instances.iter().map(|instance| {
            let mut asker = askers.remove(&instance.port()).unwrap_or_default();
            async move { (instance.port(), asker.ask(instance, due, patience).await, asker) }
        }));
        let mut cause = "no running SPDK has it".to_owned();
        for (port, outcome, asker) in join_all(asking).await {
            self.askers.insert(port, asker);
            match outcome {
                Ok(own) => answers.extend(own),
                Err(trouble) => cause = format!("the SPDK on port {port} {trouble}"),
            }
        }
        for address in due {
            answers.entry(*address).or_insert_with(|| Err(Miss::Skipped(cause.clone())));
        }
        answers
    }
}
