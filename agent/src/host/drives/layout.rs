//! Where simplyblock's partitions lie on a disk.

use std::ops::Range;

use anyhow::ensure;

/// Every partition starts and ends on a multiple of this. The first and last hold the GPT.
pub(super) const GRAIN: u64 = 1 << 20;
/// A GPT has 128 entries, and one is the journal's.
const MOST_PARTITIONS: u32 = 127;

/// A journal, and then data partitions of one size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    /// The journal's share of the disk. It gets at least 1 MiB, since it must be partition 1.
    pub journal_percent: u32,
    /// How many data partitions follow it.
    pub partitions: u32,
    /// The share of each, or 0 to divide the rest among them in whole percent.
    pub partition_percent: u32,
}

/// A partition's name and bytes.
pub(super) type Planned = (String, Range<u64>);

impl Layout {
    /// Whether the numbers fit any disk.
    pub fn validate(&self) -> anyhow::Result<()> {
        let Self { journal_percent, partitions, .. } = *self;
        ensure!(
            partitions <= MOST_PARTITIONS,
            "at most {MOST_PARTITIONS} data partitions fit a GPT"
        );
        let width = self.width();
        let sum = u64::from(journal_percent) + u64::from(partitions) * u64::from(width);
        ensure!(
            sum <= 100,
            "a journal of {journal_percent}% and {partitions} partitions of {width}% make {sum}%"
        );
        ensure!(
            partitions == 0 || width > 0,
            "a journal of {journal_percent}% leaves under 1% for each of {partitions} partitions"
        );
        Ok(())
    }

    pub(super) fn plan(&self, disk_size: u64) -> anyhow::Result<Vec<Planned>> {
        self.validate()?;
        let last = (disk_size / GRAIN).saturating_sub(1) * GRAIN;
        let (mut planned, mut start) = (Vec::new(), GRAIN);
        for number in 0..=self.partitions {
            let percent = u64::from(self.journal_percent + number * self.width());
            let end = (disk_size / GRAIN * percent / 100).max(2) * GRAIN;
            let end = end.min(last);
            let name = if number == 0 { "journal".into() } else { format!("part{number}") };
            ensure!(start < end, "{disk_size} bytes are too few: {name} would be empty");
            planned.push((name, start..end));
            start = end;
        }
        Ok(planned)
    }

    fn width(&self) -> u32 {
        match self.partition_percent {
            0 => 100_u32.saturating_sub(self.journal_percent) / self.partitions.max(1),
            percent => percent,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(
        journal_percent: u32,
        partitions: u32,
        partition_percent: u32,
    ) -> Result<Vec<(u64, u64)>, String> {
        let planned = Layout { journal_percent, partitions, partition_percent }.plan(1000 * GRAIN);
        let planned = planned.map_err(|error| error.to_string())?;
        Ok(planned.iter().map(|(_, bytes)| (bytes.start / GRAIN, bytes.end / GRAIN)).collect())
    }

    #[test]
    fn partitions_follow_the_journal_back_to_back() {
        assert_eq!(plan(3, 1, 0).unwrap(), [(1, 30), (30, 999)]);
        assert_eq!(plan(3, 2, 0).unwrap(), [(1, 30), (30, 510), (510, 990)]);
        assert_eq!(plan(10, 2, 20).unwrap(), [(1, 100), (100, 300), (300, 500)]);
        assert_eq!(plan(3, 0, 0).unwrap(), [(1, 30)]);
        assert_eq!(plan(0, 1, 0).unwrap(), [(1, 2), (2, 999)]);
    }

    #[test]
    fn shares_that_do_not_fit_are_refused() {
        assert!(plan(3, 2, 49).unwrap_err().ends_with("make 101%"));
        assert!(plan(101, 0, 0).is_err() && plan(3, u32::MAX, u32::MAX).is_err());
        assert!(plan(100, 1, 0).unwrap_err().contains("under 1%"));
        let layout = Layout { journal_percent: 3, partitions: 1, partition_percent: 0 };
        assert!(layout.plan(3 * GRAIN).is_err() && layout.plan(0).is_err());
    }
}
