//! Wires the watches and the rest of the agent to the reconcilers.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, select_all};
use k8s_openapi::api::core::v1::{Node, ObjectReference};
use kube::api::DynamicObject;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use probes::capabilities::Report;
use tokio::sync::mpsc;
use tokio::sync::watch::Receiver;
use tokio::time::timeout;

use super::DnsSettings;
use super::conditions::ConditionReconciler;
use super::drive_health::{self, DriveConditionReconciler};
use super::events::{Events, Note};
use super::labels::LabelReconciler;
use super::lease::LeaseReconciler;
use super::metrics::ApiMetrics;
use super::reconciler::{Context, run_reconciler};
use super::rights::{self, Part};
use super::slices::SliceReconciler;
use super::spdk_health::SpdkHealth;
use super::storage_agent;
use super::view::{SharedView, View};
use crate::base::health::Finding;
use crate::base::metrics::Metrics;
use crate::drive_health::Monitor;
use crate::host::slots::ConfigWatch;
use crate::host::vdo::Counts;
use crate::instances::Instances;
use crate::k8s::client::watch::{self, Watchable};
use crate::k8s::client::{Worker, names};
use crate::k8s::resources::{self, StorageCluster, StorageNode, StorageNodeSet};

const MAX_WAITING_EVENTS: usize = 64;
/// An instance's connections can wedge and come free without a change of its health.
const INSTANCE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// A reading goes stale with no event to tell of it.
const DRIVE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

type Job<'a> = BoxFuture<'a, Infallible>;

/// What a storage worker publishes beyond its labels.
pub struct StorageState {
    pub instances: Instances,
    pub config: ConfigWatch,
    pub vdo: Receiver<Option<Counts>>,
    pub drives: Arc<Monitor>,
    pub dns: DnsSettings,
    pub ops_address: SocketAddr,
}

pub struct Publisher {
    worker: Worker,
    capabilities: Receiver<Option<Report>>,
    storage: Option<StorageState>,
    metrics: Arc<ApiMetrics>,
    /// The ports of the instances that have been up.
    answered: Mutex<BTreeSet<u16>>,
    /// Whether our account is somebody else's, so that a missing right is no fault.
    asks_for_rights: bool,
}

impl Publisher {
    /// Without a `storage`, it keeps only the labels.
    pub fn new(
        worker: Worker,
        capabilities: Receiver<Option<Report>>,
        storage: Option<StorageState>,
        metrics: &Metrics,
        asks_for_rights: bool,
    ) -> Self {
        let own = Arc::new(ApiMetrics::default());
        metrics.add(own.clone());
        Self {
            worker,
            capabilities,
            storage,
            metrics: own,
            answered: Mutex::default(),
            asks_for_rights,
        }
    }

    /// Works until it is dropped, which stops all of it and deletes nothing. It may then run again.
    pub async fn run(&self) -> Infallible {
        let Worker { name, connection } = &self.worker;
        tracing::info!(node = name, namespace = connection.namespace, "publishing to Kubernetes");
        let (events, waiting_events) = mpsc::channel(MAX_WAITING_EVENTS);
        let context = &Context {
            worker: &self.worker,
            metrics: &self.metrics,
            view: SharedView::default(),
            events,
        };
        // The inputs come first, so that they are in the view before a reconciler looks.
        let mut jobs = vec![
            forward(context, self.capabilities.clone(), |view| &mut view.capabilities),
            mirror(context, "nodes", connection.all(), watch::named(name), |mut nodes| {
                let node = nodes.pop().filter(|node| !is_taking_its_dependents(node));
                if node.is_none() {
                    self.report_missing_node();
                }
                context.view.set(|view| &mut view.node, node.map(Arc::new));
            }),
            self.part(&rights::LABELS, || {
                vec![run_reconciler(LabelReconciler::default(), context).boxed()]
            }),
            self.part(&rights::EVENTS, || {
                vec![record(Events::new(connection.client.clone(), name), waiting_events).boxed()]
            }),
        ];
        if let Some(storage) = &self.storage {
            jobs.extend(self.storage_jobs(storage, context));
        }
        select_all(jobs).await.0
    }

