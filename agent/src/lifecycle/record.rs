//! What we remember of an instance, and how that follows its pod and its SPDK.

use std::collections::BTreeMap;
use std::time::SystemTime;

use probes::PciAddress;
use serde::{Deserialize, Serialize};

use super::{Launch, Phase, Sighting};
use crate::instances::State;

pub type Serials = BTreeMap<PciAddress, String>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Its pod bears this too, which tells it from an earlier pod of the same name.
    pub start_id: String,
    pub started_at: SystemTime,
    pub launch: Launch,
    pub stage: Stage,
    pub has_answered: bool,
    /// Its drives that the config lacks. A restart brings them, and the control plane stores them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub added_drives: Serials,
}

/// How far its pod has come. It only moves forward, so late news changes nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The watch has not shown the pod yet, so its absence means nothing.
    Planned,
    Pending,
    Running,
    Ended,
    Killed,
}

impl Record {
    pub fn new(launch: Launch) -> Self {
        Self {
            start_id: uuid::Uuid::new_v4().to_string(),
            started_at: SystemTime::now(),
            launch,
            stage: Stage::Planned,
            has_answered: false,
            added_drives: Serials::new(),
        }
    }

    pub fn owns(&self, pod: &Sighting) -> bool {
        pod.start_id.as_ref() == Some(&self.start_id)
    }

    /// Takes in the watch's latest list of pods.
    pub fn see(&mut self, pods: &[Sighting]) {
        let stage = match pods.iter().find(|pod| self.owns(pod)) {
            None if self.stage == Stage::Planned => Stage::Planned,
            None | Some(Sighting { is_deleted: true, .. }) => Stage::Killed,
            Some(pod) => match pod.phase {
                Phase::Pending => Stage::Pending,
                Phase::Running => Stage::Running,
                Phase::Ended => Stage::Ended,
            },
        };
        self.stage = self.stage.max(stage);
    }

    /// Its state for as long as SPDK does not answer.
    pub fn state(&self) -> State {
        match (self.stage, self.has_answered) {
            (Stage::Killed, _) => State::Stopped,
            (_, true) => State::Crashed,
            (Stage::Running, false) => State::Starting,
            (_, false) => State::Stopped,
        }
    }

    /// Whether `pod` is what a start of `launch` would make, and is still on its way up.
    pub fn is_coming_up(&self, launch: &Launch, pod: &Sighting) -> bool {
        self.launch == *launch
            && self.owns(pod)
            && pod.is_live()
            && !pod.is_deleted
            && !self.has_answered
            && self.stage < Stage::Ended
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;
    use crate::pods::request::tests::launch;

    pub fn pod_of(record: &Record, phase: Phase) -> Sighting {
        Sighting {
            name: format!("pod-{}", record.launch.port()),
            namespace: record.launch.namespace.clone(),
            uid: "1".into(),
            port: record.launch.port(),
            cluster: record.launch.cluster.clone(),
            start_id: Some(record.start_id.clone()),
            drives: record.launch.drives.clone(),
            hugepage_bytes: 0,
            phase,
            has_container: phase != Phase::Pending,
            is_deleted: false,
        }
    }

    #[test]
    fn late_news_and_an_earlier_pod_change_nothing() {
        let (earlier, mut record) =
            (Record::new(launch(json!({}))), Record::new(launch(json!({}))));
        record.see(&[Sighting { is_deleted: true, ..pod_of(&earlier, Phase::Running) }]);
        record.see(&[]);
        assert_eq!((record.stage, record.state()), (Stage::Planned, State::Stopped));

        let running = pod_of(&record, Phase::Running);
        record.see(std::slice::from_ref(&running));
        record.see(&[pod_of(&record, Phase::Pending)]);
        assert_eq!(record.state(), State::Starting);

        record.has_answered = true;
        record.see(&[pod_of(&record, Phase::Ended)]);
        assert_eq!(record.state(), State::Crashed);

        record.see(&[]);
        record.see(&[running]);
        assert_eq!((record.stage, record.state()), (Stage::Killed, State::Stopped));
    }
}
