//! Whether the control plane dials the name that DNS has.
//!
//! The operator takes a worker's name from its Node. The control plane takes it from
//! the node API's `info`, which in simplyblock's own agent is the host's name.

use super::DoctorSettings;
use super::finding::{Check, Finding, Level};
use crate::k8s::client::names::is_dns_label;
use crate::k8s::client::node::first_segment;

const HOSTNAME: Check = Check("hostname");

pub(super) fn examine(settings: &DoctorSettings) -> Option<Finding> {
    let (node, ours) = (settings.node_name.as_deref()?, settings.dns_host.as_deref()?);
    if settings.probe_only {
        return None;
    }
    Some(match probes::machine::hostname(&settings.host.host) {
        Ok(Some(system)) => compare(
            first_segment(node),
            first_segment(&system.to_lowercase()),
            ours,
            !settings.node_api_addresses.is_empty(),
        ),
        _ => HOSTNAME
            .unknown("cannot read the host's name", "mount the host's /proc under --host-root"),
    })
}

fn compare(of_node: &str, of_system: &str, ours: &str, we_answer_info: bool) -> Finding {
    let dialled = if we_answer_info { ours } else { of_system };
    let difference = format!("the operator calls this worker {of_node:?}, after its Node");
    let fix = |name| {
        format!(
            "rename the host or the Node so that they agree, or publish that name too with --hostname {name}"
        )
    };
    if !is_dns_label(ours) {
        HOSTNAME.failure(
            format!("{ours:?} is no DNS label"),
            "choose a name of up to 63 characters with --hostname",
        )
    } else if dialled != of_node {
        // Our own record may cover for the operator's.
        let level = if dialled == ours { Level::Warning } else { Level::Failure };
        let fix = if dialled == ours {
            "keep the agent's own DNS record: the operator's lacks that name".into()
        } else {
            fix(dialled)
        };
        HOSTNAME.at(level, format!("{difference}, but the control plane dials {dialled:?}"), fix)
    } else if of_system != of_node {
        HOSTNAME.warning(
            format!("{difference}, but simplyblock's own node API would tell the control plane {of_system:?}"),
            format!("if a storage node was added through that API, {}", fix(of_system)),
        )
    } else {
        HOSTNAME.ok(format!("the control plane and the operator both call this worker {of_node:?}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_fails_only_where_no_record_has_the_name_that_is_dialled() {
        for (system, ours, we_answer_info, level) in [
            ("w1", "w1", true, Level::Ok),
            ("w1", "w1", false, Level::Ok),
            ("ip-10", "w1", true, Level::Warning),
            ("ip-10", "w1", false, Level::Failure),
            ("ip-10", "ip-10", false, Level::Warning),
            ("w1", "other", true, Level::Warning),
            ("w1", &"w".repeat(64), true, Level::Failure),
        ] {
            assert_eq!(
                compare("w1", system, ours, we_answer_info).level,
                level,
                "{system} {ours} {we_answer_info}"
            );
        }
    }
}
