//! The records from which the agent knows its instances after a restart.

use std::path::Path;

use super::finding::{Check, Finding};
use crate::base::folders::shell_word;
use crate::instances::UnreadableRecord;
use crate::lifecycle::unreadable_records;

const RECORDS: Check = Check("records");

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
