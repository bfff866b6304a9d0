//! What is particular to `--runtime docker`.

use std::collections::BTreeSet;
use std::time::Duration;

use bollard::models::LocalNodeState;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::DoctorSettings;
use super::finding::{Check, Finding};
use crate::api::node::Verdict;
use crate::lifecycle::stored_instances;
use crate::runtimes::docker::{Dockerd, NAME_PREFIX, log_address};

const DOCKER: Check = Check("docker");

/// simplyblock's own node API, which has port 5000.
const OLD_NODE_API: &str = "SNodeAPI";
const LOG_PATIENCE: Duration = Duration::from_secs(5);
const SEE_DOCKERD: &str =
    "see `systemctl status docker` and --docker-host; no SPDK can be started or killed meanwhile";

pub(super) async fn examine(settings: &DoctorSettings) -> Vec<Finding> {
    let Some(docker) = &settings.docker else { return Vec::new() };
    let mut findings = Vec::from_iter(access(settings));
    let stored = stored_instances(&settings.host.state_dir);
    let logs = stored.iter().filter_map(|instance| log_address(&instance.launch));
    let mut logs = BTreeSet::from_iter(logs.map(|address| address.to_string()));
    if let Err(error) = ask_dockerd(&docker.dockerd, &mut findings, &mut logs).await {
        findings.push(DOCKER.failure(error, SEE_DOCKERD));
    }
    for address in logs {
        findings.push(log_collector(&address).await);
    }
    findings
}

/// The control plane is on another host.
fn access(settings: &DoctorSettings) -> Option<Finding> {
    let Some(address) = settings.node_api_addresses.first() else {
        return Some(DOCKER.failure(
            "the node API is off, so no SPDK is started",
            "remove no_node_api from the settings",
        ));
    };
    let fix = "set listen to the worker's address, and node_api_allow to the control plane's";
    match settings.node_api_access.judge(address.ip()) {
        Verdict::Guarded => None,
        Verdict::Open(warning) => Some(DOCKER.warning(warning, fix)),
        Verdict::Shut(reason) => Some(DOCKER.failure(reason, fix)),
    }
}

/// Adds to `logs` where the containers send theirs.
async fn ask_dockerd(
    dockerd: &Dockerd,
    findings: &mut Vec<Finding>,
    logs: &mut BTreeSet<String>,
) -> anyhow::Result<()> {
    let info = dockerd.info().await?;
    let version = info.server_version.unwrap_or_default();
    findings.push(DOCKER.ok(format!("dockerd {version} answers at {}", dockerd.address)));
    if info.live_restore_enabled != Some(true) {
        let fix = match info.swarm.and_then(|swarm| swarm.local_node_state) {
            None | Some(LocalNodeState::EMPTY | LocalNodeState::INACTIVE) => {
                r#"put "live-restore": true in /etc/docker/daemon.json, and run `systemctl reload docker`"#
            }
            _ => {
                "shut the storage nodes down before one: in a swarm, dockerd does not start with live-restore"
            }
        };
        findings.push(DOCKER.warning("a restart of dockerd ends every SPDK", fix));
    }
    for container in dockerd.list(&[NAME_PREFIX, OLD_NODE_API]).await? {
        if container.names.iter().flatten().any(|name| name.strip_prefix('/') == Some(OLD_NODE_API))
        {
            // A stopped one comes back with dockerd, and the control plane's next add may create it anew.
            findings.push(DOCKER.failure(
                format!("simplyblock's container {OLD_NODE_API} is left, and takes port 5000 whenever it runs"),
                format!("run `docker rm --force {OLD_NODE_API}`; SPDK goes on running"),
            ));
        }
        let details = dockerd.inspect(&container.id.unwrap_or_default()).await?;
        let address =
            details.and_then(|it| it.host_config?.log_config?.config?.remove("gelf-address"));
        logs.extend(address.and_then(|it| it.strip_prefix("tcp://").map(str::to_owned)));
    }
    Ok(())
}

async fn log_collector(address: &str) -> Finding {
    let cause = match timeout(LOG_PATIENCE, TcpStream::connect(address)).await {
        Ok(Ok(_)) => return DOCKER.ok(format!("the log address {address} accepts connections")),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer within {LOG_PATIENCE:?}"),
    };
    DOCKER.failure(
        format!("dockerd can start no SPDK that logs to {address}: {cause}"),
        "start the control plane's log collector, or open that port to this worker",
    )
}
