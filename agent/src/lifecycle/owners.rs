//! Makes a start's cluster the owner of its slot, and keeps it off the slots of others.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{bail, ensure};

use super::admission::DUMMY_DRIVE;
use super::evidence::Evidence;
use super::record::Stage;
use super::record_files::{RecordFiles, port_of};
use super::{Error, Launch, Manager, StoredInstance, blocking, cluster_tag, socket_folder};
use crate::base::folders::HostSettings;
use crate::host::drives::{Caller, Drives, Reach};
use crate::host::slots::{
    Config, Holding, KnownDrive, OwnerFile, Owners, Store, StoredStart, Taking,
};
use crate::instances::UnreadableRecord;

/// A start that no owner stands in the way of.
pub(super) struct Admitted {
    taking: Taking,
    /// The ports of other clusters' storage nodes.
    pub foreign_ports: BTreeSet<u16>,
    /// False for a restart that goes on although the owners cannot be read.
    are_owners_known: bool,
}

pub fn owner_file(state_dir: &Path) -> OwnerFile {
    OwnerFile::new(state_dir, stored_starts)
}

/// Fails unless the SPDK on `port` is proven gone, and none is on its way. It needs no agent.
pub async fn require_stopped(settings: &HostSettings, port: u16) -> anyhow::Result<()> {
    let (host, mut is_dead) = (&settings.host, true);
    for folder in settings.socket_dirs() {
        is_dead &= host.is_provably_dead(socket_folder(&folder, port).join("spdk.sock")).await;
    }
    if !is_dead || host.process_on(port).await?.is_some() {
        bail!("its SPDK runs, on port {port}");
    }
    let is_starting = |it: &StoredInstance| it.launch.port() == port && it.stage < Stage::Running;
    ensure!(
        !RecordFiles::new(&settings.state_dir).load().iter().flatten().any(is_starting),
        "its SPDK is starting, on port {port}"
    );
    Ok(())
}

/// Oldest first.
fn stored_starts(state_dir: &Path) -> Vec<StoredStart> {
    let mut records = RecordFiles::new(state_dir).load();
    records.sort_by_key(|record| record.as_ref().ok().map(|it| it.started_at));
    let start = |record: Result<StoredInstance, _>| match record {
        Ok(record) => {
            // A sidecar may have passed on calls that we never saw.
            let may_have_served = record.has_answered || record.launch.has_sidecar;
            let came_to_nothing = record.stage >= Stage::Ended && !may_have_served;
            StoredStart::Read { taking: taking(&record), came_to_nothing }
        }
        Err(UnreadableRecord { path, error }) => {
            let cause = format!("{}: {error}", path.display());
            StoredStart::Unreadable { port: port_of(&path), cause }
        }
    };
    records.into_iter().map(start).collect()
}

fn taking(StoredInstance { start_id, launch, added_drives, .. }: &StoredInstance) -> Taking {
    let named = launch.drives.iter().filter(|drive| drive.to_string() != DUMMY_DRIVE);
    Taking {
        start_id: start_id.clone(),
        cluster: launch.cluster.clone(),
        tenant: launch.tenant.clone(),
        rpc_port: launch.port(),
        drives: named.map(|it| KnownDrive::new(it, added_drives.get(it).cloned())).collect(),
        cores: launch.cores.clone(),
        spdk_bytes: launch.spdk_bytes,
    }
}

impl Manager {
    /// Whether a call from `reach` keeps off the instances of other tenants.
    ///
    /// One that names a cluster acts only on that cluster's instance, so it may share a port number.
    pub fn reaches(&self, reach: &Reach, port: u16, cluster_id: Option<&str>) -> bool {
        let cluster = cluster_tag(cluster_id).ok().flatten();
        match self.store.record(port) {
            Some(StoredInstance { launch, .. }) => {
                reach.includes(launch.tenant.as_deref()) || !launch.is_of(cluster.as_deref())
            }
            None => reach.includes(None) || (cluster.is_some() && !self.store.is_static(port)),
        }
    }

