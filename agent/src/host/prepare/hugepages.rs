//! Reserves 2 MiB pages per NUMA node, on top of those that belong to other programs.
//!
//! The arithmetic and the two files in the run folder are those of simplyblock's
//! own agent, so either can take over from the other.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Context;
use probes::Host;
use probes::memory::{Hugepages, Memory};

use super::{Drives, set};
use crate::files;

/// A NUMA node has fewer pages than it should.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("NUMA node {node} has a shortfall of {} hugepages: {wanted} wanted, {had} {cause}", wanted - had)]
pub struct Shortfall {
    pub node: u32,
    pub wanted: u64,
    pub had: u64,
    cause: &'static str,
}

impl Drives {
    /// Grows or shrinks the pool of `node` to hold `need` pages for our slots, and reads it back.
    ///
    /// After a [`Shortfall`] the pool keeps what it got, so that another try can add to it.
    pub fn reserve_hugepages(&self, node: u32, need: u64) -> anyhow::Result<Hugepages> {
        let _lock = lock(&self.run_dir)?;
        let baseline_file = self.run_dir.join(format!("hugepages_baseline_node{node}"));
        let last_file = self.run_dir.join(format!("hugepages_sb_node{node}"));
        let before = pool(&self.host, node)?;
        let baseline = baseline(before.total, read(&baseline_file)?, read(&last_file)?);
        let in_use = before.total.saturating_sub(before.free);
        let wanted = target(baseline.saturating_add(need)).max(in_use);
        self.ensure_memory_suffices(&before, wanted)?;

        // Noted first, so that after a crash our own pages are not taken for someone else's.
        write(&baseline_file, baseline)?;
        write(&last_file, wanted.max(before.total))?;
        if wanted != before.total {
            set(&self.host, &before.knob, wanted)?;
        }
        let after = pool(&self.host, node)?;
        write(&last_file, after.total)?;
        tracing::info!(node, baseline, wanted, reserved = after.total, "reserved hugepages");
        at_least(node, wanted, after.total, "reserved; its memory is short or fragmented")?;
        Ok(after)
    }

    /// Whether a slot that needs `need` pages can start. `own` are those that it holds already.
    pub fn ensure_hugepages_free(&self, node: u32, need: u64, own: u64) -> anyhow::Result<()> {
        let free = pool(&self.host, node)?.free;
        Ok(at_least(node, need, free.saturating_add(own), "free; other programs have the rest")?)
    }

    /// Asked for more than there is, the kernel takes all that it can and starves the host.
    fn ensure_memory_suffices(&self, pool: &Hugepages, wanted: u64) -> anyhow::Result<()> {
        let available = match Memory::read(&self.host) {
            Err(error) if error.source.kind() == ErrorKind::NotFound => return Ok(()),
            memory => memory?.available,
        };
        let possible = pool.total.saturating_add(available / Hugepages::PAGE_SIZE);
        Ok(at_least(
            pool.node,
            wanted,
            possible,
            "would fit the host's memory; nothing was changed",
        )?)
    }
}

fn at_least(node: u32, wanted: u64, had: u64, cause: &'static str) -> Result<(), Shortfall> {
    if had < wanted { Err(Shortfall { node, wanted, had, cause }) } else { Ok(()) }
}

/// The pages that are someone else's: all there were at first, and all that were added since.
fn baseline(total: u64, noted: Option<u64>, last_set: Option<u64>) -> u64 {
    let Some(noted) = noted else { return total };
    noted.saturating_add(last_set.map_or(0, |last| total.saturating_sub(last)))
}

/// The next multiple of 500, plus 2.4 times its two leading digits.
fn target(pages: u64) -> u64 {
    let rounded = (pages / 500 + 1).saturating_mul(500);
    let leading = rounded / 10_u64.pow(rounded.ilog10() - 1);
    rounded.saturating_add(24 * leading / 10)
}

fn pool(host: &Host, node: u32) -> anyhow::Result<Hugepages> {
    Hugepages::of_node(host, node)?
        .with_context(|| format!("there is no NUMA node {node} with 2 MiB hugepages"))
}

fn lock(folder: &Path) -> anyhow::Result<File> {
    let file = fs::create_dir_all(folder).and_then(|()| File::open(folder));
    file.and_then(|file| file.lock().map(|()| file))
        .with_context(|| format!("cannot lock {}", folder.display()))
}

fn read(path: &Path) -> anyhow::Result<Option<u64>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    text.trim()
        .parse()
        .map(Some)
        .with_context(|| format!("{} holds no count of pages", path.display()))
}

fn write(path: &Path, pages: u64) -> anyhow::Result<()> {
    files::replace(path, pages.to_string().as_bytes(), 0o644)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_those_of_simplyblocks_agent() {
        assert_eq!([0, 500, 2800, 9999].map(target), [620, 1024, 3072, 10024]);
        assert_eq!(target(u64::MAX), u64::MAX);
    }

    #[test]
    fn only_free_pages_and_its_own_count_for_a_slot() {
        let root = tempfile::tempdir().unwrap();
        let pool = root.path().join("sys/devices/system/node/node0/hugepages/hugepages-2048kB");
        fs::create_dir_all(&pool).unwrap();
        fs::write(pool.join("nr_hugepages"), "512\n").unwrap();
        fs::write(pool.join("free_hugepages"), "448\n").unwrap();
        let drives = Drives { host: Host::new(root.path()), run_dir: root.path().join("run") };

        let error = drives.ensure_hugepages_free(0, 512, 0).unwrap_err().to_string();
        assert!(error.contains("shortfall of 64 hugepages: 512 wanted, 448 free"), "{error}");
        drives.ensure_hugepages_free(0, 512, 64).unwrap();
    }
}
