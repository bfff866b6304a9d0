//! Asks an agent's ops port, for `status`, `maintenance` and `doctor`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use hyper::header::AUTHORIZATION;
use hyper::{Request, Response, StatusCode};
use secrecy::ExposeSecret;

use super::OPS_PORT;
use super::access::{OPS_AUTH, OPS_TLS};
use crate::base::http::client::{Connection, Url};
use crate::base::settings::{Port, Settings, Sources};
use crate::base::tls::ClientTls;
use crate::instances::{Credentials, InstanceEntry, LISTEN};

const PATIENCE: Duration = Duration::from_secs(5);
/// The agent asks the runtime and each SPDK first.
const MAINTENANCE_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct OpsClient {
    pub url: Url,
    /// Whether the settings give this machine's port TLS or users.
    pub is_guarded: bool,
    tls: ClientTls,
    credentials: Option<Credentials>,
}

impl OpsClient {
    /// For the agent at `url`, or else for this machine's.
    pub fn read(sources: &mut Sources, url: Option<Url>) -> Self {
        let address = SocketAddr::new(sources.get(&LISTEN), sources.get::<Port>(&OPS_PORT).get());
        let (has_tls, has_users): (bool, bool) = (sources.get(&OPS_TLS), sources.get(&OPS_AUTH));
        let scheme = if has_tls { "https" } else { "http" };
        // An entry's password is for this machine only.
        let entries = InstanceEntry::all(sources).into_iter().filter(|_| url.is_none());
        let credentials = Credentials::read(sources).into_iter();
        let credentials = credentials.chain(entries.filter_map(|entry| entry.credentials())).next();
        let url = url.unwrap_or_else(|| Url::local(scheme, address));
        Self { url, is_guarded: has_tls || has_users, tls: ClientTls::read(sources), credentials }
    }

    pub async fn status(&self) -> anyhow::Result<Bytes> {
        self.page("/status", PATIENCE).await
    }

    pub async fn maintenance(&self) -> anyhow::Result<Bytes> {
        self.page("/maintenance", MAINTENANCE_PATIENCE).await
    }

    async fn page(&self, path: &str, patience: Duration) -> anyhow::Result<Bytes> {
        let url = &self.url;
        let mut response = self.get(path, patience, None).await?;
        // Only a port that asks for them gets the credentials.
        if response.status() == StatusCode::UNAUTHORIZED && self.credentials.is_some() {
            response = self.get(path, patience, self.credentials.as_ref()).await?;
        }
        match response.status() {
            status if status.is_success() => Ok(response.into_body()),
            status @ StatusCode::UNAUTHORIZED => {
                bail!("{url} answered {status}: check RPC_USERNAME and RPC_PASSWORD")
            }
            status @ StatusCode::FORBIDDEN => {
                bail!("{url} answered {status}: it needs HTTPS, or a user of all instances")
            }
            status @ StatusCode::NOT_FOUND => {
                bail!("{url} answered {status}: is it the ops port, of an agent of this release?")
            }
            status => bail!("{url} answered {status}: is it the ops port?"),
        }
    }

    async fn get(
        &self,
        path: &str,
        patience: Duration,
        credentials: Option<&Credentials>,
    ) -> anyhow::Result<Response<Bytes>> {
        let mut request = Request::get(path);
        if let Some(credentials) = credentials {
            request = request.header(AUTHORIZATION, credentials.header().expose_secret());
        }
        let tls = self.url.is_https().then(|| self.tls.load()).transpose()?;
        let asking = async {
            let connection = (Connection::open(&self.url, tls).await)
                .context("no agent answers (`proxy` has an ops port only with --ops-port)")?;
            connection.send(request.body(Bytes::new())?).await
        };
        let response = tokio::time::timeout(patience, asking).await;
        response.with_context(|| format!("{} does not answer", self.url))?
    }
}
