//! Whether a port's certificate loads, lasts, and has the name that callers dial.

use std::time::{Duration, SystemTime};

use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;

use super::finding::{Check, Finding};
use crate::base::tls::ServerTlsSettings;

const CERTIFICATES: Check = Check("certificates");

/// cert-manager and OpenShift both renew much earlier.
const OVERDUE: Duration = Duration::from_secs(7 * 24 * 3600);
const RENEW: &str = "renew it; the agent picks the new files up by itself";

pub(super) fn examine(port: &str, tls: &ServerTlsSettings, name: Option<&str>) -> Option<Finding> {
    if !tls.serve {
        return None;
    }
    let (certificate, expiry) = match tls.inspect() {
        Ok(found) => found,
        Err(error) => {
            let fix =
                "mount the Secret there, or name matching PEM files with the SB_TLS_* variables";
            return Some(CERTIFICATES.failure(format!("{port}: {error:#}"), fix));
        }
    };
    let subject = format!("the certificate of {port}, {},", tls.files.certificate.display());
    let date = humantime::format_rfc3339_seconds(expiry);
    Some(
        match (
            expiry.duration_since(SystemTime::now()),
            name.filter(|name| !covers(&certificate, name)),
        ) {
            (Err(_), _) => CERTIFICATES.failure(format!("{subject} expired at {date}"), RENEW),
            (_, Some(name)) => CERTIFICATES.failure(
                format!("{subject} is not valid for {name}"),
                "issue it for that Service, with a wildcard for the worker's name",
            ),
            (Ok(left), _) if left < OVERDUE => {
                CERTIFICATES.warning(format!("{subject} expires at {date}"), RENEW)
            }
            _ => CERTIFICATES.ok(format!("{subject} is valid until {date}")),
        },
    )
}

fn covers(certificate: &CertificateDer<'_>, name: &str) -> bool {
    let parsed = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(name).ok());
    parsed.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
}