    /// Notes who has killed last, which tells whose removal may follow.
    pub async fn note_kill(
        &self,
        reach: &Reach,
        port: u16,
        cluster_id: Option<&str>,
    ) -> Result<(), Error> {
        let (file, reach, cluster) = (self.owner_file(), reach.clone(), cluster_tag(cluster_id)?);
        blocking(move || {
            let note = |it: &mut Owners| {
                let caller = Caller { reach: &reach, cluster: cluster.as_deref() };
                it.note_kill(port, caller, SystemTime::now());
                anyhow::Ok(())
            };
            // While the owners are unknown, no drive is cleared.
            let Ok(before) = file.read() else { return Ok(()) };
            let mut after = before.clone();
            note(&mut after)?;
            if after == before {
                return Ok(());
            }
            let Err(error) = file.update(note) else { return Ok(()) };
            let mut pairs = before.holdings.iter().zip(&after.holdings);
            if pairs.any(|(was, is)| was.kills.by_stranger != is.kills.by_stranger) {
                return Err(error.into());
            }
            tracing::warn!(port, "the slot's drives cannot be cleared after this kill: {error:#}");
            Ok(())
        })
        .await
    }

    /// Refuses another's slot. `config` gets the edits that were waiting for this start.
    pub(super) async fn check_owners(
        &self,
        launch: &Launch,
        reach: &Reach,
        config: &mut Option<Config>,
    ) -> Result<Admitted, Error> {
        let (file, host, reach) = (self.owner_file(), self.parts.host.clone(), reach.clone());
        let mut taking = taking(&StoredInstance::new(launch.clone()));
        let is_restart = self.store.record(launch.port()).is_some_and(|last| {
            let share = |it: &Launch| (it.cluster.clone(), it.tenant.clone(), it.drives.clone());
            share(&last.launch) == share(launch) && last.launch.cores == launch.cores
        });
        let mut edited = config.take();
        let check = move || {
            let drives = Drives::new(&host);
            for drive in &mut taking.drives {
                drive.serial =
                    drive.id.parse().ok().and_then(|address| drives.identity_at(address).serial);
            }
            let (owners, are_owners_known) = match file.read() {
                Ok(owners) => (owners, true),
                Err(error) if is_restart => {
                    tracing::warn!("restarting an instance as it was: {error:#}");
                    (Owners::default(), false)
                }
                Err(error) => return Err(refused(&error)),
            };
            owners.admit(&taking, &reach).map_err(|error| refused(&error))?;
            edited.iter_mut().for_each(|config| _ = owners.apply_pending(&taking, config));
            let foreign = owners.holdings.iter().filter(|it| it.cluster != taking.cluster);
            let foreign_ports = foreign.map(|holding| holding.rpc_port).collect();
            Ok((Admitted { taking, foreign_ports, are_owners_known }, edited))
        };
        let admitted;
        (admitted, *config) = blocking(check).await?;
        Ok(admitted)
    }

    /// Stores the owner. Returns its holding if the slot had none, for a start that fails.
    pub(super) async fn take_slot(
        &self,
        admitted: Admitted,
        record: &StoredInstance,
        reach: &Reach,
    ) -> Result<Vec<Holding>, Error> {
        let Admitted { taking, are_owners_known: true, .. } = admitted else {
            return Ok(Vec::new());
        };
        let taking = Taking { start_id: record.start_id.clone(), ..taking };
        let (file, reach) = (self.owner_file(), reach.clone());
        let store = Store::new(&self.parts.host.state_dir);
        let take = move |owners: &mut Owners| {
            owners.admit(&taking, &reach)?;
            let config = owners.stored.as_ref().map(|stored| stored.config.clone());
            let apply = |config: &mut Config| {
                owners.apply_pending(&taking, config);
                Ok(())
            };
            // A restart does not depend on the config.
            if config.is_some_and(|mut config| owners.apply_pending(&taking, &mut config))
                && let Err(error) = store.update(apply)
            {
                tracing::warn!("the config lacks the edits of this start: {error:#}");
            }
            let before = owners.holdings.clone();
            owners.take(&taking);
            let was_free = before.iter().all(|it| owners.holdings.contains(it));
            let new = owners.holdings.iter_mut().filter(|it| was_free && !before.contains(it));
            let mark = |holding: &mut Holding| {
                holding.first_start = Some(taking.start_id.clone());
                holding.clone()
            };
            Ok(new.map(mark).collect())
        };
        blocking(move || Ok(file.update(take)?)).await
    }

    /// For a first start that made no workload.
    pub(super) async fn give_back(&self, taken: Vec<Holding>) {
        let file = self.owner_file();
        let release = move || {
            file.update(|owners| {
                owners.release(&taken);
                Ok(())
            })
        };
        if let Err(error) = blocking(release).await {
            tracing::warn!("the slot of a refused start keeps its owner: {error:#}");
        }
    }

    fn owner_file(&self) -> OwnerFile {
        owner_file(&self.parts.host.state_dir)
    }
}

fn refused(error: &anyhow::Error) -> Error {
    Error::Refused(format!("{error:#}"))
}
