//! The whole process stays within the bound of docs/memory.md.

use std::thread;

use serde_json::{Value, json};
use spdk_agent_tests::http::{Connection, Endpoint, Failure, Request};
use spdk_agent_tests::pki::{Authority, MountedSecret};
use spdk_agent_tests::snode::{NODE_API_PORT, Snode};
use spdk_agent_tests::{Agent, Cgroups, Launch, Sandbox, Spdk, eventually};

use crate::fixtures::{call, with_instances};

const MIB: u64 = 1 << 20;
const PORTS: [u16; 2] = [4422, 4423];

/// The figure of a row in the manual's table of parts.
fn documented(part: &str) -> u64 {
    let mut rows = include_str!("../../../docs/memory.md").lines();
    let row = rows.find(|row| row.starts_with(&format!("| {part}"))).unwrap();
    row.split('|').nth(2).unwrap().trim().parse::<u64>().unwrap() * MIB
}

/// The most that the process has had, and what the kernel holds for its sockets now.
fn peak(agent: &Agent) -> u64 {
    let sockets = std::fs::read_to_string("/proc/thread-self/net/tcp").unwrap();
    let queued = |socket: &str| {
        let fields = Vec::from_iter(socket.split_whitespace());
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (unsent, unread) = fields[4].split_once(':')?;
        // Callers have ephemeral ports.
        (hex(fields[1].split_once(':')?.1)? < 10_000).then_some(hex(unsent)? + hex(unread)?)
    };
    agent.process.memory("VmHWM") + sockets.lines().filter_map(queued).sum::<u64>()
}

#[track_caller]
fn assert_within(agent: &Agent, bound: u64) {
    let peak = peak(agent);
    println!("the peak was {} MiB, of {}", peak / MIB, bound / MIB);
    assert!(peak < bound);
}

/// Enough for a page of megabytes.
fn add_bdevs(spdk: &Spdk) {
    let mut connection = spdk.connect();
    for number in 0..1500 {
        let bdev = json!({"name": format!("{number:036}"), "num_blocks": 8, "block_size": 512});
        connection.call("bdev_null_create", bdev);
    }
}

fn collecting(launch: Launch) -> Launch {
    let flags = [("--spdk-metrics-timeout", "50"), ("--spdk-metrics-interval", "3600")];
    launch.env("SPDK_AGENT_SPDK_METRICS", "true").flags(&flags)
}

#[track_caller]
fn assert_scrapes(agent: &Agent, instances: usize) {
    assert_eq!(agent.metrics().values("spdk_bdev_errors_total", &[]).len(), 1500 * instances);
}

