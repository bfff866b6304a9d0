//! A port's certificate, which follows its files without a restart.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;
use x509_cert::{Certificate, Version};

use super::pem::PemFile;
use super::{TlsFiles, provider};
use crate::base::settings::{Setting, Settings, Sources};
use crate::base::tasks;
use crate::parse_words;

/// Reading the files is the one way to see every kind of renewal, a swapped link included.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

const SERVE: Setting = Setting::switch("tls-serve", "Serve HTTPS").env(&["SB_TLS_SERVE"]);
const CLIENT_AUTH: Setting = Setting::value(
    "tls-client-auth",
    "MODE",
    "Callers' certificates: disabled, optional or required",
)
.default("disabled")
.env(&["SB_TLS_CLIENT_AUTH"]);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientAuth {
    Disabled,
    Optional,
    Required,
}

parse_words!(ClientAuth { "disabled" => Self::Disabled, "optional" => Self::Optional, "required" => Self::Required });

#[derive(Debug, Clone)]
pub struct ServerTlsSettings {
    /// What the user calls `serve`.
    pub switch: &'static str,
    pub serve: bool,
    pub client_auth: ClientAuth,
    pub files: TlsFiles,
}

impl Settings for ServerTlsSettings {
    fn read(sources: &mut Sources) -> Self {
        Self {
            switch: "SB_TLS_SERVE",
            serve: sources.get(&SERVE),
            client_auth: sources.get(&CLIENT_AUTH),
            files: TlsFiles::read(sources),
        }
    }
}

impl ServerTlsSettings {
    /// Checks the files as a start would, and returns the certificate with its expiry.
    pub fn inspect(&self) -> anyhow::Result<(CertificateDer<'static>, SystemTime)> {
        let loaded = Material::read(self)?.load(self.client_auth)?;
        Ok((
            loaded.material.chain.certificates()?.swap_remove(0),
            SystemTime::UNIX_EPOCH + loaded.expiry,
        ))
    }

    /// Loads the files if TLS is on, so that a bad one is reported with the other settings.
    pub fn load(self, server: &'static str, sources: &mut Sources) -> Option<Arc<ServerTls>> {
        if !self.serve {
            return None;
        }
        match Material::read(&self).and_then(|material| material.load(self.client_auth)) {
            Ok(loaded) => {
                Some(Arc::new(ServerTls { server, settings: self, loaded: Mutex::new(loaded) }))
            }
            Err(error) => {
                sources.complain(format!("{} is on, but: {error:#}", self.switch));
                None
            }
        }
    }
}

pub struct ServerTls {
    server: &'static str,
    settings: ServerTlsSettings,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    material: Material,
    config: Arc<ServerConfig>,
    /// Since the Unix epoch.
    expiry: Duration,
}

/// The files' content at one moment.
#[derive(PartialEq, Eq)]
struct Material {
    chain: PemFile,
    key: PemFile,
    authority: Option<PemFile>,
}

impl ServerTls {
    pub fn acceptor(&self) -> TlsAcceptor {
        Arc::clone(&self.loaded.lock().config).into()
    }

    /// Which port it is for, and when the certificate in use expires, since the epoch.
    pub fn expiry(&self) -> (&'static str, Duration) {
        (self.server, self.loaded.lock().expiry)
    }

    /// Picks up renewals for ever. Bad files leave the last good ones in use.
    pub async fn follow_files(self: Arc<Self>) {
        let mut last_complaint = None;
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let tls = Arc::clone(&self);
            let reloaded = tasks::blocking(move || tls.reload()).await;
            let complaint = reloaded.err().map(|error| format!("{error:#}"));
            if let Some(error) = complaint.as_ref().filter(|_| complaint != last_complaint) {
                tracing::warn!(server = self.server, error, "keeping the last good certificate");
            }
            last_complaint = complaint;
        }
    }

    fn reload(&self) -> anyhow::Result<()> {
        let material = Material::read(&self.settings)?;
        if material != self.loaded.lock().material {
            let loaded = material.load(self.settings.client_auth)?;
            *self.loaded.lock() = loaded;
            tracing::info!(server = self.server, "loaded a new certificate");
        }
        Ok(())
    }
}

impl Material {
    fn read(settings: &ServerTlsSettings) -> anyhow::Result<Self> {
        let TlsFiles { certificate, key, authority } = &settings.files;
        let checks_clients = settings.client_auth != ClientAuth::Disabled;
        Ok(Self {
            chain: PemFile::read(certificate)?,
            key: PemFile::read(key)?,
            authority: checks_clients.then(|| PemFile::read(authority)).transpose()?,
        })
    }

    /// A new config also has new ticket keys, so no session outlives the files that it began under.
    fn load(self, client_auth: ClientAuth) -> anyhow::Result<Loaded> {
        let verifier = match &self.authority {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(authority) => {
                let verifier = WebPkiClientVerifier::builder_with_provider(
                    authority.roots()?.into(),
                    provider(),
                );
                let is_optional = client_auth == ClientAuth::Optional;
                if is_optional { verifier.allow_unauthenticated() } else { verifier }.build()?
            }
        };
        let chain = self.chain.certificates()?;
        let leaf = Certificate::from_der(&chain[0])
            .with_context(|| format!("{} is no certificate", self.chain))?;
        ensure!(
            leaf.tbs_certificate().version() == Version::V3,
            "{} must be reissued as X.509 v3",
            self.chain
        );
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, self.key.key()?)
            .with_context(|| format!("cannot use {} with the key {}", self.chain, self.key))?;
        config.ticketer = Ticketer::new()?;
        let expiry = leaf.tbs_certificate().validity().not_after.to_unix_duration();
        Ok(Loaded { material: self, config: Arc::new(config), expiry })
    }
}
