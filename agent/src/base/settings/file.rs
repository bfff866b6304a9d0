//! The TOML file of settings.

use std::path::Path;

use toml::{Table, Value};

use super::Setting;
use super::sources::Found;

/// The top level of the file, or one `[[entry]]` of it.
#[derive(Default)]
pub(super) struct Section {
    name: String,
    is_entry: bool,
    table: Table,
}

impl Section {
    pub fn load(path: &Path) -> Result<Self, String> {
        Self::parse(path, read(path)?)
    }

    pub fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self, String> {
        let name = path.display().to_string();
        let text = String::from_utf8(bytes)
            .map_err(|_| format!("{name} is not UTF-8: save it as UTF-8"))?;
        // The error's own display quotes the line, which may hold a password.
        let table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("{name}, line {}: {}", before.split('\n').count(), error.message())
        })?;
        Ok(Self { name, is_entry: false, table })
    }

    pub fn entry_name(&self) -> Option<&str> {
        self.is_entry.then_some(&self.name)
    }

    /// The value of `key`, spelled as it would be in a flag.
    pub fn find(&self, key: &str) -> Option<Found> {
        let mut values = self.values(key);
        let value = values.next()?;
        let text = if values.next().is_some() { Err("given twice") } else { as_text(value) };
        Some(Found { origin: format!("{}: {key}", self.name), text })
    }

    pub fn entries(&self, key: &str) -> Result<Vec<Self>, String> {
        let misshapen = || format!("{}: each entry of {key} must start with [[{key}]]", self.name);
        let Some(value) = self.values(key).next() else { return Ok(Vec::new()) };
        let entry = |(index, value): (usize, &Value)| {
            let table = value.as_table().ok_or_else(misshapen)?.clone();
            Ok(Self {
                name: format!("{}: [[{key}]] number {}", self.name, index + 1),
                is_entry: true,
                table,
            })
        };
        value.as_array().ok_or_else(misshapen)?.iter().enumerate().map(entry).collect()
    }

    /// An error for each key that is none of the `known` settings.
    pub fn unknown_keys(&self, known: &[&Setting]) -> Vec<String> {
        let known: Vec<_> = known.iter().map(|setting| setting.key()).collect();
        let complaint = |key: &String| {
            let distance = |candidate: &&String| strsim::levenshtein(&normalise(key), candidate);
            let nearest =
                known.iter().min_by_key(distance).filter(|nearest| distance(nearest) <= 3);
            let hint = match nearest {
                Some(nearest) => format!("did you mean {nearest}?"),
                None => format!("is it for a later release than {}?", env!("CARGO_PKG_VERSION")),
            };
            format!("{}: unknown key {key}; {hint}", self.name)
        };
        self.table.keys().filter(|key| !known.contains(&normalise(key))).map(complaint).collect()
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &Value> {
        self.table
            .iter()
            .filter(move |(candidate, _)| normalise(candidate) == key)
            .map(|(_, value)| value)
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn normalise(key: &str) -> String {
    key.replace('-', "_").to_lowercase()
}

fn as_text(value: &Value) -> Result<String, &'static str> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Array(items) => {
            Ok(items.iter().map(as_text).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        Value::Table(_) => Err("expected a value, not a table"),
        scalar => Ok(scalar.to_string()),
    }
}
