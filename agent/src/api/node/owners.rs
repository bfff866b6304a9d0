//! Keeps the routes that name no cluster off the drives of other tenants, and of owned slots.

use std::collections::BTreeSet;

use probes::PciAddress;

use super::answer::Error;
use super::state::Machine;
use crate::host::drives::{Caller, Change, Reach};
use crate::host::slots::cpus::Cpu;
use crate::host::slots::{Holding, KnownDrive, Owners};

impl Machine {
    pub fn caller(&self) -> Caller<'_> {
        Caller { reach: &self.reach, cluster: None }
    }

    /// Refuses `change` of the drive at `address` if it is another's. Returns whose it is.
    pub fn permit_at(&self, address: PciAddress, change: Change) -> Result<Vec<Holding>, Error> {
        self.permit(change, |_| KnownDrive::new(address, self.drives.identity_at(address).serial))
    }

    pub fn permit(
        &self,
        change: Change,
        drive: impl FnOnce(&Owners) -> KnownDrive,
    ) -> Result<Vec<Holding>, Error> {
        let owners = match (self.owners.read(), change) {
            (Ok(owners), _) => owners,
            // No owner objects to a bind, and a restart needs it.
            (Err(_), Change::Bind { .. }) => self.tenants(),
            (Err(unknown), _) => return Err(Error::refused(unknown)),
        };
        let drive = drive(&owners);
        owners.permit(&drive, self.caller(), change).map_err(|trespass| {
            Error::Refused(format!("cannot change drive {}: {trespass}", drive.id))
        })?;
        Ok(owners.of_drive(&drive).into_iter().cloned().collect())
    }

    /// Which tenant has which slot. Where there are no tenants, nothing is read.
    pub fn tenants(&self) -> Owners {
        let has_tenants = self.reach != Reach::Everything;
        Owners::of_config(has_tenants.then(|| self.store.last_valid()).flatten())
    }

    pub fn cpus_of_other_tenants(&self) -> BTreeSet<Cpu> {
        let owners = (self.reach != Reach::Everything).then(|| self.owners.read_known().ok());
        owners.flatten().unwrap_or_else(|| self.tenants()).cpus_beyond(&self.reach)
    }

    /// Ends the ownership of a node that is being removed.
    pub fn release(&self, holdings: &[Holding]) -> Result<(), Error> {
        for Holding { cluster, rpc_port, drives, .. } in holdings {
            let is_it = |it: &Holding| (&it.cluster, &it.drives) == (cluster, drives);
            let release = |owners: &mut Owners| {
                owners.holdings.retain(|it| !(is_it(it) && it.kills.by_owner.is_some()));
                Ok(())
            };
            self.owners.update(release).map_err(Error::fault)?;
            tracing::info!(cluster, port = rpc_port, "a node is removed, so its slot has no owner");
        }
        Ok(())
    }
}
