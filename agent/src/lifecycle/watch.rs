//! Follows the pods and the SPDKs, and keeps the records up with them.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::record::{Record, Stage};
use super::{GLANCE, Phase, Pods, Sighting};

const SAVE_RETRY: Duration = Duration::from_secs(5);

/// What the watch has told us.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Watched {
    /// The last list, however old. `None` until the first.
    pub pods: Option<Vec<Sighting>>,
    /// Why the list may be out of date.
    failure: Option<String>,
}

impl Watched {
    /// The answer for an instance whose SPDK we do not see listening, or why there is none.
    ///
    /// `is_dead` says that the SPDK of `record` had answered, and is provably gone.
    pub fn is_up(
        &self,
        port: u16,
        cluster: Option<&str>,
        record: Option<&Record>,
        is_dead: bool,
    ) -> Result<bool, String> {
        let Some(pods) = &self.pods else {
            return match record.map(|record| record.stage) {
                _ if is_dead => Ok(false),
                Some(Stage::Running) => Ok(true),
                Some(Stage::Ended | Stage::Killed) => Ok(false),
                _ => Err(self.why_unknown()),
            };
        };
        let pods = || pods.iter().filter(|pod| pod.is_instance(port, cluster));
        let is_known_dead = |pod| is_dead && record.is_some_and(|record| record.owns(pod));
        if pods().any(|pod| pod.phase == Phase::Running && !is_known_dead(pod)) {
            return Ok(true);
        }
        // It may have come up since, and we cannot see its socket.
        if self.failure.is_some() && pods().any(|pod| pod.is_live() && pod.start_id.is_none()) {
            return Err(self.why_unknown());
        }
        Ok(false)
    }

    pub fn why_unknown(&self) -> String {
        let cause = self.failure.as_deref().unwrap_or("the API server has not answered yet");
        format!("cannot tell which SPDK pods run: {cause}")
    }
}

impl Pods {
    /// Never ends.
    pub(super) async fn follow(self) {
        tokio::join!(self.watch_pods(), self.move_records());
    }

    /// Gives a new agent a moment to get its first list.
    pub(super) async fn watched_soon(&self) -> Watched {
        let mut watched = self.watched.subscribe();
        let _ = timeout(GLANCE, watched.wait_for(|it| *it != Watched::default())).await;
        self.watched.borrow().clone()
    }

    async fn watch_pods(&self) {
        let Some(api) = &self.api else {
            return self.watched.send_modify(|watched| watched.pods = Some(Vec::new()));
        };
        api.follow(|news| match news {
            Ok(pods) => {
                // Here and not later, or a pod that comes and goes quickly would be missed.
                self.roster.update(|record| record.see(&pods));
                self.watched.send_replace(Watched { pods: Some(pods), failure: None });
            }
            Err(failure) => self.watched.send_modify(|it| it.failure = Some(failure.to_string())),
        })
        .await;
    }

    async fn move_records(&self) {
        let (mut instances, mut watched) = (self.app.instances.changes(), self.watched.subscribe());
        loop {
            self.roster.update(|_| {});
            if self.roster.has_unsaved() {
                let Some(_pass) = self.app.gate.enter().await else { return };
                if let Err(error) = self.roster.save().await {
                    tracing::warn!(
                        "cannot store an instance's state, and will try again: {error:#}"
                    );
                }
            }
            tokio::select! {
                () = instances.next() => {}
                _ = watched.changed() => {}
                () = sleep(SAVE_RETRY), if self.roster.has_unsaved() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pods::record::tests::pod_of;
    use crate::pods::request::tests::launch;

    #[test]
    fn an_outage_makes_the_answer_unknown_but_never_down() {
        let record = Record::new(launch(json!({})));
        let foreign = |phase| Some(vec![Sighting { start_id: None, ..pod_of(&record, phase) }]);
        let is_up = |pods, failure: Option<&str>| {
            let watched = Watched { pods, failure: failure.map(String::from) };
            watched.is_up(4420, None, None, false).ok()
        };
        assert_eq!(is_up(foreign(Phase::Pending), None), Some(false));
        assert_eq!(is_up(foreign(Phase::Pending), Some("outage")), None);
        assert_eq!(is_up(foreign(Phase::Running), Some("outage")), Some(true));
        assert_eq!(is_up(foreign(Phase::Ended), Some("outage")), Some(false));
        assert_eq!(is_up(None, Some("outage")), None);
    }
}
