//! What SPDK knows, for Prometheus. SPDK is asked only when somebody scrapes.

mod catalog;
pub(super) mod collection;
mod figures;
mod names;
mod page;
mod translate;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use spdk_client::Link;
use tokio::time::Instant;

use self::collection::Collection;
use self::page::{InstanceFigures, Page};
use crate::base::settings::{Setting, Settings, Sources};
use crate::instances::{Instance, Instances, State};

const ENABLED: Setting =
    Setting::switch("spdk-metrics", "Ask SPDK for its statistics when the ops port is scraped")
        .default("true");
const INTERVAL: Setting = Setting::value(
    "spdk-metrics-interval",
    "TIME",
    "Scrapes within this time of a collection get its figures again",
)
.default("5");
const TIMEOUT: Setting =
    Setting::value("spdk-metrics-timeout", "TIME", "Longest wait of a scrape for SPDK")
        .default("3");
const MAX_SERIES: Setting =
    Setting::value("spdk-metrics-max-series", "N", "Series of SPDK's statistics per instance")
        .default("20000");

#[derive(Debug, Clone, Copy)]
pub struct SpdkMetricsSettings {
    enabled: bool,
    interval: Duration,
    timeout: Duration,
    max_series: usize,
}

impl Settings for SpdkMetricsSettings {
    fn read(sources: &mut Sources) -> Self {
        Self {
            enabled: sources.get(&ENABLED),
            interval: sources.get(&INTERVAL),
            timeout: sources.get(&TIMEOUT),
            max_series: sources.get(&MAX_SERIES),
        }
    }
}

/// Collects for all scrapes. Clones share the collections.
#[derive(Clone)]
pub struct SpdkMetrics {
    settings: SpdkMetricsSettings,
    caches: Arc<Mutex<BTreeMap<u16, Arc<Cache>>>>,
}

struct Cache {
    /// A port can pass to another instance, which must not inherit the figures.
    instance: Weak<Instance>,
    /// Locked during a collection, so that other scrapes wait for it.
    latest: Arc<tokio::sync::Mutex<Option<Arc<Collection>>>>,
}

impl SpdkMetrics {
    pub fn new(settings: SpdkMetricsSettings) -> Self {
        Self { settings, caches: Arc::default() }
    }

    /// The figures of all instances, unless collecting is switched off.
    pub async fn collect(&self, instances: &Instances) -> Option<Page> {
        if !self.settings.enabled {
            return None;
        }
        self.caches.lock().retain(|_, cache| cache.instance.strong_count() > 0);
        Some(Page(join_all(instances.all().iter().map(|it| self.instance(it))).await))
    }

    async fn instance(&self, instance: &Arc<Instance>) -> InstanceFigures {
        let mut collection = None;
        if answers(instance) {
            let refresh = self.cache_of(instance).refresh(Arc::clone(instance), self.settings);
            collection = refresh.await.filter(|_| answers(instance));
        }
        let version = instance.client.version().map(|it| it.version);
        InstanceFigures { port: instance.port(), version, collection }
    }

    fn cache_of(&self, instance: &Arc<Instance>) -> Arc<Cache> {
        let (mut caches, instance, port) =
            (self.caches.lock(), Arc::downgrade(instance), instance.port());
        let known = caches.get(&port).filter(|cache| cache.instance.ptr_eq(&instance)).cloned();
        known.unwrap_or_else(|| {
            let cache = Arc::new(Cache { instance, latest: Arc::default() });
            caches.insert(port, Arc::clone(&cache));
            cache
        })
    }
}

impl Cache {
    async fn refresh(
        self: Arc<Self>,
        instance: Arc<Instance>,
        settings: SpdkMetricsSettings,
    ) -> Option<Arc<Collection>> {
        let asked = Instant::now();
        let mut latest = Arc::clone(&self.latest).lock_owned().await;
        if let Some(fresh) = latest.as_ref().filter(|it| asked < it.ended + settings.interval) {
            return Some(Arc::clone(fresh));
        }
        // A task, so that a scraper that hangs up does not undo the collection for the others.
        let collecting = tokio::spawn(async move {
            let collection =
                Collection::gather(&instance.client, settings.timeout, settings.max_series).await;
            collection.log_news(instance.port(), latest.as_deref());
            Arc::clone(latest.insert(Arc::new(collection)))
        });
        collecting.await.ok()
    }
}

/// An SPDK that is away or silent is not asked: the calls would only queue up.
fn answers(instance: &Instance) -> bool {
    let health = instance.health.borrow();
    health.state == State::Up && health.link == Some(Link::Connected)
}
