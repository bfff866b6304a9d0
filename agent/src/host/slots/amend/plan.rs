//! Works out the edits for a change, and refuses what the guard or an owner forbids.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow, bail, ensure};
use probes::block::{BlockDevice, Kind};
use probes::nvme::Controller;

use super::lookup::OnHost;
use super::{DriveChange, Edit, Leaver, Request};
use crate::host::drives::{Caller, Change, Claim, Reach};
use crate::host::slots::owners::{KnownDrive, Owners};
use crate::host::slots::plan::DriveEntry;
use crate::host::slots::select::{Chosen, Selector};
use crate::host::slots::stamp::{ConfigStamp, RecordedDrive};
use crate::host::slots::store::Stored;

const PERSON: Caller<'static> = Caller { reach: &Reach::Everything, cluster: None };

pub struct Planner<'a> {
    pub request: &'a Request,
    pub stored: &'a Stored,
    pub record: &'a ConfigStamp,
    pub selector: Selector<'a>,
    pub owners: &'a Owners,
}

impl Planner<'_> {
    pub fn plan(&self) -> anyhow::Result<Vec<Edit>> {
        match &self.request.change {
            DriveChange::Add { slot, drive } => self.add(*slot, self.on_host(drive)?),
            DriveChange::Replace { old, new } => self.replace(old, self.on_host(new)?),
            DriveChange::Remove { drive } => match self.in_config(drive)? {
                Some((slot, old)) => Ok(vec![self.edit(slot, Some(self.let_go(old)?), None)]),
                None if self.was_removed(drive) => Ok(Vec::new()),
                None => Err(in_no_slot(drive)),
            },
            DriveChange::FollowMoves => self.moves(),
        }
    }

    fn add(&self, slot: usize, new: OnHost<'_>) -> anyhow::Result<Vec<Edit>> {
        let count = self.stored.config.slots.len();
        ensure!(slot < count, "there is no slot {slot}: the last is {}", count - 1);
        let known = self.known(new);
        if self.stored.drives_of(slot).iter().any(|it| it.is_exactly(&known)) {
            return Ok(Vec::new());
        }
        self.with_room(self.edit(slot, None, Some(self.take(slot, new)?)))
    }

    fn replace(&self, typed: &str, new: OnHost<'_>) -> anyhow::Result<Vec<Edit>> {
        let known = self.known(new);
        let Some((slot, old)) = self.in_config(typed)? else {
            let is_done = self.was_removed(typed)
                && self.record.amendments.has_added(&known)
                && self.stored.listing_of(&known).is_some();
            return if is_done { Ok(Vec::new()) } else { Err(in_no_slot(typed)) };
        };
        if old.is_exactly(&known) {
            ensure!(
                old.has_serial_of(&known),
                "cannot tell whether another drive is at {} now, since its serial is hidden or \
                 was never recorded: `spdk-agent devices unbind` shows it",
                old.id
            );
            return Ok(Vec::new());
        }
        let old = self.let_go(old)?;
        self.with_room(self.edit(slot, Some(old), Some(self.take(slot, new)?)))
    }

    /// The drives that the host shows at another address than the config does.
    fn moves(&self) -> anyhow::Result<Vec<Edit>> {
        let mut edits = Vec::new();
        for (slot, drive) in self.stored.listed_drives() {
            let Some(now) = self.new_place_of(&drive)? else { continue };
            let identity = self.stored.identity(&drive.id).cloned().unwrap_or_default();
            let old = Leaver { drive, block_name: None, is_present: true };
            edits.push(self.edit(slot, Some(old), Some(ours(now, identity))));
        }
        Ok(edits)
    }

    /// A drive that has moved may have left its address to the new one.
    fn with_room(&self, edit: Edit) -> anyhow::Result<Vec<Edit>> {
        let takes_place_of = |other: &Edit| {
            let both = edit.new.as_ref().zip(other.old.as_ref());
            both.is_some_and(|(new, old)| new.known().is_in_place_of(&old.drive))
        };
        let mut edits = self.moves().unwrap_or_default();
        let leaver = edit.old.as_ref().map(|old| &old.drive);
        edits.retain(|other| other.old.as_ref().map(|old| &old.drive) != leaver);
        if !edits.iter().any(takes_place_of) {
            edits.clear();
        }
        edits.insert(0, edit);
        Ok(edits)
    }

    fn edit(&self, slot: usize, old: Option<Leaver>, new: Option<Chosen>) -> Edit {
        Edit { slot, old, new, owner: self.owners.of_slot(slot).cloned() }
    }

    /// That the host has mounted it is no obstacle, but one more reason.
    fn let_go(&self, drive: KnownDrive) -> anyhow::Result<Leaver> {
        let (found, usage) = (self.whereabouts(&drive), &self.selector.usage);
        for found in &found {
            let user = match found {
                OnHost::Nvme(it) if it.is_bound_to_spdk() => usage.of_controller(it),
                OnHost::Nvme(_) => Ok(None),
                OnHost::Block(it) => usage.process_on(&it.name),
            };
            if let Some(user) = user.with_context(|| format!("cannot tell who uses {drive}"))? {
                bail!("{drive} is in use: {user}. First shut this slot's storage node down");
            }
        }
        let is_present = !found.is_empty();
        if let Some(address) = self.nameless_controller().filter(|_| !is_present) {
            ensure!(
                self.request.is_migrated,
                "cannot tell whether {drive} is gone or now at {address}, whose serial is hidden: \
                 `spdk-agent devices unbind` shows it. Or have the control plane move its data \
                 (`sbctl storage-node remove-device`, then `set-failed-device`), and give --migrated"
            );
        }
        let change = Change::Destroy { force: !is_present || self.request.is_migrated };
        self.owners.permit(&drive, PERSON, change).with_context(|| {
            format!(
                "{drive} is still there, and may hold volumes. Have the control plane move them \
                 (`sbctl storage-node remove-device`, then `set-failed-device`), and give --migrated"
            )
        })?;
        let entry = self.stored.config.block_entries().find(|entry| entry.serial == drive.id);
        Ok(Leaver { block_name: entry.map(|entry| entry.name.clone()), drive, is_present })
    }

    fn take(&self, slot: usize, drive: OnHost<'_>) -> anyhow::Result<Chosen> {
        let known = self.known(drive);
        let take = || {
            self.require_unclaimed(slot, &known)?;
            let mut chosen = match drive {
                OnHost::Nvme(controller) => self.take_nvme(slot, controller, &known)?,
                OnHost::Block(device) => self.take_block(device)?,
            };
            // Its serial may have been hidden until now.
            self.require_unclaimed(slot, &chosen.known())?;
            chosen.identity.chosen_as.clear();
            anyhow::Ok(chosen)
        };
        take().with_context(|| format!("cannot use {known}"))
    }

    fn require_unclaimed(&self, slot: usize, drive: &KnownDrive) -> anyhow::Result<()> {
        if let Some((slot, listed)) = self.stored.listing_of(drive) {
            ensure!(
                listed.is_in_place_of(drive),
                "slot {slot} has it at {}. If it has moved, run `spdk-agent slots follow-moves`",
                listed.id
            );
            bail!("it is in slot {slot}");
        }
        let own = self.owners.of_slot(slot);
        if self
            .owners
            .holdings
            .iter()
            .any(|it| Some(it) != own && it.drives.iter().any(|held| held.may_be(drive)))
        {
            self.owners.permit(drive, PERSON, Change::Start)?;
        }
        Ok(())
    }

    fn take_nvme(
        &self,
        slot: usize,
        controller: &Controller,
        known: &KnownDrive,
    ) -> anyhow::Result<Chosen> {
        if let Some(blocked) = self.selector.blocked(&self.record.inputs.filters, controller) {
            bail!(blocked);
        }
        let chosen_as = BTreeSet::from([known.id.clone()]);
        let identity = RecordedDrive { chosen_as, ..self.selector.identify(controller) };
        // A restart has brought it, past the guard, and the slot's SPDK may be using it.
        let held = self.owners.of_slot(slot).into_iter().flat_map(|owner| &owner.drives);
        match held.into_iter().any(|it| it.has_serial_of(known)) {
            true => Ok(ours(controller, identity)),
            false => self.selector.vet_nvme(controller, identity),
        }
    }

    fn take_block(&self, device: &BlockDevice) -> anyhow::Result<Chosen> {
        let filters = &self.record.inputs.filters;
        ensure!(!self.selector.is_excluded(filters, device), "it is in --blk-names-exclude");
        let entries = || self.stored.config.block_entries();
        if let Some(other) = entries().find(|it| {
            Some(&it.serial) == device.parent_serial.as_ref()
                || it.parent_serial.as_ref() == Some(&device.serial)
        }) {
            bail!("it overlaps {:?}, which is in a slot", other.serial);
        }
        ensure!(
            device.kind != Kind::Part || entries().any(|it| it.journal == Some(true)),
            "a config of whole disks takes no partition, since it has no journal for one"
        );
        self.selector.vet_block(device, BTreeSet::from([device.serial.clone()]))
    }
}

fn ours(controller: &Controller, identity: RecordedDrive) -> Chosen {
    Chosen {
        entry: DriveEntry::Pci(controller.pci.to_string()),
        socket: controller.numa_node,
        identity,
        claim: Claim::Ours,
        foreign: Vec::new(),
        caution: None,
    }
}

fn in_no_slot(typed: &str) -> anyhow::Error {
    anyhow!("no slot has a drive {typed:?}: see `spdk-agent slots`")
}
