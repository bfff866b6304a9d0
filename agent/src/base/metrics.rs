//! Renders metrics. Each part of the agent keeps its own figures, and reports them at a scrape.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use hyper::StatusCode;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::base::http::{self, Response};
use crate::base::logging;

pub type Labels = Vec<(&'static str, String)>;

/// Something that has figures to report.
pub trait Source: Send + Sync + 'static {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result;
}

/// The sources behind one metrics page. Clones share them.
#[derive(Clone, Default)]
pub struct Metrics {
    sources: Arc<Mutex<Vec<Arc<dyn Source>>>>,
    /// It lasts while any scrape waits for a page.
    rendering: Arc<Mutex<Weak<tokio::sync::Mutex<Option<Rendered>>>>>,
}

struct Rendered {
    begun: Instant,
    text: Option<Bytes>,
}

impl Metrics {
    pub fn add(&self, source: Arc<dyn Source>) {
        self.sources.lock().push(source);
    }

    /// For a page that is always small.
    pub fn page(&self) -> Response {
        respond(self.render())
    }

    /// For a page that may have megabytes, with the figures of `more`.
    ///
    /// One is rendered at a time, off the threads that serve, and the scrapes that waited share the next.
    pub async fn shared_page(&self, more: Option<Arc<dyn Source>>) -> Response {
        let asked = Instant::now();
        let rendering = {
            let mut current = self.rendering.lock();
            let rendering = current.upgrade().unwrap_or_default();
            *current = Arc::downgrade(&rendering);
            rendering
        };
        let mut latest = rendering.lock_owned().await;
        if let Some(fresh) = latest.as_ref().filter(|page| page.begun >= asked) {
            return respond(fresh.text.clone());
        }
        let all = Self::default();
        self.sources.lock().iter().cloned().chain(more).for_each(|source| all.add(source));
        // The lock goes along, so a scraper that hangs up starts no second rendering.
        let render = move || {
            *latest = None;
            latest.insert(Rendered { begun: Instant::now(), text: all.render() }).text.clone()
        };
        respond(tokio::task::spawn_blocking(render).await.unwrap_or_default())
    }

    fn render(&self) -> Option<Bytes> {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self.clone()));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).ok()?;
        Some(with_decimal_bounds(&text).into())
    }
}

fn respond(text: Option<Bytes>) -> Response {
    match text {
        Some(text) => http::page(StatusCode::OK, prometheus_text::CONTENT_TYPE, text),
        None => http::text(StatusCode::SERVICE_UNAVAILABLE, "cannot encode the metrics"),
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
        scrape.family(
            "spdk_agent_log_lines_lost",
            "Log lines that standard error did not take.",
            [(Labels::new(), ConstCounter::new(logging::lost_lines()))],
        )?;
        let sources = self.sources.lock().clone();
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