/// Bodies of 1 MiB, in the shapes that take the most memory once parsed.
fn costly_bodies() -> [Request; 3] {
    let list = |item: &str, count| format!(r#"{{"ssd_list":[{}0]}}"#, item.repeat(count));
    let bodies = [
        list("0,", 524_000),
        list(r#"{"":0},"#, 149_000),
        list(&format!(r#"{{"":"{}"}},"#, "x".repeat(120)), 8000),
    ];
    bodies.map(|body| Snode::posting("persist_node_config", body))
}

fn send_costly_bodies(api: &Endpoint, count: usize) {
    let bodies = costly_bodies();
    thread::scope(|scope| {
        for body in bodies.iter().cycle().take(count) {
            scope.spawn(move || {
                let status = api.send(body).map(|response| response.status);
                assert!(
                    matches!(status, Ok(413 | 422 | 503) | Err(Failure::Dropped)),
                    "{status:?}"
                );
            });
        }
    });
}

/// Each round waits for a page of its own, so that the scrapes cannot all share one.
fn unread_scrapes(agent: &Agent, rounds: usize, each: usize) -> Vec<Connection> {
    let round = |_| {
        let scrapes = Vec::from_iter((0..each).map(|_| agent.ops.begin(&Request::get("/metrics"))));
        assert_eq!(agent.ops.send(&Request::new("HEAD", "/metrics")).unwrap().status, 200);
        scrapes
    };
    (0..rounds).flat_map(round).collect()
}

/// Peers that send most of `bytes`, and then nothing.
fn stuck(endpoint: &Endpoint, count: usize, bytes: &[u8]) -> Vec<Connection> {
    let one = |_| {
        let mut peer = endpoint.connect().ok()?;
        peer.write(&bytes[..bytes.len() - 4]);
        Some(peer)
    };
    (0..count).filter_map(one).collect()
}

fn long_head() -> Vec<u8> {
    Request::get("/").header("X-Padding", "x".repeat(60_000)).head()
}

#[test]
fn node_api_bodies_stay_within_their_part() {
    let agent = with_instances(&Sandbox::enter(), &[]).1.spawn();
    let (api, at_rest) = (Snode::at([127, 0, 0, 1]), peak(&agent));
    send_costly_bodies(&api.0, 12);
    let in_crumbs = Snode::posting("set_hugepages", " ".repeat(50_000) + "{}").chunked(1);
    assert_eq!(api.send(&in_crumbs).results(), true);
    // A body that is still arriving counts with its connection.
    assert_within(&agent, at_rest + documented("Node API") + 12 * MIB);
    api.send(&costly_bodies()[0]).assert_failed(413, "16384 JSON values");
}

#[test]
fn unread_scrapes_stay_within_their_part_and_a_prompt_one_is_whole() {
    let (spdks, launch) = with_instances(&Sandbox::enter(), &PORTS[..1]);
    add_bdevs(&spdks[0]);
    let agent = collecting(launch).start();
    assert_scrapes(&agent, 1);
    let at_rest = peak(&agent);
    let _scrapes = unread_scrapes(&agent, 20, 6);
    assert_scrapes(&agent, 1);
    assert_within(&agent, at_rest + documented("Pages") + 16 * MIB);
}

#[test]
fn every_load_at_once_stays_within_the_bound_and_good_callers_are_served() {
    let sandbox = Sandbox::enter();
    let (spdks, launch) = with_instances(&sandbox, &PORTS);
    spdks.iter().for_each(add_bdevs);
    let authority = Authority::new(&sandbox, "cluster");
    let secret = MountedSecret::new(&sandbox, &authority.issue("server"), &authority);
    let launch = collecting(launch).envs(secret.server_environment("disabled"));
    let agent = launch.flag("--max-request-bytes", "262144").spawn();
    PORTS.iter().for_each(|port| agent.await_ready(*port));
    let bound = documented("In all");
    assert!(bound < 512 * MIB);
    let cgroups = Cgroups::with_memory_cap(&sandbox, bound);
    cgroups.iter().for_each(|cgroups| cgroups.admit(&agent.process));
    // Dropped before its cgroups.
    let agent = agent;
    let in_tls = |port| Endpoint::local(port).with_tls(authority.client(None));
    let (instances, api) = (PORTS.map(in_tls), in_tls(NODE_API_PORT));
    assert_scrapes(&agent, 2);

    let mut held = unread_scrapes(&agent, 6, 20);
    let large_reply = Request::call("simulator_reply", json!({"bytes": 10_000_000}));
    let padded = |length: usize| {
        let gate =
            r#"{"id":1,"method":"bdev_get_bdevs","params":{"name":"gate","timeout":3600000}"#;
        Request::post(format!("{gate}{}}}", " ".repeat(length)))
    };
    for rpc in &instances {
        held.extend((0..8).map(|_| rpc.begin(&large_reply)));
    }
    eventually("unread replies pile up", || {
        let metrics = agent.metrics();
        metrics.sum("spdk_proxy_reply_memory_bytes", &[]) > 50e6
    });
    for (count, length) in [(16, 0), (100, 250_000), (940, 30_000)] {
        let request = padded(length);
        for rpc in &instances {
            held.extend((0..count).map(|_| rpc.begin(&request)));
        }
    }
    held.extend((0..300).map(|_| agent.ops.begin(&Request::get("/status"))));
    let upload = &costly_bodies()[2];
    held.extend(stuck(&api, 150, &[&upload.head(), upload.body()].concat()));
    held.extend(stuck(&api, 500, &long_head()));
    held.extend(stuck(&agent.ops, 2000, &long_head()));
    held.extend(unread_scrapes(&agent, 6, 20));
    assert_within(&agent, bound);

    thread::scope(|scope| {
        scope.spawn(|| send_costly_bodies(&api, 6));
        assert_scrapes(&agent, 2);
        assert_eq!(agent.ops.get("/livez").status, 200);
        assert_eq!(Snode(api.clone()).get("check").results(), true);
        for rpc in &instances {
            assert_ne!(rpc.send(&call("jc_lease_renew")).unwrap().json()["id"], Value::Null);
        }
    });
    assert_within(&agent, bound);
}
