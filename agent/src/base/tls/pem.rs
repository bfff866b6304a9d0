//! Reads certificates and keys. Errors name the file, and never quote it.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(PartialEq, Eq)]
pub(super) struct PemFile {
    path: PathBuf,
    content: Vec<u8>,
}

impl PemFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let content =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content).to_vec();
        Ok(Self { path: path.to_owned(), content })
    }

    pub fn certificates(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&self.content)
            .collect::<Result<_, _>>()
            .map_err(|_| anyhow!("{self} is not valid PEM"))?;
        ensure!(!chain.is_empty(), "{self} holds no PEM certificate");
        Ok(chain)
    }

    pub fn key(&self) -> anyhow::Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(&self.content)
            .map_err(|_| anyhow!("{self} holds no unencrypted PEM private key"))
    }

    pub fn roots(&self) -> anyhow::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.certificates()?);
        ensure!(!roots.is_empty(), "{self} holds no usable certificate");
        Ok(roots)
    }
}

impl std::fmt::Display for PemFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.display().fmt(f)
    }
}
