//! The routes that change drives.
//!
//! `devices` keeps them off what the host uses. Here we add what it cannot know: that only a
//! drive of ours is erased, and that no drive is taken from an instance, even a starting one.

use probes::{PciAddress, block};
use serde::Deserialize;

use super::answer::{Answer, DONE, Error};
use super::arguments::Number;
use super::worker::{Machine, Worker};
use crate::devices::{BindOptions, Claim, Layout, Refusal, Target};
use crate::pods::Subject;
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
        let stored = machine.store.last_valid();
        let serial = machine.drives.known_serial(address).map_err(Error::refused)?;
        let is_ours = |stored: &Stored| stored.has_drive(&address.to_string(), serial.as_deref());
        let claim = if stored.as_ref().is_some_and(is_ours) { Claim::Ours } else { Claim::Chosen };
        let configured = stored.iter().flat_map(|stored| stored.config.drives());
        let companions = configured.filter_map(|drive| drive.parse().ok()).collect();
        let options = BindOptions { companions, ..machine.binding.clone() };
        machine.drives.bind_to_spdk(address, claim, &options).map(drop).map_err(classify)
    };
    let _work = worker.pods.begin_work_on(&address.into());
    let _turn = worker.drive_turns.take(address).await;
    worker.blocking(bind).await.map(|()| DONE).map_err(Error::into_raised)
}

pub async fn bind_to_kernel(worker: &Worker, Drive { device_pci: address }: Drive) -> Answer {
    let bind = move |machine: &Machine| machine.drives.bind_to_kernel(address).map_err(classify);
    on_controller(worker, address, bind).await.map_err(Error::into_raised)
}

pub async fn format(worker: &Worker, Drive { device_pci: address }: Drive) -> Answer {
    let format = move |machine: &Machine| {
        claim_to_erase(machine, address, &[])?;
        machine.drives.bind_to_kernel(address).map_err(classify)?;
        machine.drives.format_4k(address, Claim::Ours, &log_step).map_err(classify)
    };
    on_controller(worker, address, format).await.map_err(Error::into_raised)
}

/// A node's removal asks this for the drives that its restarts have added too.
pub async fn delete_partitions(worker: &Worker, Drive { device_pci: address }: Drive) -> Answer {
    let pods = worker.pods.clone();
    let delete = move |machine: &Machine| {
        let claim = claim_to_erase(machine, address, &pods.added_at(address))?;
        machine.drives.delete_partitions(&Target::Controller(address), claim).map_err(classify)
    };
    on_controller(worker, address, delete).await
}

/// A live SPDK serves the device. Only a start, which would end that SPDK, is in the way.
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

    let _turn = worker.drive_turns.take(&name).await;
    let (pods, device) = (worker.pods.clone(), name.clone());
    let exporter = worker.blocking(move |_| Ok(pods.exporter_of(&device)?)).await?;
    let drive = Subject { name, exporter, ..Subject::default() };
    let _work = worker.pods.begin_work_on(&drive);
    refuse_for(worker.pods.starter_of(&drive), &drive)?;
    let partition = move |machine: &Machine| {
        machine.drives.partition(&drive.name, Claim::Ours, layout).map_err(classify)
    };
    worker.blocking(partition).await.map(|()| DONE)
}

pub async fn wipe(worker: &Worker, BlockDevice { device_name: name }: BlockDevice) -> Answer {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/') {
        return Err(Error::bad_arguments("device_name must be a kernel name, such as sdb"));
    }
    let _turn = worker.drive_turns.take(&name).await;
    let drive = worker.blocking(move |machine| configured_device(machine, &name)).await?;
    unless_held(worker, &drive.clone(), move |machine| {
        // Asking the API server takes long enough for the name to pass to another device.
        if configured_device(machine, &drive.name)? != drive {
            return Err(Error::Refused(format!("{} has changed meanwhile", drive.name)));
        }
        machine.drives.wipe(&drive.name, Claim::Ours, &log_step).map_err(classify)
    })
    .await
}

async fn on_controller(
    worker: &Worker,
    address: PciAddress,
    work: impl FnOnce(&Machine) -> Result<(), Error> + Send + 'static,
) -> Answer {
    let _turn = worker.drive_turns.take(address).await;
    unless_held(worker, &address.into(), work).await
}

async fn unless_held(
    worker: &Worker,
    drive: &Subject,
    work: impl FnOnce(&Machine) -> Result<(), Error> + Send + 'static,
) -> Answer {
    let _work = worker.pods.begin_work_on(drive);
    refuse_for(worker.pods.user_of(drive).await?, drive)?;
    worker.blocking(work).await.map(|()| DONE)
}

fn refuse_for(user: Option<u16>, Subject { name, .. }: &Subject) -> Result<(), Error> {
    let in_use = |port| format!("{name} is in use: the instance on port {port} has it");
    user.map_or(Ok(()), |port| Err(Error::Refused(in_use(port))))
}

/// Refuses a block device that the host uses, or that no slot has.
fn configured_device(machine: &Machine, name: &str) -> Result<Subject, Error> {
    machine.drives.check(&Target::Block(name.into()), Claim::Ours).map_err(Error::refused)?;
    let stored = machine.store.read().map_err(Error::refused)?;
    let devices = block::devices(&machine.host)?;
    let device = devices.iter().find(|device| device.name == name);
    let slot = device.and_then(|it| stored.slot_of(it, &devices));
    Ok(Subject {
        name: name.into(),
        slot_cpus: slot.ok_or_else(|| not_configured(name))?.isolated.clone(),
        controllers: block::disk_of(&machine.host, name)?.map(|it| it.pci).unwrap_or_default(),
        exporter: None,
    })
}

/// Refuses a drive that no slot has and whose serial is not among the `added`.
///
/// An added drive may have served someone else since, so its content still counts.
fn claim_to_erase(
    machine: &Machine,
    address: PciAddress,
    added: &[String],
) -> Result<Claim, Error> {
    let (stored, name) = (machine.store.read().map_err(Error::refused)?, address.to_string());
    let mut serial = machine.drives.known_serial(address).map_err(Error::refused)?;
    if serial.is_none() && (stored.has_drive(&name, None) || !added.is_empty()) {
        serial = machine.drives.inspect(address, Claim::Ours).map_err(classify)?.serial;
    }
    if stored.has_drive(&name, serial.as_deref()) {
        return Ok(Claim::Ours);
    }
    let is_added = serial.is_some_and(|serial| added.contains(&serial));
    is_added.then_some(Claim::Chosen).ok_or_else(|| not_configured(&name))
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
