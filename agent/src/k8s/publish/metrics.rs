//! How the work with the API server goes.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::ConstCounter;

use crate::base::health::Finding;
use crate::base::metrics::{Scrape, Source};
use crate::k8s::client::request::Failure;

#[derive(Default)]
pub struct ApiMetrics(Mutex<Figures>);

#[derive(Default, Clone)]
struct Figures {
    writes: BTreeMap<(&'static str, &'static str), u64>,
    watches: BTreeMap<&'static str, bool>,
    dns: Finding,
}

impl ApiMetrics {
    pub fn count_write(&self, objects: &'static str, result: &Result<(), Failure>) {
        let outcome = match result.as_ref().map_err(|failure| failure.code) {
            Ok(()) => "ok",
            Err(Failure::CONFLICT) => "conflict",
            Err(Some(_)) => "refused",
            Err(None) => "unanswered",
        };
        *self.0.lock().writes.entry((objects, outcome)).or_default() += 1;
    }

    pub fn set_watch(&self, resource: &'static str, is_up: bool) {
        self.0.lock().watches.insert(resource, is_up);
    }

    pub fn forget_watch(&self, resource: &str) {
        self.0.lock().watches.remove(resource);
    }

    pub fn set_dns(&self, finding: Finding) {
        self.0.lock().dns = finding;
    }
}

impl Source for ApiMetrics {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let Figures { writes, watches, dns } = self.0.lock().clone();
        scrape.family(
            "spdk_agent_kubernetes_writes",
            "Writes to the API server, other than Events.",
            writes.into_iter().map(|((objects, outcome), count)| {
                let labels = vec![("objects", objects.into()), ("outcome", outcome.into())];
                (labels, ConstCounter::new(count))
            }),
        )?;
        scrape.gauges(
            "spdk_agent_kubernetes_watch_up",
            "Whether the last attempt to read a resource worked.",
            watches
                .into_iter()
                .map(|(name, is_up)| (vec![("resource", name.into())], is_up.into())),
        )?;
        let dns = match dns {
            Finding::Unknown => None,
            Finding::Fine => Some(("Published", 0.0)),
            Finding::Trouble { reason, .. } => Some((reason, 1.0)),
        };
        scrape.gauges(
            "spdk_agent_dns_unpublished",
            "Whether one of this worker's DNS records is missing or wrong.",
            dns.map(|(reason, value)| (vec![("reason", reason.into())], value)),
        )
    }
}
