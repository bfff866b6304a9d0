//! The routes that change drives.
//!
//! `devices` keeps them off what the host uses. Here we add what it cannot know: that only a
//! drive of ours is erased, and that no drive is taken from an instance, even a starting one.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;
use probes::{PciAddress, block};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use spdk_client::{CallOptions, Request};

use super::answer::{Answer, DONE, Error};
use super::arguments::Number;
use super::state::{Machine, RouteState};
use crate::host::drives::{BindOptions, Change, Claim, Layout, Owner, Placement, Refusal, Target};
use crate::host::slots::Stored;
use crate::lifecycle::DriveRef;

const BIND: Change = Change::Bind { force: false };
const FORMATTED_SECTOR: u64 = 4096;
const NBD_LIST_TIME: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({"device_pci": "0000:01:00.0"}))]
pub struct Drive {
    /// The PCI address of an NVMe controller
    #[schemars(with = "String")]
    device_pci: PciAddress,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({"device_name": "sdb"}))]
pub struct BlockDevice {
    /// Its kernel name
    device_name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(example = serde_json::json!({"nbd_device": "/dev/nbd0", "jm_percent": 3, "num_partitions": 1}))]
pub struct Partitions {
    #[schemars(pattern("^/dev/nbd[0-9]+$"))]
    nbd_device: String,
    #[schemars(range(max = 100))]
    jm_percent: Number<u32>,
    /// By default 0, and 1 under Docker
    #[schemars(range(max = 127))]
    num_partitions: Option<Number<u32>>,
    /// 0 divides the rest
    #[schemars(range(max = 100))]
    partition_percent: Number<u32>,
}

impl Default for Partitions {
    fn default() -> Self {
        Self {
            nbd_device: "/dev/nbd0".into(),
            jm_percent: Number(3),
            num_partitions: None,
            partition_percent: Number(0),
        }
    }
}

/// A drive that is not in the config must be blank: a restart may bring new ones.
pub async fn bind_to_spdk(state: &RouteState, Drive { device_pci: address }: Drive) -> Answer {
    state.require_view().await?;
    if is_owner_down(state, address).await.map_err(Error::into_raised)? {
        tracing::info!(%address, "the drive's owner is down, so its next start binds the drive");
        return Ok(DONE);
    }
    let added = state.lifecycle.added_drives();
    let bind = move |machine: &Machine| {
        machine.permit_at(address, BIND)?;
        let (drives, target) = (&machine.drives, Target::Controller(address));
        let configured =
            Vec::from_iter(machine.store.last_valid().iter().flat_map(Stored::placements));
        let companions = configured.iter().map(|drive| drive.address).collect();
        drives.reveal_serial(address).map_err(classify)?;
        let owner = drives.facts(address, configured, added).map_err(Error::refused)?.owner();
        let claim = drives.claim(&target, owner, BIND);
        let claim = claim.map_err(Error::refused)?;
        let options = BindOptions { companions, ..machine.binding.clone() };
        if claim == Claim::Chosen {
            drives.check_bind(address, claim, &options).map_err(classify)?;
            drives.warning(&target, claim).inspect(|warning| tracing::warn!("{warning}"));
        }
        drives.bind_to_spdk(address, claim, &options).map(drop).map_err(classify)
    };
    let _work = state.lifecycle.begin_work_on(&address.into());
    let _lock = state.drive_locks.lock(address).await;
    state.blocking(bind).await.map(|()| DONE).map_err(Error::into_raised)
}

/// A bind may then be a second cluster's. The owner needs none: SPDK's launcher binds its drives.
async fn is_owner_down(state: &RouteState, address: PciAddress) -> Result<bool, Error> {
    let holdings = state.blocking(move |machine| machine.permit_at(address, BIND)).await?;
    let answers =
        join_all(holdings.iter().map(|it| state.lifecycle.is_up(it.rpc_port, None))).await;
    Ok(!answers.is_empty() && answers.iter().all(|is_up| *is_up == Ok(false)))
}

pub async fn bind_to_kernel(state: &RouteState, Drive { device_pci: address }: Drive) -> Answer {
    let bind = move |machine: &Machine| {
        machine.permit_at(address, BIND)?;
        machine.drives.bind_to_kernel(address).map_err(classify)
    };
    on_controller(state, address, bind).await.map_err(Error::into_raised)
}

