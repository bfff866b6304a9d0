//! The routes that connect the worker to an NVMe-oF subsystem. simplyblock has them under Docker.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;

use super::answer::{Answer, DONE, Error};
use super::arguments::Number;
use super::state::RouteState;
use crate::host::fabrics;

const LONGEST_NQN: usize = 223;

#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({"ip": "127.0.0.1", "port": 4420, "nqn": "nqn.2023-02.io.simplyblock:volume"}))]
pub struct Target {
    ip: IpAddr,
    port: Number<NonZeroU16>,
    nqn: String,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({"nqn": "nqn.2023-02.io.simplyblock:volume"}))]
pub struct Subsystem {
    nqn: String,
}

pub async fn connect(state: &RouteState, Target { ip, port, nqn }: Target) -> Answer {
    check(&nqn)?;
    let (_lock, target) = (state.drive_locks.lock(&nqn).await, SocketAddr::new(ip, port.0.get()));
    state
        .blocking(move |it| fabrics::connect(&it.host, target, &nqn).map_err(Error::refused))
        .await?;
    Ok(DONE)
}

/// simplyblock's result is the exit code of `nvme disconnect`.
pub async fn disconnect(state: &RouteState, Subsystem { nqn }: Subsystem) -> Answer<u8> {
    check(&nqn)?;
    let _lock = state.drive_locks.lock(&nqn).await;
    state.blocking(move |it| fabrics::disconnect(&it.host, &nqn).map_err(Error::refused)).await?;
    Ok(0)
}

/// A comma would begin another option of the kernel's.
fn check(nqn: &str) -> Answer<()> {
    let is_plain = |letter: char| letter.is_ascii_graphic() && letter != ',';
    (nqn.starts_with("nqn.") && nqn.len() <= LONGEST_NQN && nqn.chars().all(is_plain))
        .then_some(())
        .ok_or_else(|| Error::BadArguments(format!("nqn must begin with \"nqn.\", and have up to {LONGEST_NQN} ASCII characters without a space or a comma")))
}
