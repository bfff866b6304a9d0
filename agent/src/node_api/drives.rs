//! The routes that change drives.
//!
//! `devices` keeps them off what the host uses. Here we add what it cannot know: that only a
//! configured drive is erased, and that no drive is taken from an instance, even a starting one.

use probes::{PciAddress, block, nvme};
use serde::Deserialize;

use super::answer::{Answer, DONE, Error};
use super::arguments::Number;
use super::processes;
use super::worker::{Machine, Worker};
use crate::devices::{BindOptions, Claim, Layout, Refusal, Target};
use crate::slots::Stored;

#[derive(Deserialize)]
pub struct Drive {
    device_pci: PciAddress,
}

#[derive(Deserialize)]
pub struct BlockDevice {
    device_name: String,
}

#[derive(Deserialize)]
#[serde(default)]
pub struct Partitions {
    nbd_device: String,
    jm_percent: Number<u32>,
    num_partitions: Number<u32>,
    partition_percent: Number<u32>,
}

impl Default for Partitions {
    fn default() -> Self {
        Self {
            nbd_device: "/dev/nbd0".into(),
            jm_percent: Number(3),
            num_partitions: Number(0),
            partition_percent: Number(0),
        }
    }
}

/// A drive that is not in the config must be blank: a restart may bring new ones.
pub async fn bind_to_spdk(worker: &Worker, Drive { device_pci: address }: Drive) -> Answer {
    let bind = move |machine: &Machine| {
        let stored = machine.store.peek().ok().and_then(|files| files.last_valid());
        let serial = known_serial(machine, address)?;
        let is_ours = |stored: &Stored| stored.has_drive(&address.to_string(), serial.as_deref());
        let claim = if stored.as_ref().is_some_and(is_ours) { Claim::Ours } else { Claim::Chosen };
        let configured = stored.iter().flat_map(|stored| stored.config.drives());
        let companions = configured.filter_map(|drive| drive.parse().ok()).collect();
        let options = BindOptions { companions, ..machine.binding.clone() };
        machine.drives.bind_to_spdk(address, claim, &options).map(drop).map_err(classify)
    };
    let _work = worker.pods.begin_work_on(address);
    in_turn(worker, address, bind).await.map_err(Error::into_raised)
}

pub async fn bind_to_kernel(worker: &Worker, Drive { device_pci: address }: Drive) -> Answer {
    let bind = move |machine: &Machine| machine.drives.bind_to_kernel(address).map_err(classify);
    unless_held(worker, address, bind).await.map_err(Error::into_raised)
}

pub async fn format(worker: &Worker, Drive { device_pci: address }: Drive) -> Answer {
    let format = move |machine: &Machine| {
        ensure_configured(machine, address)?;
        machine.drives.bind_to_kernel(address).map_err(classify)?;
        machine.drives.format_4k(address, Claim::Ours, &log_step).map_err(classify)
    };
    unless_held(worker, address, format).await.map_err(Error::into_raised)
}

pub async fn delete_partitions(worker: &Worker, Drive { device_pci: address }: Drive) -> Answer {
    let delete = move |machine: &Machine| {
        ensure_configured(machine, address)?;
        let target = Target::Controller(address);
        machine.drives.delete_partitions(&target, Claim::Ours).map_err(classify)
    };
    unless_held(worker, address, delete).await
}

pub async fn partition(worker: &Worker, arguments: Partitions) -> Answer {
    let number = arguments.nbd_device.strip_prefix("/dev/nbd");
    let number = number.filter(|it| !it.is_empty() && it.bytes().all(|it| it.is_ascii_digit()));
    let bad_name = || Error::bad_arguments("nbd_device must be an nbd device, such as /dev/nbd0");
    let name = format!("nbd{}", number.ok_or_else(bad_name)?);
    let layout = Layout {
        journal_percent: arguments.jm_percent.0,
        partitions: arguments.num_partitions.0,
        partition_percent: arguments.partition_percent.0,
    };
    if layout.partition_percent > 100 {
        return Err(Error::bad_arguments("partition_percent must be from 0 to 100"));
    }
    layout.validate().map_err(Error::bad_arguments)?;
    in_turn(worker, name.clone(), move |machine| {
        machine.drives.partition(&name, Claim::Ours, layout).map_err(classify)
    })
    .await
}

pub async fn wipe(worker: &Worker, BlockDevice { device_name: name }: BlockDevice) -> Answer {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/') {
        return Err(Error::bad_arguments("device_name must be a kernel name, such as sdb"));
    }
    in_turn(worker, name.clone(), move |machine| {
        machine.drives.check(&Target::Block(name.clone()), Claim::Ours).map_err(Error::refused)?;
        let stored = machine.store.read().map_err(Error::refused)?;
        let devices = block::devices(&machine.host)?;
        if !devices.iter().any(|it| it.name == name && stored.owns_block_device(it, &devices)) {
            return Err(not_configured(&name));
        }
        machine.drives.wipe(&name, Claim::Ours, &log_step).map_err(classify)
    })
    .await
}

async fn in_turn(
    worker: &Worker,
    drive: impl ToString,
    work: impl FnOnce(&Machine) -> Result<(), Error> + Send + 'static,
) -> Answer {
    let _turn = worker.drive_turns.take(drive).await;
    worker.blocking(work).await.map(|()| DONE)
}

async fn unless_held(
    worker: &Worker,
    address: PciAddress,
    work: impl FnOnce(&Machine) -> Result<(), Error> + Send + 'static,
) -> Answer {
    let _turn = worker.drive_turns.take(address).await;
    let _work = worker.pods.begin_work_on(address);
    processes::ensure_no_instance_has(worker, address).await?;
    worker.blocking(work).await.map(|()| DONE)
}

/// Refuses a drive that no slot has, and another drive in the place of one that a slot has.
fn ensure_configured(machine: &Machine, address: PciAddress) -> Result<(), Error> {
    let (stored, name) = (machine.store.read().map_err(Error::refused)?, address.to_string());
    let mut serial = known_serial(machine, address)?;
    if serial.is_none() && stored.has_drive(&name, None) {
        serial = machine.drives.inspect(address, Claim::Ours).map_err(classify)?.serial;
    }
    stored.has_drive(&name, serial.as_deref()).then_some(()).ok_or_else(|| not_configured(&name))
}

fn known_serial(machine: &Machine, address: PciAddress) -> Result<Option<String>, Error> {
    let missing = || Error::refused(Refusal::Missing { target: Target::Controller(address) });
    let controller = nvme::controller(&machine.host, address)?.ok_or_else(missing)?;
    Ok(machine.drives.identity(&controller).serial)
}

fn not_configured(drive: &str) -> Error {
    Error::Refused(format!("the drive that is now {drive} is in no slot of the config"))
}

fn classify(error: anyhow::Error) -> Error {
    if error.is::<Refusal>() { Error::refused(error) } else { Error::fault(error) }
}

fn log_step(step: &str) {
    tracing::info!("{step}");
}
