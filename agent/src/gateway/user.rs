//! A `[[users]]` table of the settings.

use std::collections::HashSet;
use std::sync::Arc;

use super::password::Hash;
use super::role::Role;
use crate::base::settings::{Parse, Port, Setting, Settings, Sources};
use crate::base::tls::Subject;

const USERS: Setting = Setting::secret("users", "named callers, as [[users]] in the file");
const MAX_NAME_BYTES: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub struct User {
    pub name: Arc<str>,
    pub role: Role,
    pub(super) proof: Proof,
    /// `None` for all.
    instances: Option<Vec<u16>>,
}

/// How a caller shows that it is the user.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Proof {
    Password(Hash),
    Certificate(Subject),
}

impl User {
    pub fn may_use(&self, port: u16) -> bool {
        self.instances.as_ref().is_none_or(|ports| ports.contains(&port))
    }

    /// `sees_certificates` says whether any port asks its callers for one.
    pub(super) fn all(sources: &mut Sources, sees_certificates: bool) -> Vec<Self> {
        let users = Vec::from_iter(sources.entries(&USERS).into_iter().filter_map(|Entry(it)| it));
        let (mut names, mut subjects) = (HashSet::new(), HashSet::new());
        for Self { name, proof, .. } in &users {
            if !names.insert(name) {
                sources.complain(format!("two users have the name {name}"));
            }
            let Proof::Certificate(subject) = proof else { continue };
            if !subjects.insert(subject) {
                sources.complain(format!("two users have the subject {subject}"));
            }
            if !sees_certificates {
                sources.complain(format!(
                    "the certificate_subject of {name} needs TLS, and --tls-client-auth optional or required"
                ));
            }
        }
        users
    }
}

struct Name(String);

impl Parse for Name {
    fn parse(text: &str) -> Result<Self, String> {
        let name = text.trim();
        // Basic authentication ends the name at a colon.
        let is_plain = !name.contains(|letter: char| letter == ':' || letter.is_control());
        (is_plain && (1..=MAX_NAME_BYTES).contains(&name.len())).then(|| Self(name.into())).ok_or(
            format!("expected 1 to {MAX_NAME_BYTES} bytes, with no colon or control character"),
        )
    }
}

/// `None` after an error.
struct Entry(Option<User>);

impl Settings for Entry {
    fn read(sources: &mut Sources) -> Self {
        const NAME: Setting = Setting::value("name", "NAME", "what the user is called");
        const HASH: Setting = Setting::secret("password-hash", "from `spdk-agent hash-password`");
        const SUBJECT: Setting =
            Setting::value("certificate-subject", "NAME", "that of the user's client certificate");
        const ROLE: Setting = Setting::value("role", "ROLE", "admin or read-only");
        const ALLOW: Setting = Setting::value("allow", "NAMES", "in place of a role: its methods");
        const DENY: Setting = Setting::value("deny", "NAMES", "the exceptions from allow");
        const INSTANCES: Setting = Setting::value("instances", "PORTS", "by default all");

        sources.require(&NAME);
        let name = sources.optional(&NAME);
        let [has_hash, has_subject, has_role, has_allow, has_deny] =
            [&HASH, &SUBJECT, &ROLE, &ALLOW, &DENY].map(|setting| sources.find(setting).is_some());
        if has_hash == has_subject {
            sources.complain_of_entry("give either password_hash or certificate_subject");
        }
        if has_role == has_allow || has_role && has_deny {
            sources
                .complain_of_entry(r#"give either a role, or allow (such as ["*"]) and any deny"#);
        }
        let (hash, subject) = (sources.optional(&HASH), sources.optional(&SUBJECT));
        let proof = hash.map(Proof::Password).or(subject.map(Proof::Certificate));
        let (allow, deny) = (sources.optional(&ALLOW), sources.optional(&DENY).unwrap_or_default());
        let role = sources.optional(&ROLE).or(allow.map(|allow| Role::Lists { allow, deny }));
        let instances: Option<Vec<Port>> = sources.optional(&INSTANCES);
        let instances = instances.map(|ports| ports.into_iter().map(Port::get).collect());
        let user =
            |((Name(name), proof), role)| User { name: Arc::from(name), role, proof, instances };
        Self(name.zip(proof).zip(role).map(user))
    }
}
