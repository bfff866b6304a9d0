//! The pod that we run in. simplyblock's DaemonSet tells us neither its name nor, everywhere, its image.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::{LocalObjectReference, Pod};

use super::connection::Connection;
use super::request::{Failure, post_params, send};

const POD_NAME_CLAIM: &str = "authentication.kubernetes.io/pod-name";
/// A service mesh may have put a container before it.
const MAIN_CONTAINER: &str = "s-node-api-container";

/// All it takes to run our image in another pod of this Node, which has it already.
#[derive(Debug, Clone)]
pub struct OwnImage {
    pub name: String,
    pub pull_secrets: Option<Vec<LocalObjectReference>>,
}

impl OwnImage {
    pub const PULL_POLICY: &str = "IfNotPresent";

    pub fn of(pod: &Pod) -> Self {
        let spec = pod.spec.clone().unwrap_or_default();
        let main = spec.containers.iter().find(|container| container.name == MAIN_CONTAINER);
        let name = main.or(spec.containers.first()).and_then(|container| container.image.clone());
        Self { name: name.unwrap_or_default(), pull_secrets: spec.image_pull_secrets }
    }
}

/// The pod that our token is bound to.
pub async fn own_pod(connection: &Connection) -> Result<Pod, Failure> {
    let (reviews, question) = (connection.all(), SelfSubjectReview::default());
    let review: SelfSubjectReview = send(reviews.create(&post_params(), &question)).await?;
    let claims = review.status.and_then(|status| status.user_info?.extra);
    let name = claims.and_then(|mut claims| claims.remove(POD_NAME_CLAIM)?.pop());
    let name = name.ok_or_else(|| Failure::new("the agent's token belongs to no pod"))?;
    send(connection.namespaced().get(&name)).await
}
