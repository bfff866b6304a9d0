//! NVMe-oF subsystems.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::config::call;
use super::listener::{Address, Listener};
use super::namespace::Namespace;
use super::registry::{Named, Registry};
use super::{Target, bdev};
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, encode};

const DISCOVERY_NQN: &str = "nqn.2014-08.org.nvmexpress.discovery";
const DEFAULT_MAX_SUBSYSTEMS: usize = 1024;
const DEFAULT_MAX_NAMESPACES: u32 = 32;
/// Stands in for the memory that SPDK would run out of.
const MOST_NAMESPACES: u32 = 65_536;
const MAX_CNTLID: u16 = 0xffef;

#[derive(Default)]
pub struct Subsystem {
    nqn: String,
    allow_any_host: bool,
    pub ana_reporting: bool,
    /// The discovery subsystem has none.
    controller: Option<Controller>,
    pub listeners: Vec<Listener>,
    pub namespaces: BTreeMap<u32, Namespace>,
}

#[derive(Serialize)]
struct Controller {
    serial_number: String,
    model_number: String,
    max_namespaces: u32,
    min_cntlid: u16,
    max_cntlid: u16,
}

impl Subsystem {
    pub fn max_namespaces(&self) -> u32 {
        (self.controller.as_ref()).map_or(0, |controller| controller.max_namespaces)
    }

    /// The calls that would make it again.
    pub fn config(&self) -> Vec<Value> {
        let nqn = &self.nqn;
        let creation = self.controller.iter().map(|it| {
            let params = json!({
                "nqn": nqn, "allow_any_host": self.allow_any_host,
                "serial_number": it.serial_number, "model_number": it.model_number,
                "max_namespaces": it.max_namespaces, "min_cntlid": it.min_cntlid,
                "max_cntlid": it.max_cntlid, "ana_reporting": self.ana_reporting,
            });
            call("nvmf_create_subsystem", params)
        });
        let namespaces = self.namespaces.values().map(|it| {
            call("nvmf_subsystem_add_ns", json!({"nqn": nqn, "namespace": it.parameters()}))
        });
        let listeners = self.listeners.iter().map(|it| {
            let params = json!({"nqn": nqn, "listen_address": it.address, "secure_channel": false});
            call("nvmf_subsystem_add_listener", params)
        });
        creation.chain(namespaces).chain(listeners).collect()
    }
}

impl Named for Subsystem {
    fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.nqn.as_str())
    }
}

pub fn discovery_only() -> Registry<Subsystem> {
    Registry::with(Subsystem {
        nqn: DISCOVERY_NQN.into(),
        allow_any_host: true,
        ..Subsystem::default()
    })
}

pub fn create(target: &mut Target, mut params: Members) -> Answer {
    let nqn: String = params.required("nqn")?;
    let allow_any_host = params.optional("allow_any_host")?.unwrap_or(false);
    let ana_reporting = params.optional("ana_reporting")?.unwrap_or(false);
    let controller = Controller::take(&mut params)?;
    params.ignore::<u64>(&["max_discard_size_kib", "max_write_zeroes_size_kib"])?;
    take_target_name(&mut params)?;
    params.finish()?;

    let maximum = target.max_subsystems.filter(|&maximum| maximum != 0);
    if !is_nqn(&nqn)
        || target.subsystems.contains(&nqn)
        || target.subsystems.iter().len() >= maximum.unwrap_or(DEFAULT_MAX_SUBSYSTEMS)
        || controller.max_namespaces > MOST_NAMESPACES
    {
        return Err(Error::internal(format!("Unable to create subsystem {nqn}")));
    }
    controller.check()?;
    target.subsystems.insert(Subsystem {
        nqn,
        allow_any_host,
        ana_reporting,
        controller: Some(controller),
        ..Subsystem::default()
    })?;
    encode(true)
}

