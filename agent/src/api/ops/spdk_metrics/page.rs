//! SPDK's part of one scrape.

use std::fmt;
use std::sync::Arc;

use prometheus_client::metrics::counter::ConstCounter;

use super::catalog::{self, Kind};
use super::collection::{Collection, Method, Miss};
use crate::base::metrics::{Labels, Scrape, Source};

pub struct Page(pub Vec<InstanceFigures>);

/// One instance.
pub struct InstanceFigures {
    pub port: u16,
    pub version: Option<String>,
    /// `None` while SPDK does not answer.
    pub collection: Option<Arc<Collection>>,
}

impl InstanceFigures {
    fn labels(&self, own: &[(&'static str, String)]) -> Labels {
        [own, &[("port", self.port.to_string())]].concat()
    }
}

impl Source for Page {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        self.report_instances(scrape)?;
        self.report_collections(scrape)?;
        for metric in catalog::ALL {
            let series = self.collections().flat_map(|(instance, collection)| {
                let series = collection.figures.of(metric).iter();
                series.map(|(labels, value)| (instance.labels(labels), *value))
            });
            match metric.kind {
                Kind::Gauge => scrape.gauges(metric.name, metric.help, series)?,
                Kind::Counter => {
                    let series = series.map(|(labels, value)| (labels, ConstCounter::new(value)));
                    scrape.family(metric.name, metric.help, series)?;
                }
            }
        }
        Ok(())
    }
}

impl Page {
    fn report_instances(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let up = self.0.iter().map(|instance| {
            let is_up = instance.collection.as_ref().is_some_and(|it| it.found_spdk_up());
            (instance.labels(&[]), f64::from(is_up))
        });
        scrape.gauges("spdk_up", "Whether SPDK is initialised and answers.", up)?;
        let versions = self.collections().filter_map(|(instance, _)| {
            Some((instance.labels(&[("version", instance.version.clone()?)]), 1.0))
        });
        scrape.gauges("spdk_version_info", "SPDK's version.", versions)
    }

    fn report_collections(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let successes = self.collections().flat_map(|(instance, collection)| {
            Method::ALL.into_iter().filter_map(|method| {
                let labels = instance.labels(&[("method", method.name().to_owned())]);
                match collection.miss(method) {
                    // An SPDK that was built without a part is not in trouble.
                    Some(Miss::Unsupported) => None,
                    miss => Some((labels, f64::from(miss.is_none()))),
                }
            })
        });
        scrape.gauges(
            "spdk_collection_success",
            "Whether a method gave its figures.",
            successes,
        )?;
        let each = |read: fn(&Collection) -> f64| {
            self.collections().map(move |(instance, it)| (instance.labels(&[]), read(it)))
        };
        scrape.gauges(
            "spdk_collection_duration_seconds",
            "How long the latest collection took.",
            each(|collection| collection.took.as_secs_f64()),
        )?;
        scrape.gauges(
            "spdk_collection_dropped_series",
            "Series that the latest collection left out.",
            each(|collection| collection.figures.dropped as f64),
        )
    }

    fn collections(&self) -> impl Iterator<Item = (&InstanceFigures, &Collection)> {
        self.0.iter().filter_map(|instance| Some((instance, instance.collection.as_deref()?)))
    }
}
