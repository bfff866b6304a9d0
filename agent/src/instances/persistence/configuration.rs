//! What `save_config` gives, and how two of those differ.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use anyhow::{anyhow, ensure};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;

use super::entry::Entry;
use super::session::{Session, decode, is_unknown_method};
use super::volumes::{Volume, VolumeListing};
use crate::base::formats;

const VERSION: u32 = formats::SAVED_CONFIGURATION.version;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Configuration {
    pub subsystems: Vec<Subsystem>,
    /// SPDK finds these on their drives, so no call makes them. They only show what is missing.
    #[serde(default)]
    pub volumes: Vec<Volume>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Subsystem {
    pub subsystem: String,
    #[serde(deserialize_with = "without_batches")]
    pub config: Option<Vec<Entry>>,
}

/// Since 26.05, an array among the calls is a batch.
fn without_batches<'de, D: Deserializer<'de>>(config: D) -> Result<Option<Vec<Entry>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Item {
        Batch(Vec<Entry>),
        Call(Entry),
    }
    let entries = |item| match item {
        Item::Batch(entries) => entries,
        Item::Call(entry) => vec![entry],
    };
    let items = Option::<Vec<Item>>::deserialize(config)?;
    Ok(items.map(|items| items.into_iter().flat_map(entries).collect()))
}

/// Each is named without its parameters.
#[derive(Default, Serialize)]
pub struct Difference {
    /// Saved, and not in SPDK.
    pub missing: Vec<String>,
    /// In SPDK, and not saved.
    pub added: Vec<String>,
    pub changed: Vec<String>,
}

impl Configuration {
    /// All subsystems are read in one of SPDK's rounds, so no other call comes between them.
    pub async fn fetch(session: &mut Session) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Listed {
            subsystem: String,
        }
        let listed: Vec<Listed> = session.call("framework_get_subsystems", None).await?;
        let params = Vec::from_iter(listed.iter().map(|it| json!({"name": it.subsystem})));
        let mut calls = Vec::from_iter(params.iter().map(|it| ("framework_get_config", Some(it))));
        calls.push((VolumeListing::METHOD, None));
        let mut answers = session.call_all(&calls).await?;

