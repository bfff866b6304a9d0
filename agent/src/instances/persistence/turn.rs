//! Saving and restoring, for the daemon and for `spdk-agent config` alike.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::configuration::Configuration;
use super::entry::Entry;
use super::replay::{self, Replay, START_INIT};
use super::session::{Process, Session};
use super::store::{Relation, Store};
use crate::base::tasks::blocking;

/// How many missing things a one-line message names.
const NAMED: usize = 10;
/// Between two readings of an SPDK that has lost objects, so that a teardown can show itself.
const PAUSE: Duration = Duration::from_millis(50);
const MAX_READINGS: usize = 200;

/// A restore that has left something out.
#[derive(Debug, thiserror::Error)]
#[error("{} missing: {}", .0.len(), list(.0))]
pub struct Incomplete(pub Vec<String>);

fn list(items: &[String]) -> String {
    let more = if items.len() > NAMED { "; …" } else { "" };
    format!("{}{more}", items[..items.len().min(NAMED)].join("; "))
}

/// The sole right to an instance's folder, and a connection to its SPDK.
pub struct Turn {
    store: Store,
    session: Session,
    _lock: File,
}

impl Turn {
    pub async fn take(store: &Store, socket: &Path, timeout: Duration) -> anyhow::Result<Self> {
        let _lock = store.lock(timeout).await?;
        Ok(Self { store: store.clone(), session: Session::open(socket, timeout).await?, _lock })
    }

    pub fn process(&self) -> Process {
        self.session.process
    }

    /// `None` for a new SPDK.
    pub async fn relation(&self) -> anyhow::Result<Option<Relation>> {
        let process = self.process();
        self.in_store(move |store| store.relation_to(process)).await
    }

    /// Hands `relation` back, once it is on disk.
    pub async fn note(&self, relation: Relation) -> anyhow::Result<Relation> {
        let (socket, process) = (self.session.socket.clone(), self.process());
        self.in_store(move |store| store.note(&socket, process, relation)).await?;
        Ok(relation)
    }

    pub async fn saved(&self) -> anyhow::Result<Option<Configuration>> {
        self.in_store(|store| store.load()).await
    }

    /// `None` while SPDK waits for `framework_start_init`, and so cannot tell.
    pub async fn live(&mut self) -> anyhow::Result<Option<Configuration>> {
        match Configuration::fetch(&mut self.session).await {
            Err(error) if error.is::<spdk_client::RpcError>() => {
                if replay::awaits_init(&mut self.session).await? { Ok(None) } else { Err(error) }
            }
            live => live.map(Some),
        }
    }

    /// Like [`Self::live`], for a save. SPDK answers all through its teardown, so a loss counts
    /// only once a later reading has lost no more.
    pub async fn settled(&mut self) -> anyhow::Result<Option<Configuration>> {
        let Some(mut live) = self.live().await? else { return Ok(None) };
        // A file that cannot be read is set aside, so nothing of it is lost.
        if !matches!(self.saved().await, Ok(Some(saved)) if saved.has_more_than(&live)) {
            return Ok(Some(live));
        }
        for _ in 1..MAX_READINGS {
            tokio::time::sleep(PAUSE).await;
            let later = Configuration::fetch(&mut self.session).await?;
            if !live.has_more_than(&later) {
                return Ok(Some(later));
            }
            live = later;
        }
        bail!("SPDK keeps losing objects, and may be ending")
    }

    /// Saves an SPDK that is known to be whole. Before its initialisation there is nothing to save.
    pub async fn save(&mut self, is_ending: impl Fn() -> bool) -> anyhow::Result<()> {
        let relation = self.relation().await?.context("this SPDK has not been restored")?;
        ensure!(relation != Relation::Restoring, "the restore of this SPDK is incomplete");
        let Some(live) = self.settled().await? else { return Ok(()) };
        ensure!(!is_ending(), "SPDK has been told to end");
        self.adopt(live, Some(relation)).await
    }

    /// Makes `live` the saved configuration, whatever SPDK's `relation` to the old one has been.
    pub async fn adopt(
        &self,
        live: Configuration,
        relation: Option<Relation>,
    ) -> anyhow::Result<()> {
        let is_followed = relation == Some(Relation::Followed);
        self.write(live, !is_followed).await?;
        if is_followed { Ok(()) } else { self.note(Relation::Followed).await.map(drop) }
    }

    pub async fn write(&self, new: Configuration, sets_aside: bool) -> anyhow::Result<()> {
        self.in_store(move |store| store.write(&new, sets_aside)).await
    }

    /// The first SPDK may still run, and have the drives open.
    pub async fn check_socket(&self) -> anyhow::Result<()> {
        let socket = std::path::absolute(&self.session.socket)?;
        let record = self.in_store(|store| store.record()).await?;
        match record.filter(|record| record.socket != socket) {
            Some(record) => bail!("it was saved from another socket, {}", record.socket.display()),
            None => Ok(()),
        }
    }

    /// Gives SPDK what it lacks of `saved`. With `force`, start-up options may be left out.
    pub async fn restore(
        &mut self,
        saved: &Configuration,
        force: bool,
    ) -> anyhow::Result<Relation> {
        self.note(Relation::Restoring).await?;
        let (session, mut replay) = (&mut self.session, Replay::of(saved));
        let (mut refused, early) = (Vec::new(), replay::methods(session, true).await?);
        let awaits_init = early.contains(START_INIT);
        if awaits_init {
            refused = replay.set_options(session, &early).await?;
            if !refused.is_empty() && !force {
                return Err(Incomplete(refused)).context("SPDK refuses start-up options");
            }
            session.call::<bool>(START_INIT, None).await?;
        }
        let live = Configuration::fetch(session).await?;
        // An SPDK that has waited loads its `--json` only now.
        let is_its_own = |entry: &Entry| entry.makes_an_object() && !early.contains(&entry.method);
        if awaits_init && !force && live.entries().any(is_its_own) {
            return self.note(Relation::Diverged).await;
        }
        let too_late = replay::too_late_for(session, saved, &live).await?;
        // Among them are whether drives are examined, and whether hosts must authenticate.
        if !too_late.is_empty() && !force {
            let options = Incomplete(too_late.iter().map(ToString::to_string).collect());
            return Err(options).context("start-up options differ, and need SPDK's --wait-for-rpc");
        }
        let missing = replay.complete(session, &live, &too_late).await?;
        ensure!(missing.is_empty(), Incomplete(missing));
        let is_whole = refused.is_empty() && too_late.is_empty();
        self.note(if is_whole { Relation::Followed } else { Relation::Diverged }).await
    }

    async fn in_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> T + Send + 'static,
    ) -> T {
        let store = self.store.clone();
        blocking(move || work(&store)).await
    }
}
