//! Adopts a hand edit of a slot's mask, drives or interfaces.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use probes::PciAddress;

use super::propose::interfaces;
use super::{Console, Run};
use crate::host::slots::config::{Config, Slot};
use crate::host::slots::cpus::parse_mask;
use crate::host::slots::layout::Topology;
use crate::host::slots::select::{Chosen, Selector};
use crate::host::slots::stamp::{ConfigStamp, RecordedDrive};
use crate::host::slots::store::{Snapshot, Stored, json};
use crate::host::slots::survey::Survey;
use crate::host::slots::validate::check_applicable;

impl Run<'_> {
    pub(super) fn upgrade(&self, snapshot: &Snapshot) -> anyhow::Result<Config> {
        let host = &self.request.settings.host;
        let (edited, written) = (snapshot.as_edited()?, snapshot.as_written()?);
        let survey = Survey::for_config(host, &edited)?;
        let followed = follow_moves(&written, edited.clone(), &survey);
        let config = merge(&written.config, &followed, &survey.topology())?;
        if let Some(ports) = survey.ports_of_one_drive(&config) {
            bail!(ports);
        }
        check_applicable(&config, &survey.allowed_cpus)?;

        let known = interfaces(host)?;
        for name in config.slots.iter().flat_map(|slot| &slot.nic_ports) {
            ensure!(known.iter().any(|(it, _)| it == name), "this host has no interface {name:?}");
        }
        let drives = vet(&self.selector(&survey, Some(&written))?, &config, self.console)?;

        self.console.show_plan(Some(&config), &[], &[]);
        for edit in lost_edits(&written.config, &edited, &config)? {
            self.console
                .warn(&format!("only masks, drives and interfaces are adopted, not that {edit}"));
        }
        let record = written
            .record
            .clone()
            .map(|record| ConfigStamp { drives, ..record }.placed_as(&config));
        let stored = Stored { config: config.clone(), record };
        self.spare_owned(&stored, &[], true)?;
        if !self.request.dry_run {
            if snapshot.stored().as_ref() != Ok(&stored) {
                self.replace(&stored, Some(snapshot))?;
            }
            self.reserve_hugepages(&config)?;
        }
        Ok(config)
    }
}

/// A drive that has moved stays in its slot, unless the edit says where it goes.
fn follow_moves(written: &Stored, mut edited: Config, survey: &Survey) -> Config {
    let slots = written.config.slots.iter().zip(&edited.slots);
    let typed =
        slots.flat_map(|(was, is)| is.ssd_pcis.iter().filter(|it| !was.ssd_pcis.contains(it)));
    let typed = BTreeSet::from_iter(typed.filter_map(|it| it.parse::<PciAddress>().ok()));
    for (was, slot) in written.config.slots.iter().zip(&mut edited.slots) {
        for address in slot.ssd_pcis.iter_mut().filter(|it| was.ssd_pcis.contains(it)) {
            if let Some(now) = survey.moved(written, address).filter(|it| !typed.contains(&it.pci))
            {
                *address = now.pci.to_string();
            }
        }
    }
    edited
}

fn merge(written: &Config, edited: &Config, topology: &Topology) -> anyhow::Result<Config> {
    let sockets = |config: &Config| Vec::from_iter(config.slots.iter().map(|slot| slot.socket));
    ensure!(
        sockets(written) == sockets(edited),
        "--upgrade cannot change the slots' sockets from {:?} to {:?}; run configure without it",
        sockets(written),
        sockets(edited)
    );
    let mut config = Config { slots: Vec::new(), ..edited.clone() };
    for (number, (written, edited)) in written.slots.iter().zip(&edited.slots).enumerate() {
        config.slots.push(merge_slot(written, edited, topology).context(format!("slot {number}"))?);
    }
    config.sum_up_cpus();
    Ok(config)
}

fn merge_slot(written: &Slot, edited: &Slot, topology: &Topology) -> anyhow::Result<Slot> {
    let spelled_out = |text: &String| {
        text.parse::<PciAddress>().map(String::from).with_context(|| format!("{text:?}"))
    };
    let mut slot = Slot {
        ssd_pcis: edited.ssd_pcis.iter().map(spelled_out).collect::<Result<_, _>>()?,
        lblk_devices: edited.lblk_devices.clone(),
        nic_ports: edited.nic_ports.clone(),
        unknown: edited.unknown.clone(),
        ..written.clone()
    };
    // Otherwise the sizes stay, since they may be the control plane's.
    let load = |slot: &Slot| (slot.drives().count(), slot.storage_bytes());
    if edited.cpu_mask != written.cpu_mask || load(&slot) != load(written) {
        slot.lay_out(topology, parse_mask(&edited.cpu_mask)?);
        slot.size_memory();
    }
    Ok(slot)
}

/// The identity of each drive. One that is new, or has replaced another, is checked as when named.
fn vet(
    selector: &Selector<'_>,
    config: &Config,
    console: &dyn Console,
) -> anyhow::Result<BTreeMap<String, RecordedDrive>> {
    let mut drives = BTreeMap::new();
    for id in config.drives() {
        let named = BTreeSet::from([id.to_owned()]);
        let entry = config.block_entries().find(|entry| entry.serial == id);
        if let Some(ambiguity) = entry.and_then(|entry| selector.survey.ambiguity(entry)) {
            bail!(ambiguity);
        }
        let device = entry.and_then(|entry| selector.survey.block_device(entry));
        let chosen = match (device, selector.survey.controller(id)) {
            (Some(device), _) => selector.vet_block(device, named),
            (None, Some(it)) => {
                selector.vet_nvme(it, RecordedDrive { chosen_as: named, ..selector.identify(it) })
            }
            (None, None) => Err(anyhow::anyhow!("this host has no such drive")),
        };
        let Chosen { identity, caution, .. } =
            chosen.with_context(|| format!("cannot use {id}"))?;
        caution.inspect(|caution| console.warn(caution));
        let recorded = selector.earlier.and_then(|stored| {
            let mut all = stored.record.iter().flat_map(|record| record.drives.values());
            all.find(|it| it.serial.is_some() && it.serial == identity.serial)
                .or(stored.identity(id))
        });
        let chosen_as = recorded.map(|it| it.chosen_as.clone()).unwrap_or_default();
        drives.insert(id.to_owned(), RecordedDrive { chosen_as, ..identity });
    }
    Ok(drives)
}

/// The edits that `merged` does not have.
fn lost_edits(written: &Config, edited: &Config, merged: &Config) -> anyhow::Result<Vec<String>> {
    let since_written = |config: &Config| {
        anyhow::Ok(json::differences(
            &serde_json::to_value(written)?,
            &serde_json::to_value(config)?,
        ))
    };
    let (mut edits, adopted) = (since_written(edited)?, since_written(merged)?);
    let is_respelled = |edit: &str| [".cpu_mask ", ".ssd_pcis "].iter().any(|it| edit.contains(it));
    edits.retain(|edit| !adopted.contains(edit) && !is_respelled(edit));
    Ok(edits)
}
