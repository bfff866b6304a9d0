//! Chooses drives, and says why each of the others was left out. It leaves them as they are.

mod lblk;
mod nvme;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
pub use lblk::block_entry;
pub use nvme::kind_mismatch;
use probes::Host;
use probes::block::{self, Disk};
use probes::usage::{Usage, Verdict};

use super::amendments::Amendments;
use super::config::{Config, Socket};
use super::owners::KnownDrive;
use super::ownership::History;
use super::placements::Placements;
use super::plan::{DriveEntry, Near};
use super::stamp::{Filters, Inputs, RecordedDrive};
use super::store::{Store, Stored};
use super::survey::Survey;
use crate::base::folders::HostSettings;
use crate::host::drives::{Claim, Drives, Target};

pub struct Selector<'a> {
    pub host: &'a Host,
    pub survey: &'a Survey,
    pub usage: Usage<'a>,
    /// Its drives are ours whatever is on them, unless they are another owner's.
    pub earlier: Option<&'a Stored>,
    pub history: History,
    pub amendments: Amendments,
    pub force: bool,
    pub placements: Placements,
    /// Whether a named drive that cannot be had is skipped like any other.
    pub skips_named: bool,
    pub drives: Drives,
    /// Whether a drive may be lent to the kernel for a look at it.
    pub may_lend: bool,
}

#[derive(Debug, Clone)]
pub struct Chosen {
    pub entry: DriveEntry,
    pub socket: Option<Socket>,
    pub identity: RecordedDrive,
    pub claim: Claim,
    /// What `--force` overrode.
    pub foreign: Vec<String>,
    /// What to tell whoever takes it.
    pub caution: Option<String>,
}

