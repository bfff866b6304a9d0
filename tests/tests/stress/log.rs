//! A log that nobody reads stops nothing, and callers cannot flood one that is read.

use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::time::Instant;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal::{SIGHUP, SIGTERM};
use serde_json::{Value, json};
use spdk_agent_tests::http::{Endpoint, basic_auth};
use spdk_agent_tests::snode::Snode;
use spdk_agent_tests::{Launch, Process, RPC_PORT, Sandbox, eventually};

use crate::fixtures::{DAEMONS, await_ok, call, daemon, serving, simulator};

/// A pipe that takes not one byte more. It holds empty lines.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let size = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'\n'; size as usize]).unwrap();
    (reader, writer)
}

#[test]
fn every_daemon_serves_and_stops_with_its_output_unread() {
    let sandbox = Sandbox::enter();
    let (spdk, (_reader, pipe)) = (simulator(&sandbox), full_pipe());
    for name in DAEMONS {
        let mut process = Process::spawn_into(&mut daemon(name, &sandbox, &spdk), &pipe);
        await_ok("/livez");
        process.signal(SIGHUP);
        if name != "controller" {
            await_ok("/readyz/4422");
            for mut request in ["spdk_get_version", "jc_lease_renew", "junk"].map(call) {
                if name == "demo" {
                    request = request.header("Authorization", basic_auth("demo", "demo"));
                }
                assert_eq!(Endpoint::local(RPC_PORT).send(&request).unwrap().status, 200, "{name}");
            }
        }
        process.signal(SIGTERM);
        assert_eq!(process.wait().code(), Some(0), "{name}");
    }
}

#[test]
fn the_last_error_does_not_keep_a_daemon_alive() {
    let (sandbox, (_reader, pipe)) = (Sandbox::enter(), full_pipe());
    let mut command = Launch::daemon(&sandbox).flag("--timeout", "soon").command();
    assert_eq!(Process::spawn_into(&mut command, &pipe).wait().code(), Some(2));
}

#[test]
fn a_handover_needs_no_reader() {
    let sandbox = Sandbox::enter();
    let (spdk, (_reader, pipe)) = (simulator(&sandbox), full_pipe());
    let launch = Launch::run(&sandbox, spdk.socket());
    let mut old = launch.clone().attach(Process::spawn_into(&mut launch.command(), &pipe));
    old.await_ready(RPC_PORT);
    let mut kept = old.rpc.connect().unwrap();
    let _new = Process::spawn_into(&mut launch.command(), &pipe);
    eventually("the old agent sends its callers on", || {
        kept.send(&call("spdk_get_version")).unwrap().header("Connection") == Some("close")
    });
    old.process.signal(SIGTERM);
    assert_eq!(old.process.wait().code(), Some(0));
    old.send(&call("spdk_get_version")).result();
}

#[test]
fn each_line_is_written_or_counted_and_the_last_ones_are_kept() {
    const CALLS: u64 = 2500;
    let (sandbox, (reader, pipe)) = (Sandbox::enter(), full_pipe());
    let launch =
        Launch::daemon(&sandbox).flags(&[("--log-format", "json"), ("--log-level", "error")]);
    let mut agent = launch.clone().attach(Process::spawn_into(&mut launch.command(), &pipe));
    drop(pipe);
    // Each leaves an audit line of some 3 kB.
    let body = json!({"name": "\u{2603}".repeat(1000), "content": ""}).to_string();
    let mut caller = Snode::at([127, 0, 0, 1]).0.connect().unwrap();
    for _ in 0..CALLS {
        assert_eq!(caller.send(&Snode::posting("write_key_file", &*body)).unwrap().status, 422);
    }
    let lost = agent.metrics().sum("spdk_agent_log_lines_lost_total", &[]) as u64;

    let lines = BufReader::new(reader).lines().map(Result::unwrap).filter(|it| !it.is_empty());
    let reading = std::thread::spawn(|| Vec::from_iter(lines));
    agent.process.signal(SIGTERM);
    assert_eq!(agent.process.wait().code(), Some(0));
    let lines = reading.join().unwrap();
    let lines = Vec::from_iter(lines.iter().map(|it| serde_json::from_str::<Value>(it).unwrap()));
    let told: u64 = lines.iter().filter_map(|line| line["lost"].as_u64()).sum();
    let written = lines.iter().filter(|line| line["message"] == "audit").count() as u64;
    assert!(lost > 0 && told >= lost, "{lost} counted, {told} told");
    assert_eq!(written + told, CALLS);
    assert_eq!(lines.last().unwrap()["signal"], "SIGTERM");
}

#[test]
fn failures_of_many_methods_do_not_defeat_the_rate_limit() {
    let (mut spdk, agent) = serving();
    spdk.kill();
    agent.await_state("crashed");
    let began = Instant::now();
    for number in 0..1000 {
        agent.try_send(&call(&format!("method_{}", number % 50))).unwrap_err();
        Snode::at([127, 0, 0, 1]).get(&format!("spdk_process_is_up?rpc_port=x{number}"));
    }
    agent.send(&call("any").without("Authorization"));

    let (log, allowed) = (agent.process.log(), 11 * (began.elapsed().as_secs() as usize + 1));
    for warning in ["call failed", "node API failed"] {
        let lines = log.matches(warning).count();
        assert!((10..=allowed).contains(&lines), "{lines} times {warning:?}");
    }
    assert!(log.contains("unauthorized"), "a storm of one reason hides no other");
}
