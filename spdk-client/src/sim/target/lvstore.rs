//! Logical volume stores, and the clusters that they hand out.

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::Target;
use super::bdev::{self, Claim};
use super::registry::Named;
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, encode};

const PAGE_BYTES: u64 = 4096;
const DEFAULT_CLUSTER_BYTES: u32 = 4 << 20;
const MAX_NAME_BYTES: usize = 63;

#[derive(Clone, Serialize, Deserialize)]
pub struct Store {
    pub uuid: String,
    pub name: String,
    pub base_bdev: String,
    total_data_clusters: u64,
    pub free_clusters: u64,
    pub block_size: u32,
    pub cluster_size: u64,
}

impl Named for Store {
    fn names(&self) -> impl Iterator<Item = &str> {
        [self.name.as_str(), &self.uuid].into_iter()
    }
}

pub fn create(target: &mut Target, mut params: Members) -> Answer {
    let base_name: String = params.required("bdev_name")?;
    let name: String = params.required("lvs_name")?;
    // In both, 0 stands for the default.
    let cluster_size = params.optional("cluster_sz")?.filter(|&size| size != 0);
    let ratio = params.optional("num_md_pages_per_cluster_ratio")?;
    let ratio = ratio.filter(|&ratio| ratio != 0).unwrap_or(100);
    let clear_method = params.optional("clear_method")?;
    params.finish()?;

    check_clear_method(clear_method, "Invalid clear_method parameter")?;
    check_name(&name)?;
    let base = target.bdevs.get_mut(&base_name)?;
    let cluster_size = u64::from(cluster_size.unwrap_or(DEFAULT_CLUSTER_BYTES));
    if cluster_size < PAGE_BYTES.max(base.block_size.into()) {
        return Err(Errno::EINVAL.into());
    }
    if base.claim.is_some() {
        return Err(Errno::EPERM.into());
    }
    let bytes = base.num_blocks.saturating_mul(base.block_size.into());
    let clusters = data_clusters(bytes, cluster_size, ratio)
        .ok_or(Error::invalid_params("Cannot allocate memory"))?;

    let uuid = bdev::new_uuid();
    target.stores.insert(Store {
        uuid: uuid.clone(),
        name,
        base_bdev: base.name.clone(),
        total_data_clusters: clusters,
        free_clusters: clusters,
        block_size: base.block_size,
        cluster_size,
    })?;
    base.claim = Some(Claim::Store { uuid: uuid.clone() });
    encode(uuid)
}

/// What the metadata leaves of a device. `ratio` is metadata pages per 100 clusters.
fn data_clusters(device_bytes: u64, cluster_size: u64, ratio: u32) -> Option<u64> {
    const BITMAP_HEADER_BYTES: u64 = 5;
    let bitmap_pages = |bits: u64| (BITMAP_HEADER_BYTES + bits.div_ceil(8)).div_ceil(PAGE_BYTES);

    let clusters = device_bytes / cluster_size;
    let blob_pages = clusters.checked_mul(ratio.into())? / 100;
    // The superblock, then bitmaps of the pages, blob ids and clusters in use.
    let pages = 1 + 2 * bitmap_pages(blob_pages) + bitmap_pages(clusters) + blob_pages;
    clusters.checked_sub(pages.div_ceil(cluster_size / PAGE_BYTES))
}

pub fn delete(target: &mut Target, mut params: Members) -> Answer {
    let uuid = params.optional("uuid")?;
    let name = params.optional("lvs_name")?;
    params.finish()?;

    let key = either(uuid, name)?.ok_or(Errno::EINVAL)?;
    remove(target, &key)?;
    encode(true)
}

pub fn list(target: &mut Target, mut params: Members) -> Answer {
    let uuid = params.optional("uuid")?;
    let name = params.optional("lvs_name")?;
    params.finish()?;

    encode(target.stores.one_or_all(either(uuid, name)?.as_deref())?)
}

/// Removes a store with all its volumes.
pub fn remove(target: &mut Target, key: &str) -> Result<(), Errno> {
    let uuid = &target.stores.get(key)?.uuid;
    let volumes: Vec<String> = (target.bdevs.iter())
        .filter(|bdev| bdev.volume().is_some_and(|volume| volume.store == *uuid))
        .map(|bdev| bdev.name.clone())
        .collect();
    for volume in volumes {
        bdev::remove(target, &volume)?;
    }
    let store = target.stores.remove(key)?;
    bdev::release(target, &store.base_bdev);
    Ok(())
}

/// A store is chosen by UUID or by name, never by both.
pub fn either(uuid: Option<String>, name: Option<String>) -> Result<Option<String>, Errno> {
    match (uuid, name) {
        (Some(_), Some(_)) => Err(Errno::EINVAL),
        (uuid, name) => Ok(uuid.or(name)),
    }
}

pub fn check_name(name: &str) -> Result<(), Errno> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        _ => Err(Errno::EINVAL),
    }
}

pub fn check_clear_method(method: Option<String>, complaint: &'static str) -> Result<(), Error> {
    match method.map(|method| method.to_lowercase()).as_deref() {
        None | Some("none" | "unmap" | "write_zeroes") => Ok(()),
        Some(_) => Err(Error::from(Errno::EINVAL).saying(complaint)),
    }
}
