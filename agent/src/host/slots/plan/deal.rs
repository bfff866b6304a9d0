//! Deals drives out to slots. One that has been in a slot stays there.

use super::{DriveEntry, Near, Past};
use crate::host::slots::config::Socket;
use crate::host::slots::placements::SlotKey;
use crate::host::slots::validate::MIN_BLOCK_DEVICES;

type SlotDrives<'a> = Vec<&'a Near<DriveEntry>>;

/// The drives of each of `slots`.
pub fn deal<'a>(
    slots: &[SlotKey],
    drives: &'a [Near<DriveEntry>],
    past: &Past,
) -> Vec<SlotDrives<'a>> {
    let place = |drive: &Near<DriveEntry>| past.places.get(drive.0.id());
    let mut dealt = Vec::from_iter(slots.iter().map(|slot| {
        let own = drives.iter().filter(|drive| place(drive).is_some_and(|it| it.slot == *slot));
        let mut own = Vec::from_iter(own);
        own.sort_by_key(|drive| place(drive).map(|it| it.index));
        own
    }));
    let kept = Vec::from_iter(dealt.iter().map(Vec::len));

    // With nothing kept, this goes round the slots as simplyblock's tool does.
    let sockets = slots.iter().filter(|slot| slot.position == 0).map(|slot| Some(slot.socket));
    for near in [None].into_iter().chain(sockets) {
        let mut counts = kept.clone();
        for drive in drives.iter().filter(|drive| drive.1 == near && place(drive).is_none()) {
            let suited = (0..slots.len()).filter(|at| suits(near, slots[*at]));
            if let Some(emptiest) = suited.min_by_key(|at| counts[*at]) {
                counts[emptiest] += 1;
                dealt[emptiest].push(drive);
            }
        }
    }

    let is_lblk = drives.iter().any(|(entry, _)| entry.block().is_some());
    let least = if is_lblk { MIN_BLOCK_DEVICES } else { 1 };
    for (number, slot) in slots.iter().enumerate() {
        let is_added = !past.slots.is_empty() && !past.slots.contains(slot);
        if is_added && dealt[number].len() < least {
            share_with(number, *slot, &mut dealt);
        }
    }
    dealt
}

/// A slot that is added, and for which no drive is spare, can only get other slots' drives.
fn share_with(number: usize, slot: SlotKey, dealt: &mut [SlotDrives<'_>]) {
    loop {
        let offers = dealt.iter().enumerate().filter_map(|(giver, drives)| {
            let drive = drives.iter().rposition(|(_, near)| suits(*near, slot))?;
            (drives.len() > dealt[number].len() + 1).then_some((drives.len(), giver, drive))
        });
        let Some((_, giver, drive)) = offers.max() else { return };
        let drive = dealt[giver].remove(drive);
        dealt[number].insert(0, drive);
    }
}

fn suits(near: Option<Socket>, slot: SlotKey) -> bool {
    near.is_none_or(|socket| socket == slot.socket)
}
