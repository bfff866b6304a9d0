//! Settings come from flags, then the environment, then a TOML file, then defaults.
//!
//! A [`Setting`] is declared once, beside the struct that it fills. Its flag,
//! variable, file key and help text all follow from that declaration.

mod file;
mod flags;
pub mod hosted;
#[cfg(test)]
pub mod schema;
mod sources;
mod value;

pub use flags::Flags;
pub use sources::{BadSettings, CONFIG, SettingsFile, Sources};
pub use value::{Parse, Port};

/// A group of settings.
pub trait Settings: Sized {
    /// Reads the group, and leaves every error with `sources`.
    ///
    /// It must ask for the same settings whatever their values: a reading of
    /// empty sources is how we learn which flags the group has.
    fn read(sources: &mut Sources) -> Self;

    fn declared() -> Vec<&'static Setting> {
        let mut sources = Sources::rehearsal();
        Self::read(&mut sources);
        sources.into_asked()
    }
}

#[derive(Debug)]
pub struct Setting {
    /// The flag without its dashes, such as `rpc-port`.
    pub name: &'static str,
    pub form: Form,
    pub help: &'static str,
    pub default: Option<&'static str>,
    /// Variables that other software knows it by.
    pub aliases: &'static [&'static str],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// A flag with a value, and what the help calls that value.
    Value(&'static str),
    /// A flag that means true when it stands alone.
    Switch,
    /// No flag, since `ps` would show it, and never quoted in a message.
    Secret,
}

impl Setting {
    pub const fn value(name: &'static str, value_name: &'static str, help: &'static str) -> Self {
        Self { name, form: Form::Value(value_name), help, default: None, aliases: &[] }
    }

    pub const fn switch(name: &'static str, help: &'static str) -> Self {
        Self { name, form: Form::Switch, help, default: Some("false"), aliases: &[] }
    }

    pub const fn secret(name: &'static str, help: &'static str) -> Self {
        Self { name, form: Form::Secret, help, default: None, aliases: &[] }
    }

    pub const fn default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn env(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    /// Its key in the TOML file.
    pub fn key(&self) -> String {
        self.name.replace('-', "_")
    }

    /// Its environment variables, strongest first.
    pub fn variables(&self) -> impl Iterator<Item = String> {
        let own = format!("SPDK_AGENT_{}", self.key().to_uppercase());
        std::iter::once(own).chain(self.aliases.iter().map(ToString::to_string))
    }
}
