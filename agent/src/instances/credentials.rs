//! HTTP Basic credentials.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use crate::base::settings::{Setting, Sources};

pub(super) const USERNAME: Setting =
    Setting::secret("rpc-username", "the user name that callers give").env(&["RPC_USERNAME"]);
pub const PASSWORD: Setting =
    Setting::secret("rpc-password", "the password that callers give").env(&["RPC_PASSWORD"]);

/// A user name and password, encoded as they travel.
#[derive(Debug, Clone)]
pub struct Credentials {
    pub username: Arc<str>,
    token: SecretString,
}

impl Credentials {
    pub fn new(username: &str, password: &SecretString) -> Self {
        let token = BASE64_STANDARD.encode(format!("{username}:{}", password.expose_secret()));
        Self { username: username.into(), token: token.into() }
    }

    /// The user name and the password in an `Authorization` header.
    pub fn split(header: &[u8]) -> Option<(String, SecretString)> {
        let pair = String::from_utf8(BASE64_STANDARD.decode(token_of(header)?).ok()?).ok()?;
        pair.split_once(':').map(|(username, password)| (username.into(), password.into()))
    }

    /// Reads `RPC_USERNAME` and `RPC_PASSWORD`, for a client.
    pub fn read(sources: &mut Sources) -> Option<Self> {
        let (username, password) =
            (sources.optional::<String>(&USERNAME), sources.optional(&PASSWORD));
        Some(Self::new(&username?, &password?))
    }

    /// The value of an `Authorization` header.
    pub fn header(&self) -> SecretString {
        format!("Basic {}", self.token.expose_secret()).into()
    }

    /// Checks an `Authorization` header, in a time that depends on its length alone.
    pub fn accept(&self, header: &[u8]) -> bool {
        let Some(token) = token_of(header) else { return false };
        let expected = self.token.expose_secret().as_bytes();
        // Cycling hides how long the right token is, which comparing slices would not.
        let same_length = token.len().ct_eq(&expected.len());
        let same = token
            .iter()
            .zip(expected.iter().cycle())
            .fold(same_length, |same, (a, b)| same & a.ct_eq(b));
        same.into()
    }
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.accept(other.header().expose_secret().as_bytes())
    }
}

fn token_of(header: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = header.split_at_checked("Basic ".len())?;
    scheme.eq_ignore_ascii_case(b"Basic ").then(|| token.trim_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_right_token_is_accepted() {
        let credentials = Credentials::new("user", &"pass".into());
        for header in ["Basic dXNlcjpwYXNz", "basic  dXNlcjpwYXNz"] {
            assert!(credentials.accept(header.as_bytes()), "{header}");
        }
        for header in [
            "",
            "Basic ",
            "Basic dXNlcjpw",
            "Basic dXNlcjpwYXNzdXNl",
            "Basic dXNlcjpwYXNZ",
            "Token dXNlcjpwYXNz",
        ] {
            assert!(!credentials.accept(header.as_bytes()), "{header}");
        }
    }
}
