//! Counts the node API's requests.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::ConstCounter;

use crate::base::metrics::{Scrape, Source};

/// Its labels are static words, so no caller can make up a series.
#[derive(Default)]
pub struct Requests(Mutex<BTreeMap<(&'static str, &'static str), u64>>);

impl Requests {
    pub fn count(&self, route: Option<&'static str>, outcome: &'static str) {
        *self.0.lock().entry((route.unwrap_or("none"), outcome)).or_default() += 1;
    }
}

impl Source for Requests {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let counts = self.0.lock().clone().into_iter().map(|((route, outcome), count)| {
            (vec![("route", route.into()), ("outcome", outcome.into())], ConstCounter::new(count))
        });
        scrape.family(
            "spdk_agent_node_api_requests",
            "Requests to the node API, and connections that we ended, by route and outcome.",
            counts,
        )
    }
}
