//! Holds the tables of docs/monitoring.md to a page that has every metric.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use spdk_agent_tests::Agent;

use crate::fixtures::repository;

/// A metric's type and labels.
type Shape = (String, BTreeSet<String>);

fn documented() -> BTreeMap<String, Shape> {
    let manual = fs::read_to_string(repository("docs/monitoring.md")).unwrap();
    let row = |line: &str| {
        let line = line.replace('`', "");
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        let labels = cells[3].split(", ").filter(|label| !label.is_empty()).map(String::from);
        (cells[1].to_owned(), (cells[2].to_owned(), labels.collect()))
    };
    manual.lines().filter(|line| line.starts_with("| `spdk_")).map(row).collect()
}

/// A metric without series keeps its labels to itself, and has `None`.
fn exported(page: &str) -> BTreeMap<String, Option<Shape>> {
    let family = |text: &str| {
        let mut lines = text.lines();
        let (name, kind) = lines.next().unwrap().split_once(' ').unwrap();
        let series = Vec::from_iter(lines.filter(|line| line.starts_with(name)));
        let sets = series.iter().filter_map(|series| series.split_once('{'));
        let pairs = sets.flat_map(|(_, set)| set.split("\","));
        let labels = pairs.filter_map(|pair| Some(pair.split_once('=')?.0.to_owned()));
        let labels = labels.filter(|label| label != "le").collect();
        (name.to_owned(), (!series.is_empty()).then(|| (kind.to_owned(), labels)))
    };
    page.split("# TYPE ").skip(1).map(family).collect()
}

pub fn assert_describes(agent: &Agent) {
    let (documented, exported) = (documented(), exported(&agent.metrics().text));
    let names = BTreeSet::from_iter(documented.keys().chain(exported.keys()));
    let differences = names.into_iter().filter_map(|name| {
        let (manual, page) = (documented.get(name), exported.get(name).and_then(Option::as_ref));
        (manual != page || page.is_none()).then(|| format!("{name}: {manual:?}, {page:?}"))
    });
    let differences = Vec::from_iter(differences).join("\n");
    assert!(differences.is_empty(), "docs/monitoring.md and the page differ:\n{differences}");
}
