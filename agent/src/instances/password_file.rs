//! The static instances' credentials in the settings. Those in the file follow it.

use secrecy::SecretString;

use super::credentials::USERNAME;
use super::{InstanceEntry, InstanceSpec, Keyring, Keys, PASSWORD};
use crate::base::settings::{Port, Setting, Sources};

const PREVIOUS_PASSWORD: Setting =
    Setting::secret("rpc-previous-password", "a second password that works, during a rotation")
        .env(&["RPC_PREVIOUS_PASSWORD"]);
const SHARED: [&Setting; 3] = [&USERNAME, &PASSWORD, &PREVIOUS_PASSWORD];

/// A user name, a password and the previous one.
type Values = [Option<String>; 3];

pub(super) fn read_keys(sources: &mut Sources, settings: [&'static Setting; 3]) -> Option<Keys> {
    keys_of(settings.map(|setting| sources.optional(setting)))
}

/// Those of the top level. It complains if they are `required` but missing.
pub(super) fn read_shared_keys(sources: &mut Sources, required: bool) -> Option<Keys> {
    if required {
        [&USERNAME, &PASSWORD].into_iter().for_each(|setting| sources.require(setting));
    }
    read_keys(sources, SHARED)
}

fn keys_of([username, password, previous]: Values) -> Option<Keys> {
    let previous = previous.map(SecretString::from);
    Some(Keys::new(&username?, &password?.into(), previous.as_ref()))
}

/// Keeps the static instances' keyrings up with the file of settings.
#[derive(Clone)]
pub struct PasswordFile {
    /// What variables give, and no edit of the file can change.
    overrides: Values,
    specs: Vec<InstanceSpec>,
}

/// What one version of the file gives each instance.
pub struct NewKeys(Vec<(u16, Keyring, Keys)>);

impl PasswordFile {
    pub fn new(sources: &mut Sources, specs: &[InstanceSpec]) -> Self {
        let overrides = SHARED.map(|it| sources.optional(it).filter(|_| sources.is_overridden(it)));
        Self { overrides, specs: specs.to_vec() }
    }

    /// It complains of an instance for which `file` has none: its old ones would go on working.
    pub fn read(&self, file: &mut Sources) -> NewKeys {
        let shared = keys_of(std::array::from_fn(|index| {
            self.overrides[index].clone().or_else(|| file.optional(SHARED[index]))
        }));
        let entries = InstanceEntry::all(file);
        let keys_for = |spec: &InstanceSpec| {
            if !spec.is_an_entry {
                return shared.clone();
            }
            let port = Some(spec.address.port());
            let entry = entries.iter().find(|it| it.port.map(Port::get) == port)?;
            entry.keys.clone().or(shared.clone())
        };
        let mut new = Vec::new();
        for spec in &self.specs {
            let port = spec.address.port();
            match keys_for(spec) {
                Some(keys) => new.push((port, spec.credentials.clone(), keys)),
                None => file.complain(format!(
                    "port {port} is served until the agent restarts, and needs a username and password"
                )),
            }
        }
        NewKeys(new)
    }
}

impl NewKeys {
    pub fn apply(self) {
        self.0.into_iter().for_each(|(port, keyring, keys)| keyring.replace(port, keys));
    }
}
