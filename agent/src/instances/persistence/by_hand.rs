//! What `spdk-agent config` does. It needs no agent, and a running one follows it.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};

use super::configuration::{Configuration, Difference};
use super::session::Session;
use super::store::{self, MODE, Relation, Store};
use super::turn::Turn;
use crate::base::files;

const HAS_ITS_OWN: &str =
    "SPDK has a configuration of its own: see `config diff`; --force adds what is missing";

pub struct ByHand {
    store: Store,
    socket: PathBuf,
    timeout: Duration,
}

pub enum Restored {
    Fully,
    NothingWasMissing,
}

impl ByHand {
    pub fn new(state_dir: &Path, port: u16, socket: PathBuf, timeout: Duration) -> Self {
        Self { store: Store::new(state_dir, port), socket, timeout }
    }

    pub fn path(&self) -> PathBuf {
        self.store.path()
    }

    /// Without `force`, neither an empty nor a partly restored SPDK replaces what is saved.
    pub async fn save(&self, force: bool) -> anyhow::Result<()> {
        let mut turn = Turn::take(&self.store, &self.socket, self.timeout).await?;
        let relation =
            turn.relation().await.or_else(|it| if force { Ok(None) } else { Err(it) })?;
        let live = turn.settled().await?.context("SPDK still waits for framework_start_init")?;
        if !force {
            let is_at_stake = turn.saved().await?.is_some_and(|saved| saved.has_objects());
            let lack = match relation {
                Some(Relation::Restoring) => Some("is only partly restored"),
                None if !live.has_objects() => Some("is new and empty"),
                _ => None,
            };
            if let Some(lack) = lack.filter(|_| is_at_stake) {
                anyhow::bail!("SPDK {lack}: use `config restore`, or --force to save it as it is");
            }
        }
        turn.adopt(live, relation).await
    }

    pub async fn export(&self, file: &Path) -> anyhow::Result<()> {
        files::replace(file, &self.live().await?.to_file(SystemTime::now())?, MODE)
    }

    pub async fn diff(&self, file: Option<&Path>) -> anyhow::Result<Difference> {
        Ok(self.read(file)?.compare(&self.live().await?))
    }

    /// A `file` becomes the saved configuration first, so that an agent can finish its restore.
    pub async fn restore(&self, file: Option<&Path>, force: bool) -> anyhow::Result<Restored> {
        let mut turn = Turn::take(&self.store, &self.socket, self.timeout).await?;
        let saved = self.read(file)?;
        let relation =
            turn.relation().await.or_else(|it| if force { Ok(None) } else { Err(it) })?;
        let mut lacks_nothing = false;
        if relation != Some(Relation::Restoring)
            && let Some(live) = turn.live().await?
        {
            lacks_nothing =
                saved.unmet_by(&live).is_empty() && saved.volumes_not_in(&live).is_empty();
            if lacks_nothing && file.is_none() {
                return Ok(Restored::NothingWasMissing);
            }
            ensure!(force || lacks_nothing || !live.has_objects(), HAS_ITS_OWN);
        }
        if file.is_some() {
            // Before the write, or a running agent could save over it.
            turn.note(Relation::Restoring).await?;
            turn.write(saved.clone(), true).await?;
        }
        let relation = if lacks_nothing {
            turn.note(Relation::Followed).await?
        } else {
            turn.restore(&saved, force).await?
        };
        ensure!(force || relation == Relation::Followed, HAS_ITS_OWN);
        if relation == Relation::Followed {
            // SPDK may have more than the file.
            turn.save(|| false).await.context("SPDK lacks nothing, but is not saved")?;
        }
        Ok(if lacks_nothing { Restored::NothingWasMissing } else { Restored::Fully })
    }

    fn read(&self, file: Option<&Path>) -> anyhow::Result<Configuration> {
        let path = file.map_or_else(|| self.path(), Path::to_owned);
        store::read(&path, Configuration::parse)?
            .with_context(|| format!("nothing is saved in {}", path.display()))
    }

    async fn live(&self) -> anyhow::Result<Configuration> {
        Configuration::fetch(&mut Session::open(&self.socket, self.timeout).await?).await
    }
}
