//! `bdev_get_bdevs`.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::bdev::{Bdev, Claim, Kind};
use super::{Progress, Target, Wait};
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, encode};

/// With a name and a timeout it waits for that bdev, which makes it the slow call of choice.
pub fn list(target: &mut Target, mut params: Members) -> Result<Progress, Error> {
    let name: Option<String> = params.optional("name")?;
    let timeout = Duration::from_millis(params.optional("timeout")?.unwrap_or(0));
    params.finish()?;

    Ok(match name {
        Some(name) if !timeout.is_zero() => {
            Progress::Waiting(Wait::Bdev { name, since: Instant::now(), timeout })
        }
        name => Progress::Ended(describe(target, name.as_deref())),
    })
}

pub fn describe(target: &Target, name: Option<&str>) -> Answer {
    let bdevs = target.bdevs.one_or_all(name)?;
    let entries = bdevs.into_iter().map(|bdev| Entry::new(bdev, target));
    encode(entries.collect::<Result<Vec<_>, _>>()?)
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    aliases: [&'a str; 1],
    product_name: &'static str,
    block_size: u32,
    num_blocks: u64,
    uuid: &'a str,
    assigned_rate_limits: RateLimits,
    claimed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    claim_type: Option<&'static str>,
    zoned: bool,
    supported_io_types: IoTypes,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory_domains: Option<&'static [MemoryDomain]>,
    driver_specific: DriverSpecific<'a>,
}

#[derive(Default, Serialize)]
struct RateLimits {
    rw_ios_per_sec: u64,
    rw_mbytes_per_sec: u64,
    r_mbytes_per_sec: u64,
    w_mbytes_per_sec: u64,
}

#[derive(Default, Serialize)]
struct IoTypes {
    read: bool,
    write: bool,
    unmap: bool,
    write_zeroes: bool,
    flush: bool,
    reset: bool,
    compare: bool,
    compare_and_write: bool,
    abort: bool,
    nvme_admin: bool,
    nvme_io: bool,
}

#[derive(Serialize)]
struct MemoryDomain {
    dma_device_id: &'static str,
    dma_device_type: u32,
}

const MALLOC_DOMAINS: &[MemoryDomain] = &[
    MemoryDomain { dma_device_id: "system", dma_device_type: 1 },
    MemoryDomain { dma_device_id: "SPDK_ACCEL_DMA_DEVICE", dma_device_type: 2 },
];

#[derive(Serialize)]
struct DriverSpecific<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    lvol: Option<VolumeDetails<'a>>,
}

#[derive(Default, Serialize)]
struct VolumeDetails<'a> {
    lvol_store_uuid: &'a str,
    base_bdev: &'a str,
    thin_provision: bool,
    num_allocated_clusters: u64,
    snapshot: bool,
    clone: bool,
    esnap_clone: bool,
}

impl<'a> Entry<'a> {
    fn new(bdev: &'a Bdev, target: &'a Target) -> Result<Self, Error> {
        let (product_name, backing, lvol) = match &bdev.kind {
            Kind::Null => ("Null disk", bdev, None),
            Kind::Malloc => ("Malloc disk", bdev, None),
            Kind::Aio(_) => ("AIO disk", bdev, None),
            Kind::Volume(volume) => {
                let store = target.stores.get(&volume.store)?;
                let base = target.bdevs.get(&store.base_bdev)?;
                let details = VolumeDetails {
                    lvol_store_uuid: &store.uuid,
                    base_bdev: &base.name,
                    thin_provision: volume.thin,
                    num_allocated_clusters: volume.allocated_clusters,
                    ..VolumeDetails::default()
                };
                ("Logical Volume", base, Some(details))
            }
        };
        Ok(Self {
            name: &bdev.name,
            aliases: [bdev.alias()],
            product_name,
            block_size: bdev.block_size,
            num_blocks: bdev.num_blocks,
            uuid: &bdev.uuid,
            assigned_rate_limits: RateLimits::default(),
            claimed: bdev.claim.is_some(),
            claim_type: bdev.claim.as_ref().map(|claim| match claim {
                Claim::Store { .. } => "read_many_write_one",
                Claim::Namespace { .. } => "exclusive_write",
            }),
            zoned: false,
            supported_io_types: IoTypes {
                read: true,
                write: true,
                unmap: !matches!(bdev.kind, Kind::Null | Kind::Aio(_)),
                write_zeroes: true,
                flush: matches!(bdev.kind, Kind::Malloc | Kind::Aio(_)),
                reset: true,
                abort: matches!(bdev.kind, Kind::Null | Kind::Malloc),
                ..IoTypes::default()
            },
            memory_domains: matches!(backing.kind, Kind::Malloc).then_some(MALLOC_DOMAINS),
            driver_specific: DriverSpecific { lvol },
        })
    }
}
