//! What a pod asks of its Node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::k8s::client::quantity::thousandths;

/// Resources by their names in Kubernetes, in thousandths of their units.
pub type Amounts = BTreeMap<String, u64>;

pub fn read(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    let all = quantities.into_iter().flatten();
    all.filter_map(|(name, Quantity(text))| Some((name.clone(), thousandths(text)?))).collect()
}

/// As the kubelet counts: sidecars run beside the containers, other init containers before them.
pub fn of_pod(pod: &Pod) -> Amounts {
    let Some(spec) = &pod.spec else { return Amounts::new() };
    let (sidecars, steps): (Vec<&Container>, Vec<&Container>) = (spec.init_containers.iter())
        .flatten()
        .partition(|it| it.restart_policy.as_deref() == Some("Always"));
    let running = sum(spec.containers.iter().chain(sidecars).map(of_container));
    let peak = merge(steps.into_iter().map(of_container).chain([running]), u64::max);
    sum([peak, read(spec.overhead.as_ref()), Amounts::from([("pods".to_owned(), 1000)])])
}

pub fn sum(all: impl IntoIterator<Item = Amounts>) -> Amounts {
    merge(all, u64::saturating_add)
}

fn merge(all: impl IntoIterator<Item = Amounts>, join: fn(u64, u64) -> u64) -> Amounts {
    let mut merged = Amounts::new();
    for (name, amount) in all.into_iter().flatten() {
        merged.entry(name).and_modify(|it| *it = join(*it, amount)).or_insert(amount);
    }
    merged
}

/// A limit stands in for a request that is missing.
fn of_container(container: &Container) -> Amounts {
    let Some(resources) = &container.resources else { return Amounts::new() };
    read(resources.limits.as_ref()).into_iter().chain(read(resources.requests.as_ref())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_asks_for_its_peak() {
        let spec = json!({
            "containers": [{"name": "a", "resources": {
                "limits": {"cpu": "2", "memory": "1Gi"}, "requests": {"memory": "1Ki"},
            }}],
            "initContainers": [
                {"name": "b", "restartPolicy": "Always", "resources": {"requests": {"cpu": "250m"}}},
                {"name": "c", "resources": {"requests": {"cpu": "1", "memory": "2k"}}},
            ],
        });
        let pod = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        assert_eq!(json!(of_pod(&pod)), json!({"cpu": 2250, "memory": 2_000_000, "pods": 1000}));
    }
}