/// An owned drive is refused with a 200 if its sectors are known to be right. So the add goes
/// on to its start, which tells the owner's second try from a second cluster.
pub async fn format(state: &RouteState, Drive { device_pci: address }: Drive) -> Answer {
    let is_spared = Arc::new(AtomicBool::new(false));
    let spare = Arc::clone(&is_spared);
    let format = move |machine: &Machine| {
        machine.permit_at(address, BIND)?;
        machine.permit_at(address, Change::Erase).inspect_err(|_| {
            let sector = machine.drives.identity_at(address).sector_size;
            let is_owned = machine.owners.read().is_ok();
            spare.store(is_owned && sector == Some(FORMATTED_SECTOR), Relaxed);
        })?;
        let claim = claim_to(Change::Erase, machine, address, &[])?;
        // Its serial may have been hidden until now.
        machine.permit_at(address, Change::Erase)?;
        machine.drives.bind_to_kernel(address).map_err(classify)?;
        machine.drives.format_4k(address, claim, &log_step).map_err(classify)
    };
    let answer = on_controller(state, address, format).await;
    if is_spared.load(Relaxed) { answer } else { answer.map_err(Error::into_raised) }
}

/// A node's removal asks this for the drives that its restarts have added too. It spares the
/// journal's drive, and is not repeated, so the slot is released with the first, even if that fails.
pub async fn delete_partitions(state: &RouteState, Drive { device_pci: address }: Drive) -> Answer {
    let lifecycle = state.lifecycle.clone();
    let delete = move |machine: &Machine| {
        machine.release(&machine.permit_at(address, Change::Clear)?)?;
        let claim = claim_to(Change::Clear, machine, address, &lifecycle.added_drives())?;
        // Its serial may have been hidden until now.
        machine.release(&machine.permit_at(address, Change::Clear)?)?;
        machine.drives.delete_partitions(&Target::Controller(address), claim).map_err(classify)
    };
    on_controller(state, address, delete).await
}

/// A live SPDK serves the device. Only a start, which would end that SPDK, is in the way.
pub async fn partition(state: &RouteState, arguments: Partitions) -> Answer {
    state.require_view().await?;
    let number = arguments.nbd_device.strip_prefix("/dev/nbd");
    let number = number.filter(|it| !it.is_empty() && it.bytes().all(|it| it.is_ascii_digit()));
    let bad_name = || Error::bad_arguments("nbd_device must be an nbd device, such as /dev/nbd0");
    let name = format!("nbd{}", number.ok_or_else(bad_name)?);
    let layout = Layout {
        journal_percent: arguments.jm_percent.0,
        partitions: arguments.num_partitions.map_or(state.is_docker.into(), |it| it.0),
        partition_percent: arguments.partition_percent.0,
    };
    if layout.partition_percent > 100 {
        return Err(Error::bad_arguments("partition_percent must be from 0 to 100"));
    }
    layout.validate().map_err(Error::bad_arguments)?;

    let _lock = state.drive_locks.lock(&name).await;
    let exporter = exporter_of(state, &name).await?;
    state.require_instance(exporter, None)?;
    let drive = DriveRef { name, exporter: Some(exporter), ..DriveRef::default() };
    let _work = state.lifecycle.begin_work_on(&drive);
    refuse_for(state.lifecycle.starter_of(&drive), &drive)?;
    let partition = move |machine: &Machine| {
        // It is no drive, but a bdev that our own instance exports.
        machine.drives.partition(&drive.name, Claim::Ours, layout).map_err(classify)
    };
    state.blocking(partition).await.map(|()| DONE)
}

pub async fn wipe(state: &RouteState, BlockDevice { device_name: name }: BlockDevice) -> Answer {
    state.require_view().await?;
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/') {
        return Err(Error::bad_arguments("device_name must be a kernel name, such as sdb"));
    }
    let _lock = state.drive_locks.lock(&name).await;
    let (drive, _) = state.blocking(move |machine| configured_device(machine, &name)).await?;
    unless_held(state, &drive.clone(), move |machine| {
        // Asking the API server takes long enough for the name to pass to another device.
        let (found, claim) = configured_device(machine, &drive.name)?;
        if found != drive {
            return Err(Error::Refused(format!("{} has changed meanwhile", drive.name)));
        }
        let device = block::devices(&machine.host)?.into_iter().find(|it| it.name == drive.name);
        let device = device.ok_or_else(|| Error::Refused(format!("{} is gone", drive.name)))?;
        machine.permit(Change::Erase, |owners| owners.known_device(&device))?;
        machine.drives.wipe(&drive.name, claim, &log_step).map_err(classify)
    })
    .await
}

