//! Reads Prometheus's text format.

/// One scrape.
#[derive(Debug)]
pub struct Metrics {
    /// The page as it came.
    pub text: String,
}

impl Metrics {
    /// The values of the series called `name` that have all of `labels`.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let samples = self.text.lines().filter_map(|line| line.rsplit_once(' '));
        samples
            .filter(|(series, _)| {
                let (found, rest) = series.split_once('{').unwrap_or((series, ""));
                let has = |label: String| rest.trim_end_matches('}').split(',').any(|l| l == label);
                found == name && labels.iter().all(|(key, value)| has(format!("{key}=\"{value}\"")))
            })
            .map(|(_, value)| value.parse().expect("a sample's value is a number"))
            .collect()
    }

    /// The sum of [`values`](Self::values), of which there must be some.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let values = self.values(name, labels);
        assert!(!values.is_empty(), "no series {name} {labels:?} in:\n{}", self.text);
        values.iter().sum()
    }
}
