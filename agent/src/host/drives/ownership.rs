//! Whose drive is this, and may it be changed? Every command and route asks [`permit`] about
//! tenants and clusters, and [`verdict`] about the config.
//!
//! Nothing here has an effect. Whether the drive is in use, and what is on it, is the guard's to say.

use probes::PciAddress;

use super::Claim;

/// A drive at an address. vfio and uio hide its serial, and another tool's config has none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    pub address: PciAddress,
    pub serial: Option<String>,
}

/// What our records and the host say of an NVMe drive.
#[derive(Debug, Clone)]
pub struct OwnershipFacts {
    pub drive: Placement,
    /// The addresses of its other ports.
    pub other_ports: Vec<PciAddress>,
    /// The host's other drives.
    pub others: Vec<Placement>,
    /// The slots' drives, as they were configured.
    pub configured: Vec<Placement>,
    /// The drives outside the config that instances were last started with.
    pub added: Vec<Placement>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Slot,
    /// A slot, which knows the drive by another address.
    SlotElsewhere {
        configured_at: PciAddress,
    },
    /// No slot now, but our records have had it: an instance at a restart, or an earlier config.
    Instance,
    /// Perhaps a slot: the config is not valid, and what is left of it does not rule that out.
    InDoubt,
    Nobody,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// Handing it to SPDK's driver.
    Bind { force: bool },
    /// Starting an instance on it.
    Start,
    /// A person's command that destroys data.
    Destroy { force: bool },
    /// The control plane's format or wipe.
    Erase,
    /// The control plane's removal of partitions, when a node leaves.
    Clear,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Denial {
    InNoSlot,
    InDoubt,
    /// The config is out of date, so a person may well take the drive for a spare.
    Moved {
        configured_at: PciAddress,
    },
}

/// What a port of the node API serves.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reach {
    Everything,
    /// The first also has what dates from before the worker had tenants.
    Tenant {
        name: String,
        is_first: bool,
    },
}

/// Who asks for a change. Of the control plane's calls, only those about SPDK name a cluster.
#[derive(Debug, Clone, Copy)]
pub struct Caller<'a> {
    pub reach: &'a Reach,
    pub cluster: Option<&'a str>,
}

/// Whose a slot is, or a drive that a restart has added.
#[derive(Debug, Clone, Copy)]
pub struct Title<'a> {
    pub tenant: Option<&'a str>,
    pub cluster: Option<&'a str>,
    /// Whether that cluster alone has just killed, as at the beginning of a removal.
    pub may_be_leaving: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Trespass {
    #[error("it is another tenant's")]
    OtherTenant,
    #[error(
        "it belongs to cluster {0}, until that removes its node or an administrator runs \
         `spdk-agent slots release`"
    )]
    Owned(String),
}

/// Whether the tenant and the cluster that have a drive leave room for `change`.
///
/// A caller that names no cluster may be a second one, and so destroys nothing that is owned.
pub fn permit(title: Title<'_>, caller: Caller<'_>, change: Change) -> Result<(), Trespass> {
    if !caller.reach.includes(title.tenant) {
        return Err(Trespass::OtherTenant);
    }
    let Some(owner) = title.cluster else { return Ok(()) };
    let is_permitted = match change {
        // It loses nothing, and SPDK's launcher binds its drives itself.
        Change::Bind { .. } => true,
        Change::Start | Change::Erase => caller.cluster == Some(owner),
        Change::Destroy { force } => force,
        Change::Clear => title.may_be_leaving,
    };
    if is_permitted { Ok(()) } else { Err(Trespass::Owned(owner.to_owned())) }
}

impl Reach {
    pub fn tenant(&self) -> Option<&str> {
        match self {
            Self::Everything => None,
            Self::Tenant { name, .. } => Some(name),
        }
    }

    pub fn includes(&self, tenant: Option<&str>) -> bool {
        match self {
            Self::Everything => true,
            Self::Tenant { name, is_first } => tenant.map_or(*is_first, |it| it == name),
        }
    }
}

/// With what claim `change` may go before the guard.
pub fn verdict(owner: Owner, change: Change) -> Result<Claim, Denial> {
    use Change::{Bind, Clear, Destroy, Erase, Start};
    match (owner, change) {
        (Owner::SlotElsewhere { configured_at }, Destroy { force: false }) => {
            Err(Denial::Moved { configured_at })
        }
        (Owner::InDoubt, Destroy { force: false }) => Err(Denial::InDoubt),
        (Owner::Slot | Owner::SlotElsewhere { .. }, _) | (Owner::Instance, Start) => {
            Ok(Claim::Ours)
        }
        (_, Bind { force }) => Ok(owner.claim_to_take(force)),
        (_, Destroy { force: true }) => Ok(Claim::Forced),
        (Owner::Instance, Clear) => Ok(Claim::Added),
        (_, Destroy { .. } | Start) => Ok(Claim::Chosen),
        (_, Erase | Clear) => Err(Denial::InNoSlot),
    }
}

impl OwnershipFacts {
    pub fn owner(&self) -> Owner {
        let records = || self.configured.iter().filter(|it| self.is_the_drive(it));
        if records().any(|it| it.address == self.drive.address) {
            Owner::Slot
        } else if let Some(record) = records().next() {
            Owner::SlotElsewhere { configured_at: record.address }
        } else if self.added.iter().any(|it| self.is_the_drive(it)) {
            Owner::Instance
        } else {
            Owner::Nobody
        }
    }

