//! Chooses disks and partitions, for lblk mode.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use probes::block::{self, BlockDevice, Kind};

use super::{Chosen, Findings, Selection, Selector, names_of, require_idle};
use crate::host::drives::Owner;
use crate::host::slots::config::{BlockEntry, Socket};
use crate::host::slots::owners::KnownDrive;
use crate::host::slots::plan::DriveEntry;
use crate::host::slots::stamp::{Filters, Inputs, RecordedDrive};
use crate::host::slots::survey::Survey;

impl Selector<'_> {
    pub(super) fn select_block(&self, inputs: &Inputs) -> Selection {
        let (filters, devices) = (&inputs.filters, &self.survey.block_devices);
        let mut selection = Selection::default();
        let named = self.named_block_devices(filters);
        self.check_names(filters, &named, &mut selection);
        for device in devices {
            let chosen_as = names_of(&named, &device.serial);
            let is_named = !chosen_as.is_empty();
            let known = KnownDrive::new(&device.serial, Some(device.serial.clone()));
            let is_wanted = is_named || self.amendments.has_added(&known);
            if !is_wanted && (device.is_virtual() || device.kind == Kind::Part) {
                continue;
            }
            let label = format!("{} ({})", device.name, device.serial.escape_debug());
            let unwanted = if self.is_excluded(filters, device) {
                Some("it is in --blk-names-exclude".into())
            } else {
                let is_unnamed = !named.is_empty() && !is_wanted;
                (self.objection(&known, &chosen_as))
                    .or(is_unnamed.then(|| "it is not among the drives named".into()))
            };
            let serial = &device.serial;
            let off_socket = || self.off_socket(inputs, socket_of(device), serial, Some(serial));
            if let Some(reason) = unwanted.or_else(off_socket) {
                selection.skip(label, reason);
                continue;
            }
            let verdict = self.require_one_path(&selection, device);
            let verdict = verdict.and_then(|()| self.vet_block(device, chosen_as));
            selection.note(label, is_named && !self.skips_named, verdict);
        }
        selection.check_identities(self.survey);
        selection
    }

    /// Fails if `selection` has the disk of `device` by another path.
    fn require_one_path(&self, selection: &Selection, device: &BlockDevice) -> anyhow::Result<()> {
        let disks = block::disks(self.host)?;
        let disk_of = |name: &str| disks.iter().find(|it| it.volumes().any(|it| it.name == name));
        let Some(own) = disk_of(&device.name) else { bail!("it is gone") };
        let others = selection.chosen.iter().filter_map(|it| disk_of(&it.entry.block()?.name));
        for other in others.filter(|other| other.name != own.name) {
            ensure!(!own.is_same_drive(self.host, other)?, "it is another path to {}", other.name);
        }
        Ok(())
    }

    /// Whether a slot may have `device`, which was asked for by the names in `chosen_as`.
    pub fn vet_block(
        &self,
        device: &BlockDevice,
        chosen_as: BTreeSet<String>,
    ) -> anyhow::Result<Chosen> {
        ensure!(!device.is_virtual(), "it is a virtual device");
        require_idle(self.usage.of_block_device(&device.name))?;
        let disk = self.disk_of(&device.name)?;
        if let Some(unfit) = disk.unfitness(self.host)? {
            bail!("{unfit}");
        }
        ensure!(!device.ro, "it is read-only");
        ensure!(device.size > 0, "it is empty");
        let mut earlier = self.earlier.iter().flat_map(|stored| stored.config.block_entries());
        let earlier = earlier.find(|entry| entry.serial == device.serial);
        let was_ours = self.history.has_used_whole(&device.serial);
        let in_config = self.earlier.is_some_and(|it| it.has_serial(&device.serial));
        let (owner, is_named) = (Owner::by_serial(in_config, was_ours), !chosen_as.is_empty());
        if let Some(remoteness) = disk.remoteness(self.host)? {
            ensure!(owner.is_a_slot() || is_named, "{remoteness}; to use it anyway, name it");
        }
        let claim = owner.claim_to_take(is_named && self.force);
        let Findings { foreign, caution } = self.admit([&device.name], claim)?;
        let entry =
            BlockEntry { journal: earlier.and_then(|it| it.journal), ..block_entry(device) };
        Ok(Chosen {
            entry: DriveEntry::Block(Box::new(entry)),
            socket: socket_of(device),
            identity: RecordedDrive {
                serial: Some(device.serial.clone()),
                model: Some(device.model.clone()).filter(|model| !model.is_empty()),
                size: Some(device.size),
                chosen_as,
            },
            claim,
            foreign,
            caution,
        })
    }

    /// The serials behind each link or serial in the settings.
    pub fn named_block_devices(&self, filters: &Filters) -> BTreeMap<String, Vec<String>> {
        let devices = || self.survey.block_devices.iter();
        let by_link = |link: &str| Some(self.linked(link)?.serial.clone());
        let by_serial =
            |serial: &str| Some(devices().find(|it| it.serial == serial)?.serial.clone());
        let same = |serial: &str| Some(serial.to_owned());
        let mut named = self.resolve(filters, |filters| &filters.blk_names, by_link, same);
        named.extend(self.resolve(filters, |filters| &filters.blk_serials, by_serial, same));
        named
    }

    /// Excluding a partition must also keep its disk from being taken whole.
    pub fn is_excluded(&self, filters: &Filters, device: &BlockDevice) -> bool {
        let mut excluded = filters.blk_names_exclude.iter().filter_map(|link| self.linked(link));
        excluded.any(|it| it.name == device.name || it.parent_name.as_ref() == Some(&device.name))
    }

    /// The device that has this persistent link, given with or without its folder.
    pub fn linked(&self, link: &str) -> Option<&BlockDevice> {
        let is_it = |path: &String| path == link || path.ends_with(&format!("/{link}"));
        self.survey.block_devices.iter().find(|device| device.by_id_paths.iter().any(is_it))
    }

    fn check_names(
        &self,
        filters: &Filters,
        named: &BTreeMap<String, Vec<String>>,
        selection: &mut Selection,
    ) {
        let devices = || self.survey.block_devices.iter();
        let is_present = |serial: &String| devices().any(|device| device.serial == *serial);
        for name in named.keys().chain(&filters.blk_names_exclude) {
            let by_kernel_name = devices().find(|it| [&it.name, &it.device_path].contains(&name));
            let absent = format!("this host has no block device {name}");
            match (named.get(name), by_kernel_name) {
                (Some(serials), _) if !serials.is_empty() && serials.iter().all(is_present) => {}
                (_, Some(device)) => selection.refusals.push(format!(
                    "{name} is a kernel name, which a reboot may give to another device; use {}",
                    device
                        .by_id_paths
                        .first()
                        .unwrap_or(&format!("--blk-serials {}", device.serial.escape_debug()))
                )),
                (Some(_), None) => self.miss(selection, name, absent),
                (None, None) if self.linked(name).is_none() => {
                    selection.warnings.push(format!("--blk-names-exclude: {absent}"));
                }
                (None, None) => {}
            }
        }
    }
}

