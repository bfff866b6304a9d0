//! How to reach the API server.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use kube::config::{Kubeconfig, KubeconfigError};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Config, Resource};

use super::names::DnsLabel;
use super::retry_after;
use crate::base::settings::{Setting, Settings, Sources};

const KUBECONFIG: Setting = Setting::value(
    "kubeconfig",
    "FILE",
    "How to reach Kubernetes; by default as the pod's service account",
)
.env(&["KUBECONFIG"]);
const NAMESPACE: Setting = Setting::value(
    "namespace",
    "NAME",
    "Namespace of simplyblock; by default the pod's own, or the kubeconfig's",
)
.env(&["POD_NAMESPACE"]);

#[derive(Clone)]
pub struct ConnectionSettings {
    kubeconfig: Option<PathBuf>,
    namespace: Option<DnsLabel>,
}

impl Settings for ConnectionSettings {
    fn read(sources: &mut Sources) -> Self {
        Self { kubeconfig: sources.optional(&KUBECONFIG), namespace: sources.optional(&NAMESPACE) }
    }
}

/// A client, and the namespace that we work in.
#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub namespace: String,
}

impl ConnectionSettings {
    /// Like [`Self::open`], while the settings are being read. `None` comes with an error.
    pub fn open_or_complain(self, sources: &mut Sources) -> Option<Connection> {
        if sources.is_rehearsal() {
            return None;
        }
        self.open().map_err(|error| sources.complain(format!("{error:#}"))).ok()
    }

    /// Reads the credentials. It sends nothing, so it works while the API server is down.
    pub fn open(self) -> anyhow::Result<Connection> {
        // Never ~/.kube/config: root's may be an admin's, or another cluster's.
        let mut config = match &self.kubeconfig {
            Some(paths) => read_kubeconfig(paths).map_err(|error| {
                // The parser goes on to quote the file, tokens and all.
                let cause = error.to_string();
                anyhow!("--kubeconfig: {}", cause.lines().next().unwrap_or_default())
            })?,
            None => Config::incluster()
                .context("--kubeconfig is not set, and this is no pod with a service account")?,
        };
        // We retry by ourselves, from a fresh look at the object.
        config.default_retry = false;
        let namespace = match self.namespace {
            Some(DnsLabel(name)) => name,
            None => config.default_namespace.trim().to_owned(),
        };
        let client = Client::try_from(config).context("cannot use the Kubernetes credentials")?;
        Ok(Connection { client: retry_after::honoured_by(client), namespace })
    }
}

/// Like kubectl, it takes several files with colons between them.
fn read_kubeconfig(paths: &Path) -> Result<Config, KubeconfigError> {
    let mut merged = Kubeconfig::default();
    for path in env::split_paths(paths).filter(|path| !path.as_os_str().is_empty()) {
        merged = merged.merge(Kubeconfig::read_from(path)?)?;
    }
    Config::try_from(merged)
}

impl Connection {
    /// The objects of a kind in our namespace.
    pub fn namespaced<K>(&self) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// The objects of a kind in the whole cluster.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }
}
