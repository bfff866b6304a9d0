//! The SPDK pods on this worker.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;

use super::NAME_PREFIX;
use crate::k8s::client::Worker;
use crate::k8s::client::request::{Failure, send};

/// The names of those that have not ended: in any namespace, or in ours if we may see no others.
pub async fn spdk_pods(worker: &Worker) -> Result<Vec<String>, Failure> {
    let fields = "status.phase!=Succeeded,status.phase!=Failed";
    let params = ListParams::default().fields(&format!("spec.nodeName={},{fields}", worker.name));
    let pods = match send(worker.connection.all::<Pod>().list_metadata(&params)).await {
        Err(Failure { code: Failure::FORBIDDEN, .. }) => {
            send(worker.connection.namespaced::<Pod>().list_metadata(&params)).await?
        }
        everywhere => everywhere?,
    };
    let names = pods.iter().map(ResourceExt::name_any);
    Ok(names.filter(|name| name.starts_with(NAME_PREFIX)).collect())
}
