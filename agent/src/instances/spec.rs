//! What defines an instance, and the static instances that the settings name.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use super::password_file::{read_keys, read_shared_keys};
use super::{Credentials, Keyring, Keys};
use crate::base::folders::{STATE_DIR, SocketPath};
use crate::base::settings::{Port, Setting, Settings, Sources};

/// Where simplyblock's proxy listens when `RPC_PORT` is no number.
const FALLBACK_PORT: u16 = 8080;

pub const LISTEN: Setting = Setting::value("listen", "ADDRESS", "Address of all listeners")
    .default("127.0.0.1")
    .env(&["SERVER_IP"]);
pub const RPC_PORT: Setting = Setting::value("rpc-port", "PORT", "Port of the static instance")
    .default("4422")
    .env(&["RPC_PORT"]);
pub const SPDK_SOCKET: Setting =
    Setting::value("spdk-socket", "PATH", "SPDK's RPC socket").env(&["RPC_SOCK_PATH"]);
const HOLD: Setting =
    Setting::switch("hold", "Keep the port open and let calls wait whenever SPDK is away");
const PERSIST: Setting = Setting::switch(
    "persist",
    "Save a static instance's configuration under --state-dir, and restore it into a new SPDK",
);
const INSTANCES: Setting =
    Setting::secret("instances", "more static instances, as [[instances]] in the file");

#[derive(Debug, Clone)]
pub struct InstanceSpec {
    pub address: SocketAddr,
    pub socket: PathBuf,
    pub credentials: Keyring,
    /// Whether an `[[instances]]` table names it.
    pub is_an_entry: bool,
    /// Whether it counts as starting whenever SPDK is away.
    pub hold: bool,
    /// Whether a proxy beside SPDK has its port, so that we only watch it.
    pub has_sidecar: bool,
    /// The start of the id of the cluster that started it. A static instance has none.
    pub cluster: Option<String>,
    /// The state folder, if its configuration is saved and restored. Only a static instance's can be.
    pub persist_in: Option<PathBuf>,
    pub limits: CallLimits,
}

/// What a start has asked of an instance's port, in place of the agent's settings.
#[derive(Debug, Clone, Copy, Default)]
pub struct CallLimits {
    pub timeout: Option<Duration>,
    pub is_one_at_a_time: bool,
}

impl InstanceSpec {
    /// One whose port we serve.
    pub fn new(
        address: SocketAddr,
        socket: PathBuf,
        credentials: impl Into<Keyring>,
        hold: bool,
    ) -> Self {
        Self {
            address,
            socket,
            credentials: credentials.into(),
            is_an_entry: false,
            hold,
            has_sidecar: false,
            cluster: None,
            persist_in: None,
            limits: CallLimits::default(),
        }
    }
}

#[derive(Clone)]
pub struct StaticInstances {
    pub specs: Vec<InstanceSpec>,
    /// Things that work, but probably not as meant.
    pub warnings: Vec<String>,
}

impl StaticInstances {
    /// For `run`: the instance of `--spdk-socket` if there is one, and those of the file.
    pub fn read(sources: &mut Sources) -> Self {
        let (listen, hold) = (sources.get(&LISTEN), sources.get(&HOLD));
        let (persist, state_dir): (bool, PathBuf) =
            (sources.get(&PERSIST), sources.get(&STATE_DIR));
        let persisted = |spec, is_on: bool| InstanceSpec {
            persist_in: is_on.then(|| state_dir.clone()),
            ..spec
        };
        let port: Port = sources.get(&RPC_PORT);
        let has_socket = sources.find(&SPDK_SOCKET).is_some();
        let shared = read_shared_keys(sources, has_socket);
        let first = sources.optional(&SPDK_SOCKET).map(|SocketPath(socket)| (port, socket));

        let mut specs =
            Vec::from_iter(first.zip(shared.clone()).map(|((port, socket), credentials)| {
                let address = SocketAddr::new(listen, port.get());
                persisted(InstanceSpec::new(address, socket, credentials, hold), persist)
            }));
        for entry in InstanceEntry::all(sources) {
            let (Some(port), Some(SocketPath(socket))) = (entry.port, entry.socket) else {
                continue;
            };
            let Some(credentials) = entry.keys.or(shared.clone()) else {
                sources.complain(format!("the instance on port {port} needs a username and password, or RPC_USERNAME and RPC_PASSWORD"));
                continue;
            };
            let address = SocketAddr::new(entry.listen.unwrap_or(listen), port.get());
            let spec = InstanceSpec::new(address, socket, credentials, entry.hold.unwrap_or(hold));
            specs.push(persisted(
                InstanceSpec { is_an_entry: true, ..spec },
                entry.persist.unwrap_or(persist),
            ));
        }
        complain_of_repeats(&specs, sources);
        let idle =
            (persist && specs.is_empty()).then_some("--persist has no static instance to act on");
        Self { specs, warnings: idle.into_iter().map(Into::into).collect() }
    }

