//! Renders metrics. Each part of the agent keeps its own figures, and reports them at a scrape.

use std::fmt;
use std::sync::Arc;

use hyper::StatusCode;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::http::{self, Response};

pub type Labels = Vec<(&'static str, String)>;

/// Something that has figures to report.
pub trait Source: Send + Sync + 'static {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result;
}

/// The sources behind one metrics page. Clones share them.
#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Vec<Arc<dyn Source>>>>);

impl Metrics {
    pub fn add(&self, source: Arc<dyn Source>) {
        self.0.lock().push(source);
    }

    /// A copy that has one more source.
    pub fn and(&self, source: Arc<dyn Source>) -> Self {
        let copy = Self(Arc::new(Mutex::new(self.0.lock().clone())));
        copy.add(source);
        copy
    }

    pub fn page(&self) -> Response {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self.clone()));
        let mut text = String::new();
        match prometheus_text::encode(&mut text, &registry) {
            Ok(()) => http::respond(
                StatusCode::OK,
                prometheus_text::CONTENT_TYPE,
                with_decimal_bounds(&text),
            ),
            Err(_) => http::text(StatusCode::SERVICE_UNAVAILABLE, "cannot encode the metrics"),
        }
    }
}

/// Writes `le="1"` as `le="1.0"`, like simplyblock's proxy: Prometheus 2 compares bounds as text.
fn with_decimal_bounds(page: &str) -> String {
    const BOUND: &str = "le=\"";
    let mut text = String::with_capacity(page.len());
    for line in page.split_inclusive('\n') {
        let is_bucket = line.split_once('{').is_some_and(|(name, _)| name.ends_with("_bucket"));
        let bound = line.rsplit_once(BOUND).and_then(|(_, rest)| rest.split_once('"'));
        match bound.filter(|(bound, _)| is_bucket && bound.parse::<u64>().is_ok()) {
            Some((bound, _)) => {
                text += &line.replace(&format!("{BOUND}{bound}\""), &format!("{BOUND}{bound}.0\""))
            }
            None => text += line,
        }
    }
    text
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut scrape = Scrape(encoder);
        let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
        scrape.gauges("spdk_agent_build_info", "The agent's version.", [(version, 1.0)])?;
        let sources = self.0.lock().clone();
        sources.iter().try_for_each(|source| source.report(&mut scrape))
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

/// A page being written. Each metric name may be written once.
pub struct Scrape<'a>(DescriptorEncoder<'a>);

impl Scrape<'_> {
    /// Writes all series of one metric. A counter's name gets `_total` added.
    pub fn family<M: EncodeMetric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, M)>,
    ) -> fmt::Result {
        let mut encoder = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        for (labels, metric) in series {
            if labels.is_empty() {
                return metric.encode(encoder);
            }
            metric.encode(encoder.encode_family(&labels)?)?;
        }
        Ok(())
    }

    pub fn gauges(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) -> fmt::Result {
        self.family(
            name,
            help,
            series.into_iter().map(|(labels, value)| (labels, ConstGauge::new(value))),
        )
    }
}
