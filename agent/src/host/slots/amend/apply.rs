//! Makes a config of the edits, and stores it together with the owners.

use anyhow::{Context, bail, ensure};

use super::Edit;
use crate::host::slots::config::{BlockEntry, Slot};
use crate::host::slots::layout::Topology;
use crate::host::slots::owners::{OwnerFile, Owners};
use crate::host::slots::plan::DriveEntry;
use crate::host::slots::stamp::ConfigStamp;
use crate::host::slots::store::{Snapshot, Store, Stored};
use crate::host::slots::survey::Survey;
use crate::host::slots::validate::{MIN_BLOCK_DEVICES, check_shape};

/// `before` with the edits made, if the host fits the drives that they bring.
pub fn amended(before: &Stored, edits: &[Edit], survey: &Survey) -> anyhow::Result<Stored> {
    let mut config = before.config.clone();
    for edit in edits {
        let (was, slot) = (&before.config.slots[edit.slot], &mut config.slots[edit.slot]);
        edit_list(edit, was, slot)?;
        if slot.drives().count() != was.drives().count()
            || slot.storage_bytes() != was.storage_bytes()
        {
            resize(slot, edit.owner.is_some(), &survey.topology());
        }
    }
    check_shape(&config)?;
    let record = before.record.clone().map(|it| edit_record(it, edits).placed_as(&config));
    let after = Stored { config, record };

    for (edit, new) in edits.iter().filter_map(|edit| Some((edit, edit.new.as_ref()?.known()))) {
        let listings = after.config.drives().filter(|it| it.eq_ignore_ascii_case(&new.id));
        if let Some((slot, other)) = before.listed_drives().find(|it| it.1.is_in_place_of(&new))
            && listings.count() > 1
        {
            bail!(
                "{new} is in the place of slot {slot}'s {other}, which is gone: first run \
                 `spdk-agent slots replace-drive` or `remove-drive` for that"
            );
        }
        let report = survey.drives(&after).into_iter().find(|it| it.id == new.id);
        if let Some(problem) = report.and_then(|it| it.problem).filter(|_| !edit.is_move()) {
            bail!("after the change, {problem}");
        }
    }
    match survey.ports_of_one_drive(&after.config) {
        Some(ports) if survey.ports_of_one_drive(&before.config).is_none() => bail!(ports),
        _ => Ok(after),
    }
}

/// A replacement takes the old drive's place in the list, which it had in `was`.
fn edit_list(edit: &Edit, was: &Slot, slot: &mut Slot) -> anyhow::Result<()> {
    let count = was.drives().count();
    let old = edit.old.as_ref().and_then(|old| was.drives().position(|it| it == old.drive.id));
    let place = old.map_or(count..count, |index| index..index + 1);
    let new = edit.new.as_ref().map(|new| &new.entry);
    let least = match slot.lblk_devices.as_mut().filter(|entries| !entries.is_empty()) {
        Some(entries) => {
            let journal = old.and_then(|index| entries[index].journal);
            ensure!(
                new.is_some() || journal != Some(true),
                "it is slot {}'s journal: use `spdk-agent slots replace-drive`",
                edit.slot
            );
            let new = new.and_then(DriveEntry::block);
            entries.splice(place, new.map(|it| BlockEntry { journal, ..it.clone() }));
            MIN_BLOCK_DEVICES
        }
        None => {
            slot.ssd_pcis.splice(place, new.map(|it| it.id().to_owned()));
            1
        }
    };
    ensure!(
        slot.drives().count() >= least,
        "slot {} cannot have fewer drives than {least}: use `spdk-agent slots replace-drive`",
        edit.slot
    );
    Ok(())
}

/// A storage node restarts with the roles and hugepages that it was added with, so those stay.
fn resize(slot: &mut Slot, is_owned: bool, topology: &Topology) {
    let mut resized = slot.clone();
    resized.lay_out(topology, slot.isolated.clone());
    resized.size_memory();
    if is_owned {
        (slot.number_of_alcemls, slot.sys_memory) = (resized.number_of_alcemls, resized.sys_memory);
    } else {
        *slot = resized;
    }
}

/// All leave before any comes, since two drives may have swapped places.
fn edit_record(mut record: ConfigStamp, edits: &[Edit]) -> ConfigStamp {
    for (edit, old) in edits.iter().filter_map(|edit| Some((edit, &edit.old.as_ref()?.drive))) {
        let recorded = record.drives.remove(&old.id).unwrap_or_default();
        if !edit.is_move() {
            record.amendments.remove(old, recorded.chosen_as);
        }
    }
    for (edit, new) in edits.iter().filter_map(|edit| Some((edit, edit.new.as_ref()?))) {
        record.drives.insert(new.entry.id().to_owned(), new.identity.clone());
        if !edit.is_move() {
            record.amendments.add(&new.known());
        }
    }
    record
}

/// A slot is its owner's by its drives. So the owner gets the new ones before the config does,
/// and loses the old ones after it: no crash in between leaves the slot free.
pub fn commit(
    store: &Store,
    file: &OwnerFile,
    (basis, known_owners): (&Snapshot, &Owners),
    amended: &Stored,
    edits: &[Edit],
) -> anyhow::Result<()> {
    let lock = |owners: &Owners| {
        let locked = store.lock()?;
        let ports = |it: &Owners| Vec::from_iter(it.holdings.iter().map(|it| it.rpc_port));
        ensure!(
            locked.snapshot == *basis && ports(owners) == ports(known_owners),
            "the slots have changed meanwhile: try again"
        );
        Ok(locked)
    };
    file.update(|owners| {
        lock(owners)?;
        edit_holdings(owners, edits, false);
        Ok(())
    })?;
    file.update(|owners| {
        let locked = lock(owners)?;
        // By the copy, `configure --force` knows that the old drive may hold our volumes.
        locked.keep_copies().context("cannot keep the earlier config")?;
        locked.write(amended)?;
        edit_holdings(owners, edits, true);
        Ok(())
    })
}

fn edit_holdings(owners: &mut Owners, edits: &[Edit], drops_old: bool) {
    for holding in &mut owners.holdings {
        let is_its = |edit: &&Edit| {
            let owner = edit.owner.as_ref();
            owner.is_some_and(|it| {
                (&it.cluster, it.rpc_port) == (&holding.cluster, holding.rpc_port)
            })
        };
        let own = Vec::from_iter(edits.iter().filter(is_its));
        for old in own.iter().filter_map(|edit| edit.old.as_ref()).filter(|_| drops_old) {
            holding.drives.retain(|it| !it.may_be(&old.drive));
        }
        for new in own.iter().filter_map(|edit| Some(edit.new.as_ref()?.known())) {
            if !holding.drives.contains(&new) {
                holding.drives.push(new);
            }
        }
    }
}
