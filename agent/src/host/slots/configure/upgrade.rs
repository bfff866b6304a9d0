//! Adopts a hand edit of a slot's mask, drives or interfaces.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use probes::PciAddress;

use super::Run;
use super::propose::interfaces;
use crate::slots::config::{Config, Slot};
use crate::slots::cpus::parse_mask;
use crate::slots::layout::Topology;
use crate::slots::record::{Identity, Record};
use crate::slots::select::Selector;
use crate::slots::store::{Snapshot, Stored, json};
use crate::slots::survey::Survey;
use crate::slots::validate::check_applicable;

impl Run<'_> {
    pub(super) fn upgrade(&self, snapshot: &Snapshot) -> anyhow::Result<Config> {
        let host = &self.request.settings.host;
        let (edited, written) = (snapshot.as_edited()?, snapshot.as_written()?);
        let survey = Survey::for_config(host, &edited)?;
        let config = merge(&written.config, &edited, &survey.topology())?;
        check_applicable(&config, &survey.allowed_cpus)?;

        let known = interfaces(host)?;
        for name in config.slots.iter().flat_map(|slot| &slot.nic_ports) {
            ensure!(known.iter().any(|(it, _)| it == name), "this host has no interface {name:?}");
        }
        let drives = vet(&self.selector(&survey, Some(&written))?, &config)?;

        self.console.show_plan(Some(&config), &[], &[]);
        for edit in lost_edits(&written.config, &edited, &config)? {
            self.console
                .warn(&format!("only masks, drives and interfaces are adopted, not that {edit}"));
        }
        self.warn_of_size(&config);
        if !self.request.dry_run {
            let record = written.record.clone().map(|record| Record { drives, ..record });
            let stored = Stored { config: config.clone(), record };
            if snapshot.stored().as_ref() != Ok(&stored) {
                self.replace(&stored, Some(snapshot))?;
            }
            self.reserve_hugepages(&config)?;
        }
        Ok(config)
    }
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
    if edited.cpu_mask != written.cpu_mask || !slot.drives().eq(written.drives()) {
        slot.lay_out(topology, parse_mask(&edited.cpu_mask)?);
        slot.size_memory();
    }
    Ok(slot)
}

/// The identity of each drive. One that is new, or has replaced another, is checked as when named.
fn vet(selector: &Selector<'_>, config: &Config) -> anyhow::Result<BTreeMap<String, Identity>> {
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
                selector.vet_nvme(it, Identity { chosen_as: named, ..selector.identify(it) })
            }
            (None, None) => Err(anyhow::anyhow!("this host has no such drive")),
        };
        let identity = chosen.with_context(|| format!("cannot use {id}"))?.identity;
        let recorded = selector.earlier.and_then(|stored| stored.identity(id));
        let chosen_as = recorded.map(|it| it.chosen_as.clone()).unwrap_or_default();
        drives.insert(id.to_owned(), Identity { chosen_as, ..identity });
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
