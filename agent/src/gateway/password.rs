//! Password hashes, and a way to check them that a flood of wrong passwords cannot abuse.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use argon2::password_hash::{PasswordHash, PasswordHasher, PasswordVerifier, SaltString};
use argon2::{Algorithm, Argon2, Params, Version};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use crate::base::keyed_locks::KeyedLocks;
use crate::base::settings::Parse;
use crate::base::tasks;

pub const MAX_PASSWORD_BYTES: usize = 1024;
/// What one check may cost. The agent runs beside SPDK, under a memory limit.
const MAX_KIBIBYTES: u32 = 64 * 1024;
const MAX_PASSES: u32 = 10;
/// Enough for the clients that were left behind by a change of the password.
const WRONG_ONES_KEPT: usize = 8;

/// An Argon2 hash, as a PHC string.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hash(pub String);

impl Hash {
    pub fn new(password: &SecretString) -> anyhow::Result<Self> {
        let salt = SaltString::generate(argon2::password_hash::rand_core::OsRng);
        let hash = Argon2::default().hash_password(password.expose_secret().as_bytes(), &salt)?;
        Ok(Self(hash.to_string()))
    }

    fn matches(&self, password: &SecretString) -> bool {
        let verify =
            |hash| Argon2::default().verify_password(password.expose_secret().as_bytes(), &hash);
        PasswordHash::new(&self.0).and_then(verify).is_ok()
    }
}

impl Parse for Hash {
    fn parse(text: &str) -> Result<Self, String> {
        let is_usable = |hash: &PasswordHash<'_>| {
            hash.hash.is_some()
                && Algorithm::try_from(hash.algorithm).is_ok()
                && hash.version.is_none_or(|version| Version::try_from(version).is_ok())
        };
        let hash = PasswordHash::new(text.trim()).ok().filter(is_usable);
        let cost = hash.and_then(|hash| Params::try_from(&hash).ok());
        let cost =
            cost.ok_or("expected an Argon2 hash, as `spdk-agent hash-password` prints it")?;
        if cost.m_cost() > MAX_KIBIBYTES || cost.t_cost() > MAX_PASSES {
            return Err(format!("a hash may cost at most m={MAX_KIBIBYTES} and t={MAX_PASSES}"));
        }
        Ok(Self(text.trim().into()))
    }
}

/// What earlier checks against one hash have shown.
#[derive(Default)]
pub struct Verdicts {
    /// Once it is known, every other is known to be wrong.
    right: Option<SecretString>,
    wrong: VecDeque<SecretString>,
}

impl Verdicts {
    fn of(&self, password: &SecretString) -> Option<bool> {
        let is_it = |known: &SecretString| {
            bool::from(known.expose_secret().as_bytes().ct_eq(password.expose_secret().as_bytes()))
        };
        self.right.as_ref().map(is_it).or_else(|| self.wrong.iter().any(is_it).then_some(false))
    }

    fn note(&mut self, password: SecretString, is_right: bool) {
        if is_right {
            self.right = Some(password);
        } else {
            self.wrong.push_front(password);
            self.wrong.truncate(WRONG_ONES_KEPT);
        }
    }
}

/// Computes one hash at a time. Each address and user has one place in the queue for that.
#[derive(Default)]
pub struct Checker {
    places: KeyedLocks,
    turn: Arc<tokio::sync::Mutex<()>>,
    pub hashes: AtomicU64,
}

impl Checker {
    pub async fn check(
        &self,
        (address, user): (IpAddr, &str),
        hash: &Hash,
        verdicts: &Arc<Mutex<Verdicts>>,
        password: SecretString,
    ) -> bool {
        let is_too_long = password.expose_secret().len() > MAX_PASSWORD_BYTES;
        let known = || verdicts.lock().of(&password).or(is_too_long.then_some(false));
        if let Some(verdict) = known() {
            return verdict;
        }
        let place = self.places.lock(format!("{address} {user}")).await;
        let turn = Arc::clone(&self.turn).lock_owned().await;
        if let Some(verdict) = known() {
            return verdict;
        }
        self.hashes.fetch_add(1, Ordering::Relaxed);
        let (hash, verdicts) = (hash.clone(), Arc::clone(verdicts));
        // The locks go along, or a caller that hangs up would start a second hash beside this one.
        tasks::blocking(move || {
            let is_right = hash.matches(&password);
            verdicts.lock().note(password, is_right);
            drop((place, turn));
            is_right
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_flood_from_one_address_costs_another_one_hash_of_waiting() {
        let (hash, checker, verdicts) =
            (Hash::new(&"right".into()).unwrap(), Checker::default(), Arc::default());
        let check = async |host: u8, password: String| {
            checker
                .check(([10, 0, 0, host].into(), "user"), &hash, &verdicts, password.into())
                .await
        };
        let flood = join_all((0..50).map(|guess| check(1, guess.to_string())));
        let (guesses, is_right) = futures::join!(flood, check(2, "right".into()));
        assert!(is_right && !guesses.contains(&true));
        assert_eq!(checker.hashes.load(Ordering::Relaxed), 2);
    }
}