pub fn delete(target: &mut Target, mut params: Members) -> Answer {
    let nqn = take_nqn(&mut params)?;
    params.finish()?;

    let subsystem = (target.subsystems.remove(&nqn)).or(Err(Error::INVALID_PARAMS))?;
    for namespace in subsystem.namespaces.values() {
        bdev::release(target, &namespace.bdev_name);
    }
    encode(true)
}

pub fn list(target: &mut Target, mut params: Members) -> Answer {
    let nqn: Option<String> = params.optional("nqn")?;
    take_target_name(&mut params)?;
    params.finish()?;

    let subsystems = target.subsystems.one_or_all(nqn.as_deref())?;
    encode(subsystems.into_iter().map(Entry::new).collect::<Vec<_>>())
}

/// Takes the parameters that choose a subsystem.
pub fn take_nqn(params: &mut Members) -> Result<String, Error> {
    take_target_name(params)?;
    params.required("nqn")
}

/// Only the default NVMe-oF target exists.
pub fn take_target_name(params: &mut Members) -> Result<(), Error> {
    match params.optional::<String>("tgt_name")?.as_deref() {
        None | Some("nvmf_tgt") => Ok(()),
        Some(_) => Err(Error::internal("Unable to find a target.")),
    }
}

/// `nqn.yyyy-mm.domain:name`, in at most 223 bytes.
fn is_nqn(text: &str) -> bool {
    const PREFIX: &[u8] = b"nqn.####-##.";
    let fits = |(&pattern, byte): (&u8, u8)| match pattern {
        b'#' => byte.is_ascii_digit(),
        literal => byte == literal,
    };
    (PREFIX.len()..=223).contains(&text.len())
        && PREFIX.iter().zip(text.bytes()).all(fits)
        && (text.split_once(':')).is_some_and(|(_, name)| !name.is_empty())
}

impl Controller {
    fn take(params: &mut Members) -> Result<Self, Error> {
        let serial_number = params.optional("serial_number")?;
        let model_number = params.optional("model_number")?;
        let max_namespaces = params.optional("max_namespaces")?.filter(|&max| max != 0);
        Ok(Self {
            serial_number: serial_number.unwrap_or_else(|| "0".repeat(20)),
            model_number: model_number.unwrap_or_else(|| "SPDK bdev Controller".into()),
            max_namespaces: max_namespaces.unwrap_or(DEFAULT_MAX_NAMESPACES),
            min_cntlid: params.optional("min_cntlid")?.unwrap_or(1),
            max_cntlid: params.optional("max_cntlid")?.unwrap_or(MAX_CNTLID),
        })
    }

    fn check(&self) -> Result<(), Error> {
        let fits = |text: &str, width| {
            text.len() <= width && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        };
        let (min, max) = (self.min_cntlid, self.max_cntlid);
        let fault = if !fits(&self.serial_number, 20) {
            format!("Invalid SN {}", self.serial_number)
        } else if !fits(&self.model_number, 40) {
            format!("Invalid MN {}", self.model_number)
        } else if min == 0 || min > max || max > MAX_CNTLID {
            format!("Invalid cntlid range [{min}-{max}]")
        } else {
            return Ok(());
        };
        Err(Error::invalid_params(fault))
    }
}

#[derive(Serialize)]
struct Entry<'a> {
    nqn: &'a str,
    subtype: &'static str,
    listen_addresses: Vec<&'a Address>,
    allow_any_host: bool,
    hosts: [(); 0],
    #[serde(flatten)]
    controller: Option<&'a Controller>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespaces: Option<Vec<&'a Namespace>>,
}

impl<'a> Entry<'a> {
    fn new(subsystem: &'a Subsystem) -> Self {
        let controller = subsystem.controller.as_ref();
        Self {
            nqn: &subsystem.nqn,
            subtype: controller.map_or("Discovery", |_| "NVMe"),
            listen_addresses: (subsystem.listeners.iter())
                .map(|listener| &listener.address)
                .collect(),
            allow_any_host: subsystem.allow_any_host,
            hosts: [],
            controller,
            namespaces: controller.map(|_| subsystem.namespaces.values().collect()),
        }
    }
}
