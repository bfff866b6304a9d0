//! TLS, set by simplyblock's `SB_TLS_*` variables.

mod client;
mod pem;
mod server;
mod subject;

use std::path::PathBuf;
use std::sync::Arc;

pub use client::ClientTls;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
pub use server::{ClientAuth, ServerTls, ServerTlsSettings};
pub use subject::Subject;

use crate::base::settings::{Setting, Settings, Sources};

const CERTIFICATE: Setting =
    Setting::value("tls-certificate", "FILE", "Our certificate chain, in PEM")
        .default("/etc/simplyblock/tls/tls.crt")
        .env(&["SB_TLS_CERTIFICATE"]);
const KEY: Setting = Setting::value("tls-key", "FILE", "Our private key, in PEM")
    .default("/etc/simplyblock/tls/tls.key")
    .env(&["SB_TLS_KEY"]);
const AUTHORITY: Setting = Setting::value(
    "tls-certificate-authority",
    "FILE",
    "The certificates that a peer's must chain to, in PEM",
)
.default("/etc/simplyblock/tls/ca.crt")
.env(&["SB_TLS_CERTIFICATE_AUTHORITY"]);

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

#[derive(Debug, Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub authority: PathBuf,
}

impl Settings for TlsFiles {
    fn read(sources: &mut Sources) -> Self {
        Self {
            certificate: sources.get(&CERTIFICATE),
            key: sources.get(&KEY),
            authority: sources.get(&AUTHORITY),
        }
    }
}
