//! The routes that start, probe and kill SPDK.

use std::num::NonZeroU16;

use serde::Deserialize;

use super::answer::{Answer, DONE, Error};
use super::arguments::Number;
use super::worker::Worker;
use crate::pods::{self, StartRequest};

#[derive(Deserialize)]
pub struct Process {
    rpc_port: Number<NonZeroU16>,
    cluster_id: Option<String>,
}

pub async fn start(worker: &Worker, request: StartRequest) -> Answer {
    Ok(worker.pods.start(request).await?.into())
}

/// Every failure raises, since the control plane goes on to wipe drives after any 200.
pub async fn kill(worker: &Worker, Process { rpc_port, cluster_id }: Process) -> Answer {
    let killed = worker.pods.kill(rpc_port.0.get(), cluster_id.as_deref()).await;
    killed.map(|()| DONE).map_err(|error| Error::from(error).into_raised())
}

pub async fn is_up(worker: &Worker, Process { rpc_port, cluster_id }: Process) -> Answer {
    let port = rpc_port.0.get();
    let is_up = worker.pods.is_up(port, cluster_id.as_deref()).await?;
    is_up.then_some(DONE).ok_or_else(|| Error::Refused(format!("no SPDK runs on port {port}")))
}

impl From<pods::Error> for Error {
    fn from(error: pods::Error) -> Self {
        match error {
            pods::Error::BadArguments(cause) => Self::BadArguments(cause),
            pods::Error::Refused(cause) => Self::Refused(cause),
            // Our pass keeps the gate open, so `Retired` does not happen.
            other @ (pods::Error::Fault(_) | pods::Error::Retired) => Self::fault(other),
        }
    }
}
