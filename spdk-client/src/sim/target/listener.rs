//! The addresses of a subsystem. They are only recorded: nothing listens.

use serde::Serialize;
use serde_json::{Value, json};

use super::subsystem::take_nqn;
use super::{Target, transport};
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, encode};

/// SPDK tells the caller no more than this, and logs the cause.
const REFUSED: Error = Error::INVALID_PARAMS;

pub struct Listener {
    pub address: Address,
    ana_state: &'static str,
}

#[derive(PartialEq, Serialize)]
pub struct Address {
    trtype: String,
    adrfam: &'static str,
    traddr: String,
    trsvcid: String,
}

/// SPDK ignores unknown parameters here, though not inside the address.
pub fn add(target: &mut Target, mut params: Members) -> Answer {
    let nqn = take_nqn(&mut params)?;
    let address = Address::take(&mut params)?;
    let states = ["optimized", "non_optimized", "inaccessible"];
    let ana_state = take_choice(&mut params, "ana_state", states)?;

    transport::find(target, &address.trtype).ok_or(REFUSED)?;
    let subsystem = target.subsystems.get_mut(&nqn).or(Err(REFUSED))?;
    if (subsystem.listeners.iter()).any(|listener| listener.address == address) {
        return Err(REFUSED);
    }
    // SPDK lists the newest first.
    subsystem.listeners.insert(0, Listener { address, ana_state });
    encode(true)
}

pub fn remove(target: &mut Target, mut params: Members) -> Answer {
    let nqn = take_nqn(&mut params)?;
    let address = Address::take(&mut params)?;
    params.finish()?;

    let listeners = &mut target.subsystems.get_mut(&nqn).or(Err(REFUSED))?.listeners;
    let index = listeners.iter().position(|found| found.address == address);
    listeners.remove(index.ok_or(REFUSED)?);
    encode(true)
}

pub fn list(target: &mut Target, mut params: Members) -> Answer {
    let nqn = take_nqn(&mut params)?;
    params.finish()?;

    let subsystem = target.subsystems.get(&nqn).or(Err(REFUSED))?;
    let entries = subsystem.listeners.iter().map(|listener| {
        let mut entry = json!({"address": listener.address});
        if subsystem.ana_reporting {
            entry["ana_states"] = (1..=subsystem.max_namespaces())
                .map(|group| json!({"ana_group": group, "ana_state": listener.ana_state}))
                .collect();
        }
        entry
    });
    encode(Value::from_iter(entries))
}

impl Address {
    fn take(params: &mut Members) -> Result<Self, Error> {
        let mut members = params.object("listen_address")?;
        let address = Self {
            trtype: members.required::<String>("trtype")?.to_uppercase(),
            adrfam: take_choice(&mut members, "adrfam", ["IPv4", "IPv6", "IB"])?,
            traddr: members.required("traddr")?,
            trsvcid: members.required("trsvcid")?,
        };
        members.finish()?;
        Ok(address)
    }
}

/// One of `choices`, in any letter case. The first is the default.
fn take_choice(
    params: &mut Members,
    name: &str,
    choices: [&'static str; 3],
) -> Result<&'static str, Error> {
    let Some(text) = params.optional::<String>(name)? else {
        return Ok(choices[0]);
    };
    (choices.into_iter()).find(|choice| choice.eq_ignore_ascii_case(&text)).ok_or(REFUSED)
}