/// The port of our instance that serves the nbd device `name`. Anyone else's is refused.
///
/// /proc tells without a call. Only SPDK itself can tell of an instance that we did not start.
async fn exporter_of(state: &RouteState, name: &str) -> Result<u16, Error> {
    let (lifecycle, device, instances) =
        (state.lifecycle.clone(), name.to_owned(), state.instances.all());
    let ports = Vec::from_iter(instances.iter().map(|instance| instance.port()));
    let by_process = state.blocking(move |_| Ok(lifecycle.exporter_of(&device, ports))).await?;
    if let Ok(Some(port)) = by_process {
        return Ok(port);
    }
    let node = format!("/dev/{name}");
    let request = Request::new("nbd_get_disks", None).map_err(Error::fault)?;
    let calls = instances
        .iter()
        .map(|it| it.client.call_with(&request, CallOptions::within(NBD_LIST_TIME)));
    for (instance, reply) in instances.iter().zip(join_all(calls).await) {
        let exports = reply.and_then(|reply| reply.result::<Vec<Value>>());
        if exports.is_ok_and(|exports| exports.iter().any(|it| it["nbd_device"] == node)) {
            return Ok(instance.port());
        }
    }
    Err(Error::Refused(match by_process {
        Ok(_) => format!("no instance of ours exports {node}"),
        Err(cause) => format!("cannot tell whether an instance of ours exports {node}: {cause}"),
    }))
}

async fn on_controller(
    state: &RouteState,
    address: PciAddress,
    work: impl FnOnce(&Machine) -> Result<(), Error> + Send + 'static,
) -> Answer {
    state.require_view().await?;
    let _lock = state.drive_locks.lock(address).await;
    let mut drive = DriveRef::from(address);
    let ports =
        state.blocking(move |machine| Ok(machine.drives.facts(address, Vec::new(), Vec::new())));
    match ports.await? {
        Ok(facts) => drive.controllers.extend(facts.other_ports),
        // An instance may still have it, which is the better thing to say.
        Err(Refusal::Missing { .. }) => {}
        Err(unknown) => return Err(Error::refused(unknown)),
    }
    unless_held(state, &drive, work).await
}

async fn unless_held(
    state: &RouteState,
    drive: &DriveRef,
    work: impl FnOnce(&Machine) -> Result<(), Error> + Send + 'static,
) -> Answer {
    let _work = state.lifecycle.begin_work_on(drive);
    refuse_for(state.lifecycle.user_of(drive).await?, drive)?;
    state.blocking(work).await.map(|()| DONE)
}

fn refuse_for(user: Option<u16>, DriveRef { name, .. }: &DriveRef) -> Result<(), Error> {
    let in_use = |port| format!("{name} is in use: the instance on port {port} has it");
    user.map_or(Ok(()), |port| Err(Error::Refused(in_use(port))))
}

/// Refuses a block device that the host uses, or that no slot has.
fn configured_device(machine: &Machine, name: &str) -> Result<(DriveRef, Claim), Error> {
    machine.drives.check(&Target::Block(name.into()), Claim::Ours).map_err(Error::refused)?;
    let stored = machine.store.read().map_err(Error::refused)?;
    let devices = block::devices(&machine.host)?;
    let device = devices.iter().find(|device| device.name == name);
    let slot = device.and_then(|it| stored.slot_of(it, &devices));
    let owner = slot.map_or(Owner::Nobody, |_| Owner::Slot);
    let target = Target::Block(name.into());
    let claim = machine.drives.claim(&target, owner, Change::Erase).map_err(Error::refused)?;
    let drive = DriveRef {
        name: name.into(),
        slot_cpus: slot.map(|slot| slot.isolated.clone()).unwrap_or_default(),
        controllers: block::disk_of(&machine.host, name)?.map(|it| it.pci).unwrap_or_default(),
        exporter: None,
    };
    Ok((drive, claim))
}

/// Our claim to erase the drive at `address`. Only its serial tells it from another in its place.
fn claim_to(
    change: Change,
    machine: &Machine,
    address: PciAddress,
    added: &[Placement],
) -> Result<Claim, Error> {
    let (drives, stored) = (&machine.drives, machine.store.read().map_err(Error::refused)?);
    let mut facts =
        drives.facts(address, stored.placements(), added.to_vec()).map_err(Error::refused)?;
    if facts.drive.serial.is_none() {
        // It is lent to the kernel only if one of our drives is not where it should be.
        let is_accounted_for = |own: &Placement| {
            let mut at_its_address = facts.others.iter().filter(|it| it.address == own.address);
            at_its_address.any(|it| it.serial.is_none() || it.serial == own.serial)
        };
        if !facts.configured.iter().chain(added).all(is_accounted_for) {
            facts.drive.serial = drives.inspect(address, Claim::Ours).map_err(classify)?.serial;
        }
    }
    drives.claim(&Target::Controller(address), facts.proven_owner(), change).map_err(Error::refused)
}

fn classify(error: anyhow::Error) -> Error {
    if error.is::<Refusal>() { Error::refused(error) } else { Error::fault(error) }
}

fn log_step(step: &str) {
    tracing::info!("{step}");
}
