//! Which instances are there, by our records and by what the host shows.

use probes::Unreadable;
use spdk_client::Link;

use super::admission::Occupant;
use super::evidence::is_of_instance;
use super::record::Stage;
use super::{Error, Manager, StoredInstance, Workload, record_files};
use crate::instances::{State, UnreadableRecord};

impl Manager {
    pub(super) fn goes_by_socket(&self) -> bool {
        self.parts.runtime.as_ref().is_some_and(|runtime| runtime.goes_by_socket())
    }

    /// Whether the socket on the port of `record` is not `cluster`'s.
    pub(super) fn is_anothers(
        &self,
        record: Option<&StoredInstance>,
        cluster: Option<&str>,
    ) -> bool {
        // A workload of simplyblock's making may have taken the socket of a killed instance.
        let has_socket = |it: &&StoredInstance| it.stage != Stage::Killed || !self.goes_by_socket();
        record.filter(has_socket).is_some_and(|record| !record.launch.is_of(cluster))
    }

    /// Whether an SPDK listens on the socket of `port`, be it silent.
    pub(super) async fn listens(&self, port: u16) -> Result<bool, Error> {
        let health = self.parts.instances.get(port).map(|it| it.health.borrow().clone());
        // After a kill the monitor may be behind.
        let link = health.filter(|it| it.state != State::Stopped).and_then(|it| it.link);
        // It may also be between two attempts.
        Ok(matches!(link, Some(Link::Connected | Link::Stalled))
            || self.parts.evidence.listens(self.socket(port)).await?)
    }

    /// Whether one listens, or may do so for all we can tell.
    pub(super) async fn is_spdk_there(&self, port: u16) -> bool {
        self.listens(port).await.unwrap_or(true)
    }

    pub(super) async fn is_provably_dead(&self, port: u16) -> bool {
        self.parts.evidence.is_provably_dead(self.socket(port)).await
    }

    /// A process of the SPDK container on `port`. A static instance has no such container.
    pub(super) async fn process_on(&self, port: u16) -> Result<Option<u32>, Error> {
        if self.store.is_static(port) {
            return Ok(None);
        }
        self.parts.evidence.process_on(port).await
    }

    /// Which instance, on record or on one of `ports`, serves the nbd device `name`. It blocks.
    pub fn exporter_of(&self, name: &str, ports: Vec<u16>) -> Result<Option<u16>, Unreadable> {
        let host = &self.parts.host.host;
        let Some(server) = host.value(format!("/sys/block/{name}/pid"))? else { return Ok(None) };
        let recorded = self.store.records().into_iter().map(|record| record.launch.port());
        for port in recorded.chain(ports) {
            if is_of_instance(host, server, port)? {
                return Ok(Some(port));
            }
        }
        Ok(None)
    }

    /// Fails if an SPDK may run whose drives neither a record nor one of `workloads` tells.
    pub(super) async fn check_all_known(&self, workloads: &[Workload]) -> Result<(), Error> {
        for UnreadableRecord { path, error } in self.parts.instances.unreadable_records() {
            let is_accounted_for = match record_files::port_of(&path) {
                Some(port) => {
                    workloads.iter().any(|workload| workload.port == port && workload.is_live())
                        || !self.is_spdk_there(port).await
                }
                None => false,
            };
            if !is_accounted_for {
                let path = path.display();
                return Err(Error::Fault(format!(
                    "cannot tell which drives SPDK has: {path}: {error}"
                )));
            }
        }
        Ok(())
    }

    /// All who have a share of this worker, or had: the live workloads, and our records.
    pub(super) async fn occupants(&self, workloads: &[Workload]) -> Vec<Occupant> {
        let mut occupants: Vec<_> =
            workloads.iter().filter(|it| it.is_live()).map(Occupant::of_workload).collect();
        for record in self.store.records() {
            let port = record.launch.port();
            // SPDK outlives a workload that was deleted by force, and listens only once it has booted.
            // Where /proc is hidden, the drives' own guard refuses.
            let is_live =
                workloads.iter().any(|workload| record.owns(workload) && workload.is_live())
                    || self.is_spdk_there(port).await
                    || matches!(self.process_on(port).await, Ok(Some(_)));
            occupants.push(Occupant::of_record(&record, is_live));
        }
        occupants
    }
}
