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
use super::record::{DnsRecord, Family, Name, belongs_to, is_abandoned, is_intact};
use crate::base::health::Finding;
use crate::k8s::client::names::{MANAGER, SERVICE_LABEL, SLICE_MANAGER_LABEL, is_dns_label};
use crate::k8s::client::node::internal_addresses;
use crate::k8s::client::request::{Failure, patch_params, post_params, send};
use crate::k8s::publish::events::Note;
use crate::k8s::publish::reconciler::{Context, Outcome, Reconciler};
use crate::k8s::publish::view::View;

/// How long missing records wait for the custom resources, which may name other Services.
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
            // We were a moment behind, and the next reconcile will tell.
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

/// What a plan rests on.
#[derive(Clone, Copy)]
enum Basis {
    Resources,
    /// Only the slices that exist. The custom resources have this much longer to arrive.
    Waiting(Duration),
    /// Those slices, and the usual names.
    Guess,
}

pub struct SliceReconciler<'a> {
    settings: &'a DnsSettings,
    /// The last plan, from which a deleted slice gets its ports back.
    planned: Records,
    patient_until: Option<Instant>,
    checked_for_rivals: BTreeSet<(Name, IpAddr)>,
}

impl<'a> SliceReconciler<'a> {
    pub fn new(settings: &'a DnsSettings) -> Self {
        let (planned, checked_for_rivals) = Default::default();
        Self { settings, planned, patient_until: None, checked_for_rivals }
    }

    fn plan(&mut self, view: &View, found: &Records) -> Basis {
        let mut published = found.clone();
        published.extend(self.planned.clone());
        let (settings, instances) = (self.settings, &view.instance_ports);
        if let Some(all) = view.storage.memberships() {
            self.planned = plan::for_memberships(settings, &all, instances, &published);
            return Basis::Resources;
        }
        let end = *self.patient_until.get_or_insert(Instant::now() + RESOURCE_PATIENCE);
        let rest = end.saturating_duration_since(Instant::now());
        if rest.is_zero() {
            published = plan::with_usual_names(settings, &published);
        }
        self.planned = plan::in_the_dark(instances, &published);
        if rest.is_zero() { Basis::Guess } else { Basis::Waiting(rest) }
    }

    /// A record that is missing, and whose name we cannot guess.
    fn gap(&self) -> Option<Obstacle> {
        let name = plan::without_sibling(self.settings, &self.planned).pop()?;
        let message = format!(
            "only {name} is published, and the custom resources that name its other Service cannot be read"
        );
        Some(Obstacle::Lasting { reason: "ResourcesUnknown", message })
    }
}

/// What to report in place of `last`, unless that should stand.
fn finding(obstacles: &[Obstacle], basis: Basis, last: &Finding) -> Option<Finding> {
    match (obstacles, basis, last) {
        // The resources may call for more records. Only trouble that we raised is ours to end.
        ([], Basis::Waiting(_) | Basis::Guess, Finding::Unknown) => Some(Finding::Unknown),
        ([], ..) => Some(Finding::Fine),
        _ => obstacles.iter().find_map(Obstacle::finding),
    }
}

impl Reconciler for SliceReconciler<'_> {
    const OBJECTS: &'static str = "slices";

    async fn reconcile(
        &mut self,
        context: &Context<'_>,
        node: &Node,
        view: &View,
    ) -> Result<Outcome, Failure> {
        let Some(slices) = &view.slices else { return Ok(Outcome::Idle) };
        let (mut records, mut targets) = (Records::new(), BTreeSet::new());
        // A slice that is no longer planned may still be dialled, so it keeps following the Node.
        for slice in slices.iter().filter(|slice| belongs_to(slice, &context.worker.name)) {
            let Some((name, family)) = Name::from_slice(slice) else { continue };
            records.insert(name.clone(), DnsRecord::from_slice(slice));
            targets.insert((name, family));
        }
        let basis = self.plan(view, &records);
        records.extend(self.planned.clone());
        for family in internal_addresses(node).map(Family::of) {
            targets.extend(self.planned.keys().map(|name| (name.clone(), family)));
        }

        let (mut notes, mut obstacles, mut in_place) = (Vec::new(), Vec::new(), Vec::new());
        if targets.is_empty() && !self.planned.is_empty() {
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

        if let Basis::Guess = basis {
            obstacles.extend(self.gap());
        }
        // A Node that went meanwhile has taken its records along, and no reconcile follows.
        if context.view.has_node()
            && let Some(finding) = finding(&obstacles, basis, &view.dns)
        {
            context.metrics.set_dns(finding.clone());
            context.view.set(|view| &mut view.dns, finding);
        }
        let outcome = match basis {
            _ if !notes.is_empty() => Outcome::Wrote,
            Basis::Waiting(rest) => Outcome::Due(rest),
            Basis::Resources | Basis::Guess => Outcome::Idle,
        };
        context.announce(node, notes);
        for (name, address) in in_place {
            if self.checked_for_rivals.insert((name.clone(), address)) {
                warn_of_rivals(context, &name, address).await;
            }
        }
        obstacles.into_iter().find_map(Obstacle::worth_retrying).map_or(Ok(outcome), Err)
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
        context.write(SliceReconciler::OBJECTS, api.create(&post_params(), &wanted)).await?;
        return Ok(true);
    };
    let node = &context.worker.name;
    if !belongs_to(&found, node) && !is_abandoned(&found, node) {
        let whose = match found.owner_references().first() {
            Some(owner) => format!("belongs to {} {};", owner.kind, owner.name),
            None => "has no owner, but names another Node or manager; delete it, or".into(),
        };
        return Err(Obstacle::Collision(format!(
            "the EndpointSlice {name} {whose} give this worker another --hostname"
        )));
    }
    if is_intact(&found, &wanted) {
        return Ok(false);
    }
    wanted.metadata.resource_version = found.resource_version();
    let (params, patch) = (patch_params(), Patch::Merge(&wanted));
    context.write(SliceReconciler::OBJECTS, api.patch(&name, &params, &patch)).await?;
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
