//! The API server's own record of what our service accounts have asked of it.

use std::fs;

use serde_json::Value;

use super::Cluster;

pub(super) const LOG: &str = "audit.log";
/// A request is logged as it arrives, so it is there before any of its effects.
pub(super) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
  - {level: Metadata, userGroups: ['system:serviceaccounts:simplyblock']}
";

/// A request by a service account of our namespace.
#[derive(Debug, Clone)]
pub struct Audited {
    /// The user's name.
    pub user: String,
    /// The Node that its token names, or the empty string.
    pub node: String,
    /// Such as `watch` or `patch`.
    pub verb: String,
    /// Such as `nodes`, also for a subresource.
    pub resource: String,
    /// The path and the query.
    pub uri: String,
}

impl Audited {
    /// Whether it asks for a change.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

impl Cluster {
    /// All such requests so far, oldest first.
    pub fn requests(&self) -> Vec<Audited> {
        let log = fs::read_to_string(self.sandbox.path(LOG)).unwrap_or_default();
        // The last line may be half written.
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let decode = |line| {
            let entry: Value = serde_json::from_str(line).expect("an audit entry");
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            Audited {
                user: text(&entry["user"]["username"]),
                node: text(&entry["user"]["extra"]["authentication.kubernetes.io/node-name"][0]),
                verb: text(&entry["verb"]),
                resource: text(&entry["objectRef"]["resource"]),
                uri: text(&entry["requestURI"]),
            }
        };
        lines.map(decode).collect()
    }
}
