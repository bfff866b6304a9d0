//! The users in force. They follow the file of settings.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::ConstCounter;

use super::password::{Checker, Verdicts};
use super::user::{Proof, User};
use crate::base::http::Peer;
use crate::base::metrics::{Scrape, Source};
use crate::base::settings::{BadSettings, SettingsFile, Sources};
use crate::base::tasks;
use crate::instances::{Credentials, NewKeys, PasswordFile};

const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

pub struct Directory {
    accounts: RwLock<Vec<Account>>,
    checker: Checker,
    file: Option<SettingsFile>,
    sees_certificates: bool,
    is_file_bad: AtomicBool,
}

#[derive(Clone)]
struct Account {
    user: Arc<User>,
    verdicts: Arc<Mutex<Verdicts>>,
}

/// A caller that has not shown who it is.
#[derive(Debug, Default)]
pub struct Stranger {
    /// The user that it claimed to be. Any other name is left out, since it may be a password.
    pub claimed: Option<Arc<str>>,
    subject: Option<String>,
}

impl fmt::Display for Stranger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("wrong or missing Basic credentials")?;
        self.subject.iter().try_for_each(|it| write!(f, ", and no user has the subject {it:?}"))
    }
}

impl Directory {
    /// `sees_certificates` says whether any port asks its callers for one.
    pub fn read(sources: &mut Sources, sees_certificates: bool) -> Arc<Self> {
        let directory = Self {
            accounts: RwLock::default(),
            checker: Checker::default(),
            file: sources.file(),
            sees_certificates,
            is_file_bad: AtomicBool::new(false),
        };
        directory.replace(User::all(sources, sees_certificates));
        Arc::new(directory)
    }

    /// By the `Authorization` header, and only without one by the certificate.
    pub async fn identify(&self, headers: &HeaderMap, peer: &Peer) -> Result<Arc<User>, Stranger> {
        let Some(header) = headers.get(AUTHORIZATION) else {
            let subject = peer.subject().ok_or_else(Stranger::default)?;
            let account =
                self.find(|user| matches!(&user.proof, Proof::Certificate(it) if it == subject));
            let stranger = || Stranger { claimed: None, subject: Some(subject.to_string()) };
            return account.map(|account| account.user).ok_or_else(stranger);
        };
        let (name, password) =
            Credentials::split(header.as_bytes()).ok_or_else(Stranger::default)?;
        let is_named = |user: &User| *user.name == name;
        let Account { user, verdicts } = self.find(is_named).ok_or_else(Stranger::default)?;
        let stranger = Stranger { claimed: Some(Arc::clone(&user.name)), subject: None };
        let Proof::Password(hash) = &user.proof else { return Err(stranger) };
        let is_right =
            self.checker.check((peer.address.ip(), &name), hash, &verdicts, password).await;
        // The file may have changed while the check waited.
        let current = self.find(is_named).filter(|now| is_right && now.user.proof == user.proof);
        current.map(|account| account.user).ok_or(stranger)
    }

    fn find(&self, is_wanted: impl Fn(&User) -> bool) -> Option<Account> {
        self.accounts.read().iter().find(|account| is_wanted(&account.user)).cloned()
    }

    /// Returns whether anything has changed. A password that stays needs no new check.
    fn replace(&self, users: Vec<User>) -> bool {
        let mut accounts = self.accounts.write();
        let has_changed = !accounts.iter().map(|account| &*account.user).eq(&users);
        let account = |user: User| {
            let same = accounts.iter().find(|account| account.user.proof == user.proof);
            let verdicts = same.map(|account| Arc::clone(&account.verdicts)).unwrap_or_default();
            Account { user: Arc::new(user), verdicts }
        };
        *accounts = users.into_iter().map(account).collect();
        has_changed
    }

    /// Picks up changes for ever, of the instances' own `passwords` too. A bad file changes nothing.
    pub async fn follow_file(self: Arc<Self>, passwords: PasswordFile) {
        let Some(file) = &self.file else { return std::future::pending().await };
        let (mut seen, mut judged) = (None, None);
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let reader = file.clone();
            let content = tasks::blocking(move || reader.content()).await;
            // Half of a file that is being written may be valid, and lack a `deny`.
            let is_at_rest = seen.replace(content.clone()).as_ref() == Some(&content);
            if is_at_rest && judged.replace(content.clone()).as_ref() != Some(&content) {
                let read = |sources: &mut Sources| {
                    (User::all(sources, self.sees_certificates), passwords.read(sources))
                };
                let content = content.map_err(|problem| BadSettings(vec![problem]));
                self.reload(content.and_then(|content| file.resolve(content, read)));
            }
        }
    }

    pub fn is_file_bad(&self) -> bool {
        self.is_file_bad.load(Ordering::Relaxed)
    }

    fn reload(&self, read: Result<(Vec<User>, NewKeys), BadSettings>) {
        let was_bad = self.is_file_bad.swap(read.is_err(), Ordering::Relaxed);
        match read {
            Ok((users, keys)) => {
                keys.apply();
                let count = users.len();
                if self.replace(users) || was_bad {
                    tracing::info!(count, "loaded the users and passwords anew");
                }
            }
            Err(BadSettings(problems)) => {
                tracing::warn!(
                    error = problems.join("; "),
                    "keeping the last good users and passwords"
                );
            }
        }
    }
}

impl Source for Directory {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        scrape.gauges(
            "spdk_agent_settings_file_bad",
            "Whether the file of settings has gone bad, so that the last good users and passwords are in force.",
            [(Vec::new(), self.is_file_bad().into())],
        )?;
        scrape.family(
            "spdk_agent_password_hashes",
            "Password hashes computed.",
            [(Vec::new(), ConstCounter::new(self.checker.hashes.load(Ordering::Relaxed)))],
        )
    }
}
