//! What is on a drive, and whose it is.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use probes::block::{self, Access, Disk, Volume};
use probes::{Unreadable, signatures};
use uuid::Uuid;

use super::{Claim, Drives, Refusal, Target, libblkid};
use crate::base::files;

/// The file's name is the record. Its content leaves room for more.
const PARTITION_NOTE: &[u8] = b"{\"version\":1}\n";
/// Two searches have found the same signature if both point into one such block.
const BLOCK: u64 = 4096;

/// Each finding is a phrase, such as `a signature of ZFS on nvme0n1`.
#[derive(Debug, Default)]
pub struct Content {
    of_others: Vec<String>,
    /// Any SPDK writes these, ours too.
    of_spdk: Vec<String>,
    /// The devices that bear nothing that we know, and are not blank either.
    unrecognised: Vec<String>,
}

impl Content {
    /// What is someone else's, for one who has `claim`.
    pub fn foreign(&self, claim: Claim) -> Vec<String> {
        match claim {
            Claim::Ours => Vec::new(),
            Claim::Added => self.of_others.clone(),
            Claim::Chosen | Claim::Forced => [&self.of_others[..], &self.of_spdk].concat(),
        }
    }

    /// Whether `target` itself has an LVM label, and all else that keeps it from being blank.
    pub fn beside_lvm(&self, target: &Target) -> (bool, Vec<String>) {
        let label = format!("a signature of LVM on {target}");
        let (labels, mut others): (Vec<_>, Vec<_>) =
            self.foreign(Claim::Chosen).into_iter().partition(|finding| *finding == label);
        others.extend(
            self.unrecognised.iter().map(|name| format!("data of no known kind on {name}")),
        );
        (!labels.is_empty(), others)
    }

    /// What to tell whoever takes the drive for the first time.
    pub fn warning(&self) -> Option<String> {
        let names = Some(self.unrecognised.join(" and ")).filter(|names| !names.is_empty())?;
        Some(format!(
            "{names} bears no known signature, but is not blank: what is on it will be overwritten"
        ))
    }
}

impl Drives {
    /// What is on `target`, as far as the kernel's driver shows it. It only reads.
    pub fn content(&self, target: &Target) -> Result<Content, Refusal> {
        self.content_of(target, &self.find(target)?.disks)
    }

    /// What to tell whoever takes `target` with `claim`, once the guard has let it pass.
    pub fn warning(&self, target: &Target, claim: Claim) -> Option<String> {
        if !matches!(claim, Claim::Chosen | Claim::Forced) {
            return None;
        }
        self.content(target).map_or_else(|unknown| Some(unknown.to_string()), |it| it.warning())
    }

    pub(super) fn content_of(&self, target: &Target, disks: &[Disk]) -> Result<Content, Refusal> {
        let mut content = Content::default();
        for disk in disks {
            self.examine(disk, target.within(disk), &mut content)
                .map_err(|cause| Refusal::ContentUnknown { target: target.clone(), cause })?;
        }
        Ok(content)
    }

    /// Records a partition as ours, which its type does not show: any SPDK uses that.
    ///
    /// Without the note the partition merely needs `--force`, so a failure stops nothing.
    pub(super) fn note_partition(&self, id: Uuid) {
        if let Err(error) = files::replace(&self.partition_note(id), PARTITION_NOTE, 0o644) {
            tracing::warn!("{error:#}");
        }
    }

    fn partition_note(&self, id: impl std::fmt::Display) -> PathBuf {
        self.state_dir.join(format!("partitions/{id}.json"))
    }

    fn examine(
        &self,
        disk: &Disk,
        volume: &Volume,
        content: &mut Content,
    ) -> Result<(), Unreadable> {
        let host = &self.host;
        let mut of_others = signatures::left_by_others(host, disk, volume)?;
        let is_noted = |id: &str| self.partition_note(id).is_file();
        let of_spdk = signatures::left_by_spdk(host, disk, volume, is_noted)?;
        let is_whole = volume.name == disk.name;
        for part in disk.volumes().filter(|it| is_whole || it.name == volume.name) {
            if let Some(node) = block::open(host, part, Access::Read)? {
                let formats = self.further_formats(part, &node, |_| true)?;
                of_others.extend(formats.iter().map(|it| signature_on(it, part)));
            }
        }
        if !is_whole && let Some(node) = block::open(host, disk, Access::Read)? {
            let claims_the_disk = |mark: &libblkid::Mark| {
                mark.format.ends_with("_member")
                    && !disk
                        .partitions
                        .iter()
                        .any(|it| it.name != volume.name && it.covers(mark.offset))
            };
            let formats = self.further_formats(disk, &node, claims_the_disk)?;
            of_others.extend(formats.iter().map(|it| signature_on(it, disk)));
        }
        if of_others.is_empty() && of_spdk.is_empty() && signatures::has_raw_data(host, volume)? {
            content.unrecognised.push(volume.name.clone());
        }
        content.of_others.extend(of_others);
        content.of_spdk.extend(of_spdk);
        Ok(())
    }

    /// The formats that libblkid finds, and that `probes` has not named already.
    fn further_formats(
        &self,
        volume: &Volume,
        node: &File,
        counts: impl Fn(&libblkid::Mark) -> bool,
    ) -> Result<BTreeSet<String>, Unreadable> {
        let named = signatures::find(node)
            .map_err(|source| Unreadable { path: volume.device_path(), source })?;
        let is_named = |offset: u64| named.iter().any(|it| it.offset / BLOCK == offset / BLOCK);
        let mut marks = libblkid::marks(&self.host, volume, node)?;
        marks.retain(|it| !it.is_gpt_or_mbr() && !is_named(it.offset) && counts(it));
        Ok(marks.into_iter().map(|mark| mark.format).collect())
    }
}

fn signature_on(format: &str, volume: &Volume) -> String {
    format!("a signature of {format} on {}", volume.name)
}
