//! What is particular to simplyblock's DaemonSet.

use super::DoctorSettings;
use super::finding::{Check, Finding};
use crate::api::node::Verdict;

const MODE: Check = Check("mode");
const ACCESS: Check = Check("access");

pub(super) const EXTRA_ROLE: &str = "install the chart with hosted=true, which adds only a role";

pub(super) fn examine(settings: &DoctorSettings) -> Vec<Finding> {
    let mode = if settings.host.is_out_of_view() {
        MODE.failure(
            "inside simplyblock's DaemonSet, with no view of the host: no drive can be changed",
            "the agent's log says why its pod <name>-host-view does not run",
        )
    } else {
        MODE.ok("inside simplyblock's DaemonSet, with the host in view")
    };
    let verdict =
        settings.node_api_addresses.first().map(|it| settings.node_api_access.judge(it.ip()));
    let access = verdict.map(|verdict| match verdict {
        Verdict::Guarded => ACCESS.ok("the node API admits only known callers"),
        Verdict::Open(warning) => ACCESS.warning(
            warning,
            "turn simplyblock's mutual TLS on, or set node_api_allow in the host's /var/simplyblock/spdk-agent.toml",
        ),
        Verdict::Shut(reason) => ACCESS.failure(reason, "do so in the host's /var/simplyblock/spdk-agent.toml"),
    });
    [mode].into_iter().chain(access).collect()
}
