//! Reserves 2 MiB pages per NUMA node, on top of those that belong to other programs.
//!
//! The arithmetic and the two files in the run folder are those of simplyblock's
//! own agent, so either can take over from the other.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use indicatif::HumanBytes;
use probes::memory::{Hugepages, Memory, NodeMemory, PageSizes};
use probes::{Host, Unreadable};

use super::set;
use crate::base::files;
use crate::base::folders::HostSettings;

/// A NUMA node has fewer pages than it should.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("NUMA node {node} has a shortfall of {} hugepages: {wanted} wanted, {had} {cause}", wanted - had)]
pub struct Shortfall {
    pub node: u32,
    pub wanted: u64,
    pub had: u64,
    cause: &'static str,
}

/// Why a NUMA node's pool cannot be given its pages.
#[derive(Debug, thiserror::Error)]
pub enum Hindrance {
    #[error("NUMA node {0} has no memory, so it can have no hugepages")]
    NoMemory(u32),
    #[error("there is no NUMA node {0} with 2 MiB hugepages")]
    NoPool(u32),
    #[error(transparent)]
    Shortfall(#[from] Shortfall),
    #[error("{} holds no count of pages", .0.display())]
    CorruptNote(PathBuf),
    #[error(transparent)]
    Unknown(#[from] Unreadable),
}

/// What a pool is to become.
pub struct Reservation {
    pub pool: Hugepages,
    /// The pages that count as other programs'.
    baseline: u64,
    wanted: u64,
}

impl Reservation {
    /// The pages that it adds.
    pub fn growth(&self) -> u64 {
        self.wanted.saturating_sub(self.pool.total)
    }
}

/// The pools of 2 MiB pages of a host's NUMA nodes.
pub struct HugepagePools {
    host: Host,
    run_dir: PathBuf,
}

impl HugepagePools {
    pub fn new(settings: &HostSettings) -> Self {
        Self { host: settings.host.clone(), run_dir: settings.run_dir.clone() }
    }

    /// What [`Self::reserve`] would do, once other nodes have grown by `promised` pages.
    pub fn plan_reservation(
        &self,
        node: u32,
        need: u64,
        promised: u64,
    ) -> Result<Reservation, Hindrance> {
        let of_node = NodeMemory::read(&self.host, node)?;
        if of_node.is_some_and(|memory| memory.total == 0) {
            return Err(Hindrance::NoMemory(node));
        }
        let pool = pool(&self.host, node)?;
        let [baseline_file, last_file] = self.notes(node);
        let baseline = baseline(pool.total, read(&baseline_file)?, read(&last_file)?);
        let in_use = pool.total.saturating_sub(pool.free);
        let wanted = target(baseline.saturating_add(need)).max(in_use);

        // Asked for more than there is, the kernel takes all that it can and starves the host.
        let pages = |bytes: u64| bytes / Hugepages::PAGE_SIZE;
        let fits =
            |room: u64, cause| at_least(node, wanted, pool.total.saturating_add(room), cause);
        if let Some(memory) = of_node {
            fits(pages(memory.available), "would fit that node's memory")?;
        }
        match Memory::read(&self.host) {
            // A copy of a host may lack the file.
            Err(error) if error.source.kind() == ErrorKind::NotFound && !self.host.is_live() => {}
            memory => {
                let room = pages(memory?.available).saturating_sub(promised);
                fits(room, "would fit the host's memory")?;
            }
        }
        Ok(Reservation { pool, baseline, wanted })
    }

    /// Grows or shrinks the pool of `node` to hold `need` pages for our slots, and reads it back.
    ///
    /// After a [`Shortfall`] the pool keeps what it got, so that another try can add to it.
    pub fn reserve(&self, node: u32, need: u64) -> anyhow::Result<Hugepages> {
        let _lock = lock(&self.run_dir)?;
        let [baseline_file, last_file] = self.notes(node);
        let Reservation { pool: before, baseline, wanted } = (self.plan_reservation(node, need, 0))
            .map_err(|hindrance| anyhow!("{hindrance}; nothing was changed"))?;
        // No refusal: a mount can follow at any time, but free memory fragments.
        if let Some(mismatch) = self.mismatch() {
            tracing::warn!("{mismatch}");
        }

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

    /// The host's [`page_size_mismatch`], if one can be seen.
    pub fn mismatch(&self) -> Option<String> {
        page_size_mismatch(&PageSizes::read(&self.host).ok()?)
    }

    /// Whether a slot that needs `need` pages can start. `own` are those that it holds already.
    pub fn ensure_free(&self, node: u32, need: u64, own: u64) -> anyhow::Result<()> {
        let free = pool(&self.host, node)?.free;
        Ok(at_least(node, need, free.saturating_add(own), "free; other programs have the rest")?)
    }

    fn notes(&self, node: u32) -> [PathBuf; 2] {
        ["baseline", "sb"].map(|kind| self.run_dir.join(format!("hugepages_{kind}_node{node}")))
    }
}

/// Says so if SPDK would find no 2 MiB pages: it maps them from a hugetlbfs of that very size,
/// and of the host's its pod sees only those below `/dev`.
pub fn page_size_mismatch(sizes: &PageSizes) -> Option<String> {
    let visible = || sizes.mounts.iter().filter(|(point, _)| point.starts_with("/dev/"));
    if visible().any(|(_, size)| *size == Hugepages::PAGE_SIZE) {
        return None;
    }
    let default = sizes.default.filter(|size| *size != Hugepages::PAGE_SIZE);
    let default = default.map(|size| format!("default_hugepagesz is {}", HumanBytes(size)));
    let mounts = visible()
        .map(|(point, size)| format!("{} has pagesize={}M", point.escape_debug(), size >> 20));
    let causes = Vec::from_iter(default.into_iter().chain(mounts)).join(" and ");
    (!causes.is_empty())
        .then(|| format!("{causes}, so SPDK's pod finds no hugetlbfs for its 2 MiB pages"))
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

fn pool(host: &Host, node: u32) -> Result<Hugepages, Hindrance> {
    Hugepages::of_node(host, node)?.ok_or(Hindrance::NoPool(node))
}

fn lock(folder: &Path) -> anyhow::Result<File> {
    let file = fs::create_dir_all(folder).and_then(|()| File::open(folder));
    file.and_then(|file| file.lock().map(|()| file))
        .with_context(|| format!("cannot lock {}", folder.display()))
}

fn read(path: &Path) -> Result<Option<u64>, Hindrance> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(|source| Unreadable { path: path.into(), source })?,
    };
    let count = String::from_utf8_lossy(&bytes).trim().parse();
    count.map(Some).map_err(|_| Hindrance::CorruptNote(path.into()))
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
        let pools =
            HugepagePools { host: Host::new(root.path()), run_dir: root.path().join("run") };

        let error = pools.ensure_free(0, 512, 0).unwrap_err().to_string();
        assert!(error.contains("shortfall of 64 hugepages: 512 wanted, 448 free"), "{error}");
        pools.ensure_free(0, 512, 64).unwrap();
    }
}