        let listing = answers.pop().filter(|answer| !is_unknown_method(answer));
        let listing = listing.map(|it| decode::<VolumeListing>(VolumeListing::METHOD, it));
        let mut volumes = Vec::from_iter(listing.transpose()?.unwrap_or_default().volumes());
        volumes.sort();
        let subsystems = listed.into_iter().zip(answers).map(|(Listed { subsystem }, answer)| {
            Ok(Subsystem { subsystem, config: decode("framework_get_config", answer)? })
        });
        Ok(Self { subsystems: subsystems.collect::<anyhow::Result<_>>()?, volumes })
    }

    /// Takes our files, and those of `rpc.py save_config`. The parser's messages can quote a key.
    pub fn parse(text: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: Option<u32>,
        }
        let place = |error: serde_json::Error| {
            anyhow!(
                "it is no saved configuration: line {}, column {}",
                error.line(),
                error.column()
            )
        };
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let version = serde_json::from_slice::<Header>(text).map_err(place)?.version;
        let version = version.unwrap_or(VERSION);
        ensure!(version == VERSION, "it has version {version}, and this agent knows {VERSION}");
        serde_json::from_slice(text).map_err(place)
    }

    /// SPDK's own loaders pass over the members that are ours.
    pub fn to_file(&self, now: SystemTime) -> anyhow::Result<Vec<u8>> {
        #[derive(Serialize)]
        struct File<'a> {
            version: u32,
            saved_at: String,
            #[serde(flatten)]
            configuration: &'a Configuration,
        }
        let saved_at = humantime::format_rfc3339_seconds(now).to_string();
        let file = File { version: VERSION, saved_at, configuration: self };
        Ok([serde_json::to_vec_pretty(&file)?, vec![b'\n']].concat())
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.subsystems.iter().flat_map(|subsystem| subsystem.config.iter().flatten())
    }

    /// Whether it has more than the options that every SPDK starts with.
    pub fn has_objects(&self) -> bool {
        self.entries().any(Entry::makes_an_object)
    }

    /// The entries that `live` does not meet, in their order.
    pub fn unmet_by(&self, live: &Self) -> Vec<&Entry> {
        let mut candidates = HashMap::<_, Vec<_>>::new();
        for entry in live.entries_not_in(self) {
            candidates.entry(entry.to_string()).or_default().push(entry);
        }
        let mut unmet = self.entries_not_in(live);
        unmet.retain(|entry| {
            candidates.is_empty()
                || !candidates
                    .get(&entry.to_string())
                    .is_some_and(|all| all.iter().any(|live| entry.is_met_by(live)))
        });
        unmet
    }

    /// The volumes that `other` does not have, under any name.
    pub fn volumes_not_in(&self, other: &Self) -> Vec<&Volume> {
        let others = HashSet::<_>::from_iter(other.volumes.iter().map(|it| &it.uuid));
        self.volumes.iter().filter(|volume| !others.contains(&volume.uuid)).collect()
    }

    /// Whether an object or a volume is gone from `later`. One that has only changed is not.
    pub fn has_more_than(&self, later: &Self) -> bool {
        let mut gone = self.entries_not_in(later);
        gone.retain(|entry| entry.makes_an_object());
        if !gone.is_empty() {
            let new = later.entries_not_in(self).into_iter().map(Entry::to_string);
            let new = HashSet::<_>::from_iter(new);
            gone.retain(|entry| !new.contains(&entry.to_string()));
        }
        !gone.is_empty() || !self.volumes_not_in(later).is_empty()
    }

    /// The order of the entries does not count.
    pub fn compare(&self, live: &Self) -> Difference {
        let mut added = HashMap::<_, Vec<_>>::new();
        for entry in live.entries_not_in(self) {
            added.entry(entry.to_string()).or_default().push(entry);
        }
        let mut difference = Difference::default();
        for entry in self.entries_not_in(live) {
            let name = entry.to_string();
            let Some(namesake) = added.get_mut(&name).and_then(Vec::pop) else {
                difference.missing.push(name);
                continue;
            };
            let parameters = entry.differing_parameters(namesake).join(", ");
            difference.changed.push(format!("{name}: {}", parameters.escape_debug()));
        }
        difference.added.extend(added.into_values().flatten().map(Entry::to_string));
        difference.added.sort();
        difference.missing.extend(self.volumes_not_in(live).iter().map(ToString::to_string));
        difference.added.extend(live.volumes_not_in(self).iter().map(ToString::to_string));
        difference
    }

    fn entries_not_in(&self, other: &Self) -> Vec<&Entry> {
        let others = HashSet::<_>::from_iter(other.entries());
        self.entries().filter(|entry| !others.contains(entry)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written() {
        let fixture = include_bytes!("../../../../tests/fixtures/instances/config-v1.json");
        let saved = Configuration::parse(fixture).unwrap();
        assert_eq!((saved.entries().count(), saved.volumes.len()), (2, 1));
        let time = humantime::parse_rfc3339("2026-12-29T12:00:00Z").unwrap();
        assert_eq!(saved.to_file(time).unwrap(), fixture);
    }

    #[test]
    fn a_newer_spdk_may_list_more_parameters_but_no_other_values() {
        let with = |params: &str| {
            let call = format!(r#"{{"method":"bdev_set_options","params":{params}}}"#);
            let text = format!(r#"{{"subsystems":[{{"subsystem":"bdev","config":[[{call}]]}}]}}"#);
            Configuration::parse(text.as_bytes()).unwrap()
        };
        let unmet = |live| with(r#"{"a":1,"b":{"c":2}}"#).unmet_by(&with(live)).len();
        assert_eq!(unmet(r#"{"b":{"c":2,"d":3},"a":1,"e":4}"#), 0);
        assert_eq!(unmet(r#"{"a":1,"b":{"c":3}}"#), 1);
        assert_eq!(unmet(r#"{"a":1}"#), 1);
    }
}