    /// For `proxy`: exactly one instance, with the defaults of simplyblock's proxy.
    pub fn read_one(sources: &mut Sources) -> Self {
        let (listen, hold) = (sources.get(&LISTEN), sources.get(&HOLD));
        let mut warnings = Vec::new();
        let unreadable = (sources.find(&RPC_PORT))
            .filter(|found| found.origin.eq_ignore_ascii_case("RPC_PORT"))
            .and_then(|found| found.text.ok())
            .filter(|text| text.trim().parse::<i128>().is_err());
        let port = if let Some(text) = unreadable {
            warnings.push(format!(
                "RPC_PORT: {text:?} is not a number; using {FALLBACK_PORT}, as simplyblock's proxy does"
            ));
            FALLBACK_PORT
        } else {
            sources.get::<Port>(&RPC_PORT).get()
        };
        let socket = match sources.optional(&SPDK_SOCKET) {
            Some(SocketPath(socket)) => socket,
            None => format!("/mnt/ramdisk/spdk_{port}/spdk.sock").into(),
        };
        let address = SocketAddr::new(listen, port);
        let spec = read_shared_keys(sources, true)
            .map(|credentials| InstanceSpec::new(address, socket, credentials, hold));
        Self { specs: spec.into_iter().collect(), warnings }
    }
}

fn complain_of_repeats(specs: &[InstanceSpec], sources: &mut Sources) {
    let (mut ports, mut sockets) = (HashSet::new(), HashSet::new());
    for spec in specs {
        if !ports.insert(spec.address.port()) {
            sources.complain(format!("two instances have port {}", spec.address.port()));
        }
        // Two pools could take all of SPDK's connections between them.
        if !sockets.insert(&spec.socket) {
            sources.complain(format!("two instances have the socket {}", spec.socket.display()));
        }
    }
}

/// An `[[instances]]` table. What it leaves out comes from the top level.
pub struct InstanceEntry {
    pub port: Option<Port>,
    pub socket: Option<SocketPath>,
    pub keys: Option<Keys>,
    pub listen: Option<IpAddr>,
    pub hold: Option<bool>,
    pub persist: Option<bool>,
}

impl InstanceEntry {
    pub fn all(sources: &mut Sources) -> Vec<Self> {
        sources.entries(&INSTANCES)
    }

    /// What a client of its port gives.
    pub fn credentials(&self) -> Option<Credentials> {
        self.keys.as_ref().map(|keys| keys.current.clone())
    }
}

impl Settings for InstanceEntry {
    fn read(sources: &mut Sources) -> Self {
        const PORT: Setting = Setting::value("port", "PORT", "its RPC port");
        const SOCKET: Setting = Setting::value("socket", "PATH", "SPDK's RPC socket");
        const USERNAME: Setting = Setting::secret("username", "it goes with password");
        const PASSWORD: Setting = Setting::secret("password", "it goes with username");
        const PREVIOUS: Setting =
            Setting::secret("previous-password", "it works too, during a rotation");

        sources.require(&PORT);
        sources.require(&SOCKET);
        if [&USERNAME, &PASSWORD, &PREVIOUS].into_iter().any(|it| sources.find(it).is_some()) {
            sources.require(&USERNAME);
            sources.require(&PASSWORD);
        }
        Self {
            port: sources.optional(&PORT),
            socket: sources.optional(&SOCKET),
            keys: read_keys(sources, [&USERNAME, &PASSWORD, &PREVIOUS]),
            listen: sources.optional(&LISTEN),
            hold: sources.optional(&HOLD),
            persist: sources.optional(&PERSIST),
        }
    }
}
