//! Every query of the dashboard, as Grafana would send it.

use std::fs;

use serde_json::Value;
use spdk_agent_tests::eventually;

use crate::fixtures::repository;
use crate::prometheus::Prometheus;

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The values of the variables: each one's first choice.
struct Variables(Vec<(String, String)>);

impl Variables {
    fn choose(dashboard: &Value, prometheus: &Prometheus) -> Self {
        let mut variables = Self(vec![("$__rate_interval".into(), "5m".into())]);
        for variable in list(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query") {
            let query = variables.fill(&variable["query"]);
            let arguments = query.strip_prefix("label_values(").unwrap().strip_suffix(')').unwrap();
            let (selector, label) = arguments.rsplit_once(", ").unwrap();
            let series = prometheus.query(selector);
            let choice = series.first().and_then(|it| it["metric"][label].as_str()).expect(&query);
            variables.0.push((format!("${}", variable["name"].as_str().unwrap()), choice.into()));
        }
        variables
    }

    fn fill(&self, query: &Value) -> String {
        let query = query.as_str().unwrap().to_owned();
        self.0.iter().fold(query, |query, (name, value)| query.replace(name, value))
    }
}

/// Whether a series draws a line, and has the labels that its legend names.
fn is_drawn(series: &Value, legend: &str) -> bool {
    let mut labels = legend.split("{{").skip(1).map(|rest| rest.split_once("}}").unwrap().0);
    series["value"][1].as_str().unwrap().parse::<f64>().unwrap().is_finite()
        && labels.all(|label| series["metric"][label].is_string())
}

/// `work` keeps the worker busy meanwhile, since rates need counters that move.
pub fn assert_every_query_has_data(prometheus: &Prometheus, work: impl Fn()) {
    let text = fs::read_to_string(repository("monitoring/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let variables = Variables::choose(&dashboard, prometheus);
    let targets = Vec::from_iter(list(&dashboard["panels"]).flat_map(|it| list(&it["targets"])));
    assert_eq!(targets.len(), text.matches("\"expr\"").count(), "a query hides in a nested panel");

    for target in targets {
        let query = variables.fill(&target["expr"]);
        let legend = target["legendFormat"].as_str().unwrap();
        eventually(&format!("{query} draws {legend}"), || {
            let series = prometheus.query(&query);
            let has_data = !series.is_empty() && series.iter().all(|it| is_drawn(it, legend));
            if !has_data {
                work();
            }
            has_data
        });
    }
}
