//! The node API's settings.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use super::access::Access;
use crate::base::names;
use crate::base::settings::{Port, Setting, Settings, Sources};
use crate::base::tls::{ClientAuth, ServerTls, ServerTlsSettings};
use crate::host::drives::{BindOptions, Reach};
use crate::host::slots::Tenant;
use crate::instances::LISTEN;
use crate::lifecycle::runtime::{RUNTIME, RuntimeKind};

const PORT: Setting =
    Setting::value("node-api-port", "PORT", "Port of the node API, unless there are --tenants")
        .default("5000");
const OFF: Setting = Setting::switch("no-node-api", "Do not serve the node API");
const ALLOW: Setting = Setting::value(
    "node-api-allow",
    "NETWORKS",
    "The only networks that may call the node API, such as 10.0.0.0/24,10.1.0.7",
);
const INSECURE: Setting = Setting::switch(
    "insecure-node-api",
    "Open the node API off loopback without mutual TLS or --node-api-allow",
);
const CERTIFICATE: Setting = Setting::value(
    "node-api-tls-certificate",
    "FILE",
    "The node API's certificate chain, if not that of --tls-certificate",
);
const KEY: Setting = Setting::value(
    "node-api-tls-key",
    "FILE",
    "The node API's private key, if not that of --tls-key",
);
const AUTHORITY: Setting = Setting::value(
    "node-api-tls-certificate-authority",
    "FILE",
    "The authority of the node API's callers, if not that of --tls-certificate-authority",
);
const SPDK_DRIVER: Setting = Setting::value(
    "spdk-driver",
    "DRIVER",
    "vfio-pci or uio_pci_generic; by default the safest that is loaded",
);
const ALLOW_NO_IOMMU: Setting = Setting::switch(
    "allow-no-iommu",
    "Turn vfio's unsafe no-IOMMU mode on when a drive can go to SPDK in no other way",
);

#[derive(Clone)]
pub struct NodeApiSettings {
    /// One for each tenant, and none if it is turned off.
    pub addresses: Vec<(SocketAddr, Reach)>,
    pub(super) access: Access,
    pub(super) tls: Option<Arc<ServerTls>>,
    pub(super) binding: BindOptions,
    /// What the control plane must call this worker, for its DNS names to resolve.
    pub(super) hostname: Option<String>,
    pub(super) is_in_cluster: bool,
    pub(super) is_docker: bool,
}

impl NodeApiSettings {
    /// With `is_wanted` false it is off, whatever its own settings say.
    pub fn read(sources: &mut Sources, is_wanted: bool) -> Self {
        let mut addresses = read_addresses(sources);
        addresses.retain(|_| is_wanted);
        let tls = read_tls(sources);
        Self {
            access: read_access(sources, &tls),
            tls: addresses.first().and_then(|_| tls.load("node-api", sources)),
            addresses,
            binding: BindOptions {
                driver: sources.optional(&SPDK_DRIVER),
                allow_no_iommu: sources.get(&ALLOW_NO_IOMMU),
                companions: Vec::new(),
            },
            hostname: names::read_host(sources),
            is_in_cluster: sources.find(&names::NODE_NAME).is_some(),
            is_docker: sources.get::<RuntimeKind>(&RUNTIME) == RuntimeKind::Docker,
        }
    }
}

/// None with `--no-node-api`.
pub fn read_addresses(sources: &mut Sources) -> Vec<(SocketAddr, Reach)> {
    let (listen, port) = (sources.get(&LISTEN), sources.get::<Port>(&PORT).get());
    let (is_off, tenants) = (sources.get::<bool>(&OFF), Tenant::read_all(sources));
    if BTreeSet::from_iter(tenants.iter().flat_map(|it| it.port)).len() < tenants.len() {
        sources.complain("each of --tenants needs a port of its own, as in blue=5000,green=5001");
    }
    let of_tenant = |(number, Tenant { name, port })| {
        Some((SocketAddr::new(listen, port?), Reach::Tenant { name, is_first: number == 0 }))
    };
    match tenants.is_empty() {
        _ if is_off => Vec::new(),
        true => vec![(SocketAddr::new(listen, port), Reach::Everything)],
        false => tenants.into_iter().enumerate().filter_map(of_tenant).collect(),
    }
}

pub fn read_access(sources: &mut Sources, tls: &ServerTlsSettings) -> Access {
    Access {
        mutual_tls: tls.serve && tls.client_auth == ClientAuth::Required,
        networks: sources.optional(&ALLOW).unwrap_or_default(),
        insecure: sources.get(&INSECURE),
        has_open_check: sources.is_hosted(),
    }
}

/// The shared settings, with the node API's own files where it has any.
pub fn read_tls(sources: &mut Sources) -> ServerTlsSettings {
    let mut tls = ServerTlsSettings::read(sources);
    let files = &mut tls.files;
    for (setting, file) in [
        (&CERTIFICATE, &mut files.certificate),
        (&KEY, &mut files.key),
        (&AUTHORITY, &mut files.authority),
    ] {
        let Some(own) = sources.optional(setting) else { continue };
        *file = own;
        if !tls.serve {
            sources.complain(format!("--{} is set, but SB_TLS_SERVE is off", setting.name));
        }
    }
    tls
}
