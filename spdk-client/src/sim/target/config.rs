//! `framework_get_config`: the calls that would bring a new SPDK to this state.

use serde_json::{Value, json};

use super::Target;
use super::bdev::{Bdev, Kind};
use crate::sim::Flavor;
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, encode};

/// In the order of their initialisation, each with those that it depends on.
const SUBSYSTEMS: [(&str, &[&str]); 6] = [
    ("iobuf", &[]),
    ("sock", &[]),
    ("accel", &["iobuf"]),
    ("bdev", &["accel", "sock", "iobuf"]),
    ("scsi", &["bdev"]),
    ("nvmf", &["bdev", "sock"]),
];

pub fn subsystems(_: &mut Target) -> Answer {
    encode(SUBSYSTEMS.map(|(name, needs)| json!({"subsystem": name, "depends_on": needs})))
}

pub fn of_subsystem(target: &mut Target, mut params: Members) -> Answer {
    let name: String = params.required("name")?;
    if target.flavor == Flavor::Modern {
        params.ignore::<bool>(&["with_batches"])?;
    }
    params.finish()?;

    let options = |method, defaults| options(target, method, defaults);
    encode(match name.as_str() {
        "iobuf" => vec![options(
            "iobuf_set_options",
            json!({
                "small_pool_count": 8192, "large_pool_count": 1024,
                "small_bufsize": 8192, "large_bufsize": 135_168,
            }),
        )],
        "sock" => Vec::from(["ssl", "posix"].map(|name| {
            let defaults =
                json!({"impl_name": name, "recv_buf_size": 2 << 20, "send_buf_size": 2 << 20});
            options("sock_impl_set_options", defaults)
        })),
        "accel" => vec![options(
            "accel_set_options",
            json!({
                "small_cache_size": 128, "large_cache_size": 16,
                "task_count": 2048, "sequence_count": 2048, "buf_count": 2048,
            }),
        )],
        "bdev" => {
            let defaults = json!({
                "bdev_io_pool_size": 65_535, "bdev_io_cache_size": 256, "bdev_auto_examine": true,
                "iobuf_small_cache_size": 128, "iobuf_large_cache_size": 16,
            });
            let mut calls = vec![options("bdev_set_options", defaults)];
            calls.extend(target.bdevs.iter().filter_map(creation));
            calls.push(json!({"method": "bdev_wait_for_examine"}));
            calls
        }
        "nvmf" => {
            let mut calls = vec![
                options("nvmf_set_config", json!({"discovery_filter": "match_any"})),
                options("nvmf_set_max_subsystems", json!({"max_subsystems": 1024})),
            ];
            let transports = target.transports.iter();
            calls.extend(transports.map(|it| call("nvmf_create_transport", json!(it))));
            calls.extend(target.subsystems.iter().flat_map(|subsystem| subsystem.config()));
            calls
        }
        "scsi" => return encode(Value::Null),
        _ => return Err(Error::invalid_params(format!("Subsystem '{name}' not found"))),
    })
}

pub fn call(method: &str, params: Value) -> Value {
    json!({"method": method, "params": params})
}

/// The defaults in `params`, with what was set at start-up in their place.
fn options(target: &Target, method: &str, mut params: Value) -> Value {
    for (_, given) in target.options.iter().filter(|(name, _)| *name == method) {
        if given["impl_name"] == params["impl_name"] {
            for (name, value) in given.as_object().into_iter().flatten() {
                params[name] = value.clone();
            }
        }
    }
    call(method, params)
}

/// A volume has none: it is found on its store's bdev.
fn creation(bdev: &Bdev) -> Option<Value> {
    let Bdev { name, uuid, block_size, num_blocks, .. } = bdev;
    Some(match &bdev.kind {
        Kind::Null => call(
            "bdev_null_create",
            json!({
                "name": name, "num_blocks": num_blocks, "block_size": block_size,
                "physical_block_size": block_size, "md_size": 0, "dif_type": 0,
                "dif_is_head_of_md": false, "uuid": uuid,
            }),
        ),
        Kind::Malloc => call(
            "bdev_malloc_create",
            json!({
                "name": name, "num_blocks": num_blocks, "block_size": block_size,
                "physical_block_size": block_size, "uuid": uuid, "optimal_io_boundary": 0,
            }),
        ),
        Kind::Aio(file) => {
            let mut params = json!({"name": name});
            if file.has_own_block_size {
                params["block_size"] = json!(block_size);
            }
            params["filename"] = json!(file.filename);
            params["readonly"] = file.readonly.into();
            params["fallocate"] = file.fallocate.into();
            call("bdev_aio_create", params)
        }
        Kind::Volume(_) => return None,
    })
}
