//! The routes that concern the slots' config and their CPUs.

use std::path::Path;
use std::time::SystemTime;

use probes::cpu::Cpus;
use serde::Deserialize;

use super::answer::{Answer, DONE, Error, result};
use super::arguments::Number;
use super::routes::Ignored;
use super::worker::{Machine, Worker};
use crate::slots::cpus::Cpu;
use crate::slots::{self, MAX_LVOL, SlotEdit, Topology};

/// SPDK's container writes here the CPUs that the kubelet gave it.
const ALLOWED_LIST: &str = "allowed_list";

pub async fn persist(worker: &Worker, edit: SlotEdit) -> Answer {
    if edit.max_lvol > Some(MAX_LVOL) {
        return Err(Error::BadArguments(format!("max_lvol must be from 0 to {MAX_LVOL}")));
    }
    let classify = |error: anyhow::Error| {
        let is_of_disk = error.chain().any(|cause| cause.is::<std::io::Error>());
        if is_of_disk { Error::fault(error) } else { Error::refused(error) }
    };
    worker
        .blocking(move |it| slots::persist_node_config(&it.store, edit).map_err(classify))
        .await?;
    Ok(DONE)
}

/// Every failure raises, since the job that calls this looks only at the status.
pub async fn apply(worker: &Worker, _: Ignored) -> Answer {
    worker.blocking(|machine| check_and_reserve(machine).map_err(Error::fault)).await?;
    Ok(DONE)
}

fn check_and_reserve(machine: &Machine) -> anyhow::Result<()> {
    let config = machine.store.read()?.config;
    let allowed = slots::allowed_cpus(&machine.host, &Cpus::read(&machine.host)?)?;
    slots::check_applicable(&config, &allowed)?;
    for (socket, pages) in slots::hugepage_need(&config) {
        machine.drives.reserve_hugepages(socket, pages)?;
    }
    Ok(())
}

/// All slots share the one file, so what was there before the latest start is another's.
pub async fn allowed_cpus(worker: &Worker, _: Ignored) -> Answer {
    let start = worker.pods.latest_start();
    let read = move |machine: &Machine| read_cpus(&machine.state_dir.join(ALLOWED_LIST), start?);
    worker.blocking(move |machine| result(read(machine).unwrap_or_default())).await
}

fn read_cpus(path: &Path, written_since: SystemTime) -> Option<Vec<Cpu>> {
    if path.metadata().ok()?.modified().ok()? < written_since {
        return None;
    }
    std::fs::read_to_string(path).ok()?.split_whitespace().map(|cpu| cpu.parse().ok()).collect()
}

#[derive(Deserialize)]
pub struct Cores {
    cores: Vec<Number<Cpu>>,
    number_of_alceml_devices: Number<usize>,
}

pub async fn recalculate_roles(worker: &Worker, arguments: Cores) -> Answer {
    let topology = worker.blocking(|it| Ok(Topology::from(&Cpus::read(&it.host)?))).await?;
    let cores = Vec::from_iter(arguments.cores.iter().map(|cpu| cpu.0));
    if cores.len() > slots::cpus::MAX_CPUS as usize {
        return Err(Error::BadArguments(format!("no host has {} cores", cores.len())));
    }
    let alcemls = arguments.number_of_alceml_devices.0;
    let roles = slots::recalculate_cores_distribution(&topology, &cores, alcemls);
    result(roles.map_err(Error::bad_arguments)?)
}