/// What is on a drive that may be taken.
#[derive(Default)]
struct Findings {
    foreign: Vec<String>,
    caution: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Skipped {
    pub drive: String,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Selection {
    pub chosen: Vec<Chosen>,
    pub skipped: Vec<Skipped>,
    /// Why drives that were asked for by name cannot be had.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
}

impl<'a> Selector<'a> {
    /// One for the deployment `owner`, that forces nothing and lends no drive.
    pub fn new(
        settings: &'a HostSettings,
        survey: &'a Survey,
        earlier: Option<&'a Stored>,
        owner: &str,
    ) -> anyhow::Result<Self> {
        let (host, store) = (&settings.host, Store::new(&settings.state_dir));
        let files = [vec![store.peek()?], store.set_aside_files()?].concat();
        Ok(Self {
            host,
            survey,
            usage: Usage::read(host).context("cannot tell which drives are in use")?,
            earlier,
            placements: Placements::new(&files),
            history: History::new(owner, files),
            amendments: Amendments::default(),
            force: false,
            skips_named: false,
            drives: Drives::new(settings),
            may_lend: false,
        })
    }

    pub fn select(&self, inputs: &Inputs) -> Selection {
        let mut selection =
            if inputs.filters.lblk { self.select_block(inputs) } else { self.select_nvme(inputs) };
        selection.warnings.extend(selection.chosen.iter().filter_map(|it| it.caution.clone()));
        selection
    }

    /// Fails if anything uses a drive of `config`.
    pub fn require_unused(&self, config: &Config) -> anyhow::Result<()> {
        for controller in config.drives().filter_map(|drive| self.survey.controller(drive)) {
            require_idle(self.usage.of_controller(controller)).context(controller.pci)?;
        }
        for device in config.block_entries().filter_map(|entry| self.survey.block_device(entry)) {
            require_idle(self.usage.of_block_device(&device.name)).context(device.name.clone())?;
        }
        Ok(())
    }

    /// What others left on the drives of `config`, as far as the kernel shows them.
    pub fn foreign_data(&self, config: &Config) -> anyhow::Result<Vec<String>> {
        let controllers = config.drives().filter_map(|drive| self.survey.controller(drive));
        let namespaces = controllers.flat_map(|it| &it.namespaces).map(|it| &it.name);
        let devices = config.block_entries().filter_map(|entry| self.survey.block_device(entry));
        Ok(self.admit(namespaces.chain(devices.map(|device| &device.name)), Claim::Forced)?.foreign)
    }

    /// The drives that each of the names in `list` stands for, as ids.
    ///
    /// While the list stays the same, a name keeps the drive that it first chose, whose id
    /// `today` gives.
    fn resolve(
        &self,
        filters: &Filters,
        list: fn(&Filters) -> &BTreeSet<String>,
        on_host: impl Fn(&str) -> Option<String>,
        today: impl Fn(&str) -> Option<String>,
    ) -> BTreeMap<String, Vec<String>> {
        let record = self.earlier.and_then(|stored| stored.record.as_ref());
        let is_unchanged = record.is_some_and(|it| list(&it.inputs.filters) == list(filters));
        let drives_of = |name: &String| {
            let recorded = record.iter().flat_map(|record| &record.drives);
            let recorded = recorded.filter(|(_, identity)| identity.chosen_as.contains(name));
            let recorded = Vec::from_iter(recorded.map(|(id, _)| id.clone()));
            match on_host(name) {
                Some(id) if recorded.is_empty() || !is_unchanged => vec![id],
                _ => recorded.iter().filter_map(|id| today(id)).collect(),
            }
        };
        list(filters).iter().map(|name| (name.clone(), drives_of(name))).collect()
    }

    /// What others left on the disks or partitions, if `--force` lets that pass.
    fn admit<'n>(
        &self,
        volumes: impl IntoIterator<Item = &'n String>,
        claim: Claim,
    ) -> anyhow::Result<Findings> {
        let mut findings = Findings::default();
        for name in volumes.into_iter().filter(|_| claim != Claim::Ours) {
            let content = self.drives.content(&Target::Block(name.clone()))?;
            findings.foreign.extend(content.foreign(claim));
            findings.caution =
                findings.caution.or(content.warning().filter(|_| claim != Claim::Added));
        }
        if !findings.foreign.is_empty() && claim != Claim::Forced {
            bail!(
                "it has {}; to use it anyway, name it and give --force",
                findings.foreign.join(", ")
            );
        }
        Ok(findings)
    }

    fn disk_of(&self, name: &str) -> anyhow::Result<Disk> {
        block::disk_of(self.host, name)?.with_context(|| format!("{name} is gone"))
    }

    /// Why a drive is not for these slots. One that has moved to another socket keeps its slot.
    fn off_socket(
        &self,
        inputs: &Inputs,
        socket: Option<Socket>,
        id: &str,
        serial: Option<&str>,
    ) -> Option<String> {
        let unused = socket.filter(|socket| !inputs.sockets_to_use.contains(socket))?;
        let reason = format!("it is on socket {unused}, which is not in --sockets-to-use");
        self.placements.of(id, serial, inputs).is_none().then_some(reason)
    }

    /// Why a drive that was taken out stays out. A name that the settings have gained overrules that.
    fn objection(&self, drive: &KnownDrive, chosen_as: &BTreeSet<String>) -> Option<String> {
        let was = &self.earlier?.record.as_ref()?.inputs.filters;
        let lists = [&was.pci_allowed, &was.nvme_devices, &was.blk_names, &was.blk_serials];
        let is_old = |name| lists.iter().any(|list| list.contains::<String>(name));
        self.amendments.objection(drive).filter(|_| chosen_as.iter().all(is_old))
    }

    /// Notes that a drive that the settings name is not there.
    fn miss(&self, selection: &mut Selection, name: &str, absence: String) {
        if self.amendments.has_spent(name) {
            return;
        }
        if self.skips_named { &mut selection.warnings } else { &mut selection.refusals }
            .push(absence);
    }
}

impl Chosen {
    pub fn known(&self) -> KnownDrive {
        KnownDrive::new(self.entry.id(), self.identity.serial.clone())
    }
}

impl Selection {
    pub fn entries(&self) -> Vec<Near<DriveEntry>> {
        self.chosen.iter().map(|chosen| (chosen.entry.clone(), chosen.socket)).collect()
    }

    pub fn identities(&self) -> BTreeMap<String, RecordedDrive> {
        self.chosen.iter().map(|it| (it.entry.id().to_owned(), it.identity.clone())).collect()
    }

    fn skip(&mut self, drive: String, reason: impl Into<String>) {
        self.skipped.push(Skipped { drive, reason: reason.into() });
    }

    fn note(&mut self, drive: String, is_named: bool, verdict: anyhow::Result<Chosen>) {
        match verdict {
            Ok(chosen) => self.chosen.push(chosen),
            Err(reason) if is_named => {
                self.refusals.push(format!("cannot use {drive}: {reason:#}"))
            }
            Err(reason) => self.skip(drive, format!("{reason:#}")),
        }
    }
}

/// The names that stand for the drive `id`.
pub fn names_of(named: &BTreeMap<String, Vec<String>>, id: &str) -> BTreeSet<String> {
    let names = named.iter().filter(|(_, ids)| ids.iter().any(|it| it == id));
    names.map(|(name, _)| name.clone()).collect()
}

fn require_idle(verdict: Verdict) -> anyhow::Result<()> {
    match verdict {
        Ok(None) => Ok(()),
        Ok(Some(reason)) => bail!("it is in use: {reason}"),
        Err(error) => bail!("cannot tell whether it is in use: {error}"),
    }
}
