//! Writes the slices that are missing or wrong, and says what stands in the way.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::api::{ListParams, Patch};
use tokio::time::Instant;

use super::DnsSettings;
use super::plan::{self, Records};
use super::record::{Family, Name, Record, belongs_to, is_intact};
use crate::health::Finding;
use crate::k8s::events::Note;
use crate::k8s::keeper::{Context, Keeper, Pass};
use crate::k8s::names::{MANAGER, SERVICE_LABEL, SLICE_MANAGER_LABEL, is_dns_label};
use crate::k8s::node::internal_addresses;
use crate::k8s::request::{Failure, patch_params, post_params, send};
use crate::k8s::view::View;

/// How long a worker's first records wait for the custom resources, which may name other Services.
const RESOURCE_PATIENCE: Duration = Duration::from_secs(5);

/// Why a record is not as it should be.
enum Obstacle {
    /// Only a change of the view can help.
    Lasting {
        reason: &'static str,
        message: String,
    },
    /// Another's slice has the name. We do not watch that, so we have to ask again.
    Collision(String),
    Request(Failure),
}

impl From<Failure> for Obstacle {
    fn from(failure: Failure) -> Self {
        Self::Request(failure)
    }
}

impl Obstacle {
    fn finding(&self) -> Option<Finding> {
        let (reason, message) = match self {
            Self::Lasting { reason, message } => (*reason, message.clone()),
            Self::Collision(message) => ("HostnameCollision", message.clone()),
            // We were a moment behind, and the next pass will tell.
            Self::Request(Failure { code: Failure::CONFLICT, .. }) => return None,
            Self::Request(failure) => ("WriteFailed", failure.to_string()),
        };
        Some(Finding::Trouble { reason, message })
    }

    fn worth_retrying(self) -> Option<Failure> {
        match self {
            Self::Lasting { .. } => None,
            Self::Collision(message) => Some(Failure::new(message)),
            Self::Request(failure) => Some(failure),
        }
    }
}

pub struct SliceKeeper<'a> {
    settings: &'a DnsSettings,
    /// The last plan, from which a deleted slice gets its ports back.
    planned: Records,
    patient_until: Option<Instant>,
    checked_for_rivals: BTreeSet<(Name, IpAddr)>,
}

impl<'a> SliceKeeper<'a> {
    pub fn new(settings: &'a DnsSettings) -> Self {
        let (planned, checked_for_rivals) = Default::default();
        Self { settings, planned, patient_until: None, checked_for_rivals }
    }

    /// Plans the records, or says how much longer to wait for the custom resources.
    fn plan(&mut self, view: &View, found: &Records) -> Result<(), Duration> {
        let mut published = found.clone();
        published.extend(self.planned.clone());
        let (settings, instances) = (self.settings, &view.instance_ports);
        self.planned = match view.storage.memberships() {
            Some(all) => plan::for_memberships(settings, &all, instances, &published),
            None => {
                let end = *self.patient_until.get_or_insert(Instant::now() + RESOURCE_PATIENCE);
                if published.is_empty() && Instant::now() < end {
                    return Err(end.duration_since(Instant::now()));
                }
                plan::in_the_dark(settings, instances, &published)
            }
        };
        Ok(())
    }
}

