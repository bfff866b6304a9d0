//! Block devices: creating null and malloc ones, and removing any.

use nix::errno::Errno;
use uuid::Uuid;

use super::aio::Backing;
use super::iostat::Reads;
use super::lvol::Volume;
use super::registry::Named;
use super::{Target, lvstore};
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, encode};

const SECTOR_BYTES: u32 = 512;

pub struct Bdev {
    pub name: String,
    pub uuid: String,
    pub block_size: u32,
    pub num_blocks: u64,
    pub kind: Kind,
    pub claim: Option<Claim>,
    pub reads: Reads,
}

pub enum Kind {
    Null,
    Malloc,
    Aio(Backing),
    Volume(Volume),
}

/// What is built on a bdev, and goes when it goes.
pub enum Claim {
    Store { uuid: String },
    Namespace { nqn: String, nsid: u32 },
}

impl Bdev {
    pub fn alias(&self) -> &str {
        self.volume().map_or(&self.uuid, |volume| &volume.alias)
    }

    pub fn volume(&self) -> Option<&Volume> {
        match &self.kind {
            Kind::Volume(volume) => Some(volume),
            Kind::Null | Kind::Malloc | Kind::Aio(_) => None,
        }
    }
}

impl Named for Bdev {
    fn names(&self) -> impl Iterator<Item = &str> {
        [&self.name, self.alias()].into_iter()
    }
}

pub fn create_null(target: &mut Target, mut params: Members) -> Answer {
    let name = params.required("name")?;
    let disk = Disk::take(params)?;

    let invalid = Error::from(Errno::EINVAL);
    if !disk.has_whole_sectors() {
        let size = disk.block_size;
        return Err(invalid.saying(format!("Data block size {size} is not a multiple of 512")));
    }
    if disk.num_blocks == 0 {
        return Err(invalid.saying("Disk num_blocks must be greater than 0"));
    }
    disk.register(target, name, Kind::Null)
}

pub fn create_malloc(target: &mut Target, mut params: Members) -> Answer {
    let name: Option<String> = params.optional("name")?;
    params.ignore::<u32>(&["optimal_io_boundary"])?;
    params.ignore::<bool>(&["md_interleave"])?;
    let disk = Disk::take(params)?;

    if !disk.has_whole_sectors() || disk.num_blocks == 0 {
        return Err(Errno::EINVAL.into());
    }
    let name = name.unwrap_or_else(|| {
        target.unnamed_mallocs += 1;
        format!("Malloc{}", target.unnamed_mallocs - 1)
    });
    disk.register(target, name, Kind::Malloc)
}

pub fn delete_null(target: &mut Target, params: Members) -> Answer {
    delete(target, params, |kind| matches!(kind, Kind::Null))
}

pub fn delete_malloc(target: &mut Target, params: Members) -> Answer {
    delete(target, params, |kind| matches!(kind, Kind::Malloc))
}

pub fn delete_aio(target: &mut Target, params: Members) -> Answer {
    delete(target, params, |kind| matches!(kind, Kind::Aio(_)))
}

fn delete(target: &mut Target, mut params: Members, is_own: fn(&Kind) -> bool) -> Answer {
    let name: String = params.required("name")?;
    params.finish()?;

    if !is_own(&target.bdevs.get(&name)?.kind) {
        return Err(Errno::ENODEV.into());
    }
    remove(target, &name)?;
    encode(true)
}

/// A simulated bdev is examined as it is created.
pub fn wait_for_examine(_: &mut Target) -> Answer {
    encode(true)
}

/// Hot-removes a bdev: a claim does not protect it.
pub fn remove(target: &mut Target, name: &str) -> Result<(), Errno> {
    let bdev = target.bdevs.remove(name)?;
    if let Some(volume) = bdev.volume() {
        target.stores.get_mut(&volume.store)?.free_clusters += volume.allocated_clusters;
    }
    match bdev.claim {
        Some(Claim::Store { uuid }) => lvstore::remove(target, &uuid)?,
        Some(Claim::Namespace { nqn, nsid }) => {
            target.subsystems.get_mut(&nqn)?.namespaces.remove(&nsid);
        }
        None => {}
    }
    Ok(())
}

/// Ends the claim on a bdev, if the bdev is still there.
pub fn release(target: &mut Target, name: &str) {
    if let Ok(bdev) = target.bdevs.get_mut(name) {
        bdev.claim = None;
    }
}

/// Takes the optional `uuid` parameter, in its canonical spelling.
pub fn take_uuid(params: &mut Members) -> Result<Option<String>, Error> {
    let text: Option<String> = params.optional("uuid")?;
    text.map(|text| Uuid::try_parse(&text).map(|uuid| uuid.to_string()))
        .transpose()
        .map_err(|_| params.rejection())
}

pub fn new_uuid() -> String {
    Uuid::new_v4().to_string()
}

/// What null, malloc and AIO bdevs share.
pub struct Disk {
    pub uuid: Option<String>,
    pub block_size: u32,
    pub num_blocks: u64,
}

impl Disk {
    fn take(mut params: Members) -> Result<Self, Error> {
        let disk = Self {
            uuid: take_uuid(&mut params)?,
            block_size: params.required("block_size")?,
            num_blocks: params.required("num_blocks")?,
        };
        params.ignore::<u32>(&["physical_block_size", "md_size", "dif_type"])?;
        params.ignore::<bool>(&["dif_is_head_of_md"])?;
        params.finish()?;
        Ok(disk)
    }

    fn has_whole_sectors(&self) -> bool {
        self.block_size > 0 && self.block_size.is_multiple_of(SECTOR_BYTES)
    }

    pub fn register(self, target: &mut Target, name: String, kind: Kind) -> Answer {
        if name.is_empty() {
            return Err(Errno::EINVAL.into());
        }
        target.bdevs.insert(Bdev {
            name: name.clone(),
            uuid: self.uuid.unwrap_or_else(new_uuid),
            block_size: self.block_size,
            num_blocks: self.num_blocks,
            kind,
            claim: None,
            reads: Reads::after_examine(self.block_size),
        })?;
        encode(name)
    }
}
