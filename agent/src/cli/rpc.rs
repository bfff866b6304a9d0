//! `spdk-agent rpc`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use hyper::StatusCode;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use secrecy::ExposeSecret;
use serde_json::Value;
use serde_json::value::RawValue;
use spdk_client::{Client, Config, Limits, Reply, Request};
use tokio::time::timeout;

use super::BadUsage;
use super::output::print_json;
use crate::api::proxy::TIMEOUT;
use crate::base::folders::SocketPath;
use crate::base::http::Problem;
use crate::base::http::client::{Connection, Url};
use crate::base::settings::{Flags, Port, Setting, Settings, Sources};
use crate::base::tls::ClientTls;
use crate::instances::{Credentials, InstanceEntry, LISTEN, PASSWORD, RPC_PORT, SPDK_SOCKET};

const URL: Setting = Setting::value(
    "url",
    "URL",
    "An agent's RPC port; by default the one of --listen and --rpc-port",
);

/// Lets the agent's own verdict on a timeout arrive, which says whether the call was sent.
const VERDICT_GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Rpc {
    /// Such as bdev_get_bdevs
    method: String,
    /// A JSON object or array; - reads it from standard input
    params: Option<String>,
    #[command(flatten)]
    settings: Flags<RpcSettings>,
}

pub struct RpcSettings {
    target: Target,
    timeout: Duration,
}

enum Target {
    Socket(PathBuf),
    Agent { url: Url, credentials: Option<Credentials>, tls: ClientTls },
}

impl Settings for RpcSettings {
    fn read(sources: &mut Sources) -> Self {
        let mut is_flag =
            |setting| sources.find(setting).is_some_and(|found| found.origin.starts_with("--"));
        let (socket_flag, url_flag, port_flag) =
            (is_flag(&SPDK_SOCKET), is_flag(&URL), is_flag(&RPC_PORT));
        if socket_flag && url_flag {
            sources.complain("give --spdk-socket or --url, not both");
        }
        let (socket, url) = (sources.optional(&SPDK_SOCKET), sources.optional::<Url>(&URL));
        let (credentials, tls) = (Credentials::read(sources, false), ClientTls::read(sources));
        let has_port = sources.find(&RPC_PORT).is_some();
        let (listen, port) = (sources.get(&LISTEN), sources.get::<Port>(&RPC_PORT).get());
        let entries = InstanceEntry::all(sources);
        // A flag must win over a variable that names another instance.
        let socket = socket.filter(|_| socket_flag || (url.is_none() && !port_flag));
        let entry_at = |port| entries.iter().find(|it| it.port.map(Port::get) == Some(port));
        let target = match (socket, url) {
            (Some(SocketPath(socket)), _) => Target::Socket(socket),
            (None, Some(url)) => {
                // A URL may lead to another worker, so here variables win over the file's entry.
                let own = entry_at(url.port()).and_then(|entry| entry.credentials.clone());
                let is_overridden = credentials.is_some() && sources.is_overridden(&PASSWORD);
                let credentials = own.filter(|_| !is_overridden).or(credentials);
                Target::Agent { url, credentials, tls }
            }
            (None, None) => {
                let entry = match (entry_at(port), &entries[..]) {
                    (None, [only]) if !has_port => Some(only),
                    (entry, _) => entry,
                };
                let address = SocketAddr::new(
                    entry.and_then(|entry| entry.listen).unwrap_or(listen),
                    entry.and_then(|entry| entry.port).map_or(port, Port::get),
                );
                let credentials = entry.and_then(|it| it.credentials.clone()).or(credentials);
                Target::Agent { url: Url::local(tls.scheme(), address), credentials, tls }
            }
        };
        Self { target, timeout: sources.get(&TIMEOUT) }
    }
}

impl Rpc {
    pub async fn execute(self) -> anyhow::Result<()> {
        let RpcSettings { target, timeout } = self.settings.resolve(&super::all_settings())?;
        let params = self.params.map(read_params).transpose()?;
        let request = Request::new(&self.method, params.as_deref())
            .map_err(|error| BadUsage(error.to_string()))?;
        let reply = match target {
            Target::Socket(socket) => call_socket(socket, &request, timeout).await?,
            Target::Agent { url, credentials, tls } => {
                call_agent(&url, credentials, &tls, &request, timeout).await?
            }
        };
        print_json(&reply.result::<Value>()?)
    }
}

fn read_params(argument: String) -> anyhow::Result<Box<RawValue>> {
    let text = if argument == "-" { std::io::read_to_string(std::io::stdin())? } else { argument };
    let params: Box<RawValue> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| BadUsage(format!("PARAMS is not valid JSON: {error}")))?;
    if !params.get().starts_with(['{', '[']) {
        bail!(BadUsage(
            r#"PARAMS must be a JSON object or array, such as '{"name": "Malloc0"}'"#.into()
        ));
    }
    Ok(params)
}

async fn call_socket(
    socket: PathBuf,
    request: &Request,
    timeout: Duration,
) -> anyhow::Result<Reply> {
    let mut config = Config::default();
    config.timeout = timeout;
    // We do not know this SPDK's version, so it is left to refuse what only it cannot take.
    (config.max_request_bytes, config.max_request_values) =
        (Some(Limits::MODERN.bytes), Some(Limits::MODERN.values));
    Client::new(&socket, config).call(request).await.with_context(|| socket.display().to_string())
}

async fn call_agent(
    url: &Url,
    credentials: Option<Credentials>,
    tls: &ClientTls,
    request: &Request,
    limit: Duration,
) -> anyhow::Result<Reply> {
    let mut post = hyper::Request::post(url.path())
        .header(CONTENT_TYPE, "application/json")
        .header(ACCEPT, format!("application/json, {}", Problem::CONTENT_TYPE))
        .header("x-rpc-timeout", limit.as_secs_f64().to_string());
    if let Some(credentials) = &credentials {
        post = post.header(AUTHORIZATION, credentials.header().expose_secret());
    }
    let post = post.body(request.as_bytes().clone())?;

    let tls = url.is_https().then(|| tls.load()).transpose()?;
    let connection = timeout(limit, Connection::open(url, tls)).await;
    let connection = connection
        .unwrap_or_else(|_| Err(anyhow!("timed out connecting to {url}")))
        .context("not sent")?;
    let response = timeout(limit + VERDICT_GRACE, connection.send(post)).await;
    let response = response
        .unwrap_or_else(|_| Err(anyhow!("timed out waiting for {url}")))
        .context("outcome unknown")?;

    match (response.status(), serde_json::from_slice::<Problem>(response.body())) {
        (StatusCode::OK, _) => Reply::parse(response.into_body()).context("outcome unknown"),
        (StatusCode::UNAUTHORIZED, _) => {
            bail!("{url} answered 401 Unauthorized: check RPC_USERNAME and RPC_PASSWORD")
        }
        (status, Ok(problem)) => bail!("{url} answered {status}: {}", problem.detail),
        (status, Err(_)) => bail!("{url} answered {status}"),
    }
}
