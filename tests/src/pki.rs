//! Certificates made by `openssl`, and mounted as Kubernetes mounts a Secret.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};

use crate::{Sandbox, run};

/// How long an issued certificate lasts.
pub const VALID_DAYS: u32 = 30;

/// A key's algorithm and PEM form.
#[derive(Debug, Clone, Copy)]
pub enum KeyForm {
    /// `RSA PRIVATE KEY`, cert-manager's default.
    RsaPkcs1,
    /// RSA as `PRIVATE KEY`.
    RsaPkcs8,
    /// `EC PRIVATE KEY`, after an `EC PARAMETERS` block.
    EcSec1,
    /// EC as `PRIVATE KEY`.
    EcPkcs8,
}

impl KeyForm {
    fn openssl_arguments(self) -> &'static str {
        match self {
            Self::RsaPkcs1 => "genrsa -traditional 2048",
            Self::RsaPkcs8 => "genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:2048",
            Self::EcSec1 => "ecparam -genkey -name prime256v1",
            Self::EcPkcs8 => "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384",
        }
    }
}

/// A certificate and its key, as PEM files.
#[derive(Debug, Clone)]
pub struct Identity {
    /// The certificate's file.
    pub certificate: PathBuf,
    /// The key's file.
    pub key: PathBuf,
}

impl Identity {
    /// The certificate as a peer sees it.
    pub fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_file(&self.certificate).expect("read a certificate")
    }

    fn create(
        sandbox: &Sandbox,
        name: &str,
        form: KeyForm,
        extensions: &[&str],
        issuer: Option<&Self>,
    ) -> Self {
        let key =
            run(sandbox.command("openssl").args(form.openssl_arguments().split(' '))).success();
        let key = sandbox.write(format!("{name}.key"), key);

        // An empty configuration keeps the distribution's default extensions out.
        let mut request = sandbox.command("openssl");
        request.args(["req", "-x509", "-config", "/dev/null", "-key"]).arg(&key);
        request.args(["-subj", &format!("/CN={name}"), "-days", &VALID_DAYS.to_string()]);
        request.args(extensions.iter().flat_map(|extension| ["-addext", extension]));
        if let Some(issuer) = issuer {
            request.arg("-CA").arg(&issuer.certificate).arg("-CAkey").arg(&issuer.key);
        }
        let certificate = sandbox.write(format!("{name}.crt"), run(&mut request).success());
        Self { certificate, key }
    }
}

/// A certificate authority.
#[derive(Debug)]
pub struct Authority {
    identity: Identity,
    sandbox: Sandbox,
}

impl Authority {
    /// Creates a root.
    pub fn new(sandbox: &Sandbox, name: &str) -> Self {
        let extensions = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"];
        let identity = Identity::create(sandbox, name, KeyForm::EcSec1, &extensions, None);
        Self { identity, sandbox: sandbox.clone() }
    }

    /// The root certificate's file.
    pub fn certificate(&self) -> &Path {
        &self.identity.certificate
    }

    /// Issues a certificate that is good for a client, and for a server on loopback.
    pub fn issue(&self, name: &str) -> Identity {
        self.issue_with_key(name, KeyForm::EcSec1)
    }

    /// Like [`issue`](Self::issue), with a chosen kind of key.
    pub fn issue_with_key(&self, name: &str, form: KeyForm) -> Identity {
        self.issue_for(name, form, "127.0.0.1")
    }

    /// Like [`issue_with_key`](Self::issue_with_key), for a server that also has `address`.
    pub fn issue_for(&self, name: &str, form: KeyForm, address: &str) -> Identity {
        let names = format!("subjectAltName=DNS:localhost,IP:127.0.0.1,IP:{address}");
        let extensions = [&names, "extendedKeyUsage=serverAuth,clientAuth"];
        Identity::create(&self.sandbox, name, form, &extensions, Some(&self.identity))
    }

    /// A client that trusts this authority, and may present `identity`.
    pub fn client(&self, identity: Option<&Identity>) -> ClientConfig {
        self.client_with_versions(identity, rustls::ALL_VERSIONS)
    }

    /// Like [`client`](Self::client), speaking only `versions`.
    pub fn client_with_versions(
        &self,
        identity: Option<&Identity>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(self.identity.der()).expect("trust the root");
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_protocol_versions(versions)
            .expect("supported TLS versions")
            .with_root_certificates(roots);
        let Some(identity) = identity else {
            return builder.with_no_client_auth();
        };
        let key = PrivateKeyDer::from_pem_file(&identity.key).expect("read a key");
        builder.with_client_auth_cert(vec![identity.der()], key).expect("use a client certificate")
    }

    /// The variables with which a client trusts this authority, and may present `identity`.
    pub fn client_environment(&self, identity: Option<&Identity>) -> Vec<(&'static str, OsString)> {
        let connect = if identity.is_some() { "authenticated" } else { "anonymous" };
        let mut variables = vec![
            ("SB_TLS_CONNECT", connect.into()),
            ("SB_TLS_PROVIDER", "cert-manager".into()),
            ("SB_TLS_CERTIFICATE_AUTHORITY", self.certificate().into()),
        ];
        if let Some(Identity { certificate, key }) = identity {
            variables
                .extend([("SB_TLS_CERTIFICATE", certificate.into()), ("SB_TLS_KEY", key.into())]);
        }
        variables
    }
}

/// A folder whose files are links through `..data`, which an update swaps in one step.
#[derive(Debug)]
pub struct MountedSecret {
    folder: PathBuf,
    generation: u32,
}

impl MountedSecret {
    const FILES: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];

    /// Mounts a server's `identity`, and the `authority` of its clients.
    pub fn new(sandbox: &Sandbox, identity: &Identity, authority: &Authority) -> Self {
        let mut secret = Self { folder: sandbox.path("secret"), generation: 0 };
        secret.update(identity, authority);
        for name in Self::FILES {
            symlink(Path::new("..data").join(name), secret.folder.join(name)).expect("link a file");
        }
        secret
    }

    /// Replaces the content as the kubelet does.
    pub fn update(&mut self, identity: &Identity, authority: &Authority) {
        self.generation += 1;
        let data = self.folder.join(format!("..{}", self.generation));
        fs::create_dir_all(&data).expect("create the data folder");
        let sources = [&identity.certificate, &identity.key, authority.certificate()];
        for (source, name) in sources.into_iter().zip(Self::FILES) {
            fs::copy(source, data.join(name)).expect("copy into the secret");
        }
        let link = self.folder.join("..data_tmp");
        symlink(&data, &link).expect("link the data folder");
        fs::rename(link, self.folder.join("..data")).expect("swap the data folder");
    }

    /// The variables that serve TLS from it, with `client_auth` disabled, optional or required.
    pub fn server_environment(&self, client_auth: &str) -> Vec<(&'static str, OsString)> {
        let [certificate, key, authority] = Self::FILES.map(|name| self.folder.join(name).into());
        vec![
            ("SB_TLS_SERVE", "True".into()),
            ("SB_TLS_CLIENT_AUTH", client_auth.into()),
            ("SB_TLS_CERTIFICATE", certificate),
            ("SB_TLS_KEY", key),
            ("SB_TLS_CERTIFICATE_AUTHORITY", authority),
        ]
    }
}
