//! Follows the workloads and the SPDKs, and keeps the records up with them.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::record::{Stage, StoredInstance};
use super::runtime::Nouns;
use super::{BRIEF_WAIT, Error, Manager, Phase, Workload};

const SAVE_RETRY: Duration = Duration::from_secs(5);

/// What the watch has told us.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Watched {
    /// The last list, however old. `None` until the first.
    pub workloads: Option<Vec<Workload>>,
    /// Why the list may be out of date.
    failure: Option<String>,
}

impl Watched {
    /// The answer for an instance whose SPDK we do not see listening, or `None` if we cannot tell.
    ///
    /// `is_dead` says that the SPDK of `record` had answered, and is provably gone.
    pub fn is_up(
        &self,
        port: u16,
        cluster: Option<&str>,
        record: Option<&StoredInstance>,
        is_dead: bool,
    ) -> Option<bool> {
        let Some(workloads) = &self.workloads else {
            return match record.map(|record| record.stage) {
                _ if is_dead => Some(false),
                Some(Stage::Running) => Some(true),
                Some(Stage::Ended | Stage::Killed) => Some(false),
                _ => None,
            };
        };
        let workloads = || workloads.iter().filter(|workload| workload.is_instance(port, cluster));
        let is_known_dead =
            |workload| is_dead && record.is_some_and(|record| record.owns(workload));
        if workloads().any(|workload| workload.phase == Phase::Running && !is_known_dead(workload))
        {
            return Some(true);
        }
        // It may have come up since, and we cannot see its socket.
        if self.failure.is_some()
            && workloads().any(|workload| workload.is_live() && workload.start_id.is_none())
        {
            return None;
        }
        Some(false)
    }
}

impl Manager {
    /// Never ends.
    pub async fn follow(self) {
        tokio::join!(self.watch_workloads(), self.update_records());
    }

    /// Gives a new agent a moment to get its first list.
    pub(super) async fn watched_soon(&self) -> Watched {
        let mut watched = self.watched.subscribe();
        let _ = timeout(BRIEF_WAIT, watched.wait_for(|it| *it != Watched::default())).await;
        self.watched.borrow().clone()
    }

    pub(super) fn unknown(&self, watched: &Watched) -> Error {
        let Nouns { workload, server, .. } = self.nouns();
        let silence = || format!("{server} has not answered yet");
        let cause = watched.failure.clone().unwrap_or_else(silence);
        Error::Fault(format!("cannot tell which SPDK {workload}s run: {cause}"))
    }

    pub(super) fn nouns(&self) -> Nouns {
        let none = Nouns { workload: "workload", server: "the runtime", executor: "the runtime" };
        self.parts.runtime.as_ref().map_or(none, |runtime| runtime.nouns())
    }

    async fn watch_workloads(&self) {
        let Some(runtime) = &self.parts.runtime else {
            return self.watched.send_modify(|watched| watched.workloads = Some(Vec::new()));
        };
        runtime
            .watch(&mut |seen| match seen {
                Ok(workloads) => {
                    // Here and not later, or a workload that comes and goes quickly would be missed.
                    self.store.see(&workloads);
                    self.watched
                        .send_replace(Watched { workloads: Some(workloads), failure: None });
                }
                Err(failure) => self.watched.send_modify(|it| it.failure = Some(failure)),
            })
            .await;
    }

    async fn update_records(&self) {
        let (mut instances, mut watched) =
            (self.parts.instances.changes(), self.watched.subscribe());
        loop {
            self.store.update(|_| {});
            if self.store.has_unsaved() {
                let Some(_guard) = self.parts.change_lock.enter().await else { return };
                if let Err(error) = self.store.save().await {
                    tracing::warn!(
                        "cannot store an instance's state, and will try again: {error:#}"
                    );
                }
            }
            tokio::select! {
                () = instances.next() => {}
                _ = watched.changed() => {}
                () = sleep(SAVE_RETRY), if self.store.has_unsaved() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::lifecycle::record::tests::workload_of;
    use crate::lifecycle::request::tests::launch;

    #[test]
    fn an_outage_makes_the_answer_unknown_but_never_down() {
        let record = StoredInstance::new(launch(json!({})));
        let foreign =
            |phase| Some(vec![Workload { start_id: None, ..workload_of(&record, phase) }]);
        let is_up = |workloads, failure: Option<&str>| {
            let watched = Watched { workloads, failure: failure.map(String::from) };
            watched.is_up(4420, None, None, false)
        };
        assert_eq!(is_up(foreign(Phase::Pending), None), Some(false));
        assert_eq!(is_up(foreign(Phase::Pending), Some("outage")), None);
        assert_eq!(is_up(foreign(Phase::Running), Some("outage")), Some(true));
        assert_eq!(is_up(foreign(Phase::Ended), Some("outage")), Some(false));
        assert_eq!(is_up(None, Some("outage")), None);
    }
}
