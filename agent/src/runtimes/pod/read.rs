//! Reads pods and the Node into our own terms.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Node, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;

use super::room::NodeRoom;
use super::{HOSTNAME_LABEL, HUGEPAGES, NAME_PREFIX, SPDK_CONTAINER, START_ID_ANNOTATION, amounts};
use crate::instances::Ending;
use crate::lifecycle::{Phase, Workload};

/// Those of `pods` that run SPDK.
pub fn workloads(pods: &[Pod]) -> Vec<Workload> {
    pods.iter().filter_map(workload).collect()
}

/// The SPDK pod on `port` does not count, since it is about to be replaced.
pub fn room(node: &Node, pods: &[Pod], port: u16) -> NodeRoom {
    let status = node.status.clone().unwrap_or_default();
    let is_replaced = |pod: &Pod| workload(pod).is_some_and(|pod| pod.port == port);
    let others = pods.iter().filter(|pod| !has_ended(pod) && !is_replaced(pod));
    NodeRoom {
        is_cordoned: node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
        hostname: node.labels().get(HOSTNAME_LABEL).cloned(),
        hugepage_capacity: hugepage_bytes(status.capacity.as_ref()),
        hugepages_allocatable: hugepage_bytes(status.allocatable.as_ref()),
        hugepages_taken: others.clone().map(hugepages_of).fold(0, u64::saturating_add),
        allocatable: amounts::read(status.allocatable.as_ref()),
        taken: amounts::sum(others.map(amounts::of_pod)),
    }
}

fn workload(pod: &Pod) -> Option<Workload> {
    let name = pod.name_any();
    let instance = name.strip_prefix(NAME_PREFIX)?;
    let (port, cluster) = instance.split_once('-').unwrap_or((instance, ""));
    let variables = containers(pod).flat_map(|container| container.env.iter().flatten());
    let drives = (variables.filter(|variable| variable.name == "PCI_ALLOWED"))
        .flat_map(|variable| variable.value.as_deref().unwrap_or_default().split_whitespace());
    Some(Workload {
        namespace: pod.namespace()?,
        uid: pod.uid()?,
        port: port.parse().ok()?,
        cluster: Some(cluster.to_owned()),
        start_id: pod.annotations().get(START_ID_ANNOTATION).cloned(),
        drives: drives.filter_map(|drive| drive.parse().ok()).collect(),
        hugepage_bytes: hugepages_of(pod),
        phase: phase(pod),
        has_container: spdk_status(pod).is_some_and(|it| {
            it.container_id.as_ref().is_some_and(|id| !id.is_empty()) || it.started == Some(true)
        }),
        is_deleted: pod.metadata.deletion_timestamp.is_some(),
        ending: (phase(pod) == Phase::Ended).then(|| ending(pod)),
        name,
    })
}

fn ending(pod: &Pod) -> Ending {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let log =
        Some(format!("kubectl --namespace {namespace} logs {name} --container {SPDK_CONTAINER}"));
    // Such as `Evicted`, which says more than the container's `Error`.
    let of_pod = pod.status.as_ref().and_then(|status| status.reason.clone());
    let Some(end) = spdk_status(pod).and_then(|it| it.state.as_ref()?.terminated.as_ref()) else {
        return Ending { reason: of_pod, log, ..Ending::default() };
    };
    let seen = match end.reason.as_deref() {
        // Nobody saw it end, as in a reboot, and the exit code is made up.
        Some("Unknown" | "ContainerStatusUnknown") => Ending::default(),
        reason => Ending {
            out_of_memory: reason.map(|reason| reason == "OOMKilled"),
            ..Ending::of_container(end.exit_code)
        },
    };
    let time = end.finished_at.as_ref().map(|time| time.0.into());
    Ending { time, reason: of_pod.or(end.reason.clone()), log, ..seen }
}

/// SPDK's container counts, not the pod: a proxy or a sidecar runs on after it, or is still pulled.
fn phase(pod: &Pod) -> Phase {
    let status = pod.status.as_ref();
    let state = spdk_status(pod).and_then(|it| it.state.as_ref());
    match state {
        Some(state) if state.terminated.is_some() => Phase::Ended,
        _ if has_ended(pod) => Phase::Ended,
        Some(state) if state.running.is_some() => Phase::Running,
        None if status.and_then(|it| it.phase.as_deref()) == Some("Running") => Phase::Running,
        _ => Phase::Pending,
    }
}

fn spdk_status(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|it| it.name == SPDK_CONTAINER)
}

fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"))
}

fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| &spec.containers)
}

/// For hugepages, Kubernetes makes the request equal the limit.
fn hugepages_of(pod: &Pod) -> u64 {
    let resources = containers(pod).filter_map(|container| container.resources.as_ref());
    resources.map(|it| hugepage_bytes(it.limits.as_ref())).fold(0, u64::saturating_add)
}

fn hugepage_bytes(resources: Option<&BTreeMap<String, Quantity>>) -> u64 {
    let quantity = resources.and_then(|resources| resources.get(HUGEPAGES));
    quantity.and_then(|Quantity(text)| parse_size::parse_size(text).ok()).unwrap_or(0)
}
