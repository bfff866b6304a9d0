//! Plays the agents and kubelets of many workers, and notes what the controller shows of them.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube::core::Request;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use spdk_agent_tests::cluster::{NAMESPACE, paths};
use tokio::time::{Instant, sleep_until};

use crate::objects;

const REQUESTS_AT_ONCE: usize = 16;
/// A kubelet reports an unchanged Node this often.
const NODE_REPORT_INTERVAL: Duration = Duration::from_secs(300);

pub struct Crowd {
    client: Client,
    size: usize,
    pub silent: RefCell<HashSet<usize>>,
    pub renewed: RefCell<HashMap<usize, Instant>>,
    pub renewals: Cell<usize>,
    /// For each state of `status.connection`, when each worker first had it.
    pub shown: RefCell<HashMap<String, HashMap<String, Instant>>>,
}

impl Crowd {
    pub fn new(client: Client, size: usize) -> Self {
        let (silent, renewed, renewals, shown) = Default::default();
        Self { client, size, silent, renewed, renewals, shown }
    }

    async fn create(&self, collection: &str, object: Value) -> Value {
        let request =
            Request::new(collection).create(&Default::default(), object.to_string().into());
        self.client.request(request.expect("a request")).await.expect("create an object")
    }

    async fn patch_status(&self, collection: &str, number: usize, patch: Patch<Value>) {
        let (name, params) = (objects::name(number), Default::default());
        let request = Request::new(collection).patch_subresource("status", &name, &params, &patch);
        self.client.request_text(request.expect("a request")).await.expect("patch a status");
    }

    /// Creates each worker's objects, and returns the size of a Node's JSON.
    pub async fn populate(&self) -> usize {
        let add = async |number| {
            let node = self.create(paths::NODES, objects::node(number)).await;
            let uid = &node["metadata"]["uid"];
            self.create(paths::LEASES, objects::lease(number, uid)).await;
            self.create(paths::STORAGE_AGENTS, objects::storage_agent(number, uid)).await;
            let report = Patch::Merge(objects::report(number));
            self.patch_status(paths::STORAGE_AGENTS, number, report).await;
            node.to_string().len()
        };
        let sizes = stream::iter(0..self.size).map(add).buffer_unordered(REQUESTS_AT_ONCE);
        sizes.fold(0, async |largest, size| largest.max(size)).await
    }

    /// Visits each worker once in an `interval`, or as fast as the API server allows, for ever.
    async fn in_rounds(&self, interval: Duration, visit: impl AsyncFn(usize)) {
        let visit = &visit;
        loop {
            let start = Instant::now();
            let paced = |number| async move {
                sleep_until(start + interval.mul_f64(number as f64 / self.size as f64)).await;
                visit(number).await;
            };
            stream::iter(0..self.size).for_each_concurrent(REQUESTS_AT_ONCE, paced).await;
            sleep_until(start + interval).await;
        }
    }

    pub async fn renew(&self, interval: Duration) {
        self.in_rounds(interval, async |number| {
            if !self.silent.borrow().contains(&number) {
                let (name, renewal) = (objects::name(number), Patch::Merge(objects::renewal()));
                let request =
                    Request::new(paths::LEASES).patch(&name, &Default::default(), &renewal);
                self.renewed.borrow_mut().insert(number, Instant::now());
                self.client.request_text(request.expect("a request")).await.expect("renew a Lease");
                self.renewals.set(self.renewals.get() + 1);
            }
        })
        .await;
    }

    pub async fn report_nodes(&self) {
        self.in_rounds(NODE_REPORT_INTERVAL, async |number| {
            let heartbeat = Patch::Strategic(objects::node_heartbeat());
            self.patch_status(paths::NODES, number, heartbeat).await;
        })
        .await;
    }

    pub async fn observe(&self) {
        let kind =
            GroupVersionKind::gvk("node-agent.storage.simplyblock.io", "v1alpha1", "StorageAgent");
        let resource = ApiResource::from_gvk(&kind);
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), NAMESPACE, &resource);
        let objects = watcher(api, Default::default()).applied_objects();
        let note = async |object: DynamicObject| {
            if let Some(state) = object.data["status"]["connection"]["state"].as_str() {
                let mut shown = self.shown.borrow_mut();
                let workers = shown.entry(state.to_owned()).or_default();
                workers.entry(object.name_any()).or_insert_with(Instant::now);
            }
            Ok(())
        };
        objects.try_for_each(note).await.expect("watch the StorageAgents");
    }

    pub fn first_shown(&self, number: usize, state: &str) -> Option<Instant> {
        self.shown.borrow().get(state)?.get(&objects::name(number)).copied()
    }
}
