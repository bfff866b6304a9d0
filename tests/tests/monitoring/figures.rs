//! The page says what SPDK says.

use std::collections::BTreeSet;

use serde_json::json;
use spdk_agent_tests::http::Request;
use spdk_agent_tests::{Launch, Metrics, Sandbox, Spdk, eventually};

use crate::fixtures::{Actor, METHODS, NQN, collecting, export_volume, result_of, serving};
use crate::prometheus::Prometheus;

pub fn a_volume_shows_from_its_bdev_to_its_subsystem() {
    let (spdk, agent) = serving(&[]);
    let volume = export_volume(&spdk);
    let page = agent.metrics();
    assert_eq!(page.values("spdk_up", &[("port", "4422")]), [1.0]);
    assert_eq!(page.values("spdk_collection_success", &[]), [1.0; METHODS.len()]);

    let iostat = spdk.call("bdev_get_iostat", json!({"name": volume}));
    let figure = |name: &str| iostat["bdevs"][0][name].as_f64().unwrap();
    let reads = |metric| page.sum(metric, &[("bdev", &volume), ("op", "read")]);
    assert!(figure("num_read_ops") > 0.0);
    assert_eq!(reads("spdk_bdev_operations_total"), figure("num_read_ops"));
    assert_eq!(reads("spdk_bdev_bytes_total"), figure("bytes_read"));
    let seconds = figure("read_latency_ticks") / iostat["tick_rate"].as_f64().unwrap();
    assert_eq!(reads("spdk_bdev_latency_seconds_total"), seconds);

    let mebibytes = |metric| page.sum(metric, &[("lvstore", "lvs0")]) / f64::from(1 << 20);
    assert_eq!(["spdk_lvstore_size_bytes", "spdk_lvstore_free_bytes"].map(mebibytes), [60.0, 52.0]);
    let namespace = [("nqn", NQN), ("nsid", "1"), ("bdev", &volume)];
    assert_eq!(page.values("spdk_nvmf_namespace_info", &namespace), [1.0]);
    let names = [("bdev", volume.as_str()), ("volume", "lvs0/vol0"), ("nqn", NQN)];
    assert_eq!([&names[..], &[]].map(|it| page.values("spdk_volume_info", it)), [[1.0]; 2]);
    assert!(page.sum("spdk_reactor_idle_seconds_total", &[("core", "0")]) > 0.0);
    assert!(page.sum("spdk_thread_busy_seconds_total", &[("thread", "app_thread")]) > 0.0);

    spdk.call("bdev_lvol_delete", json!({"name": volume}));
    assert!(!agent.metrics().text.contains(&format!("{{bdev=\"{volume}\"")));
}

pub fn every_figure_lands_in_its_own_series() {
    let (_spdk, agent) = Actor::behind_agent(&[], Some);
    let page = agent.metrics().text.replace(",port=\"4422\"", "").replace(NQN, "one");
    let families = ["bdev", "volume", "reactor", "thread", "iobuf", "lvstore", "nvmf"];
    let is_statistic =
        |line: &&str| families.iter().any(|it| line.starts_with(&format!("spdk_{it}")));
    let found: Vec<_> = page.lines().filter(is_statistic).collect();
    assert_eq!(found, Vec::from_iter(include_str!("figures.prom").lines()));
}

pub fn what_spdk_leaves_out_is_absent_and_not_zero() {
    let (_spdk, agent) = Actor::behind_agent(&[], |request| match request.method.as_str() {
        "bdev_get_iostat" => {
            let bdev = json!({"name": "old", "num_read_ops": 2, "read_latency_ticks": 5});
            request.reply(json!({"tick_rate": 0, "bdevs": [bdev]}));
            None
        }
        _ => Some(request),
    });
    let page = agent.metrics().text;
    let found: Vec<_> = page.lines().filter(|line| line.starts_with("spdk_bdev")).collect();
    assert_eq!(found, [r#"spdk_bdev_operations_total{bdev="old",op="read",port="4422"} 2.0"#]);
}

pub fn repeated_and_overlong_names_are_dropped_and_counted() {
    let (_spdk, agent) = Actor::behind_agent(&[], |request| match request.method.as_str() {
        "bdev_lvol_get_lvstores" => {
            let mut stores = vec![result_of(&request.method)[0].take(); 3];
            stores[2]["name"] = "x".repeat(257).into();
            request.reply(stores.into());
            None
        }
        _ => Some(request),
    });
    let page = agent.metrics();
    assert_eq!(page.values("spdk_lvstore_size_bytes", &[]), [9000.0]);
    assert_eq!(page.values("spdk_collection_dropped_series", &[]), [4.0]);
}

pub fn each_instance_has_its_own_figures_and_its_own_fate() {
    let sandbox = Sandbox::enter();
    let [first, mut second] = ["a.sock", "b.sock"].map(|it| Spdk::new(&sandbox, it).started());
    first.create_bdev("first");
    second.create_bdev("second");
    let instance = format!("[[instances]]\nport = 4423\nsocket = {:?}\n", second.socket());
    let launch = Launch::run(&sandbox, first.socket());
    let agent = collecting(launch).flag("--config", sandbox.write("agent.toml", instance)).start();
    agent.await_ready(4423);
    let owners = |page: &Metrics| {
        [("first", "4422"), ("second", "4423"), ("first", "4423")].map(|(bdev, port)| {
            page.values("spdk_bdev_errors_total", &[("bdev", bdev), ("port", port)]).len()
        })
    };
    assert_eq!(owners(&agent.metrics()), [1, 1, 0]);

    second.kill();
    let page = agent.metrics();
    assert_eq!((page.values("spdk_up", &[]), owners(&page)), (vec![1.0, 0.0], [1, 0, 0]));
}

pub fn the_rpc_port_shows_none_of_it() {
    let (spdk, agent) = Actor::behind_agent(&[], Some);
    assert!(agent.metrics().text.contains(NQN));
    let page = agent.send(&Request::get("/_meta/metrics")).body;
    assert!(page.contains("spdk_proxy_rpc_slots_in_use"), "{page}");
    assert!(!page.contains(NQN) && !page.contains("spdk_up"), "{page}");
    assert_eq!(spdk.asked(), METHODS);
}

pub fn assert_names_arrive_intact(prometheus: &Prometheus, spdk: &Spdk) {
    let names = ["quote\"d", "back\\slash", "two\nlines", "nüll", "a,le=\"1\"} 1"];
    names.iter().for_each(|name| spdk.create_bdev(name));
    eventually("Prometheus has every name as SPDK does", || {
        let series = prometheus.query("spdk_bdev_errors_total");
        let found: BTreeSet<_> = series.iter().map(|it| it["metric"]["bdev"].as_str()).collect();
        names.iter().all(|name| found.contains(&Some(*name)))
    });
}
