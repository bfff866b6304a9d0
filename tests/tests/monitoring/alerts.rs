//! The alert rules.

use std::fs;

use spdk_agent_tests::{Sandbox, run, tool, wait_for};

use crate::fixtures::repository;
use crate::prometheus::Prometheus;

/// Label values that only trouble brings, and that a healthy worker therefore lacks.
const TROUBLE: [&str; 2] = [r#"outcome="refused""#, r#"outcome="fault""#];

pub fn the_rules_pass_their_promtool_tests() {
    let sandbox = Sandbox::enter();
    let mut promtool = sandbox.command(tool("prometheus/promtool"));
    promtool.current_dir(repository("monitoring"));
    run(promtool.args(["test", "rules", "alerts.test.yaml"])).success();
}

pub fn every_rule_has_a_test_and_a_line_in_the_manual() {
    let [rules, tests, manual] =
        ["monitoring/alerts.yaml", "monitoring/alerts.test.yaml", "docs/monitoring.md"]
            .map(|path| fs::read_to_string(repository(path)).unwrap());
    let names = Vec::from_iter(rules.lines().filter_map(|it| it.trim().strip_prefix("- alert: ")));
    assert!(!names.is_empty());
    for name in names {
        assert!(tests.contains(&format!("- alertname: {name}\n")), "{name} has no test");
        assert!(manual.contains(&format!("| `{name}` |")), "{name} is not in the manual");
    }
}

pub fn every_runbook_that_a_rule_names_exists() {
    let rules = fs::read_to_string(repository("monitoring/alerts.yaml")).unwrap();
    let links = Vec::from_iter(rules.lines().filter_map(|it| it.trim().strip_prefix("runbook: ")));
    assert!(!links.is_empty());
    for link in links {
        let (page, anchor) = link.split_once('#').unwrap();
        let page = fs::read_to_string(repository(page)).unwrap().to_lowercase().replace(' ', "-");
        assert!(page.contains(&format!("\n##-{anchor}\n")), "{link} leads nowhere");
    }
}

/// The parts of `query` such as `spdk_up` or `spdk_agent_drive_state{state="missing"}`.
fn selectors(query: &str) -> impl Iterator<Item = &str> {
    query.match_indices("spdk_").map(|(start, _)| {
        let rest = &query[start..];
        let name = rest.find(|it: char| it != '_' && !it.is_alphanumeric()).unwrap_or(rest.len());
        let end = if rest[name..].starts_with('{') { rest.find('}').unwrap() + 1 } else { name };
        &rest[..end]
    })
}

/// promtool's tests make their series up. This shows that the agent has them too.
pub fn assert_every_selector_matches(prometheus: &Prometheus) {
    let rules = wait_for("every rule has run", || {
        let groups = prometheus.get("rules")["groups"].as_array().unwrap().clone();
        let rules = groups.iter().flat_map(|group| group["rules"].as_array().unwrap().clone());
        Some(Vec::from_iter(rules)).filter(|rules| rules.iter().all(|it| it["health"] == "ok"))
    });
    assert!(!rules.is_empty());
    for rule in rules {
        for selector in selectors(rule["query"].as_str().unwrap()) {
            let selector = TROUBLE.iter().fold(selector.to_owned(), |selector, matcher| {
                selector.replace(matcher, r#"outcome="ok""#)
            });
            assert!(!prometheus.query(&selector).is_empty(), "{}: no {selector}", rule["name"]);
        }
    }
}
