//! What `configure` does to the host, beside writing the config.

use std::fmt;
use std::path::Path;

use anyhow::{bail, ensure};
use indicatif::HumanBytes;
use probes::PciAddress;
use serde_json::{Map, Value, json};

use super::Run;
use super::propose::Proposal;
use crate::base::files;
use crate::host::capabilities;
use crate::host::drives::{Drives, Target};
use crate::host::prepare::HugepagePools;
use crate::host::slots::config::Config;
use crate::host::slots::plan::plan;
use crate::host::slots::select::{Chosen, block_entry};
use crate::host::slots::sizing::hugepage_need;
use crate::host::slots::stamp::Inputs;
use crate::host::slots::store::json;

const SPDK_MODULES: [&str; 2] = ["vfio_pci", "uio_pci_generic"];
const MODULES_AT_BOOT: &str = "/etc/modules-load.d";
const SYSTEM_INFO: &str = "system_info";

/// A change that destroys data.
#[derive(Debug, Clone)]
pub enum Step {
    Format { drive: Chosen, address: PciAddress },
    Split { drive: Chosen, name: String, bytes: u64 },
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Format { drive, .. } | Self::Split { drive, .. }) = self;
        let serial = drive.identity.serial.as_deref().unwrap_or("serial unknown").escape_debug();
        match self {
            Self::Format { address, .. } => {
                write!(f, "wipe {address} ({serial}) and format it to 4K")
            }
            Self::Split { name, bytes, .. } => {
                write!(
                    f,
                    "wipe {name} ({serial}) and split a journal of {} off it",
                    HumanBytes(*bytes)
                )
            }
        }?;
        if drive.foreign.is_empty() {
            Ok(())
        } else {
            write!(f, "; it has {}", drive.foreign.join(", "))
        }
    }
}

impl Run<'_> {
    pub(super) fn drives(&self) -> Drives {
        Drives::new(&self.request.settings)
    }

    /// Takes the steps, and plans again with the drives as they then are.
    pub(super) fn take_steps(
        &self,
        inputs: &Inputs,
        proposal: &mut Proposal,
    ) -> anyhow::Result<()> {
        let Proposal { config, selection, steps, past, topology, interfaces, .. } = proposal;
        steps.iter().try_for_each(|step| self.check_step(step))?;
        let outcome = steps.iter().enumerate().try_for_each(|(number, step)| {
            self.console.progress(number, steps.len(), Some(step));
            self.require_same_drive(step)?;
            match step {
                Step::Format { drive, address } => {
                    self.drives().format_4k(*address, drive.claim, &|_| ())
                }
                Step::Split { drive, name, bytes } => {
                    let parts =
                        self.drives().split_for_journal(name, drive.claim, *bytes, &|_| ())?;
                    selection.put_parts(drive, parts.each_ref().map(block_entry));
                    Ok(())
                }
            }
        });
        self.console.progress(steps.len(), steps.len(), None);
        outcome?;
        *config = plan(inputs, topology, interfaces, &selection.entries(), past)?;
        Ok(())
    }

    /// No drive is wiped for a plan that another drive would make fail.
    fn check_step(&self, step: &Step) -> anyhow::Result<()> {
        self.require_same_drive(step)?;
        match step {
            Step::Format { drive, address } => self.drives().check_format(*address, drive.claim),
            Step::Split { drive, name, .. } => {
                Ok(self.drives().check(&Target::Block(name.clone()), drive.claim)?)
            }
        }
    }

    /// Consent was for one drive, and another may have taken its place or its name since.
    fn require_same_drive(&self, step: &Step) -> anyhow::Result<()> {
        let host = &self.request.settings.host;
        let (drive, found) = match step {
            Step::Format { drive, address } => {
                (drive, probes::nvme::controller(host, *address)?.and_then(|it| it.serial))
            }
            Step::Split { drive, name, .. } => {
                let device = probes::block::devices(host)?.into_iter().find(|it| it.name == *name);
                (drive, device.map(|device| device.serial))
            }
        };
        ensure!(
            found.is_none() || found == drive.identity.serial,
            "cannot {step}: it is another drive now"
        );
        Ok(())
    }

    /// Tries every socket, so that one shortfall does not hide or cause another.
    pub(super) fn reserve_hugepages(&self, config: &Config) -> anyhow::Result<()> {
        let mut failures = Vec::new();
        for (socket, need) in hugepage_need(config) {
            match HugepagePools::new(&self.request.settings).reserve(socket, need) {
                Ok(pool) => {
                    self.console.say(&format!("Socket {socket} has {} hugepages.", pool.total))
                }
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        if !failures.is_empty() {
            bail!("the config is in order, but its hugepages are not: {}", failures.join("; "));
        }
        Ok(())
    }

    /// Loads SPDK's drivers, now and at each boot. Binding says so later if it lacks one.
    pub(super) fn load_drivers(&self, config: &Config) {
        let host = &self.request.settings.host;
        let is_wanted = self.request.loads_drivers && !self.request.dry_run;
        if !is_wanted || !host.is_live() || config.block_entries().next().is_some() {
            return;
        }
        for module in SPDK_MODULES {
            let file = host.path(Path::new(MODULES_AT_BOOT).join(format!("{module}.conf")));
            let loaded =
                capabilities::load_module(host, module).and_then(|()| match file.exists() {
                    true => Ok(()),
                    false => files::replace(&file, format!("{module}\n").as_bytes(), 0o644),
                });
            if let Err(error) = loaded {
                self.console.warn(&format!("module {module}: {error:#}"));
            }
        }
    }

    /// simplyblock's summary for people. No program reads it.
    pub(super) fn write_system_info(&self, proposal: &Proposal) -> anyhow::Result<()> {
        let summary = |(socket, cores): (&u32, &Vec<u32>)| {
            let nics = proposal.interfaces.iter().filter(|(_, near)| *near == Some(*socket));
            let slots = proposal.config.slots.iter().filter(|slot| slot.socket == *socket);
            let nics = Vec::from_iter(nics.map(|(name, _)| name));
            let nvmes = Vec::from_iter(slots.flat_map(|slot| slot.drives()));
            (socket.to_string(), json!({"cores": cores, "nics": nics, "nvmes": nvmes}))
        };
        let sockets: Map<String, Value> = proposal.topology.sockets.iter().map(summary).collect();
        let path = self.request.settings.state_dir.join(SYSTEM_INFO);
        files::replace(&path, json::encode(&sockets)?.as_bytes(), 0o644)
    }
}
