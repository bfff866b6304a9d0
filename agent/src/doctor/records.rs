//! The records from which the agent knows its instances after a restart.

use std::path::Path;

use super::finding::{Check, Finding};
use crate::base::folders::shell_word;
use crate::base::formats;
use crate::instances::UnreadableRecord;
use crate::lifecycle::{owner_file, unreadable_records};

const RECORDS: Check = Check("records");

pub(super) fn examine_formats(state_dir: &Path) -> impl Iterator<Item = Finding> {
    let fix = "use the release that wrote it: this one will not start";
    formats::later_files(state_dir).into_iter().map(move |it| RECORDS.failure(it.to_string(), fix))
}

pub(super) fn examine_owners(state_dir: &Path) -> Option<Finding> {
    let file = owner_file(state_dir);
    let (summary, path) = (format!("{:#}", file.read_known().err()?), file.path());
    if std::fs::File::open(&path).is_err() {
        return Some(RECORDS.unknown(summary, "run as root, with the agent's --state-dir"));
    }
    let path = shell_word(path.display());
    Some(
        RECORDS
            .failure(summary, format!("`mv {path} {path}.damaged`, and check `spdk-agent slots`")),
    )
}

/// It reads the files itself, so that it needs no agent.
pub(super) fn examine(state_dir: &Path) -> Vec<Finding> {
    let findings =
        unreadable_records(state_dir).into_iter().map(|UnreadableRecord { path, error }| {
            let summary = format!("cannot read {}: {error}", path.display());
            if !path.is_file() || std::fs::File::open(&path).is_err() {
                return RECORDS.unknown(summary, "run as root, with the agent's --state-dir");
            }
            let file = shell_word(path.display());
            RECORDS.failure(
                format!("{summary}; an agent that starts does not serve this instance"),
                format!(
                    "`mv {file} {file}.damaged`, and restart that storage node in the control plane"
                ),
            )
        });
    findings.collect()
}
