//! Makes an SPDK run the calls of a configuration that it lacks.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::configuration::Configuration;
use super::entry::Entry;
use super::session::Session;
use super::volumes;

/// They need no other object, and take effect in the order in which SPDK reads them.
const INDEPENDENT: [&str; 5] = [
    "bdev_aio_create",
    "bdev_malloc_create",
    "bdev_null_create",
    "bdev_uring_create",
    "nvmf_create_subsystem",
];
/// Calls per write. They fit SPDK's 32 KiB, and their replies the socket.
const WINDOW: usize = 64;
const ADD_LISTENER: &str = "nvmf_subsystem_add_listener";
/// SPDK lists these newest first, so each restore would turn them round.
const LISTED_BACKWARDS: [&str; 3] = [ADD_LISTENER, "nvmf_subsystem_add_host", "nvmf_ns_add_host"];
pub const START_INIT: &str = "framework_start_init";
const WAIT_FOR_EXAMINE: &str = "bdev_wait_for_examine";

/// The methods that SPDK takes in its present phase, or in any.
pub async fn methods(session: &mut Session, current: bool) -> anyhow::Result<HashSet<String>> {
    session.call("rpc_get_methods", Some(&json!({"current": current}))).await
}

/// Whether it has been started with `--wait-for-rpc`, and still waits.
pub async fn awaits_init(session: &mut Session) -> anyhow::Result<bool> {
    Ok(methods(session, true).await?.contains(START_INIT))
}

/// The saved options that only an SPDK before its initialisation takes, and that `live` lacks.
pub async fn too_late_for<'a>(
    session: &mut Session,
    saved: &'a Configuration,
    live: &Configuration,
) -> anyhow::Result<Vec<&'a Entry>> {
    let (known, allowed) = (methods(session, false).await?, methods(session, true).await?);
    let mut unmet = saved.unmet_by(live);
    unmet.retain(|entry| known.contains(&entry.method) && !allowed.contains(&entry.method));
    Ok(unmet)
}

pub struct Replay<'a> {
    saved: &'a Configuration,
    /// The calls that have failed or were held back, each with the cause.
    failures: HashMap<&'a Entry, String>,
}

impl<'a> Replay<'a> {
    pub fn of(saved: &'a Configuration) -> Self {
        Self { saved, failures: HashMap::new() }
    }

    /// Runs the calls that are `allowed` before the initialisation, and names those refused.
    pub async fn set_options(
        &mut self,
        session: &mut Session,
        allowed: &HashSet<String>,
    ) -> anyhow::Result<Vec<String>> {
        let options =
            Vec::from_iter(self.saved.entries().filter(|it| allowed.contains(&it.method)));
        self.run(session, &options).await?;
        Ok(self.describe(options))
    }

    /// Runs what `live` lacks, but for the `skipped`, and names what is still missing.
    pub async fn complete(
        &mut self,
        session: &mut Session,
        live: &Configuration,
        skipped: &[&Entry],
    ) -> anyhow::Result<Vec<String>> {
        let unmet = HashSet::<_>::from_iter(self.saved.unmet_by(live));
        let mut due = Vec::from_iter(self.saved.entries().filter(|entry| {
            entry.method == WAIT_FOR_EXAMINE || (unmet.contains(entry) && !skipped.contains(entry))
        }));
        let is_sibling = |a: &&Entry, b: &&Entry| {
            LISTED_BACKWARDS.contains(&&*a.method)
                && a.method == b.method
                && ["nqn", "nsid"].iter().all(|name| a.parameter(name) == b.parameter(name))
        };
        due.chunk_by_mut(is_sibling).for_each(<[_]>::reverse);
        self.failures.clear();
        // SPDK lists some calls ahead of what they need, such as a limit on a volume that has yet
        // to be found. So refused calls get further turns, while that helps.
        loop {
            self.run(session, &due).await?;
            let before = due.len();
            due.retain(|entry| {
                self.failures.contains_key(entry) || entry.method == WAIT_FOR_EXAMINE
            });
            if due.len() == before || self.failures.is_empty() {
                break;
            }
        }
        let live = Configuration::fetch(session).await?;
        let unmet = self.saved.unmet_by(&live);
        if !unmet.is_empty() {
            // SPDK takes some calls on trust, such as for a bdev whose base may come later.
            let listed = HashSet::<_>::from_iter(live.entries().map(Entry::to_string));
            for entry in unmet.iter().filter(|it| it.makes_an_object() && !skipped.contains(it)) {
                if !listed.contains(&entry.to_string()) {
                    self.failures.entry(entry).or_insert("SPDK does not list it".into());
                }
            }
        }
        let mut missing = self.describe(unmet);
        missing.extend(volumes::missing(session, self.saved, &live).await?);
        Ok(missing)
    }

    /// Those of the `entries` that have failed, with the causes.
    fn describe(&self, entries: Vec<&Entry>) -> Vec<String> {
        let failed = |entry| Some(format!("{entry}: {}", self.failures.get(entry)?));
        entries.into_iter().filter_map(failed).collect()
    }

    async fn run(&mut self, session: &mut Session, entries: &[&'a Entry]) -> anyhow::Result<()> {
        let is_independent = |entry: &Entry| INDEPENDENT.contains(&&*entry.method);
        let runs = entries.chunk_by(|a, b| is_independent(a) && is_independent(b));
        for window in runs.flat_map(|run| run.chunks(WINDOW)) {
            if let [listener] = window
                && self.would_expose_a_gap(listener)
            {
                self.failures.insert(listener, "held back until its subsystem is whole".into());
                continue;
            }
            let calls = Vec::from_iter(window.iter().map(|it| (&*it.method, it.params.as_ref())));
            for (entry, answer) in window.iter().zip(session.call_all(&calls).await?) {
                match answer {
                    Ok(_) => self.failures.remove(entry),
                    Err(refusal) => self.failures.insert(entry, entry.censor(&refusal)),
                };
            }
        }
        Ok(())
    }

    /// A host that finds its namespace gone fails its I/O. One that finds no listener tries again.
    fn would_expose_a_gap(&self, entry: &Entry) -> bool {
        let is_gap = |it: &&Entry| {
            it.method != ADD_LISTENER && it.parameter("nqn") == entry.parameter("nqn")
        };
        entry.method == ADD_LISTENER && self.failures.keys().any(is_gap)
    }
}
