//! The routes that concern the slots' config and their CPUs.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::SystemTime;

use probes::cpu::Cpus;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, DONE, Error};
use super::arguments::{NoArguments, Number};
use super::state::{Machine, RouteState};
use crate::host::slots::cpus::Cpu;
use crate::host::slots::{self, Config, MAX_LVOL, SlotEdit, Topology};

/// SPDK's container writes here the CPUs that the kubelet gave it.
const ALLOWED_LIST: &str = "allowed_list";

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(example = serde_json::json!({"numa_node": 0, "ssd_list": ["0000:01:00.0"], "max_lvol": 20}))]
pub struct Edit(SlotEdit);

pub async fn persist(state: &RouteState, Edit(edit): Edit) -> Answer {
    if edit.max_lvol > Some(MAX_LVOL) {
        return Err(Error::BadArguments(format!("max_lvol must be from 0 to {MAX_LVOL}")));
    }
    let classify = |error: anyhow::Error| {
        let is_of_disk = error.chain().any(|cause| cause.is::<std::io::Error>());
        if is_of_disk { Error::fault(error) } else { Error::refused(error) }
    };
    let persist = move |it: &Machine| {
        slots::persist_node_config(&it.store, &it.owners, &it.reach, edit).map_err(classify)
    };
    state.blocking(persist).await?;
    Ok(DONE)
}

/// Every failure raises, since the job that calls this looks only at the status.
pub async fn apply(state: &RouteState, _: NoArguments) -> Answer {
    state.require_view().await?;
    state.blocking(|it| check_and_reserve(it, slots::hugepage_need).map_err(Error::fault)).await?;
    Ok(DONE)
}

/// Every failure raises, since an add goes on after any 200. A pod's start reserves by itself.
pub async fn set_hugepages(state: &RouteState, _: NoArguments) -> Answer {
    if state.is_docker {
        let reserve = |it: &Machine| check_and_reserve(it, slots::docker_hugepage_need);
        state.blocking(move |it| reserve(it).map_err(Error::fault)).await?;
    }
    Ok(DONE)
}

fn check_and_reserve(
    machine: &Machine,
    need: fn(&Config) -> BTreeMap<u32, u64>,
) -> anyhow::Result<()> {
    let config = machine.store.read()?.config;
    let allowed = slots::allowed_cpus(&machine.host, &Cpus::read(&machine.host)?)?;
    slots::check_applicable(&config, &allowed)?;
    for (socket, pages) in need(&config) {
        machine.hugepages.reserve(socket, pages)?;
    }
    Ok(())
}

/// All slots share the one file, so what was there before the latest start is another's.
pub async fn allowed_cpus(state: &RouteState, _: NoArguments) -> Answer<Vec<Cpu>> {
    let start = state.lifecycle.latest_start(state.reach());
    let read = move |machine: &Machine| {
        let path = machine.state_dir.join(ALLOWED_LIST);
        let cpus = start.map_or(Ok(Vec::new()), |start| read_cpus(&path, start));
        cpus.map_err(|error| Error::Fault(format!("cannot read {}: {error}", path.display())))
    };
    state.blocking(read).await
}

fn read_cpus(path: &Path, written_since: SystemTime) -> io::Result<Vec<Cpu>> {
    let written = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?.modified()?,
    };
    if written < written_since {
        return Ok(Vec::new());
    }
    let text = std::fs::read_to_string(path)?;
    let cpus: Result<_, _> = text.split_whitespace().map(str::parse).collect();
    // Another program writes it. With no list, the control plane keeps the config's own roles.
    Ok(cpus.unwrap_or_else(|error| {
        tracing::warn!(path = %path.display(), %error, "ignoring a file that is no list of CPUs");
        Vec::new()
    }))
}

#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({"cores": [1, 2, 3, 4, 5, 6], "number_of_alceml_devices": 3}))]
pub struct Cores {
    cores: Vec<Number<Cpu>>,
    number_of_alceml_devices: Number<usize>,
}

pub async fn recalculate_roles(
    state: &RouteState,
    arguments: Cores,
) -> Answer<impl Serialize + JsonSchema + use<>> {
    let topology = state.blocking(|it| Ok(Topology::from(&Cpus::read(&it.host)?))).await?;
    let cores = Vec::from_iter(arguments.cores.iter().map(|cpu| cpu.0));
    if cores.len() > slots::cpus::MAX_CPUS as usize {
        return Err(Error::BadArguments(format!("no host has {} cores", cores.len())));
    }
    let alcemls = arguments.number_of_alceml_devices.0;
    slots::recalculate_cores_distribution(&topology, &cores, alcemls).map_err(Error::bad_arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absent_list_is_empty_but_an_unreadable_one_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let read = |path: &Path| read_cpus(path, SystemTime::UNIX_EPOCH);
        assert!(read(&folder.path().join(ALLOWED_LIST)).unwrap().is_empty());
        assert!(read(folder.path()).is_err());
    }
}
