//! Where a command's calls go: SPDK's own socket, or an agent's RPC port.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use spdk_client::{Client, Config, Limits, Reply, Request};

use super::remote::{Remote, Session};
use crate::api::proxy::TIMEOUT;
use crate::base::folders::SocketPath;
use crate::base::http::client::Url;
use crate::base::settings::{Port, Setting, Settings, Sources};
use crate::base::tls::ClientTls;
use crate::instances::{Credentials, InstanceEntry, LISTEN, PASSWORD, RPC_PORT, SPDK_SOCKET};

const URL: Setting = Setting::value(
    "url",
    "URL",
    "An agent's RPC port; by default the one of --listen and --rpc-port",
);

pub struct Target {
    /// It is used if there is one.
    socket: Option<PathBuf>,
    remote: Remote,
}

impl Settings for Target {
    fn read(sources: &mut Sources) -> Self {
        let mut is_flag =
            |setting| sources.find(setting).is_some_and(|found| found.origin.starts_with("--"));
        let (socket_flag, url_flag, port_flag) =
            (is_flag(&SPDK_SOCKET), is_flag(&URL), is_flag(&RPC_PORT));
        if socket_flag && url_flag {
            sources.complain("give --spdk-socket or --url, not both");
        }
        let has_url = sources.find(&URL).is_some();
        // A flag must win over a variable that names another instance.
        let socket =
            sources.optional(&SPDK_SOCKET).filter(|_| socket_flag || !(has_url || port_flag));
        Self { socket: socket.map(|SocketPath(path)| path), remote: Remote::read(sources) }
    }
}

impl Settings for Remote {
    fn read(sources: &mut Sources) -> Self {
        let url = sources.optional::<Url>(&URL);
        let (credentials, tls) = (Credentials::read(sources), ClientTls::read(sources));
        let has_port = sources.find(&RPC_PORT).is_some();
        let (listen, port) = (sources.get(&LISTEN), sources.get::<Port>(&RPC_PORT).get());
        let entries = InstanceEntry::all(sources);
        let entry_at = |port| entries.iter().find(|it| it.port.map(Port::get) == Some(port));
        let (url, credentials) = match url {
            Some(url) => {
                // A URL may lead to another worker, so here variables win over the file's entry.
                let own = entry_at(url.port()).and_then(InstanceEntry::credentials);
                let is_overridden = credentials.is_some() && sources.is_overridden(&PASSWORD);
                (url, own.filter(|_| !is_overridden).or(credentials))
            }
            None => {
                let entry = match (entry_at(port), &entries[..]) {
                    (None, [only]) if !has_port => Some(only),
                    (entry, _) => entry,
                };
                let address = SocketAddr::new(
                    entry.and_then(|entry| entry.listen).unwrap_or(listen),
                    entry.and_then(|entry| entry.port).map_or(port, Port::get),
                );
                let credentials = entry.and_then(InstanceEntry::credentials).or(credentials);
                (Url::local(tls.scheme(), address), credentials)
            }
        };
        Self { url, credentials, tls: tls.into(), timeout: sources.get(&TIMEOUT) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.socket {
            Some(socket) => socket.display().fmt(f),
            None => self.remote.url.fmt(f),
        }
    }
}

impl Target {
    /// The agent, unless calls go straight to SPDK.
    pub fn remote(&self) -> Option<&Remote> {
        self.socket.is_none().then_some(&self.remote)
    }

    pub fn caller(&self) -> Caller {
        let Some(socket) = &self.socket else {
            return Caller::Agent(Box::new(self.remote.session()));
        };
        let mut config = Config::default();
        config.timeout = self.remote.timeout;
        // We do not know this SPDK's version, so it is left to refuse what only it cannot take.
        (config.max_request_bytes, config.max_request_values) =
            (Some(Limits::MODERN.bytes), Some(Limits::MODERN.values));
        Caller::Socket(Client::new(socket, config), socket.clone())
    }
}

/// Makes one call after another, and keeps its connection between them.
pub enum Caller {
    Socket(Client, PathBuf),
    Agent(Box<Session>),
}

impl Caller {
    /// A failure on the way through an agent is a [`Failure`](super::remote::Failure).
    pub async fn call(&mut self, request: &Request) -> anyhow::Result<Reply> {
        match self {
            Self::Socket(client, path) => {
                client.call(request).await.with_context(|| path.display().to_string())
            }
            Self::Agent(session) => {
                let reply = session.post(request.as_bytes().clone()).await?;
                Reply::parse(reply).context("outcome unknown")
            }
        }
    }
}