impl Selection {
    /// Each byte must belong to one entry, and each serial to one of the host's devices.
    fn check_identities(&mut self, survey: &Survey) {
        let entries = Vec::from_iter(self.chosen.iter().filter_map(|chosen| chosen.entry.block()));
        for entry in &entries {
            let BlockEntry { name, serial, parent_serial, .. } = entry;
            let ambiguity = survey.ambiguity(entry).filter(|it| !self.refusals.contains(it));
            self.refusals.extend(ambiguity);
            if let Some(disk) = entries.iter().find(|it| Some(&it.serial) == parent_serial.as_ref())
            {
                self.refusals.push(format!("name either {} or its partition {name}", disk.name));
            }
            if serial.starts_with("SYN-") {
                self.warnings.push(format!(
                    "{name} has no serial, so it is known by the host's name, its link and its size"
                ));
            }
        }
    }
}

pub fn block_entry(device: &BlockDevice) -> BlockEntry {
    BlockEntry {
        name: device.name.clone(),
        serial: device.serial.clone(),
        by_id: Some(device.by_id_path.clone()),
        size: device.size,
        numa: Some(device.numa_node),
        kind: (device.kind == Kind::Part).then(|| "part".into()),
        partuuid: device.partuuid.clone(),
        parent_serial: device.parent_serial.clone(),
        ..BlockEntry::default()
    }
}

fn socket_of(device: &BlockDevice) -> Option<Socket> {
    device.numa_node.try_into().ok()
}
