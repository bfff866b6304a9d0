//! What `doctor` needs to know of simplyblock's StorageClasses and their claims.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube::api::ListParams;

use crate::host::vdo::storage_class::PROVISIONER;
use crate::k8s::client::connection::Connection;
use crate::k8s::client::request::{Failure, send};
use crate::k8s::client::{names, quantity};

const CLAIMS_PER_PAGE: u32 = 500;
/// The driver rounds each size up to this.
const GRAIN: u64 = 1 << 30;

/// The parameters of each, by its name.
pub async fn all(
    connection: &Connection,
) -> Result<BTreeMap<String, BTreeMap<String, String>>, Failure> {
    let classes = send(connection.all::<StorageClass>().list(&ListParams::default())).await?;
    let own = classes.into_iter().filter(|class| class.provisioner == PROVISIONER);
    Ok(own.map(|class| (class.name_any(), class.parameters.unwrap_or_default())).collect())
}

pub async fn has_capable_node(connection: &Connection, capability: &str) -> Result<bool, Failure> {
    let params =
        ListParams::default().labels(&format!("{}=true", names::capability_label(capability)));
    Ok(!send(connection.all::<Node>().list_metadata(&params)).await?.items.is_empty())
}

/// The claims of the `classes` that get less than `bytes`, each as `namespace/name`.
pub async fn claims_under(
    connection: &Connection,
    classes: &[&str],
    bytes: u64,
) -> Result<Vec<String>, Failure> {
    let is_small = |claim: &&PersistentVolumeClaim| {
        let spec = claim.spec.clone().unwrap_or_default();
        let asked = spec.resources.and_then(|it| it.requests?.remove("storage"));
        spec.storage_class_name.is_some_and(|class| classes.contains(&&*class))
            && asked
                .and_then(|it| quantity::thousandths(&it.0))
                .is_some_and(|it| (it / 1000).next_multiple_of(GRAIN) < bytes)
    };
    let (mut found, mut params) = (Vec::new(), ListParams::default().limit(CLAIMS_PER_PAGE));
    loop {
        let page = send(connection.all::<PersistentVolumeClaim>().list(&params)).await?;
        let small = page.iter().filter(is_small);
        found.extend(
            small.map(|it| format!("{}/{}", it.namespace().unwrap_or_default(), it.name_any())),
        );
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(found);
        }
    }
}