    /// The same for a change that destroys data. A drive that an instance added needs its serial.
    pub fn proven_owner(&self) -> Owner {
        match self.owner() {
            Owner::Instance if self.drive.serial.is_none() => Owner::Nobody,
            owner => owner,
        }
    }

    /// Whether another drive of the host has its serial.
    pub fn has_namesake(&self) -> bool {
        self.drive.serial.is_some() && self.others.iter().any(|it| it.serial == self.drive.serial)
    }

    /// The serial decides. The address counts only where a serial is hidden, or is not unique.
    fn is_the_drive(&self, record: &Placement) -> bool {
        let is_in_place = record.address == self.drive.address;
        let mut namesakes = self.others.iter().filter(|it| it.serial == record.serial);
        match (&record.serial, &self.drive.serial) {
            (Some(recorded), Some(found)) => {
                recorded == found && !namesakes.any(|it| it.address == record.address)
            }
            (Some(_), None) => is_in_place && namesakes.next().is_none(),
            (None, _) => is_in_place || self.other_ports.contains(&record.address),
        }
    }
}

impl Owner {
    /// Of a drive whose serial is in the present config, or that this deployment has ever used.
    pub fn by_serial(is_in_config: bool, was_used: bool) -> Self {
        match (is_in_config, was_used) {
            (true, true) => Self::Slot,
            (false, true) => Self::Instance,
            (_, false) => Self::Nobody,
        }
    }

    /// What is left of this answer if the config is not valid. Its remains can only rule a drive out.
    pub fn without_a_valid_config(self, has_remains: bool) -> Self {
        if has_remains && self == Self::Nobody { self } else { Self::InDoubt }
    }

    /// The verdict on planning or binding its drive, which is never a denial.
    pub fn claim_to_take(self, force: bool) -> Claim {
        match self {
            Self::Slot | Self::SlotElsewhere { .. } => Claim::Ours,
            _ if force => Claim::Forced,
            // It may have served someone else since.
            Self::Instance => Claim::Added,
            Self::InDoubt | Self::Nobody => Claim::Chosen,
        }
    }

    pub fn is_a_slot(self) -> bool {
        matches!(self, Self::Slot | Self::SlotElsewhere { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `1=A` is serial A on bus 1, and `1=` hides its serial.
    fn placements(text: &str) -> Vec<Placement> {
        let placement = |(bus, serial): (&str, &str)| Placement {
            address: format!("{bus}:00.0").parse().unwrap(),
            serial: Some(serial.to_owned()).filter(|it| !it.is_empty()),
        };
        text.split_whitespace().map(|it| placement(it.split_once('=').unwrap())).collect()
    }

    #[test]
    fn the_verdict_follows_from_the_drives_identity() {
        use Claim::{Added, Chosen, Forced, Ours};
        let changes = [
            Change::Bind { force: false },
            Change::Bind { force: true },
            Change::Start,
            Change::Destroy { force: false },
            Change::Destroy { force: true },
            Change::Erase,
            Change::Clear,
        ];
        let no = Err(Denial::InNoSlot);
        let slots = [Ok(Ours); 7];
        let mut moved = slots;
        moved[3] = Err(Denial::Moved { configured_at: "1:00.0".parse().unwrap() });
        let added = [Ok(Added), Ok(Forced), Ok(Ours), Ok(Chosen), Ok(Forced), no, Ok(Added)];
        let nobodys = [Ok(Chosen), Ok(Forced), Ok(Chosen), Ok(Chosen), Ok(Forced), no, no];
        let mut in_doubt = nobodys;
        in_doubt[3] = Err(Denial::InDoubt);
        assert_eq!(changes.map(|change| verdict(Owner::InDoubt, change)), in_doubt);

        for (case, drive, ports, others, configured, given, expected) in [
            ("in place", "1=A", "", "", "1=A", "", slots),
            ("in place, under vfio", "1=", "", "2=B", "1=A", "", slots),
            ("in another tool's config", "1=A", "", "", "1=", "", slots),
            ("moved", "2=A", "", "", "1=A", "", moved),
            ("swapped with a slot's", "2=A", "", "1=B", "1=A 2=B", "", moved),
            ("its other port", "2=A", "1=", "", "1=A", "", moved),
            ("its other port, in another tool's config", "2=A", "1=", "", "1=", "", moved),
            ("a stranger in its place", "1=X", "", "", "1=A", "", nobodys),
            ("a hidden stranger in its place", "1=", "", "2=A", "1=A", "", nobodys),
            ("a namesake", "2=A", "", "1=A", "1=A", "", nobodys),
            ("beside a namesake", "1=A", "", "2=A", "1=A", "", slots),
            ("added", "3=C", "", "", "1=A", "3=C", added),
            ("added, under vfio", "3=", "", "", "", "3=C", added),
            ("added and moved", "4=C", "", "", "", "3=C", added),
            ("a stranger in an added one's place", "3=X", "", "", "", "3=C", nobodys),
            ("no config", "1=A", "", "", "", "", nobodys),
        ] {
            let facts = OwnershipFacts {
                drive: placements(drive).remove(0),
                other_ports: placements(ports).iter().map(|it| it.address).collect(),
                others: placements(others),
                configured: placements(configured),
                added: placements(given),
            };
            assert_eq!(changes.map(|change| verdict(facts.owner(), change)), expected, "{case}");
        }
    }
}
