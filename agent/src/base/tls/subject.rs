//! The subject of a certificate, in a form that equals however people write it.

use std::fmt;

use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::base::settings::Parse;

/// Its attributes, such as `CN=grafana`, sorted: tools print them in either order.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Subject(Vec<String>);

impl Subject {
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let certificate = Certificate::from_der(certificate).ok()?;
        Self::parse(&certificate.tbs_certificate().subject().to_string()).ok()
    }
}

impl Parse for Subject {
    fn parse(text: &str) -> Result<Self, String> {
        let mut is_escaped = false;
        let is_separator = |letter| {
            let is_plain = !is_escaped;
            is_escaped = is_plain && letter == '\\';
            is_plain && letter == ','
        };
        let attribute = |part: &str| {
            let (kind, value) = part.split_once('=')?;
            let kind = kind.trim().to_uppercase().replace("EMAILADDRESS", "EMAIL");
            let is_kind =
                !kind.is_empty() && kind.chars().all(|it| it.is_alphanumeric() || it == '.');
            (is_kind && kind != "SUBJECT").then(|| format!("{kind}={}", value.trim()))
        };
        let attributes: Option<Vec<_>> = text.split(is_separator).map(attribute).collect();
        let mut attributes = attributes.ok_or("expected a subject such as CN=grafana,O=example")?;
        attributes.sort();
        Ok(Self(attributes))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spacing_and_order_do_not_matter_and_an_escaped_comma_does() {
        let subject = Subject::parse("CN=a,O=b").unwrap();
        assert_eq!(Subject::parse(" o = b, cn = a").unwrap(), subject);
        for other in [r"CN=a\,O=b", "CN=A,O=b", "CN=a", "CN=a,O=b,OU=c"] {
            assert_ne!(Subject::parse(other).unwrap(), subject, "{other}");
        }
        for bad in ["grafana", "/CN=a/O=b", "subject=CN=a", "CN=a,"] {
            assert!(Subject::parse(bad).is_err(), "{bad}");
        }
    }
}
