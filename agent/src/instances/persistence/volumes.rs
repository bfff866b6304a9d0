//! Logical volumes. SPDK finds them on their drives, so no saved call makes them.

use std::collections::HashSet;
use std::fmt;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::configuration::Configuration;
use super::session::Session;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Volume {
    /// `store/volume`
    pub alias: String,
    pub uuid: String,
}

impl Volume {
    fn store(&self) -> &str {
        self.alias.split_once('/').map_or(&self.alias, |(store, _)| store)
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "volume {}", self.alias.escape_debug())
    }
}

/// The result of [`Self::METHOD`].
#[derive(Default, Deserialize)]
pub struct VolumeListing(Vec<Bdev>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Bdev {
    uuid: String,
    aliases: Vec<String>,
    driver_specific: Driver,
}

#[derive(Default, Deserialize)]
struct Driver {
    lvol: Option<IgnoredAny>,
}

impl VolumeListing {
    /// Not `bdev_lvol_get_lvols`, which crashes SPDK 24.05 while a volume is being deleted.
    pub const METHOD: &str = "bdev_get_bdevs";

    pub fn volumes(self) -> impl Iterator<Item = Volume> {
        self.0.into_iter().filter_map(|Bdev { uuid, aliases, driver_specific }| {
            driver_specific.lvol?;
            Some(Volume { alias: aliases.into_iter().find(|it| it.contains('/'))?, uuid })
        })
    }
}

/// Names the absent volumes that a saved call needs, or whose whole store is absent.
/// Any other was deleted after the last save.
pub async fn missing(
    session: &mut Session,
    saved: &Configuration,
    live: &Configuration,
) -> anyhow::Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Store {
        name: String,
    }
    let mut absent = saved.volumes_not_in(live);
    if absent.is_empty() {
        return Ok(Vec::new());
    }
    let stores: Vec<Store> = session.call("bdev_lvol_get_lvstores", None).await?;
    // A store that was renamed is known by its other volumes.
    let found = HashSet::<_>::from_iter(live.volumes.iter().map(|it| &it.uuid));
    let kept = saved.volumes.iter().filter(|it| found.contains(&it.uuid));
    let known = HashSet::<_>::from_iter(kept.map(Volume::store));
    let has_its_store = |volume: &Volume| {
        known.contains(volume.store())
            || stores.iter().any(|store| volume.alias.starts_with(&format!("{}/", store.name)))
    };
    let needed = HashSet::<_>::from_iter(saved.entries().flat_map(|entry| entry.texts()));
    absent.retain(|volume| {
        let is_needed = needed.contains(&volume.uuid) || needed.contains(&volume.alias);
        let is_deleted = !is_needed && has_its_store(volume);
        if is_deleted {
            tracing::warn!("{volume} is no longer in its store, and counts as deleted");
        }
        !is_deleted
    });
    Ok(absent.iter().map(ToString::to_string).collect())
}
