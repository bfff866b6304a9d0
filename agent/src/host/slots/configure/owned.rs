//! Keeps a plan off the slots that clusters own, whether or not their SPDK runs.

use std::collections::BTreeSet;

use super::Run;
use super::apply::Step;
use crate::host::slots::owners::{Holding, KnownDrive, Owners};
use crate::host::slots::store::Stored;
use crate::host::slots::survey::{DriveState, Survey};

/// What a plan would do to an owned slot.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Encroachment(String);

impl Run<'_> {
    /// Whether any slot has an owner, for all we can tell.
    pub(super) fn has_owners(&self) -> bool {
        !self.request.owners.read().is_ok_and(|owners| owners.holdings.is_empty())
    }

    /// Only a plan that a person has asked for may drop an owned drive that is still there.
    pub(super) fn spare_owned(
        &self,
        planned: &Stored,
        steps: &[Step],
        is_by_hand: bool,
    ) -> Result<(), Encroachment> {
        let before = self.request.owners.read().map_err(|it| Encroachment(format!("{it:#}")))?;
        let after = Owners { stored: Some(planned.clone()), ..before.clone() };
        for holding in &before.holdings {
            let harm = destruction(&before, holding, steps)
                .or_else(|| upheaval(&before, &after, holding))
                .or_else(|| loss_of_cpu(&before, &after, holding))
                .or_else(|| self.loss_of_drive(&before, &after, holding).filter(|_| !is_by_hand));
            if let Some(harm) = harm {
                return Err(Encroachment(format!(
                    "cluster {} has a storage node on {}, and the plan would {harm} (if that node \
                     is gone for good, see `spdk-agent slots release`)",
                    holding.cluster,
                    Vec::from_iter(holding.drives.iter().map(|it| it.id.as_str())).join(", ")
                )));
            }
        }
        Ok(())
    }

    /// The node's restart would be refused such a drive, for the data on it.
    fn loss_of_drive(&self, before: &Owners, after: &Owners, holding: &Holding) -> Option<String> {
        let (earlier, planned) = (before.stored.as_ref()?, after.stored.as_ref()?);
        let kept =
            Vec::from_iter(slots(after, holding).into_iter().flat_map(|it| planned.drives_of(it)));
        let is_gone = |drive: &KnownDrive| {
            Survey::for_config(&self.request.settings.host, &earlier.config).is_ok_and(|survey| {
                let mut reports = survey.drives(earlier).into_iter();
                reports.any(|it| it.id == drive.id && it.state != DriveState::Present)
            })
        };
        let is_lost = |drive: &&KnownDrive| {
            !before.slots_of(drive).is_empty()
                && after.slots_of(drive).is_empty()
                && !kept.iter().any(|it| it.may_be(drive))
                && !is_gone(drive)
        };
        let drive = holding.drives.iter().find(is_lost)?;
        Some(format!("drop its drive {}, which takes --replan", drive.id))
    }
}

fn slots(owners: &Owners, holding: &Holding) -> BTreeSet<usize> {
    holding.drives.iter().flat_map(|drive| owners.slots_of(drive)).collect()
}

fn destruction(before: &Owners, holding: &Holding, steps: &[Step]) -> Option<String> {
    let hits = |step: &&Step| {
        let (Step::Format { drive, .. } | Step::Split { drive, .. }) = step;
        let drive = drive.known();
        before.of_drive(&drive).contains(&holding)
            && holding.drives.iter().any(|it| it.may_be(&drive))
    };
    steps.iter().find(hits).map(ToString::to_string)
}

fn upheaval(before: &Owners, after: &Owners, holding: &Holding) -> Option<String> {
    let (old, new) = (slots(before, holding), slots(after, holding));
    let planned = &after.stored.as_ref()?.config.slots;
    let tenant = tenant(before, after, holding);
    let is_shared = |other: &Holding| other != holding && !slots(after, other).is_disjoint(&new);
    let mut tenants = new.iter().flat_map(|slot| &planned[*slot].tenant);
    if new.is_empty() && !old.is_empty() {
        Some("drop its slot".into())
    } else if new.len() > old.len().max(1) {
        Some("spread its drives over several slots".into())
    } else if before.holdings.iter().any(is_shared) {
        Some("put another storage node's drives in its slot".into())
    } else {
        tenants
            .find(|it| Some(it.as_str()) != tenant)
            .map(|it| format!("give its slot to tenant {it}"))
    }
}

/// Its tenant's other slots may have them, as while the control plane resizes them.
fn loss_of_cpu(before: &Owners, after: &Owners, holding: &Holding) -> Option<String> {
    let own = tenant(before, after, holding);
    after.stored.as_ref()?.config.slots.iter().find_map(|slot| {
        let other = slot.tenant.as_deref().filter(|it| Some(*it) != own)?;
        let cpu = holding.cpus.iter().find(|cpu| slot.isolated.contains(cpu))?;
        Some(format!("give CPU {cpu}, with which it restarts, to tenant {other}"))
    })
}

/// With the worker's first tenants, a node becomes the first one's.
fn tenant<'a>(before: &'a Owners, after: &'a Owners, holding: &'a Holding) -> Option<&'a str> {
    let first = || after.stored.as_ref()?.config.slots.first()?.tenant.as_deref();
    before.tenant_of(holding).or_else(first)
}
