//! The bdevs that a subsystem exports.

use serde::Serialize;
use serde_json::{Value, json};

use super::Target;
use super::bdev::{self, Claim};
use super::subsystem::{Subsystem, take_nqn};
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, encode};

/// SPDK tells the caller no more than this, and logs the cause.
const REFUSED: Error = Error::INVALID_PARAMS;

#[derive(Serialize)]
pub struct Namespace {
    nsid: u32,
    pub bdev_name: String,
    name: String,
    nguid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    eui64: Option<String>,
    uuid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    anagrpid: Option<u32>,
}

impl Namespace {
    /// As `nvmf_subsystem_add_ns` takes it.
    pub fn parameters(&self) -> Value {
        let mut members = json!(self);
        members.as_object_mut().map(|members| members.shift_remove("name"));
        members["no_auto_visible"] = false.into();
        members
    }
}

pub fn add(target: &mut Target, mut params: Members) -> Answer {
    let nqn = take_nqn(&mut params)?;
    let mut wanted = params.object("namespace")?;
    params.finish()?;
    let bdev_name: String = wanted.required("bdev_name")?;
    let nsid = wanted.optional("nsid")?.filter(|&nsid| nsid != 0);
    let group = wanted.optional("anagrpid")?.filter(|&group| group != 0);
    let uuid = bdev::take_uuid(&mut wanted)?;
    let nguid = take_hex(&mut wanted, "nguid", 32)?;
    let eui64 = take_hex(&mut wanted, "eui64", 16)?;
    wanted.ignore::<String>(&["ptpl_file"])?;
    wanted.ignore::<bool>(&["no_auto_visible"])?;
    wanted.finish()?;

    let subsystem = target.subsystems.get_mut(&nqn).or(Err(REFUSED))?;
    let bdev = target.bdevs.get_mut(&bdev_name).or(Err(REFUSED))?;
    let nsid = nsid.unwrap_or_else(|| lowest_free_nsid(subsystem));
    let group = group.unwrap_or(nsid);
    if bdev.claim.is_some()
        || nsid.max(group) > subsystem.max_namespaces()
        || subsystem.namespaces.contains_key(&nsid)
    {
        return Err(REFUSED);
    }
    let namespace = Namespace {
        nsid,
        bdev_name: bdev.name.clone(),
        name: bdev.name.clone(),
        nguid: nguid.unwrap_or_else(|| bare_hex(&bdev.uuid)),
        eui64,
        uuid: uuid.unwrap_or_else(|| bdev.uuid.clone()),
        anagrpid: subsystem.ana_reporting.then_some(group),
    };
    subsystem.namespaces.insert(nsid, namespace);
    bdev.claim = Some(Claim::Namespace { nqn, nsid });
    encode(nsid)
}

pub fn remove(target: &mut Target, mut params: Members) -> Answer {
    let nqn = take_nqn(&mut params)?;
    let nsid: u32 = params.required("nsid")?;
    params.finish()?;

    let subsystem = target.subsystems.get_mut(&nqn).or(Err(REFUSED))?;
    let namespace = subsystem.namespaces.remove(&nsid).ok_or(REFUSED)?;
    bdev::release(target, &namespace.bdev_name);
    encode(true)
}

fn lowest_free_nsid(subsystem: &Subsystem) -> u32 {
    let used = &subsystem.namespaces;
    let highest = used.last_key_value().map_or(0, |(&nsid, _)| nsid);
    // Searching only when there is a gap keeps filling a subsystem linear.
    let search_to = if used.len() < highest as usize { highest } else { 0 };
    (1..search_to).find(|nsid| !used.contains_key(nsid)).unwrap_or(highest + 1)
}

fn take_hex(params: &mut Members, name: &str, digits: usize) -> Result<Option<String>, Error> {
    match params.optional::<String>(name)?.map(|text| bare_hex(&text)) {
        Some(hex) if hex.len() != digits || !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            Err(params.rejection())
        }
        hex => Ok(hex),
    }
}

fn bare_hex(text: &str) -> String {
    text.replace('-', "").to_ascii_uppercase()
}
