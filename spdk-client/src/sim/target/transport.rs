//! NVMe-oF transports. None opens a port.

use nix::errno::Errno;
use serde::Serialize;
use serde_json::json;

use super::subsystem::take_target_name;
use super::threads::NVMF_THREAD;
use super::{TICK_RATE, Target};
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, encode};

#[derive(Serialize)]
pub struct Transport {
    pub trtype: String,
    max_queue_depth: u16,
    max_io_qpairs_per_ctrlr: u16,
    in_capsule_data_size: u32,
    max_io_size: u32,
    io_unit_size: u32,
    max_aq_depth: u32,
    num_shared_buffers: u32,
    buf_cache_size: u32,
    dif_insert_or_strip: bool,
    zcopy: bool,
    c2h_success: bool,
    sock_priority: u32,
    abort_timeout_sec: u32,
    ack_timeout: u32,
    data_wr_pool_size: u32,
}

/// SPDK ignores unknown parameters here: they might be meant for the transport's own decoder.
pub fn create(target: &mut Target, mut params: Members) -> Answer {
    let trtype: String = params.required("trtype")?;
    take_target_name(&mut params)?;
    let transport = Transport {
        trtype: trtype.to_uppercase(),
        max_queue_depth: params.optional("max_queue_depth")?.unwrap_or(128),
        max_io_qpairs_per_ctrlr: params.optional("max_io_qpairs_per_ctrlr")?.unwrap_or(127),
        in_capsule_data_size: params.optional("in_capsule_data_size")?.unwrap_or(4096),
        max_io_size: params.optional("max_io_size")?.unwrap_or(131_072),
        io_unit_size: params.optional("io_unit_size")?.unwrap_or(131_072),
        max_aq_depth: params.optional("max_aq_depth")?.unwrap_or(128),
        num_shared_buffers: params.optional("num_shared_buffers")?.unwrap_or(511),
        buf_cache_size: params.optional("buf_cache_size")?.unwrap_or(u32::MAX),
        dif_insert_or_strip: params.optional("dif_insert_or_strip")?.unwrap_or(false),
        zcopy: params.optional("zcopy")?.unwrap_or(false),
        c2h_success: params.optional("c2h_success")?.unwrap_or(true),
        sock_priority: params.optional("sock_priority")?.unwrap_or(0),
        abort_timeout_sec: params.optional("abort_timeout_sec")?.unwrap_or(1),
        ack_timeout: params.optional("ack_timeout")?.unwrap_or(0),
        data_wr_pool_size: params.optional("data_wr_pool_size")?.unwrap_or(0),
    };

    if !matches!(transport.trtype.as_str(), "TCP" | "RDMA") {
        let message = format!("Invalid transport type '{trtype}'");
        return Err(Error::invalid_params(message));
    }
    if find(target, &trtype).is_some() {
        let message = format!("Transport type '{trtype}' already exists");
        return Err(Error::internal(message));
    }
    target.transports.push(transport);
    encode(true)
}

pub fn list(target: &mut Target, mut params: Members) -> Answer {
    let trtype: Option<String> = params.optional("trtype")?;
    take_target_name(&mut params)?;
    params.finish()?;

    match trtype {
        Some(trtype) => encode([find(target, &trtype).ok_or(Errno::ENODEV)?]),
        None => encode(&target.transports),
    }
}

pub fn stats(target: &mut Target, mut params: Members) -> Answer {
    take_target_name(&mut params)?;
    params.finish()?;

    let transports: Vec<_> =
        (target.transports.iter()).map(|transport| json!({"trtype": transport.trtype})).collect();
    encode(json!({
        "tick_rate": TICK_RATE,
        "poll_groups": [{
            "name": NVMF_THREAD,
            "admin_qpairs": 0, "io_qpairs": 0, "current_admin_qpairs": 0, "current_io_qpairs": 0,
            "pending_bdev_io": 0, "completed_nvme_io": 0, "transports": transports,
        }],
    }))
}

pub fn find<'a>(target: &'a Target, trtype: &str) -> Option<&'a Transport> {
    (target.transports.iter()).find(|transport| transport.trtype.eq_ignore_ascii_case(trtype))
}