impl Keeper for SliceKeeper<'_> {
    const OBJECTS: &'static str = "slices";

    async fn pass(
        &mut self,
        context: &Context<'_>,
        node: &Node,
        view: &View,
    ) -> Result<Pass, Failure> {
        let Some(slices) = &view.slices else { return Ok(Pass::Idle) };
        let (mut records, mut targets) = (Records::new(), BTreeSet::new());
        // A slice that is no longer planned may still be dialled, so it keeps following the Node.
        for slice in slices.iter().filter(|slice| belongs_to(slice, &context.worker.name)) {
            let Some((name, family)) = Name::from_slice(slice) else { continue };
            records.insert(name.clone(), Record::from_slice(slice));
            targets.insert((name, family));
        }
        if let Err(wait) = self.plan(view, &records) {
            return Ok(Pass::Due(wait));
        }
        records.extend(self.planned.clone());
        for family in internal_addresses(node).map(Family::of) {
            targets.extend(self.planned.keys().map(|name| (name.clone(), family)));
        }

        let (mut notes, mut obstacles, mut in_place) = (Vec::new(), Vec::new(), Vec::new());
        if targets.is_empty() {
            let message = "the Node has no InternalIP address".into();
            obstacles.push(Obstacle::Lasting { reason: "NoAddress", message });
        }
        for (name, family) in targets {
            let outcome = async {
                let address = address_for(&name, family, node)?;
                let wanted = records[&name].to_slice(&name, node, address);
                let found = slices.iter().find(|slice| slice.metadata.name == wanted.metadata.name);
                if publish(context, found, wanted).await? {
                    let message = format!("published {name} at {address}");
                    notes.push(Note::normal("EndpointSliceWritten", message));
                }
                Ok(address)
            };
            match outcome.await {
                Ok(address) => in_place.push((name, address)),
                Err(obstacle) => obstacles.push(obstacle),
            }
        }

        let trouble = obstacles.iter().find_map(Obstacle::finding);
        if let Some(finding) = trouble.or(obstacles.is_empty().then_some(Finding::Fine)) {
            context.tally.set_dns(finding.clone());
            context.view.set(|view| &mut view.dns, finding);
        }
        let pass = if notes.is_empty() { Pass::Idle } else { Pass::Wrote };
        context.announce(node, notes);
        for (name, address) in in_place {
            if self.checked_for_rivals.insert((name.clone(), address)) {
                warn_of_rivals(context, &name, address).await;
            }
        }
        obstacles.into_iter().find_map(Obstacle::worth_retrying).map_or(Ok(pass), Err)
    }
}

fn address_for(name: &Name, family: Family, node: &Node) -> Result<IpAddr, Obstacle> {
    if !is_dns_label(&name.host) {
        let message = format!(
            "{:?} is no DNS label of up to 63 characters; give this worker a --hostname",
            name.host
        );
        return Err(Obstacle::Lasting { reason: "InvalidHostname", message });
    }
    internal_addresses(node).find(|address| Family::of(*address) == family).ok_or_else(|| {
        let (slice, family) = (name.of_slice(family), family.name());
        let message = format!("the Node has no {family} InternalIP for the EndpointSlice {slice}");
        Obstacle::Lasting { reason: "NoAddress", message }
    })
}

/// Makes a slice as `wanted`, and tells whether that took a write.
async fn publish(
    context: &Context<'_>,
    watched: Option<&EndpointSlice>,
    mut wanted: EndpointSlice,
) -> Result<bool, Obstacle> {
    let (api, name) = (context.worker.connection.namespaced::<EndpointSlice>(), wanted.name_any());
    // Our watch shows neither another Node's slice, nor one of ours that has lost its labels.
    let found = match watched {
        Some(slice) => Some(slice.clone()),
        None => send(api.get_opt(&name)).await?,
    };
    let Some(found) = found else {
        context.write(SliceKeeper::OBJECTS, api.create(&post_params(), &wanted)).await?;
        return Ok(true);
    };
    if !belongs_to(&found, &context.worker.name) {
        let owner = found.owner_references().first();
        let owner = owner.map_or("someone else".into(), |it| format!("{} {}", it.kind, it.name));
        return Err(Obstacle::Collision(format!(
            "the EndpointSlice {name} belongs to {owner}; give this worker another --hostname"
        )));
    }
    if is_intact(&found, &wanted) {
        return Ok(false);
    }
    wanted.metadata.resource_version = found.resource_version();
    let (params, patch) = (patch_params(), Patch::Merge(&wanted));
    context.write(SliceKeeper::OBJECTS, api.patch(&name, &params, &patch)).await?;
    Ok(true)
}

/// The operator may give the same name a pod's address, and callers then get either.
async fn warn_of_rivals(context: &Context<'_>, name: &Name, address: IpAddr) {
    let selector = format!("{SERVICE_LABEL}={},{SLICE_MANAGER_LABEL}!={MANAGER}", name.service);
    let params = ListParams::default().labels(&selector).match_any();
    let api = context.worker.connection.namespaced::<EndpointSlice>();
    let rivals = match send(api.list(&params)).await {
        Ok(list) => list.items,
        Err(failure) => {
            return tracing::warn!("cannot look for other records of {name}: {failure}");
        }
    };
    for slice in rivals.iter().filter(|slice| slice.address_type == Family::of(address).name()) {
        let ours = slice.endpoints.iter().filter(|end| end.hostname.as_ref() == Some(&name.host));
        for other in ours.flat_map(|end| &end.addresses).filter(|it| it.parse() != Ok(address)) {
            let slice = slice.name_any();
            tracing::warn!("the EndpointSlice {slice} also maps {name} to {other}, not {address}");
        }
    }
}
