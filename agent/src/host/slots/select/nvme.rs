//! Chooses NVMe controllers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use probes::PciAddress;
use probes::nvme::{Controller, Namespace};

use super::{Chosen, Findings, Selection, Selector, names_of, require_idle};
use crate::host::drives::{Claim, Owner};
use crate::host::slots::owners::KnownDrive;
use crate::host::slots::plan::DriveEntry;
use crate::host::slots::stamp::{Filters, Inputs, RecordedDrive};
use crate::host::slots::store::Stored;
use crate::host::slots::survey::is_dead;

impl Selector<'_> {
    pub(super) fn select_nvme(&self, inputs: &Inputs) -> Selection {
        let filters = &inputs.filters;
        let mut selection = Selection { warnings: self.unheeded(filters), ..Selection::default() };
        let named = self.named_controllers(filters);
        for (name, addresses) in &named {
            if !addresses.iter().any(|address| self.survey.controller(address).is_some()) {
                self.miss(&mut selection, name, format!("this host has no NVMe drive {name}"));
            }
        }
        // Of a drive's two ports, the one that a slot has already is looked at first.
        let mut controllers = Vec::from_iter(&self.survey.controllers);
        controllers.sort_by_key(|controller| !self.is_in_place(controller));
        for controller in controllers {
            let address = controller.pci.to_string();
            let chosen_as = names_of(&named, &address);
            let identity = RecordedDrive { chosen_as, ..self.identify(controller) };
            let is_named = !identity.chosen_as.is_empty();
            let known = KnownDrive::new(&address, identity.serial.clone());
            let label = known.to_string();
            let mismatch = match named.is_empty() {
                _ if self.amendments.has_added(&known) => None,
                true => kind_mismatch(filters, &identity),
                false => (!is_named).then(|| "it is not among the drives named".into()),
            };
            let serial = identity.serial.as_deref();
            let unwanted = (self
                .blocked(filters, controller)
                .or(self.objection(&known, &identity.chosen_as))
                .or(mismatch))
            .or_else(|| self.off_socket(inputs, controller.numa_node, &address, serial));
            if let Some(reason) = unwanted {
                selection.skip(label, reason);
                continue;
            }
            let verdict = self.vet_nvme(controller, identity);
            let taken = verdict.iter().find_map(|it| self.other_port(&selection, controller, it));
            match taken {
                Some(port) => selection.skip(label, format!("it is another port of {port}")),
                None => selection.note(label, is_named && !self.skips_named, verdict),
            }
        }
        selection.chosen.sort_by(|one, other| one.entry.id().cmp(other.entry.id()));
        selection
    }

    /// Blocking a port blocks its drive. An unchanged list never meant a drive that has moved in.
    pub fn blocked(&self, filters: &Filters, controller: &Controller) -> Option<String> {
        let record = self.earlier.and_then(|stored| stored.record.as_ref());
        let is_unchanged =
            record.is_some_and(|it| it.inputs.filters.pci_blocked == filters.pci_blocked);
        let is_it = |it: &&Controller| it.pci == controller.pci || it.is_same_drive(controller);
        let port =
            filters.pci_blocked.iter().filter_map(|it| self.survey.controller(it)).find(is_it)?;
        match port.pci == controller.pci {
            _ if is_unchanged && self.is_ours(controller) && !self.is_in_place(port) => None,
            true => Some("it is in --pci-blocked".into()),
            false => Some(format!("its other port, {}, is in --pci-blocked", port.pci)),
        }
    }

    /// The address by which `selection` has this drive already.
    fn other_port(
        &self,
        selection: &Selection,
        controller: &Controller,
        drive: &Chosen,
    ) -> Option<PciAddress> {
        let RecordedDrive { serial, model, .. } = &drive.identity;
        selection.chosen.iter().find_map(|other| {
            let port = self.survey.controller(other.entry.id())?;
            // SPDK's driver hides the subsystem, which the serial and model then stand for.
            let is_hidden = port.serial.is_none() || controller.serial.is_none();
            let is_alike = serial.is_some()
                && (serial, model) == (&other.identity.serial, &other.identity.model);
            (port.is_same_drive(controller) || is_hidden && is_alike).then_some(port.pci)
        })
    }

    /// What the kernel tells of it, or else what it told when the drive was last planned.
    pub fn identify(&self, controller: &Controller) -> RecordedDrive {
        let earlier = self.earlier.filter(|_| self.is_in_place(controller));
        let recorded = earlier.and_then(|stored| stored.identity(&controller.pci.to_string()));
        let recorded = recorded.cloned().unwrap_or_default();
        let seen = self.drives.identity(controller);
        RecordedDrive {
            serial: seen.serial.or(recorded.serial),
            model: seen.model.or(recorded.model),
            size: seen.size.or(recorded.size),
            chosen_as: recorded.chosen_as,
        }
    }

    /// Whether a slot may have `controller`. A name in `identity` says that it was asked for.
    pub fn vet_nvme(
        &self,
        controller: &Controller,
        identity: RecordedDrive,
    ) -> anyhow::Result<Chosen> {
        ensure!(!controller.pci.is_behind_vmd(), "it is behind Intel VMD");
        ensure!(!is_dead(controller), "the kernel has given it up for dead");
        require_idle(self.usage.of_controller(controller))?;
        let is_named = !identity.chosen_as.is_empty();
        let was_ours =
            self.history.has_used(&controller.pci.to_string(), identity.serial.as_deref());
        let claim = self.owner(controller).claim_to_take(is_named && self.force);
        self.require_fit(controller, claim == Claim::Forced && !was_ours)?;
        let Findings { foreign, caution } =
            self.admit(controller.namespaces.iter().map(|it| &it.name), claim)?;
        let identity = match claim {
            Claim::Ours => identity,
            _ => self.look_closer(controller, claim, identity)?,
        };
        let entry = DriveEntry::Pci(controller.pci.to_string());
        Ok(Chosen { entry, socket: controller.numa_node, identity, claim, foreign, caution })
    }

    /// Fails unless simplyblock could use each namespace, as it is or once it is formatted.
    fn require_fit(&self, controller: &Controller, will_format: bool) -> anyhow::Result<()> {
        // A copy of sysfs may leave all namespaces out.
        let shows_some = self.survey.controllers.iter().any(|it| !it.namespaces.is_empty());
        let lacks_them = controller.name.is_some() && controller.namespaces.is_empty();
        ensure!(!(lacks_them && (shows_some || self.host.is_live())), "it has no namespace");
        for Namespace { name, .. } in &controller.namespaces {
            let unfit = self.disk_of(name)?.unfitness(self.host)?;
            if let Some(unfit) = unfit.filter(|it| !(will_format && it.is_cured_by_format())) {
                bail!("{name}: {unfit}");
            }
        }
        Ok(())
    }

    /// Only the kernel's driver shows what a new drive is, and what it holds.
    fn look_closer(
        &self,
        controller: &Controller,
        claim: Claim,
        identity: RecordedDrive,
    ) -> anyhow::Result<RecordedDrive> {
        if !controller.namespaces.is_empty() {
            return Ok(identity);
        }
        if let Some(driver) =
            controller.driver.as_ref().filter(|_| !controller.is_bound_to_kernel())
        {
            ensure!(
                !identity.chosen_as.is_empty()
                    || self.is_in_place(controller)
                    || claim == Claim::Added,
                "someone bound it to {driver}; to use it anyway, name it in --pci-allowed"
            );
        }
        let seen = match self.may_lend {
            true => self.drives.inspect(controller.pci, claim)?,
            false if controller.is_bound_to_kernel() => controller.clone(),
            false => return Ok(identity),
        };
        // A copy of sysfs may leave them out.
        ensure!(!seen.namespaces.is_empty() || !self.host.is_live(), "it has no namespace");
        Ok(RecordedDrive { chosen_as: identity.chosen_as, ..self.identify(&seen) })
    }

    fn is_ours(&self, controller: &Controller) -> bool {
        self.owner(controller).is_a_slot()
    }

    /// Whose it is, as this deployment sees it. Another owner's config makes no drive ours.
    fn owner(&self, controller: &Controller) -> Owner {
        let serial = self.identify(controller).serial;
        if !self.history.has_used(&controller.pci.to_string(), serial.as_deref()) {
            return Owner::Nobody;
        }
        let configured = self.earlier.map(Stored::placements).unwrap_or_default();
        let all = &self.survey.controllers;
        let mut facts = self.drives.facts_among(controller, all, configured, Vec::new());
        facts.drive.serial.clone_from(&serial);
        match facts.owner() {
            // An lblk config and the history go by the serial alone.
            Owner::Nobody if !facts.has_namesake() => {
                let in_config = self.earlier.zip(serial).is_some_and(|(it, id)| it.has_serial(&id));
                Owner::by_serial(in_config, true)
            }
            owner => owner,
        }
    }

    /// Whether the earlier config, whoever's it is, has this drive at this address.
    fn is_in_place(&self, controller: &Controller) -> bool {
        let (address, serial) =
            (controller.pci.to_string(), self.drives.identity(controller).serial);
        self.earlier.is_some_and(|stored| {
            stored.has_drive(&address, serial.as_deref())
                && self.survey.moved(stored, &address).is_none()
        })
    }

    /// The addresses behind each name, if the strongest filter is a list of names.
    pub fn named_controllers(&self, filters: &Filters) -> BTreeMap<String, Vec<String>> {
        let today = |address: &str| self.address_today(address);
        if !filters.pci_allowed.is_empty() || filters.filters_by_kind() {
            return self.resolve(filters, |it| &it.pci_allowed, |it| Some(it.to_owned()), today);
        }
        let owner_of = |name: &str| {
            let has_it = |it: &&Controller| it.namespaces.iter().any(|it| it.name == name);
            // The kernel gives the name of a drive that has left to any other.
            let owner = self.survey.controllers.iter().find(has_it);
            owner.filter(|_| !self.amendments.has_spent(name)).map(|it| it.pci.to_string())
        };
        self.resolve(filters, |filters| &filters.nvme_devices, owner_of, today)
    }

    /// Where the drive is that the earlier config has at `address`, or else what has replaced it.
    fn address_today(&self, address: &str) -> Option<String> {
        let stored = self.earlier?;
        if let Some(moved) = self.survey.moved(stored, address) {
            return Some(moved.pci.to_string());
        }
        let is_another_of_ours = |it: &Controller| !self.is_in_place(it) && self.is_ours(it);
        (!self.survey.controller(address).is_some_and(is_another_of_ours))
            .then(|| address.to_owned())
    }

    /// Warnings of filters that have no effect.
    fn unheeded(&self, filters: &Filters) -> Vec<String> {
        let given = [
            (!filters.pci_allowed.is_empty(), "--pci-allowed"),
            (filters.filters_by_kind(), "--device-model or --size-range"),
            (!filters.nvme_devices.is_empty(), "--nvme-devices"),
        ];
        let given = Vec::from_iter(given.iter().filter(|(given, _)| *given).map(|(_, flag)| flag));
        let overruled =
            given.iter().skip(1).map(|it| format!("{it} is ignored beside {}", given[0]));
        let present =
            BTreeSet::from_iter(self.survey.controllers.iter().map(|it| it.pci.to_string()));
        let absent = filters.pci_blocked.difference(&present);
        overruled
            .chain(absent.map(|it| format!("--pci-blocked: this host has no NVMe drive {it}")))
            .collect()
    }
}

/// Why a drive does not pass `--device-model` and `--size-range`.
pub fn kind_mismatch(filters: &Filters, identity: &RecordedDrive) -> Option<String> {
    if filters.device_model.is_some() && filters.device_model != identity.model {
        return Some(format!(
            "its model is {}",
            identity.model.as_deref().unwrap_or("unknown").escape_debug()
        ));
    }
    match (filters.size_range?, identity.size) {
        (_, None) => Some("its size is unknown".into()),
        (range, Some(size)) if range.contains(size) => None,
        (_, Some(size)) => Some(format!("its size, {size} bytes, is outside --size-range")),
    }
}
