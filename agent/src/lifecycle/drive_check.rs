//! Which drives a start may have. SPDK's launcher takes all that it is given, and the control plane
//! goes on to start SPDK with a new drive even after we have refused to bind it.

use probes::PciAddress;

use super::admission::Occupant;
use super::record::Serials;
use super::{Error, Launch, Manager, blocking};
use crate::host::drives::{Change, Claim, Drives, Owner, Placement, Refusal, Target};
use crate::host::slots::{Store, Stored};

/// What we know of whose the drives are.
struct Check {
    drives: Drives,
    configured: Vec<Placement>,
    /// The added drives of the instance's last start.
    added_before: Serials,
    /// The drives that the instance still has, and which are therefore in use.
    held: Vec<PciAddress>,
    /// The other live instances.
    neighbours: Vec<Occupant>,
}

impl Manager {
    /// The drives outside the config that instances were last given.
    pub fn added_drives(&self) -> Vec<Placement> {
        self.store.records().iter().flat_map(|record| placements(&record.added_drives)).collect()
    }

    /// Refuses a drive that the host uses, and a new one with someone else's data.
    ///
    /// Returns the drives that the config lacks.
    pub(super) async fn check_drives(
        &self,
        launch: &Launch,
        occupants: &[Occupant],
    ) -> Result<Serials, Error> {
        let (host, wanted) = (self.parts.host.clone(), launch.drives.clone());
        let is_held = |drive: &_| occupants.iter().any(|it| it.is_live && it.has(*drive));
        let held = wanted.iter().copied().filter(is_held).collect();
        let neighbours = occupants.iter().filter(|it| it.is_live && it.port != launch.port());
        let neighbours = neighbours.cloned().collect();
        let last = self.store.record(launch.port());
        let last = last.filter(|record| record.launch.cluster == launch.cluster);
        blocking(move || {
            let check = Check {
                drives: Drives::new(&host),
                configured: Store::new(&host.state_dir)
                    .last_valid()
                    .iter()
                    .flat_map(Stored::placements)
                    .collect(),
                added_before: last.map(|record| record.added_drives).unwrap_or_default(),
                held,
                neighbours,
            };
            let mut added = Serials::new();
            for address in wanted {
                let serial =
                    check.admit(address).map_err(|it| Error::Refused(format!("{it:#}")))?;
                added.extend(serial.map(|serial| (address, serial)));
            }
            Ok(added)
        })
        .await
    }
}

impl Check {
    /// Returns the serial of a drive that the config lacks, if it has ever been seen.
    fn admit(&self, address: PciAddress) -> anyhow::Result<Option<String>> {
        let before = self.added_before.get(&address);
        let (target, is_held) = (Target::Controller(address), self.held.contains(&address));
        let added = placements(&self.added_before);
        let mut facts = match self.drives.facts(address, self.configured.clone(), added) {
            Ok(facts) => facts,
            // An instance has to restart after one of its drives has died.
            Err(Refusal::Missing { .. }) => return Ok(before.cloned()),
            Err(_) if is_held => return Ok(before.cloned()),
            Err(refusal) => return Err(refusal.into()),
        };
        for &port in &facts.other_ports {
            if let Some(user) = self.neighbours.iter().find(|it| it.has(port)) {
                let reason =
                    format!("the instance on port {} has its other port, {port}", user.port);
                return Err(Refusal::InUse { target, reason }.into());
            }
        }
        let claim = self.drives.claim(&target, facts.owner(), Change::Start)?;
        if is_held {
            // It may have been swapped under the live instance.
            self.drives.check_content(&target, claim)?;
        } else if claim == Claim::Chosen && self.drives.hides_unvetted_content(address)? {
            facts.drive.serial = self.drives.inspect(address, claim)?.serial;
        } else {
            self.drives.check(&target, claim)?;
        }
        if claim == Claim::Chosen {
            self.drives.warning(&target, claim).inspect(|warning| tracing::warn!("{warning}"));
        }
        let owner = facts.owner();
        let remembered = before.filter(|_| owner == Owner::Instance).cloned();
        Ok(facts.drive.serial.or(remembered).filter(|_| !owner.is_a_slot()))
    }
}

fn placements(serials: &Serials) -> Vec<Placement> {
    let placement =
        |(&address, serial): (_, &String)| Placement { address, serial: Some(serial.clone()) };
    serials.iter().map(placement).collect()
}
