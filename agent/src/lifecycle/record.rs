//! What we remember of an instance, and how that follows its workload and its SPDK.

use std::collections::BTreeMap;
use std::time::SystemTime;

use probes::PciAddress;
use serde::{Deserialize, Serialize};

use super::{Launch, Password, Phase, Workload};
use crate::instances::{Keys, State};

pub type Serials = BTreeMap<PciAddress, String>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredInstance {
    /// Its workload bears this too, which tells it from an earlier workload of the same name.
    pub start_id: String,
    pub started_at: SystemTime,
    pub launch: Launch,
    pub stage: Stage,
    pub has_answered: bool,
    /// Its drives that the config lacks. A restart brings them, and the control plane stores them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub added_drives: Serials,
    /// It works beside the launch's during a rotation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_password: Option<Password>,
}

/// How far its workload has come. It only moves forward, so late news changes nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The watch has not shown the workload yet, so its absence means nothing.
    Planned,
    Pending,
    Running,
    Ended,
    Killed,
}

impl StoredInstance {
    pub fn new(launch: Launch) -> Self {
        Self {
            start_id: uuid::Uuid::new_v4().to_string(),
            started_at: SystemTime::now(),
            launch,
            stage: Stage::Planned,
            has_answered: false,
            added_drives: Serials::new(),
            previous_password: None,
        }
    }

    pub fn keys(&self) -> Keys {
        let previous = self.previous_password.as_ref().map(|Password(previous)| previous);
        Keys::new(&self.launch.username, &self.launch.password.0, previous)
    }

    pub fn owns(&self, workload: &Workload) -> bool {
        workload.start_id.as_ref() == Some(&self.start_id)
    }

    /// Takes in the watch's latest list of workloads.
    pub fn see(&mut self, workloads: &[Workload]) {
        let stage = match workloads.iter().find(|workload| self.owns(workload)) {
            None if self.stage == Stage::Planned => Stage::Planned,
            None | Some(Workload { is_deleted: true, .. }) => Stage::Killed,
            Some(workload) => match workload.phase {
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

    /// Whether `workload` is what a start of `launch` would make, and is still on its way up.
    pub fn is_coming_up(&self, launch: &Launch, workload: &Workload) -> bool {
        self.launch == *launch
            && self.owns(workload)
            && workload.is_live()
            && !workload.is_deleted
            && !self.has_answered
            && self.stage < Stage::Ended
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;
    use crate::lifecycle::request::tests::launch;

    pub fn workload_of(record: &StoredInstance, phase: Phase) -> Workload {
        Workload {
            name: format!("workload-{}", record.launch.port()),
            namespace: record.launch.namespace.clone(),
            uid: "1".into(),
            port: record.launch.port(),
            cluster: Some(record.launch.cluster.clone()),
            start_id: Some(record.start_id.clone()),
            drives: record.launch.drives.clone(),
            hugepage_bytes: 0,
            phase,
            has_container: phase != Phase::Pending,
            is_deleted: false,
            ending: None,
        }
    }

    #[test]
    fn late_news_and_an_earlier_pod_change_nothing() {
        let (earlier, mut record) =
            (StoredInstance::new(launch(json!({}))), StoredInstance::new(launch(json!({}))));
        record.see(&[Workload { is_deleted: true, ..workload_of(&earlier, Phase::Running) }]);
        record.see(&[]);
        assert_eq!((record.stage, record.state()), (Stage::Planned, State::Stopped));

        let running = workload_of(&record, Phase::Running);
        record.see(std::slice::from_ref(&running));
        record.see(&[workload_of(&record, Phase::Pending)]);
        assert_eq!(record.state(), State::Starting);

        record.has_answered = true;
        record.see(&[workload_of(&record, Phase::Ended)]);
        assert_eq!(record.state(), State::Crashed);

        record.see(&[]);
        record.see(&[running]);
        assert_eq!((record.stage, record.state()), (Stage::Killed, State::Stopped));
    }
}
