//! Which drives a start may have. SPDK's launcher takes all that it is given, and the control plane
//! goes on to start SPDK with a new drive even after we have refused to bind it.

use probes::PciAddress;

use super::admission::Tenant;
use super::record::Serials;
use super::{Error, Launch, Pods, blocking};
use crate::devices::{Claim, Drives, Refusal, Target};
use crate::slots::{Store, Stored};

/// What we know of whose the drives are.
struct Check {
    drives: Drives,
    config: Option<Stored>,
    /// The added drives of the instance's last start.
    added_before: Serials,
    /// The drives that the instance still has, and which are therefore in use.
    held: Vec<PciAddress>,
}

impl Pods {
    /// Refuses a drive that the host uses, and a new one with someone else's data.
    ///
    /// Returns the drives that the config lacks.
    pub(super) async fn check_drives(
        &self,
        launch: &Launch,
        tenants: &[Tenant],
    ) -> Result<Serials, Error> {
        let (host, wanted) = (self.host.clone(), launch.drives.clone());
        let is_held = |drive: &_| tenants.iter().any(|it| it.is_live && it.has(*drive));
        let held = wanted.iter().copied().filter(is_held).collect();
        let last = self.roster.record(launch.port());
        let last = last.filter(|record| record.launch.cluster == launch.cluster);
        blocking(move || {
            let check = Check {
                drives: Drives::new(&host),
                config: Store::new(&host.state_dir).last_valid(),
                added_before: last.map(|record| record.added_drives).unwrap_or_default(),
                held,
            };
            let mut added = Serials::new();
            for address in wanted {
                let serial = check.admit(address).map_err(|it| Error::Refused(it.to_string()))?;
                added.extend(serial.map(|serial| (address, serial)));
            }
            Ok(added)
        })
        .await
    }
}

impl Check {
    /// Returns the serial of a drive that the config lacks, if it has ever been seen.
    fn admit(&self, address: PciAddress) -> Result<Option<String>, Refusal> {
        let before = self.added_before.get(&address);
        let serial = match self.drives.known_serial(address) {
            Ok(serial) => serial.or(before.cloned()),
            // An instance has to restart after one of its drives has died.
            Err(Refusal::Missing { .. }) => return Ok(before.cloned()),
            Err(_) if self.held.contains(&address) => return Ok(before.cloned()),
            Err(refusal) => return Err(refusal),
        };
        let has_it = |config: &Stored| config.has_drive(&address.to_string(), serial.as_deref());
        let is_configured = self.config.as_ref().is_some_and(has_it);
        let is_known = is_configured || before.is_some() && before == serial.as_ref();
        let target = Target::Controller(address);
        if !self.held.contains(&address) {
            self.drives.check(&target, if is_known { Claim::Ours } else { Claim::Chosen })?;
        } else if !is_known {
            // It may have been swapped under the live instance.
            let findings = self.drives.foreign_data(&target)?;
            if !findings.is_empty() {
                return Err(Refusal::Foreign { target, findings });
            }
        }
        Ok(serial.filter(|_| !is_configured))
    }
}
