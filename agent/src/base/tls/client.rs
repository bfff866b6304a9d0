//! TLS for the command line's own requests.

use std::sync::Arc;

use anyhow::Context;
use rustls::ClientConfig;

use super::pem::PemFile;
use super::{TlsFiles, provider};
use crate::base::settings::{Setting, Settings, Sources};
use crate::parse_words;

const CONNECT: Setting = Setting::value(
    "tls-connect",
    "MODE",
    "Connect by TLS: disabled, anonymous, or authenticated (with our certificate)",
)
.default("disabled")
.env(&["SB_TLS_CONNECT"]);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Disabled,
    Anonymous,
    Authenticated,
}

parse_words!(Mode {
    "disabled" => Self::Disabled,
    "anonymous" => Self::Anonymous,
    "authenticated" => Self::Authenticated,
});

#[derive(Debug, Clone)]
pub struct ClientTls {
    mode: Mode,
    files: TlsFiles,
}

impl Settings for ClientTls {
    fn read(sources: &mut Sources) -> Self {
        Self { mode: sources.get(&CONNECT), files: TlsFiles::read(sources) }
    }
}

impl ClientTls {
    /// The scheme to use when no URL names one.
    pub fn scheme(&self) -> &'static str {
        if self.mode == Mode::Disabled { "http" } else { "https" }
    }

    pub fn load(&self) -> anyhow::Result<Arc<ClientConfig>> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(PemFile::read(&self.files.authority)?.roots()?);
        if self.mode != Mode::Authenticated {
            return Ok(Arc::new(builder.with_no_client_auth()));
        }
        let (chain, key) =
            (PemFile::read(&self.files.certificate)?, PemFile::read(&self.files.key)?);
        let config = builder.with_client_auth_cert(chain.certificates()?, key.key()?);
        Ok(Arc::new(config.with_context(|| format!("cannot use {chain} with the key {key}"))?))
    }
}
