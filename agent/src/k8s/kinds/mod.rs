//! Our own custom resources. Their CRDs in the chart are generated from these types.

mod condition;
pub mod pod_remediator;
pub mod storage_agent;

pub use condition::Condition;
use kube::{Client, Resource};

use super::client::request::{Failure, send};

/// The `result` of a request for a `K`, or `None` if it failed because there is no such CRD.
///
/// RBAC refuses before the API server looks for the kind, so discovery has to tell the two apart.
pub async fn if_defined<K: Resource<DynamicType = ()>, T>(
    client: &Client,
    result: Result<T, Failure>,
) -> Result<Option<T>, Failure> {
    let failure = match result {
        Err(failure) if matches!(failure.code, Failure::FORBIDDEN | Failure::NOT_FOUND) => failure,
        other => return other.map(Some),
    };
    match send(client.list_api_group_resources(&K::api_version(&()))).await {
        Ok(served) if served.resources.iter().any(|it| it.name == K::plural(&())) => Err(failure),
        Err(failure) if failure.code != Failure::NOT_FOUND => Err(failure),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use kube::{CustomResourceExt, ResourceExt};

    use super::*;
    use crate::base::generated::assert_current;

    #[test]
    fn generated_crds_are_current() {
        let definitions =
            [pod_remediator::PodRemediator::crd(), storage_agent::StorageAgent::crd()].map(
                |mut definition| {
                    // Uninstalling would otherwise hang on a finalizer whose controller is gone.
                    definition
                        .annotations_mut()
                        .insert("helm.sh/resource-policy".into(), "keep".into());
                    serde_saphyr::to_string(&definition).unwrap()
                },
            );
        let template = format!(
            "{{{{- /* Generated from agent/src/k8s/kinds. Do not edit. */}}}}\n\
             {{{{- if not .Values.skipCrds }}}}\n{}{{{{- end }}}}\n",
            definitions.join("---\n")
        );
        assert_current("../manifests/chart/templates/crds.yaml", &template);
    }
}
