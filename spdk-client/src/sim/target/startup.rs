//! Settings that are taken only before `framework_start_init`. Most are checked and forgotten.

use nix::errno::Errno;
use serde::de::IgnoredAny;

use super::Target;
use crate::sim::Flavor;
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, encode};

pub fn accel(_: &mut Target, mut params: Members) -> Answer {
    params.ignore::<u32>(&["small_cache_size", "large_cache_size"])?;
    params.ignore::<u32>(&["task_count", "sequence_count", "buf_count"])?;
    params.finish()?;
    encode(true)
}

pub fn bdev(_: &mut Target, mut params: Members) -> Answer {
    params.ignore::<u32>(&["bdev_io_pool_size", "bdev_io_cache_size"])?;
    params.ignore::<u32>(&["iobuf_small_cache_size", "iobuf_large_cache_size"])?;
    params.ignore::<bool>(&["bdev_auto_examine"])?;
    params.finish()?;
    encode(true)
}

pub fn iobuf(_: &mut Target, mut params: Members) -> Answer {
    let small_pool: Option<u64> = params.optional("small_pool_count")?;
    let large_pool: Option<u64> = params.optional("large_pool_count")?;
    params.ignore::<u32>(&["small_bufsize", "large_bufsize"])?;
    params.finish()?;

    if small_pool.is_some_and(|count| count < 64) || large_pool.is_some_and(|count| count < 8) {
        return Err(Errno::EINVAL.into());
    }
    encode(true)
}

pub fn nvmf(_: &mut Target, mut params: Members) -> Answer {
    params.ignore::<String>(&["poll_groups_mask", "discovery_filter"])?;
    params.ignore::<Vec<String>>(&["dhchap_digests", "dhchap_dhgroups"])?;
    params.ignore::<IgnoredAny>(&["admin_cmd_passthru"])?;
    params.finish()?;
    encode(true)
}

pub fn max_subsystems(target: &mut Target, mut params: Members) -> Answer {
    if target.max_subsystems.is_some() {
        return Err(Error::internal("Must not call more than once"));
    }
    let maximum = params.optional("max_subsystems")?.unwrap_or(0);
    params.finish()?;

    target.max_subsystems = Some(maximum);
    encode(true)
}

pub fn sock(target: &mut Target, mut params: Members) -> Answer {
    let implementation: String = params.required("impl_name")?;
    params.ignore::<u32>(&["recv_buf_size", "send_buf_size", "zerocopy_threshold"])?;
    params.ignore::<u32>(&["enable_placement_id", "tls_version"])?;
    params.ignore::<bool>(&["enable_recv_pipe", "enable_quickack", "enable_ktls"])?;
    params.ignore::<bool>(&["enable_zerocopy_send_server", "enable_zerocopy_send_client"])?;
    if target.flavor == Flavor::Simplyblock {
        params.ignore::<String>(&["bind_to_device"])?;
    }
    params.finish()?;

    match implementation.as_str() {
        "posix" | "ssl" => encode(true),
        _ => Err(Error::INVALID_PARAMS),
    }
}
