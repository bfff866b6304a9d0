//! The routes that concern network interfaces.

use std::net::Ipv4Addr;

use nix::libc::{ENOBUFS, ENOMEM};
use probes::net::{self, Interface};
use probes::{Host, Unreadable};
use schemars::JsonSchema;
use serde::Deserialize;

use super::answer::{Answer, Error};
use super::ping::Pinger;
use super::state::RouteState;

/// The kernel's limit for an alternative name. A primary one has at most 15 bytes.
const LONGEST_NAME: usize = 127;

/// Only ever compared with the names that the kernel lists, so it never becomes a path.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_odd = |it: char| it == '/' || it.is_whitespace() || it.is_control();
        let is_name = (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(is_odd);
        is_name.then_some(Self(name)).ok_or("expected an interface's name, such as eth0")
    }
}

#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({"nic": "eth1"}))]
pub struct Nic {
    #[schemars(with = "String")]
    nic: Name,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(example = serde_json::json!({"ip": "127.0.0.1", "ifname": "eth1"}))]
pub struct Ping {
    ip: Ipv4Addr,
    #[schemars(with = "String")]
    ifname: Name,
}

pub async fn is_tcp(state: &RouteState, Nic { nic }: Nic) -> Answer<bool> {
    let has_address = holds(state, nic.clone(), |_, it| Ok(!it.ipv4.is_empty())).await?;
    Ok(noted(has_address, &nic, "an IPv4 address"))
}

pub async fn is_roce(state: &RouteState, Nic { nic }: Nic) -> Answer<bool> {
    let has_rdma = holds(state, nic.clone(), |host, it| it.is_roce(host)).await?;
    Ok(noted(has_rdma, &nic, "an RDMA device"))
}

/// The control plane takes any reply of these two for a yes, so only our log tells of a no.
fn noted(has_it: bool, Name(nic): &Name, what: &str) -> bool {
    if !has_it {
        tracing::warn!(nic, "the control plane asked for an interface with {what}; this has none");
    }
    has_it
}

/// Being unable to ping raises, since a falsy result would mark the node as down.
pub async fn ping(state: &RouteState, Ping { ip, ifname }: Ping) -> Answer<bool> {
    let pinger = Pinger::open().map_err(|error| {
        Error::Fault(format!("cannot open an ICMP socket, which takes CAP_NET_RAW: {error}"))
    })?;
    pinger.reach(ip).await.map_err(|error| {
        let is_our_lack = matches!(error.raw_os_error(), Some(ENOBUFS | ENOMEM));
        let cause = format!("cannot ping {ip}: {error}");
        if is_our_lack { Error::Fault(cause) } else { Error::Refused(cause) }
    })?;
    holds(state, ifname, |_, it| Ok(it.carrier)).await
}

/// Whether there is such an interface, and `test` holds for it.
async fn holds(
    state: &RouteState,
    Name(name): Name,
    test: fn(&Host, &Interface) -> Result<bool, Unreadable>,
) -> Result<bool, Error> {
    state
        .blocking(move |machine| {
            let found = net::interfaces(&machine.host)?.into_iter().find(|it| it.is_called(&name));
            Ok(found.map_or(Ok(false), |interface| test(&machine.host, &interface))?)
        })
        .await
}
