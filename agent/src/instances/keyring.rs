//! An instance's own credentials. While its password is rotated, the previous one works too.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use secrecy::SecretString;

use super::Credentials;

#[derive(Debug, Clone, PartialEq)]
pub struct Keys {
    pub current: Credentials,
    pub previous: Option<Credentials>,
}

impl Keys {
    pub fn new(username: &str, password: &SecretString, previous: Option<&SecretString>) -> Self {
        let credentials = |password| Credentials::new(username, password);
        Self { current: credentials(password), previous: previous.map(credentials) }
    }
}

/// What this agent has seen of a rotation.
#[derive(Debug, Clone, Copy)]
pub struct Rotation {
    /// Who has called before that is unknown.
    pub watched_since: SystemTime,
    pub is_current_used: bool,
    pub previous_used_at: Option<SystemTime>,
}

impl Default for Rotation {
    fn default() -> Self {
        Self { watched_since: SystemTime::now(), is_current_used: false, previous_used_at: None }
    }
}

/// Clones share it.
#[derive(Debug, Clone)]
pub struct Keyring(Arc<Mutex<(Keys, Rotation)>>);

impl From<Keys> for Keyring {
    fn from(keys: Keys) -> Self {
        Self(Arc::new(Mutex::new((keys, Rotation::default()))))
    }
}

impl From<Credentials> for Keyring {
    fn from(current: Credentials) -> Self {
        Keys { current, previous: None }.into()
    }
}

impl Keyring {
    /// Checks an `Authorization` header, and returns the user's name.
    pub fn accept(&self, header: &[u8]) -> Option<Arc<str>> {
        let (keys, rotation) = &mut *self.0.lock();
        if keys.current.accept(header) {
            rotation.is_current_used = true;
        } else if keys.previous.as_ref().is_some_and(|previous| previous.accept(header)) {
            rotation.previous_used_at = Some(SystemTime::now());
        } else {
            return None;
        }
        Some(Arc::clone(&keys.current.username))
    }

    /// `None` while there is only one password.
    pub fn rotation(&self) -> Option<Rotation> {
        let (keys, rotation) = &*self.0.lock();
        keys.previous.as_ref().map(|_| *rotation)
    }

    pub fn replace(&self, port: u16, keys: Keys) {
        let has_previous = keys.previous.is_some();
        let mut inner = self.0.lock();
        if inner.0 != keys {
            *inner = (keys, Rotation::default());
            tracing::info!(port, has_previous, "the instance's credentials have changed");
        }
    }
}
