//! The routes that start, probe and kill SPDK.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, DONE, Done, Error};
use super::arguments::Number;
use super::state::RouteState;
use crate::lifecycle::{self, StartRequest};

#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({"rpc_port": 4422, "cluster_id": "5f2c9a1e"}))]
pub struct Process {
    rpc_port: Number<NonZeroU16>,
    cluster_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(example = serde_json::json!({
    "server_ip": "127.0.0.1", "rpc_port": 4422, "rpc_username": "user", "rpc_password": "password",
    "l_cores": "0@1,1@2", "cluster_id": "5f2c9a1e", "cluster_mode": "kubernetes",
    "spdk_image": "simplyblock/spdk:main", "namespace": "simplyblock",
    "ssd_pcie": ["0000:01:00.0"], "spdk_mem": 4_u64 << 30,
}))]
pub struct Start(StartRequest);

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Started {
    Pod(String),
    Container(Done),
}

#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({"rpc_port": 4422}))]
pub struct Proxy {
    /// Required under Docker
    rpc_port: Option<Number<u16>>,
}

pub async fn start(state: &RouteState, Start(request): Start) -> Answer<Started> {
    state.require_view().await?;
    let name = state.lifecycle.start(request, state.reach().clone()).await?;
    Ok(if state.is_docker { Started::Container(DONE) } else { Started::Pod(name) })
}

pub async fn restart_proxy(state: &RouteState, Proxy { rpc_port }: Proxy) -> Answer {
    if state.is_docker {
        let Number(port) = rpc_port.ok_or(Error::bad_arguments("missing field `rpc_port`"))?;
        state.require_instance(port, None)?;
        state.lifecycle.restart_proxy(port).await?;
    }
    Ok(DONE)
}

/// Every failure raises, since the control plane goes on to wipe drives after any 200.
pub async fn kill(state: &RouteState, Process { rpc_port, cluster_id }: Process) -> Answer {
    let (port, cluster_id) = (rpc_port.0.get(), cluster_id.as_deref());
    state.require_instance(port, cluster_id)?;
    let raised = |error| Error::from(error).into_raised();
    state.lifecycle.kill(port, cluster_id).await.map_err(raised)?;
    state.lifecycle.note_kill(state.reach(), port, cluster_id).await.map(|()| DONE).map_err(raised)
}

pub async fn is_up(state: &RouteState, Process { rpc_port, cluster_id }: Process) -> Answer {
    let port = rpc_port.0.get();
    state.require_instance(port, cluster_id.as_deref())?;
    let is_up = state.lifecycle.is_up(port, cluster_id.as_deref()).await?;
    is_up.then_some(DONE).ok_or_else(|| Error::Refused(format!("no SPDK runs on port {port}")))
}

impl From<lifecycle::Error> for Error {
    fn from(error: lifecycle::Error) -> Self {
        match error {
            lifecycle::Error::BadArguments(cause) => Self::BadArguments(cause),
            lifecycle::Error::Refused(cause) => Self::Refused(cause),
            // We hold the change lock, so `Retired` does not happen.
            other @ (lifecycle::Error::Fault(_) | lifecycle::Error::Retired) => Self::fault(other),
        }
    }
}