    /// Runs the `jobs` of `part`, once we may.
    fn part<'a>(
        &'a self,
        part: &'a Part,
        jobs: impl FnOnce() -> Vec<Job<'a>> + Send + 'a,
    ) -> Job<'a> {
        Box::pin(async move {
            if self.asks_for_rights {
                part.await_rights(&self.worker).await;
            }
            select_all(jobs()).await.0
        })
    }

    fn storage_jobs<'a>(
        &'a self,
        storage: &'a StorageState,
        context: &'a Context<'a>,
    ) -> Vec<Job<'a>> {
        vec![
            forward(context, storage.config.finding.clone(), |view| &mut view.config),
            forward(context, storage.config.summary.clone(), |view| &mut view.slots),
            forward(context, storage.vdo.clone(), |view| &mut view.vdo),
            self.follow_instances(&storage.instances, &context.view).boxed(),
            follow_drives(&storage.drives, &context.view).boxed(),
            self.part(&rights::DNS, || dns_jobs(&storage.dns, context)),
            self.part(&rights::LEASE, || lease_jobs(storage.ops_address, context)),
            self.part(&rights::STORAGE_AGENT, || {
                vec![storage_agent::run(storage.ops_address, context).boxed()]
            }),
            self.part(&rights::CONDITIONS, || {
                vec![
                    run_reconciler(ConditionReconciler, context).boxed(),
                    run_reconciler(DriveConditionReconciler, context).boxed(),
                ]
            }),
        ]
    }

    fn report_missing_node(&self) {
        let message = format!("there is no Node {}", self.worker.name);
        tracing::warn!("{message}; waiting for it");
        if self.storage.is_some() {
            self.metrics.set_dns(Finding::Trouble { reason: "NoNode", message });
        }
    }

    async fn follow_instances(&self, instances: &Instances, view: &SharedView) -> Infallible {
        let mut changes = instances.changes();
        loop {
            let ports = instances.all().iter().map(|instance| instance.port()).collect();
            view.set(|view| &mut view.instance_ports, ports);
            view.set(
                |view| &mut view.spdk,
                SpdkHealth::observe(instances, &mut self.answered.lock()),
            );
            view.set(|view| &mut view.instances, storage_agent::observe(instances));
            let _ = timeout(INSTANCE_CHECK_INTERVAL, changes.next()).await;
        }
    }
}

async fn follow_drives(monitor: &Monitor, view: &SharedView) -> Infallible {
    loop {
        let drives =
            monitor.drives().map(|all| all.into_iter().map(drive_health::observe).collect());
        view.set(|view| &mut view.drives, drives);
        tokio::time::sleep(DRIVE_CHECK_INTERVAL).await;
    }
}

fn dns_jobs<'a>(dns: &'a DnsSettings, context: &'a Context<'a>) -> Vec<Job<'a>> {
    let Worker { name, connection } = context.worker;
    let own =
        Config::default().labels(&format!("{}={}", names::NODE_LABEL, names::label_value(name)));
    vec![
        mirror(context, "endpointslices", connection.namespaced(), own, |slices| {
            context.view.set(|view| &mut view.slices, Some(slices));
        }),
        custom(context, "StorageNode", "storagenodes", StorageNode::decode, |view| {
            &mut view.storage.nodes
        }),
        custom(context, "StorageNodeSet", "storagenodesets", StorageNodeSet::decode, |view| {
            &mut view.storage.sets
        }),
        custom(context, "StorageCluster", "storageclusters", StorageCluster::decode, |view| {
            &mut view.storage.clusters
        }),
        run_reconciler(SliceReconciler::new(dns), context).boxed(),
    ]
}

fn lease_jobs<'a>(ops_address: SocketAddr, context: &'a Context<'a>) -> Vec<Job<'a>> {
    let Worker { name, connection } = context.worker;
    let own = watch::named(names::lease_name(name));
    vec![
        mirror(context, "leases", connection.namespaced(), own, |mut leases| {
            context.view.set(|view| &mut view.lease, Some(leases.pop()));
        }),
        run_reconciler(LeaseReconciler::new(ops_address), context).boxed(),
    ]
}

/// In a foreground deletion, putting our objects back would only fight the garbage collector.
fn is_taking_its_dependents(node: &Node) -> bool {
    node.metadata.deletion_timestamp.is_some()
        && node.finalizers().iter().any(|finalizer| finalizer == "foregroundDeletion")
}

async fn record(events: Events, mut queue: mpsc::Receiver<(ObjectReference, Note)>) -> Infallible {
    while let Some((object, note)) = queue.recv().await {
        events.publish(object, note).await;
    }
    std::future::pending().await
}

/// Copies a channel into the view.
fn forward<'a, T: Clone + PartialEq + Send + Sync + 'a>(
    context: &'a Context<'a>,
    mut channel: Receiver<T>,
    field: fn(&mut View) -> &mut T,
) -> Job<'a> {
    Box::pin(async move {
        loop {
            context.view.set(field, channel.borrow_and_update().clone());
            if channel.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    })
}

/// Follows the selected objects of a built-in resource.
fn mirror<'a, K: Watchable>(
    context: &'a Context<'a>,
    resource: &'static str,
    api: Api<K>,
    selection: Config,
    publish: impl Fn(Vec<K>) + Send + 'a,
) -> Job<'a> {
    context.metrics.set_watch(resource, false);
    Box::pin(watch::follow(resource, api, selection, move |read| {
        context.metrics.set_watch(resource, read.is_ok());
        if let Ok(objects) = read {
            publish(objects);
        }
    }))
}

/// Follows one of simplyblock's resources into the view.
fn custom<'a, T: PartialEq + 'a>(
    context: &'a Context<'a>,
    kind: &'static str,
    plural: &'static str,
    decode: fn(&DynamicObject, &str) -> Option<T>,
    field: fn(&mut View) -> &mut Option<Vec<T>>,
) -> Job<'a> {
    context.metrics.set_watch(plural, false);
    Box::pin(resources::follow(&context.worker.connection, kind, plural, move |read| {
        context.metrics.set_watch(plural, read.is_ok());
        if let Ok(objects) = read {
            let decoded = objects.iter().filter_map(|object| decode(object, &context.worker.name));
            context.view.set(field, Some(decoded.collect()));
        }
    }))
}
