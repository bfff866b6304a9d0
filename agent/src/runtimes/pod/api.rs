//! Creates, deletes and watches the SPDK pods on our Node.

use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use tokio::time::sleep;

use super::amounts::{self, Amounts};
use super::blueprint::Blueprint;
use super::room::NodeRoom;
use super::{log_shipper, read};
use crate::k8s::client::Worker;
use crate::k8s::client::own_pod::{OwnImage, own_pod};
use crate::k8s::client::request::{Failure, Retry, post_params, send};
use crate::k8s::client::watch::{outlast, until_failure};
use crate::lifecycle::Workload;

/// It sees the pods of all namespaces, or of ours if it may see no others.
pub struct PodApi {
    worker: Worker,
    /// Whether the latest list was of our namespace only.
    is_confined: AtomicBool,
}

impl PodApi {
    pub fn new(worker: Worker) -> Self {
        Self { worker, is_confined: AtomicBool::default() }
    }

    pub fn own_namespace(&self) -> &str {
        &self.worker.connection.namespace
    }

    /// Whether the latest list covered `namespace`.
    pub fn can_see(&self, namespace: &str) -> bool {
        namespace == self.own_namespace() || !self.is_confined.load(Ordering::Relaxed)
    }

    /// The SPDK pods as they are now.
    pub async fn list(&self) -> Result<Vec<Workload>, Failure> {
        Ok(read::workloads(&self.all_on_node().await?))
    }

    /// Gives `publish` the SPDK pods after each change, and each failure. It never ends.
    pub async fn follow(&self, mut publish: impl FnMut(Result<Vec<Workload>, &Failure>)) {
        const WHAT: &str = "watch this Node's pods";
        let (connection, mut retry) = (&self.worker.connection, Retry::default());
        let selection = watcher::Config::default().fields(&self.on_node());
        loop {
            let mut tell = |pods: Vec<Pod>| publish(Ok(read::workloads(&pods)));
            let attempt = async {
                match until_failure(connection.all(), selection.clone(), &mut tell).await {
                    Failure { code: Failure::FORBIDDEN, .. } => {
                        until_failure(connection.namespaced(), selection.clone(), &mut tell).await
                    }
                    failure => failure,
                }
            };
            let failure = outlast(attempt, WHAT, &mut retry).await;
            publish(Err(&failure));
            sleep(retry.failed(WHAT, failure)).await;
        }
    }

    /// The SPDK pods, and what the Node has left for one on `port` once the present one is gone.
    pub async fn survey(&self, port: u16) -> Result<(Vec<Workload>, NodeRoom), Failure> {
        let nodes = self.worker.connection.all::<Node>();
        let (node, pods) =
            tokio::try_join!(send(nodes.get(&self.worker.name)), self.all_on_node())?;
        Ok((read::workloads(&pods), read::room(&node, &pods, port)))
    }

    /// What the pod asks of the Node.
    pub fn needs(&self, blueprint: &Blueprint) -> Amounts {
        amounts::of_pod(&blueprint.pod(&self.worker.name))
    }

    /// Asks whether the pod would be admitted, were its name free.
    pub async fn try_out(&self, blueprint: &Blueprint) -> Result<(), Failure> {
        match self.post(blueprint, PostParams { dry_run: true, ..post_params() }).await {
            // The name is checked after rights and admission.
            Ok(_) | Err(Failure { code: Failure::CONFLICT, .. }) => Ok(()),
            // A quota may be full of the pod that is about to be replaced.
            Err(failure) if failure.message.contains("exceeded quota") => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    /// Returns the pod's name.
    pub async fn create(&self, blueprint: &Blueprint) -> Result<String, Failure> {
        let pod = self.post(blueprint, post_params()).await?;
        if let Some(shipper) = log_shipper::pod(blueprint, &pod, &self.worker.name) {
            let pods = self.in_namespace(&blueprint.launch.namespace);
            let created = async {
                // An earlier one may wait for the garbage collector.
                self.delete_shipper(&blueprint.launch.namespace, &shipper.name_any()).await?;
                send(pods.create(&post_params(), &shipper)).await
            };
            // SPDK serves without it.
            if let Err(failure) = created.await {
                tracing::warn!("SPDK's log will not reach the control plane: {failure}");
            }
        }
        Ok(pod.name_any())
    }

    pub async fn own_image(&self) -> Result<OwnImage, Failure> {
        Ok(OwnImage::of(&own_pod(&self.worker.connection).await?))
    }

    /// A shipper holds nothing, so it goes at once.
    pub async fn delete_shipper(&self, namespace: &str, name: &str) -> Result<(), Failure> {
        self.delete_named(namespace, name, DeleteParams::default().grace_period(0)).await
    }

    /// Deletes this very pod, and no later one of its name. One that is gone already is fine.
    pub async fn delete(&self, pod: &Workload, grace_seconds: u32) -> Result<(), Failure> {
        let this_one = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
        let params = DeleteParams::default().grace_period(grace_seconds).preconditions(this_one);
        self.delete_named(&pod.namespace, &pod.name, params).await
    }

    async fn delete_named(
        &self,
        namespace: &str,
        name: &str,
        params: DeleteParams,
    ) -> Result<(), Failure> {
        match send(self.in_namespace(namespace).delete(name, &params)).await {
            Ok(_) | Err(Failure { code: Failure::NOT_FOUND | Failure::CONFLICT, .. }) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    async fn post(&self, blueprint: &Blueprint, params: PostParams) -> Result<Pod, Failure> {
        let pod = blueprint.pod(&self.worker.name);
        send(self.in_namespace(&blueprint.launch.namespace).create(&params, &pod)).await
    }

    async fn all_on_node(&self) -> Result<Vec<Pod>, Failure> {
        let (connection, params) =
            (&self.worker.connection, ListParams::default().fields(&self.on_node()));
        let (pods, is_confined) = match send(connection.all().list(&params)).await {
            Err(Failure { code: Failure::FORBIDDEN, .. }) => {
                (send(connection.namespaced().list(&params)).await?, true)
            }
            everywhere => (everywhere?, false),
        };
        self.is_confined.store(is_confined, Ordering::Relaxed);
        Ok(pods.items)
    }

    fn on_node(&self) -> String {
        format!("spec.nodeName={}", self.worker.name)
    }

    fn in_namespace(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.worker.connection.client.clone(), namespace)
    }
}
