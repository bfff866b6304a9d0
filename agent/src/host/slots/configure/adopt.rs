//! Whether a file that simplyblock's own tool wrote can stay as it is.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};

use super::Run;
use super::activity::Activity;
use crate::host::slots::config::Config;
use crate::host::slots::select::{Selector, kind_mismatch, names_of};
use crate::host::slots::stamp::{ConfigStamp, Inputs, RecordedDrive};
use crate::host::slots::store::Stored;
use crate::host::slots::survey::Survey;

impl Run<'_> {
    /// The record for `stored`, if it fits the settings and the host.
    ///
    /// CPUs and memory are not compared with a new plan's: the control plane may have changed them.
    pub(super) fn adoptable(
        &self,
        stored: &Stored,
        inputs: &Inputs,
        activity: &Activity,
    ) -> anyhow::Result<ConfigStamp> {
        let host = &self.request.settings.host;
        check_slots(&stored.config, inputs)?;
        let survey = Survey::for_config(host, &stored.config)?;
        if let Some(problem) = survey.problems(stored).into_iter().next() {
            bail!(problem.message);
        }
        let selector = Selector { may_lend: false, ..self.selector(&survey, Some(stored))? };
        let drives = check_drives(&selector, &stored.config, inputs)?;

        let selection = selector.select(inputs);
        let is_left_out = |id: &&str| !drives.contains_key(*id);
        let named = selection.chosen.iter().filter(|it| !it.identity.chosen_as.is_empty());
        if let Some(drive) = named.map(|it| it.entry.id()).find(is_left_out) {
            bail!("it lacks drive {drive}");
        }
        // A running SPDK has its drives in use, as it should.
        if *activity == Activity::Idle {
            selector.require_unused(&stored.config)?;
        }
        match selector.foreign_data(&stored.config) {
            Ok(foreign) if foreign.is_empty() => {}
            Ok(foreign) => self.console.warn(&format!(
                "the config's drives count as ours, and may be wiped, although they have {}",
                foreign.join(", ")
            )),
            Err(error) => {
                self.console.warn(&format!("cannot check the config's drives: {error:#}"))
            }
        }
        Ok(ConfigStamp::new(self.owner(), inputs, drives).placed_as(&stored.config))
    }
}

fn check_slots(config: &Config, inputs: &Inputs) -> anyhow::Result<()> {
    let sockets = Vec::from_iter(config.slots.iter().map(|slot| slot.socket));
    ensure!(inputs.slot_sockets().eq(sockets.clone()), "its slots are on the sockets {sockets:?}");
    for (number, slot) in config.slots.iter().enumerate() {
        ensure!(slot.tenant.as_ref() == inputs.tenant_of(number), "it has other tenants");
        ensure!(slot.max_lvol == inputs.max_lvol, "its max_lvol is {}", slot.max_lvol);
        ensure!(slot.max_size == inputs.max_size, "its max_size is {}", slot.max_size);
        ensure!(slot.ssd_pcis.is_empty() == inputs.filters.lblk, "it is for the other device mode");
        ensure!(slot.distribution.lvol_poller_core.is_some(), "it has no lvol_poller_core");
    }
    Ok(())
}

/// The identity of each drive, if no filter rules it out. What cannot be seen rules nothing out.
fn check_drives(
    selector: &Selector<'_>,
    config: &Config,
    inputs: &Inputs,
) -> anyhow::Result<BTreeMap<String, RecordedDrive>> {
    let (survey, filters) = (selector.survey, &inputs.filters);
    let mut drives = BTreeMap::new();

    let named = selector.named_controllers(filters);
    for (address, controller) in config.drives().filter_map(|it| Some((it, survey.controller(it)?)))
    {
        let id = controller.pci.to_string();
        let identity =
            RecordedDrive { chosen_as: names_of(&named, &id), ..selector.identify(controller) };
        let passes = match named.is_empty() {
            true => kind_mismatch(filters, &identity).is_none(),
            false => !identity.chosen_as.is_empty(),
        };
        let is_opaque = controller.namespaces.is_empty() && filters.pci_allowed.is_empty();
        ensure!(
            (passes || is_opaque) && !filters.pci_blocked.contains(&id),
            "the filters rule out its drive {address}"
        );
        drives.insert(address.to_owned(), identity);
    }

    let named = selector.named_block_devices(filters);
    for (entry, device) in
        config.block_entries().filter_map(|it| Some((it, survey.block_device(it)?)))
    {
        let mut chosen_as = names_of(&named, &device.serial);
        // simplyblock's split gives both parts new ids, and leaves the old name with none.
        if chosen_as.is_empty() && device.partuuid.is_some() {
            let gone = named.iter().filter(|(_, serials)| serials.is_empty());
            chosen_as.extend(gone.map(|(name, _)| name.clone()));
        }
        ensure!(
            (named.is_empty() || !chosen_as.is_empty()) && !selector.is_excluded(filters, device),
            "the filters rule out its drive {}",
            entry.serial
        );
        let (serial, size) = (Some(entry.serial.clone()), Some(device.size));
        drives.insert(entry.serial.clone(), RecordedDrive { serial, model: None, size, chosen_as });
    }
    Ok(drives)
}
