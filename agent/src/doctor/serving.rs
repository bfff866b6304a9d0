//! The agent's ports, and SPDK's sockets.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use spdk_client::api::SpdkClient;
use spdk_client::{Client, Config};

use super::DoctorSettings;
use super::finding::{Check, Finding};
use crate::api::ops::status::{InstanceStatus, Status};
use crate::base::http::Ports;
use crate::instances::State;

const PORTS: Check = Check("ports");
const SOCKETS: Check = Check("sockets");

const SPDK_PATIENCE: Duration = Duration::from_secs(5);
const START_SPDK: &str = "look at SPDK's own log, and start it again; the agent needs its socket's folder, not just the file";

pub(super) async fn examine(settings: &DoctorSettings) -> Vec<Finding> {
    let body = match settings.ops.status().await {
        Err(error)
            if settings.ops.is_guarded
                && Ports::default().check_free(settings.ops_address).is_err() =>
        {
            let fix = "give doctor the credentials and the TLS settings that `status` needs";
            return vec![PORTS.warning(format!("cannot read the agent's status: {error:#}"), fix)];
        }
        body => body.ok(),
    };
    let status = body.and_then(|body| serde_json::from_slice::<Status>(&body).ok());
    let Some(status) = status else { return without_agent(settings).await };

    let mut findings = vec![
        PORTS.ok(format!("spdk-agent {} answers on {}", status.version, settings.ops_address)),
    ];
    findings.extend(settings.node_api_addresses.iter().copied().map(node_api));
    findings.extend(status.instances.iter().flat_map(instance));
    findings
}

async fn without_agent(settings: &DoctorSettings) -> Vec<Finding> {
    let mut findings = vec![PORTS.warning(
        format!("no agent answers on {}", settings.ops_address),
        "start it, or give doctor the --listen and --ops-port that it runs with",
    )];
    let specs = &settings.instances.specs;
    let addresses = [settings.ops_address].into_iter().chain(settings.node_api_addresses.clone());
    for address in addresses.chain(specs.iter().map(|spec| spec.address)) {
        if let Err(error) = Ports::default().check_free(address) {
            findings.push(PORTS.failure(format!("{error:#}"), free_the_port(address.port())));
        }
    }
    for spec in specs {
        findings.push(socket(&spec.socket).await);
    }
    findings
}

fn node_api(address: SocketAddr) -> Finding {
    if Ports::default().check_free(address).is_err() {
        return PORTS.ok(format!("the node API's port {address} is open"));
    }
    PORTS.warning(
        format!("the node API's port {address} is shut"),
        "off loopback it needs mutual TLS or --node-api-allow; if it is not wanted, say --no-node-api",
    )
}

/// The running agent knows best: it has watched this socket all along.
fn instance(instance: &InstanceStatus) -> Vec<Finding> {
    let InstanceStatus { port, socket, state, link, .. } = instance;
    let subject = format!("instance {port} at {} is {}", socket.display(), state.name());
    let cause = link.last_error.as_deref().unwrap_or("SPDK has not answered");
    let socket = match state {
        _ if link.state == "stalled" => SOCKETS.failure(
            format!("{subject}, but SPDK does not answer"),
            "`spdk-agent status` shows the calls that it is stuck on; if it stays so, restart the storage node",
        ),
        State::Up => SOCKETS.ok(format!("{subject}: {}", instance.spdk_version.as_deref().unwrap_or("SPDK answers"))),
        State::Crashed => SOCKETS.failure(format!("{subject}: {cause}"), START_SPDK),
        State::Stopped | State::Starting => SOCKETS.warning(format!("{subject}: {cause}"), format!("if it should be up, {START_SPDK}")),
    };
    let port = instance.port_error.iter().map(|error| PORTS.failure(error, free_the_port(*port)));
    port.chain([socket]).collect()
}

async fn socket(path: &Path) -> Finding {
    let mut config = Config::default();
    config.timeout = SPDK_PATIENCE;
    match Client::new(path, config).spdk_get_version().await {
        Ok(version) => SOCKETS.ok(format!("{} answers at {}", version.version, path.display())),
        Err(error) => SOCKETS.failure(format!("{}: {error}", path.display()), START_SPDK),
    }
}

fn free_the_port(port: u16) -> String {
    format!("check --listen, and see who has the port with `ss -ltnp sport = :{port}`")
}
