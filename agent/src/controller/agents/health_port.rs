//! One try at an agent's health port.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use hyper::Request;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tokio::time::timeout;

use crate::base::http::client::{Connection, Url};
use crate::k8s::client::names::OPS_ADDRESS_ANNOTATION;
use crate::k8s::client::node::internal_addresses;

const PATIENCE: Duration = Duration::from_secs(3);

/// The agent writes the annotation, so it must not be able to send us anywhere but to its own Node.
fn address(lease: &Lease, node: &Node) -> anyhow::Result<SocketAddr> {
    let text = lease.annotations().get(OPS_ADDRESS_ANNOTATION);
    let address: SocketAddr =
        text.and_then(|text| text.parse().ok()).context("its Lease names no ops address")?;
    ensure!(
        internal_addresses(node).any(|ip| ip == address.ip()),
        "{address} was not tried, since it is no InternalIP of the Node"
    );
    Ok(address)
}

/// Succeeds if the agent of a storage worker answers.
pub async fn check(lease: &Lease, node: &Node) -> anyhow::Result<()> {
    let url = Url::local("http", address(lease, node)?);
    // A reply to HEAD has no body, so the worker cannot fill our memory.
    let request = Request::head("/livez").body(Bytes::new())?;
    let exchange = async { Connection::open(&url, None).await?.send(request).await };
    let reply = (timeout(PATIENCE, exchange).await.ok())
        .with_context(|| format!("{url} did not answer within {PATIENCE:?}"))??;
    ensure!(reply.status().is_success(), "{url} answered {}", reply.status());
    ensure!(
        reply.headers().get("spdk-agent-mode").is_none_or(|mode| mode != "probe-only"),
        "only a probe-only agent answers at {url}"
    );
    Ok(())
}
