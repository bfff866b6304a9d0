//! In lblk mode on partitions, the journal is cut from the smallest one.

use anyhow::ensure;

use super::Run;
use super::apply::Step;
use crate::host::slots::config::BlockEntry;
use crate::host::slots::ownership::History;
use crate::host::slots::plan::DriveEntry;
use crate::host::slots::select::{Chosen, Selection};

const SMALLEST_JOURNAL: u64 = 2 << 30;
const ALIGNMENT: u64 = 1 << 20;
/// Stands for the data partition's name and ids, until it exists.
const NOT_YET: &str = "sb_data";

impl Run<'_> {
    /// The split that `selection` needs, if any. It then lists the two parts that will result.
    pub(super) fn plan_split(
        &self,
        history: &History,
        selection: &mut Selection,
        percent: u64,
    ) -> anyhow::Result<Option<Step>> {
        let entries = || selection.chosen.iter().filter_map(|it| Some((it, it.entry.block()?)));
        let partitions = entries().filter(|(_, entry)| entry.partuuid.is_some());
        let smallest = partitions.min_by_key(|(_, entry)| entry.size);
        let has_journal = entries().any(|(_, entry)| entry.journal == Some(true));
        let Some((chosen, whole)) = smallest.filter(|_| !has_journal) else { return Ok(None) };

        let total = entries().fold(0, |total, (_, entry)| entry.size.saturating_add(total));
        let bytes =
            (total.saturating_mul(percent) / 100).max(SMALLEST_JOURNAL).next_multiple_of(ALIGNMENT);
        let is_split = self.drives().check_split(&whole.name, bytes)?;
        let was_ours = history.has_used_whole(&whole.serial)
            || whole.parent_serial.as_ref().is_some_and(|disk| history.has_used_whole(disk));
        ensure!(
            is_split || !was_ours,
            "the journal would be cut from {}, which was in the config before and may hold \
             volumes; add a smaller partition, or move the earlier configs out of {}",
            whole.name,
            self.request.settings.state_dir.display()
        );
        // On a real disk that check has the last word: it knows a journal from an interrupted run.
        ensure!(
            bytes <= whole.size / 2 || self.request.settings.host.is_live(),
            "a journal of {bytes} bytes is more than half of {}, the smallest partition",
            whole.name
        );
        let data = BlockEntry {
            name: NOT_YET.into(),
            serial: format!(
                "{}-part-{NOT_YET}",
                whole.parent_serial.as_deref().unwrap_or_default()
            ),
            by_id: None,
            partuuid: Some(NOT_YET.into()),
            size: whole.size.saturating_sub(bytes).max(ALIGNMENT),
            ..whole.clone()
        };
        let journal = BlockEntry { size: bytes, ..whole.clone() };
        let step = Step::Split { drive: chosen.clone(), name: whole.name.clone(), bytes };
        let chosen = chosen.clone();
        selection.put_parts(&chosen, [journal, data]);
        Ok(Some(step))
    }
}

impl Selection {
    /// Lists a journal and its data partition, in place of `whole` or of the parts foreseen for it.
    pub(super) fn put_parts(&mut self, whole: &Chosen, [journal, data]: [BlockEntry; 2]) {
        let replaced = [whole.entry.id(), &journal.serial, &data.serial];
        self.chosen.retain(|it| {
            !replaced.contains(&it.entry.id())
                && it.entry.block().is_none_or(|it| it.name != NOT_YET)
        });
        for entry in [BlockEntry { journal: Some(true), ..journal }, data] {
            let mut part = whole.clone();
            (part.identity.serial, part.identity.size) =
                (Some(entry.serial.clone()), Some(entry.size));
            part.entry = DriveEntry::Block(Box::new(entry));
            self.chosen.push(part);
        }
    }
}
