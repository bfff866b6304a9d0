//! Decides whether a start fits in beside the other instances. Nothing here has an effect.

use std::collections::BTreeSet;

use probes::PciAddress;

use super::record::StoredInstance;
use super::{DriveRef, Launch, Workload};
use crate::host::slots::cpus::Cpu;

/// In lblk mode every instance is given this, since an empty list would give it all drives.
pub const DUMMY_DRIVE: &str = "0000:00:00.0";

/// An instance's share of the worker, according to its workload or to our record.
#[derive(Debug, Clone)]
pub struct Occupant {
    pub port: u16,
    pub is_live: bool,
    cluster: Option<String>,
    drives: Vec<PciAddress>,
    /// They tell its slot in lblk mode. Empty in the other mode, and for a workload.
    lblk_cpus: Vec<Cpu>,
}

impl Occupant {
    pub fn of_workload(workload: &Workload) -> Self {
        let (cluster, drives) = (workload.cluster.clone(), workload.drives.clone());
        Self {
            port: workload.port,
            is_live: workload.is_live(),
            cluster,
            drives,
            lblk_cpus: Vec::new(),
        }
    }

    pub fn of_record(record: &StoredInstance, is_live: bool) -> Self {
        Self::of_launch(&record.launch, is_live)
    }

    pub fn of_launch(launch: &Launch, is_live: bool) -> Self {
        let (cluster, drives) = (Some(launch.cluster.clone()), launch.drives.clone());
        let is_lblk = drives.iter().any(|drive| drive.to_string() == DUMMY_DRIVE);
        let lblk_cpus = if is_lblk { launch.cpus() } else { Vec::new() };
        Self { port: launch.port(), is_live, cluster, drives, lblk_cpus }
    }

    pub fn has(&self, drive: PciAddress) -> bool {
        self.drives.contains(&drive) && drive.to_string() != DUMMY_DRIVE
    }

    pub fn takes(&self, drive: &DriveRef) -> bool {
        drive.controllers.iter().any(|address| self.has(*address))
            || drive.slot_cpus.iter().any(|cpu| self.lblk_cpus.contains(cpu))
            || drive.exporter == Some(self.port)
    }

    fn shared_drive(&self, launch: &Launch) -> Option<PciAddress> {
        launch.drives.iter().copied().find(|drive| self.has(*drive))
    }
}

/// Says why `launch` does not fit. `slots` is `None` without a valid config.
pub fn admit(launch: &Launch, occupants: &[Occupant], slots: Option<usize>) -> Result<(), String> {
    let port = launch.port();
    let live = || occupants.iter().filter(|occupant| occupant.is_live);
    let mut holders = live().filter(|it| it.port == port).filter_map(|it| it.cluster.as_ref());
    if let Some(holder) = holders.find(|cluster| **cluster != launch.cluster) {
        return Err(format!("port {port} is held by an instance of cluster {holder}"));
    }
    let others = || live().filter(|occupant| occupant.port != port);
    if let Some((user, drive)) = others().find_map(|it| Some((it.port, it.shared_drive(launch)?))) {
        return Err(format!("drive {drive} belongs to the live instance on port {user}"));
    }
    let taken: BTreeSet<_> = others().map(|occupant| occupant.port).collect();
    let is_new = occupants.iter().all(|occupant| occupant.port != port);
    match slots {
        Some(slots) if is_new && taken.len() >= slots => Err(format!(
            "no slot is left for port {port}: the config has {slots}, and the instances on ports {taken:?} are live"
        )),
        _ => Ok(()),
    }
}

/// The ports of the dead instances whose place `launch` takes. Their next start is a new one.
///
/// They are those that had its drives, and then as many more as there are too few slots.
pub fn displaced(launch: &Launch, occupants: &[Occupant], slots: Option<usize>) -> BTreeSet<u16> {
    let others = || occupants.iter().filter(|occupant| occupant.port != launch.port());
    let live: BTreeSet<_> = others().filter(|it| it.is_live).map(|it| it.port).collect();
    let dead = || others().filter(|occupant| !live.contains(&occupant.port));
    let mut displaced: BTreeSet<_> =
        dead().filter(|it| it.shared_drive(launch).is_some()).map(|it| it.port).collect();
    let rest: BTreeSet<_> = dead().map(|it| it.port).filter(|it| !displaced.contains(it)).collect();
    let room = slots.map_or(usize::MAX, |slots| slots.saturating_sub(live.len() + 1));
    displaced.extend(rest.into_iter().skip(room));
    displaced
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::lifecycle::request::tests::launch;

    fn on(port: u16, drive: &str) -> Launch {
        launch(json!({"rpc_port": port, "ssd_pcie": [drive]}))
    }

    fn occupant(port: u16, drive: &str, is_live: bool) -> Occupant {
        Occupant::of_record(&StoredInstance::new(on(port, drive)), is_live)
    }

    #[test]
    fn only_live_instances_hold_drives_and_nobody_holds_the_dummy() {
        let occupants = [
            occupant(1, "41:00.0", true),
            occupant(2, "42:00.0", false),
            occupant(3, DUMMY_DRIVE, true),
        ];
        let refusal = admit(&on(9, "41:00.0"), &occupants, None).unwrap_err();
        assert_eq!(refusal, "drive 0000:41:00.0 belongs to the live instance on port 1");
        for launch in [on(1, "41:00.0"), on(9, "42:00.0"), on(9, DUMMY_DRIVE)] {
            admit(&launch, &occupants, None).unwrap();
        }
    }

    #[test]
    fn only_a_new_port_needs_a_free_slot() {
        let live = occupant(1, DUMMY_DRIVE, true);
        let occupants = [live.clone(), live, occupant(2, DUMMY_DRIVE, false)];
        assert!(admit(&on(9, DUMMY_DRIVE), &occupants, Some(1)).unwrap_err().contains("no slot"));
        for (port, slots) in [(9, Some(2)), (9, None), (1, Some(1)), (2, Some(1))] {
            admit(&on(port, DUMMY_DRIVE), &occupants, slots).unwrap();
        }
    }

    #[test]
    fn another_clusters_live_instance_is_not_replaced() {
        let intruder = launch(json!({"rpc_port": 1, "cluster_id": "other"}));
        assert!(admit(&intruder, &[occupant(1, "41:00.0", true)], None).is_err());
        admit(&intruder, &[occupant(1, "41:00.0", false)], None).unwrap();
    }

    #[test]
    fn a_dead_instance_keeps_its_place_until_another_takes_it() {
        let occupants = [
            occupant(1, "41:00.0", true),
            occupant(2, "42:00.0", false),
            occupant(3, "43:00.0", false),
        ];
        let displaced = |launch, slots| Vec::from_iter(displaced(&launch, &occupants, slots));
        assert_eq!(displaced(on(2, "42:00.0"), Some(3)), [0; 0]);
        assert_eq!(displaced(on(9, "42:00.0"), Some(3)), [2]);
        assert_eq!(displaced(on(9, "49:00.0"), Some(3)), [3]);
        assert_eq!(displaced(on(9, "49:00.0"), None), [0; 0]);
    }
}
