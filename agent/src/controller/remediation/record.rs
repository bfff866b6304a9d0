//! What a claim remembers of its Node, so that the Node may be deleted.

use serde::{Deserialize, Serialize};

pub const FORMAT_VERSION: u32 = 1;

/// All that we write on a claim.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mark {
    pub outage: String,
    pub record: Record,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub node: String,
    pub node_uid: String,
    /// The Node's Machine, as `namespace/name`.
    pub machine: Option<String>,
    /// The volume that was found to lie on that Node.
    pub volume_uid: String,
    pub stage: Stage,
    /// The fencer deletes the Node's Machine, so a new Node in its place is no recovery.
    pub deletes_machine: bool,
    /// The PodRemediator's uid; `None` under the flags.
    pub remediator: Option<String>,
    /// The `request-id`; `None` until the operator is asked.
    pub request: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Fencing,
    Fenced,
    /// It was fenced and has been deleted. What becomes of the remediation no longer matters.
    Gone,
}

impl Record {
    /// `None` for one that we could not have written. The claim is then marked anew.
    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|record: &Self| record.version == FORMAT_VERSION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str =
        include_str!("../../../../tests/fixtures/controller/stuck-record-v1.json");

    #[test]
    fn version_1_is_read_whole_and_no_other() {
        let record = Record::read(VERSION_1).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), VERSION_1.trim());
        assert_eq!(Record::read(&VERSION_1.replace("\"version\":1", "\"version\":2")), None);
    }
}
