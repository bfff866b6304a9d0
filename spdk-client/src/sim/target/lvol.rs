//! Logical volumes.

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::Target;
use super::bdev::{self, Bdev, Kind};
use super::iostat::Reads;
use super::lvstore::{self, Store};
use crate::sim::Flavor;
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, encode};

#[derive(Clone, Serialize, Deserialize)]
pub struct Volume {
    name: String,
    /// `store/volume`. The bdev itself is named by its UUID.
    pub alias: String,
    /// The UUID of its store.
    pub store: String,
    pub thin: bool,
    /// A thin volume has none, since nothing is ever written.
    pub allocated_clusters: u64,
}

pub fn create(target: &mut Target, mut params: Members) -> Answer {
    let name: String = params.required("lvol_name")?;
    let size_in_mib = params.required("size_in_mib")?;
    let thin = params.optional("thin_provision")?.unwrap_or(false);
    let clear_method = params.optional("clear_method")?;
    let store_name: Option<String> = params.optional("lvs_name")?;
    let mut own_uuid = None;
    if target.flavor == Flavor::Simplyblock {
        params.ignore::<i32>(&["lvol_priority_class", "ndcs", "npcs"])?;
        // Beside a store's name, the fork takes `uuid` as that of the new volume.
        if store_name.is_some() {
            own_uuid = bdev::take_uuid(&mut params)?;
        }
    }
    let store_uuid = params.optional("uuid")?;
    params.finish()?;

    let key = lvstore::either(store_uuid, store_name)?.ok_or(Errno::EINVAL)?;
    let store = target.stores.get_mut(&key)?;
    lvstore::check_clear_method(clear_method, "Invalid clean_method option")?;
    lvstore::check_name(&name)?;
    let alias = format!("{}/{name}", store.name);
    if target.bdevs.contains(&alias) {
        return Err(Errno::EEXIST.into());
    }
    let size = Size::plan(store, size_in_mib, thin, 0)?;

    let uuid = own_uuid.unwrap_or_else(bdev::new_uuid);
    target.bdevs.insert(Bdev {
        name: uuid.clone(),
        uuid: uuid.clone(),
        block_size: store.block_size,
        num_blocks: size.num_blocks,
        kind: Kind::Volume(Volume {
            name,
            alias,
            store: store.uuid.clone(),
            thin,
            allocated_clusters: size.allocated_clusters,
        }),
        claim: None,
        reads: Reads::after_examine(store.block_size),
    })?;
    store.free_clusters = size.clusters_left;
    encode(uuid)
}

pub fn resize(target: &mut Target, mut params: Members) -> Answer {
    let name: String = params.required("name")?;
    let size_in_mib = params.required("size_in_mib")?;
    params.finish()?;

    let bdev = target.bdevs.get_mut(&name)?;
    let Kind::Volume(volume) = &mut bdev.kind else {
        return Err(Errno::ENODEV.into());
    };
    let store = target.stores.get_mut(&volume.store)?;
    let size = Size::plan(store, size_in_mib, volume.thin, volume.allocated_clusters)?;
    bdev.num_blocks = size.num_blocks;
    volume.allocated_clusters = size.allocated_clusters;
    store.free_clusters = size.clusters_left;
    encode(true)
}

pub fn delete(target: &mut Target, mut params: Members) -> Answer {
    let name: String = params.required("name")?;
    if target.flavor == Flavor::Simplyblock {
        params.ignore::<bool>(&["sync", "special_delete"])?;
    }
    params.finish()?;

    target.bdevs.get(&name)?.volume().ok_or(Errno::ENODEV)?;
    bdev::remove(target, &name)?;
    encode(true)
}

pub fn list(target: &mut Target, mut params: Members) -> Answer {
    let uuid = params.optional("lvs_uuid")?;
    let name = params.optional("lvs_name")?;
    params.finish()?;

    let key = lvstore::either(uuid, name)?;
    let stores = target.stores.one_or_all(key.as_deref())?;
    let entries = stores
        .into_iter()
        .flat_map(|store| (target.bdevs.iter()).filter_map(|bdev| Entry::new(bdev, store)));
    encode(entries.collect::<Vec<_>>())
}

/// A volume's size, rounded up to whole clusters, and its effect on the store.
struct Size {
    num_blocks: u64,
    allocated_clusters: u64,
    clusters_left: u64,
}

impl Size {
    fn plan(store: &Store, mib: u64, thin: bool, clusters_held: u64) -> Result<Self, Error> {
        let bytes = mib
            .checked_mul(1 << 20)
            .and_then(|bytes| bytes.checked_next_multiple_of(store.cluster_size))
            .ok_or(Errno::EINVAL)?;
        let allocated_clusters = if thin { 0 } else { bytes / store.cluster_size };
        Ok(Self {
            num_blocks: bytes / u64::from(store.block_size),
            allocated_clusters,
            clusters_left: (store.free_clusters + clusters_held)
                .checked_sub(allocated_clusters)
                .ok_or(Error::invalid_params(Errno::ENOSPC.desc()))?,
        })
    }
}

#[derive(Default, Serialize)]
struct Entry<'a> {
    alias: &'a str,
    uuid: &'a str,
    name: &'a str,
    is_thin_provisioned: bool,
    is_snapshot: bool,
    is_clone: bool,
    is_esnap_clone: bool,
    is_degraded: bool,
    lvs: StoreEntry<'a>,
}

#[derive(Default, Serialize)]
struct StoreEntry<'a> {
    name: &'a str,
    uuid: &'a str,
}

impl<'a> Entry<'a> {
    /// `None` unless `bdev` is a volume of `store`.
    fn new(bdev: &'a Bdev, store: &'a Store) -> Option<Self> {
        let volume = bdev.volume().filter(|volume| volume.store == store.uuid)?;
        Some(Self {
            alias: &volume.alias,
            uuid: &bdev.uuid,
            name: &volume.name,
            is_thin_provisioned: volume.thin,
            lvs: StoreEntry { name: &store.name, uuid: &store.uuid },
            ..Self::default()
        })
    }
}
