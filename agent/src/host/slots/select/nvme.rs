//! Chooses NVMe controllers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use probes::nvme::Controller;

use super::{Chosen, Selection, Selector, names_of, off_socket, require_idle};
use crate::devices::Claim;
use crate::slots::plan::Entry;
use crate::slots::record::{Filters, Identity, Inputs};

impl Selector<'_> {
    pub(super) fn select_nvme(&self, inputs: &Inputs) -> Selection {
        let filters = &inputs.filters;
        let mut selection = Selection { warnings: self.unheeded(filters), ..Selection::default() };
        let named = self.named_controllers(filters);
        for (name, addresses) in &named {
            if !addresses.iter().any(|address| self.survey.controller(address).is_some()) {
                selection.refusals.push(format!("this host has no NVMe drive {name}"));
            }
        }
        for controller in &self.survey.controllers {
            let address = controller.pci.to_string();
            let chosen_as = names_of(&named, &address);
            let identity = Identity { chosen_as, ..self.identify(controller) };
            let is_named = !identity.chosen_as.is_empty();
            let label = match &identity.serial {
                Some(serial) => format!("{address} ({serial})"),
                None => address.clone(),
            };
            let mismatch = match named.is_empty() {
                true => kind_mismatch(filters, &identity),
                false => (!is_named).then(|| "it is not among the drives named".into()),
            };
            let blocked = filters.pci_blocked.contains(&address);
            let blocked = blocked.then(|| "it is in --pci-blocked".into());
            match blocked.or(mismatch).or(off_socket(inputs, controller.numa_node)) {
                Some(reason) => selection.skip(label, reason),
                None => selection.note(label, is_named, self.vet_nvme(controller, identity)),
            }
        }
        selection
    }

    /// What the kernel tells of it, or else what it told when the drive was last planned.
    pub fn identify(&self, controller: &Controller) -> Identity {
        let earlier = self.earlier.filter(|_| self.is_in_place(controller));
        let recorded = earlier.and_then(|stored| stored.identity(&controller.pci.to_string()));
        let recorded = recorded.cloned().unwrap_or_default();
        Identity {
            serial: controller.serial.clone().or(recorded.serial),
            model: controller.model.clone().or(recorded.model),
            size: controller.size().or(recorded.size),
            chosen_as: recorded.chosen_as,
        }
    }

    /// Whether a slot may have `controller`. A name in `identity` says that it was asked for.
    pub fn vet_nvme(&self, controller: &Controller, identity: Identity) -> anyhow::Result<Chosen> {
        ensure!(!controller.pci.is_behind_vmd(), "it is behind Intel VMD");
        require_idle(self.usage.of_controller(controller))?;
        let is_named = !identity.chosen_as.is_empty();
        let claim = self.claim(self.is_ours(controller), is_named);
        let foreign = self.admit(controller.namespaces.iter().map(|it| &it.name), claim)?;
        let identity = match claim {
            Claim::Ours => identity,
            _ => self.look_closer(controller, claim, identity)?,
        };
        let entry = Entry::Pci(controller.pci.to_string());
        Ok(Chosen { entry, socket: controller.numa_node, identity, claim, foreign })
    }

    /// Only the kernel's driver shows what a new drive is, and what it holds.
    fn look_closer(
        &self,
        controller: &Controller,
        claim: Claim,
        identity: Identity,
    ) -> anyhow::Result<Identity> {
        if !controller.namespaces.is_empty() {
            return Ok(identity);
        }
        if let Some(driver) =
            controller.driver.as_ref().filter(|_| !controller.is_bound_to_kernel())
        {
            ensure!(
                !identity.chosen_as.is_empty() || self.is_in_place(controller),
                "someone bound it to {driver}; to use it anyway, name it in --pci-allowed"
            );
        }
        let seen = match &self.inspector {
            Some(drives) => drives.inspect(controller.pci, claim)?,
            None if controller.is_bound_to_kernel() => controller.clone(),
            None => return Ok(identity),
        };
        // A copy of sysfs may leave them out.
        ensure!(!seen.namespaces.is_empty() || !self.host.is_live(), "it has no namespace");
        Ok(Identity { chosen_as: identity.chosen_as, ..self.identify(&seen) })
    }

    fn is_ours(&self, controller: &Controller) -> bool {
        let serial = self.identify(controller).serial;
        let has_moved =
            self.earlier.zip(serial.as_deref()).is_some_and(|(it, id)| it.has_serial(id));
        (self.is_in_place(controller) || has_moved)
            && self.history.has_used(&controller.pci.to_string(), serial.as_deref())
    }

    /// Whether the earlier config, whoever's it is, has this drive at this address.
    fn is_in_place(&self, controller: &Controller) -> bool {
        let (address, serial) = (controller.pci.to_string(), controller.serial.as_deref());
        self.earlier.is_some_and(|stored| stored.has_drive(&address, serial))
    }

    /// The addresses behind each name, if the strongest filter is a list of names.
    pub fn named_controllers(&self, filters: &Filters) -> BTreeMap<String, Vec<String>> {
        if !filters.pci_allowed.is_empty() || filters.filters_by_kind() {
            return filters.pci_allowed.iter().map(|it| (it.clone(), vec![it.clone()])).collect();
        }
        let owner_of = |name: &str| {
            let has_it = |it: &&Controller| it.namespaces.iter().any(|it| it.name == name);
            self.survey.controllers.iter().find(has_it).map(|it| it.pci.to_string())
        };
        self.resolve(filters, |filters| &filters.nvme_devices, owner_of)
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
pub fn kind_mismatch(filters: &Filters, identity: &Identity) -> Option<String> {
    if filters.device_model.is_some() && filters.device_model != identity.model {
        return Some(format!("its model is {}", identity.model.as_deref().unwrap_or("unknown")));
    }
    match (filters.size_range?, identity.size) {
        (_, None) => Some("its size is unknown".into()),
        (range, Some(size)) if range.contains(size) => None,
        (_, Some(size)) => Some(format!("its size, {size} bytes, is outside --size-range")),
    }
}
