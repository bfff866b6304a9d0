//! What scrapes may cost SPDK, and Prometheus.

use std::sync::mpsc;

use serde_json::{Value, json};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::{Launch, Sandbox, Spdk, run};

use crate::fixtures::{Actor, METHODS, NEVER, collecting, result_of, serving};

pub fn spdk_is_asked_at_a_scrape_and_not_again_within_the_interval() {
    let (spdk, agent) = Actor::behind_agent(&[("--spdk-metrics-interval", NEVER)], Some);
    assert!(spdk.asked().is_empty());
    for _ in 0..3 {
        assert_eq!(agent.metrics().sum("spdk_bdev_errors_total", &[]), 43.0);
    }
    assert_eq!(spdk.asked(), METHODS);
}

pub fn scrapes_share_a_collection_even_if_the_first_hangs_up() {
    let (hold, held) = mpsc::channel();
    let mut hold = Some(hold);
    let (spdk, agent) =
        Actor::behind_agent(&[("--spdk-metrics-interval", NEVER)], move |request| {
            match hold.take() {
                Some(hold) => hold.send(request).ok().and(None),
                None => Some(request),
            }
        });
    let scrape = || agent.ops.begin(&Request::get("/metrics"));
    let first = scrape();
    let request = held.recv().unwrap();
    let others = [(); 5].map(|()| scrape());
    drop(first);
    agent.await_calls("sent", 1);

    request.reply(result_of(&request.method));
    for mut scrape in others {
        assert!(scrape.receive().unwrap().body.contains("spdk_reactor_busy_seconds_total{"));
    }
    assert_eq!(spdk.asked(), METHODS);
}

pub fn a_collection_waits_in_the_bulk_lane_and_a_full_lane_is_not_a_dead_spdk() {
    let flags = [("--bulk-calls", "1"), ("--spdk-metrics-timeout", "200ms")];
    let mut unanswered = Vec::new();
    let (spdk, agent) = Actor::behind_agent(&flags, move |request| {
        unanswered.push(request);
        None
    });
    let _listing = agent.begin(&Request::call("bdev_get_bdevs", Value::Null), "sent");
    let page = agent.metrics();
    assert_eq!(page.values("spdk_up", &[]), [1.0]);
    assert_eq!(page.values("spdk_collection_success", &[]), [0.0; METHODS.len()]);
    assert_eq!(spdk.asked(), ["bdev_get_bdevs"]);
    assert!(agent.calls("waiting").is_empty());
}

pub fn the_cap_drops_whole_bdevs_and_says_how_much() {
    const CAP: usize = 100;
    const SERIES_PER_BDEV: usize = 13;
    let (spdk, agent) = serving(&[("--spdk-metrics-max-series", &CAP.to_string())]);
    assert_eq!(agent.metrics().sum("spdk_collection_dropped_series", &[]), 0.0);
    (0..20).for_each(|number| spdk.create_bdev(&format!("null{number}")));

    let page = agent.metrics();
    let count = |prefixes: &[&str]| {
        page.text.lines().filter(|line| prefixes.iter().any(|it| line.starts_with(it))).count()
    };
    let others = count(&["spdk_reactor", "spdk_thread", "spdk_iobuf", "spdk_nvmf"]);
    let fitting = (CAP - others) / SERIES_PER_BDEV;
    assert!(others > 0 && fitting > 0, "{}", page.text);
    assert_eq!(count(&["spdk_bdev"]), fitting * SERIES_PER_BDEV);
    let dropped = (20 - fitting) * SERIES_PER_BDEV;
    assert_eq!(page.sum("spdk_collection_dropped_series", &[]), dropped as f64);

    spdk.call("bdev_null_delete", json!({"name": "null19"}));
    assert_eq!(agent.metrics().values("spdk_bdev_errors_total", &[("bdev", "null0")]), [0.0]);
    assert_eq!(agent.process.log().matches("--spdk-metrics-max-series").count(), 1);
}

pub fn it_can_be_switched_off() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::new(&sandbox, "spdk.sock").journal("journal").started();
    let launch = collecting(Launch::proxy(&sandbox, spdk.socket()));
    let was_asked = || std::fs::read_to_string(sandbox.path("journal")).unwrap().contains("iostat");

    let page = launch.clone().switch("--spdk-metrics=false").start().metrics().text;
    assert!(page.contains("spdk_agent_build_info") && !page.contains("spdk_up") && !was_asked());
    assert!(launch.start().metrics().text.contains("spdk_up") && was_asked());
}

pub fn bad_settings_are_refused_together() {
    let flags = [
        ("--spdk-metrics-interval", "often"),
        ("--spdk-metrics-timeout", "0"),
        ("--spdk-metrics-max-series", "many"),
    ];
    let refused = run(&mut Launch::daemon(&Sandbox::enter()).flags(&flags).command());
    assert_eq!(refused.code, Some(2));
    assert!(flags.iter().all(|(flag, _)| refused.stderr.contains(flag)), "{refused:?}");
}
