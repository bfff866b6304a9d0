//! One instance's series, within the cap.

use std::collections::{HashMap, HashSet};

use super::catalog::Metric;
use crate::base::metrics::Labels;

/// Longer than any NQN. Shortening a name instead could make two of them equal.
const LONGEST_LABEL: usize = 256;

/// Something that SPDK lists, such as a bdev. Its series are kept or dropped together.
pub struct Object {
    labels: Labels,
    series: Vec<(&'static Metric, Labels, f64)>,
}

impl Object {
    pub fn new<const N: usize>(labels: [(&'static str, String); N]) -> Self {
        Self { labels: labels.into(), series: Vec::new() }
    }

    /// Adds a series with more labels. A figure that SPDK left out has none.
    pub fn add(
        &mut self,
        metric: &'static Metric,
        labels: &[(&'static str, &str)],
        value: Option<f64>,
    ) -> &mut Self {
        let own = labels.iter().map(|&(name, value)| (name, value.to_owned()));
        let labels = self.labels.iter().cloned().chain(own).collect();
        self.series.extend(value.map(|value| (metric, labels, value)));
        self
    }

    fn has_overlong_label(&self) -> bool {
        let mut labels = self.series.iter().flat_map(|(_, labels, _)| labels);
        labels.any(|(_, value)| value.len() > LONGEST_LABEL)
    }
}

#[derive(Default)]
pub struct Figures {
    series: HashMap<&'static str, Vec<(Labels, f64)>>,
    pub dropped: usize,
}

impl Figures {
    /// Keeps the objects that come first, so that the same series stay from scrape to scrape.
    pub fn new(objects: impl Iterator<Item = Object>, max_series: usize) -> Self {
        let (mut figures, mut seen, mut room) = (Self::default(), HashSet::new(), max_series);
        for object in objects {
            let count = object.series.len();
            // Prometheus would reject a series that comes twice.
            if count > room || object.has_overlong_label() || !seen.insert(object.labels) {
                figures.dropped += count;
                continue;
            }
            room -= count;
            for (metric, labels, value) in object.series {
                figures.series.entry(metric.name).or_default().push((labels, value));
            }
        }
        figures
    }

    pub fn of(&self, metric: &Metric) -> &[(Labels, f64)] {
        self.series.get(metric.name).map_or(&[], Vec::as_slice)
    }
}
