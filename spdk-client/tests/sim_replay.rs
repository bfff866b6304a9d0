//! Replays recordings of real SPDK against the simulator.

#![cfg(test)]

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use spdk_client::sim::{Flavor, Options, Simulator};
use uuid::Uuid;

const PATIENCE: Duration = Duration::from_secs(20);
/// Ten rounds without a byte: the server has no more to say.
const SILENCE: Duration = Duration::from_millis(40);

#[derive(Deserialize)]
struct Exchange {
    name: String,
    send: String,
    reply: Option<String>,
    closed: bool,
}

#[test]
fn stock_flavor_answers_as_spdk_24_05_did() {
    let exchanges = load(include_str!("fixtures/spdk-24.05.jsonl"));
    assert_eq!(exchanges.len(), 71);
    let options = Options { wait_for_rpc: true, ..Options::default() };
    replay(&exchanges, options);
}

#[test]
fn modern_flavor_frames_as_spdk_26_09_did() {
    let mut exchanges = load(include_str!("fixtures/spdk-26.09-pre.jsonl"));
    // The rest are listings, which keep their 24.05 shape in every flavor.
    exchanges.truncate(7);
    assert_eq!(exchanges[6].name, "half_close_after_slow_call");
    for reply in exchanges.iter_mut().filter_map(|row| row.reply.as_mut()) {
        *reply = reply.replace("v26.09-pre", "v26.05").replace(
            r#""minor":9,"patch":0,"suffix":"-pre""#,
            r#""minor":5,"patch":0,"suffix":"""#,
        );
    }
    let options = Options { flavor: Flavor::Modern, ..Options::default() };
    replay(&exchanges, options);
}

fn load(recording: &str) -> Vec<Exchange> {
    let parse = |line| serde_json::from_str(line).unwrap();
    recording.lines().map(parse).collect()
}

/// Replies must match byte for byte, except where a comparison below says otherwise.
fn replay(exchanges: &[Exchange], options: Options) {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("spdk.sock");
    let _simulator = Simulator::start(&socket, options).unwrap();
    let (mut simulated_uuids, mut recorded_uuids) = (Uuids::default(), Uuids::default());

    for exchange in exchanges {
        let name = exchange.name.as_str();
        let (reply, closed) = play(&socket, exchange);
        let simulated = simulated_uuids.rename(&reply);
        let recorded = recorded_uuids.rename(exchange.reply.as_deref().unwrap_or_default());
        assert_eq!(closed, exchange.closed, "{name}: closed");
        match name {
            "rpc_get_methods" => assert_methods_are_real(&simulated, &recorded),
            "framework_get_reactors" | "thread_get_stats" | "thread_get_pollers" => {
                assert_eq!(unclocked(&simulated), unclocked(&recorded), "{name}");
            }
            "bdev_get_iostat" => assert_eq!(iostat(&simulated), iostat(&recorded)),
            _ => assert_eq!(simulated, recorded, "{name}"),
        }
    }
}

/// What arrives on a fresh connection before the server falls silent, and whether it hung up.
fn play(socket: &Path, exchange: &Exchange) -> (String, bool) {
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.write_all(exchange.send.as_bytes()).unwrap();
    if exchange.name.starts_with("half_close") {
        stream.shutdown(Shutdown::Write).unwrap();
    }
    let expected = exchange.reply.as_deref().unwrap_or_default();
    let mut reply = String::new();
    let mut buffer = [0; 65_536];
    loop {
        let more_is_due = exchange.closed || reply.lines().count() < expected.lines().count();
        let timeout = if more_is_due { PATIENCE } else { SILENCE };
        stream.set_read_timeout(Some(timeout)).unwrap();
        match stream.read(&mut buffer).map_err(|error| error.kind()) {
            Ok(0) | Err(ErrorKind::ConnectionReset) => return (reply, true),
            Ok(count) => reply.push_str(str::from_utf8(&buffer[..count]).unwrap()),
            Err(ErrorKind::WouldBlock) => return (reply, false),
            Err(other) => panic!("{}: {other}", exchange.name),
        }
    }
}

/// Numbers UUIDs in order of appearance: two runs then match only if they use them alike.
#[derive(Default)]
struct Uuids(Vec<Uuid>);

impl Uuids {
    fn rename(&mut self, reply: &str) -> String {
        for uuid in reply.split('"').flat_map(Uuid::try_parse) {
            if !self.0.contains(&uuid) {
                self.0.push(uuid);
            }
        }
        let mut reply = reply.to_owned();
        for (index, uuid) in self.0.iter().enumerate() {
            reply = reply
                .replace(&uuid.to_string(), &format!("uuid-{index}"))
                .replace(&format!("{:X}", uuid.simple()), &format!("nguid-{index}"));
        }
        reply
    }
}

/// The simulator has a part of SPDK's methods, and one of its own.
fn assert_methods_are_real(simulated: &str, recorded: &str) {
    let methods = |reply: &str| {
        let mut reply: Value = serde_json::from_str(reply).unwrap();
        serde_json::from_value::<Vec<String>>(reply["result"].take()).unwrap()
    };
    let (mut invented, real) = (methods(simulated), methods(recorded));
    invented.retain(|method| !real.contains(method));
    assert_eq!(invented, ["simulator_reply"]);
}

fn unclocked(reply: &str) -> String {
    let mut reply = serde_json::from_str(reply).unwrap();
    zero(&mut reply, &|key| {
        matches!(key, "busy" | "idle" | "elapsed" | "irq" | "sys" | "usr")
            || matches!(key, "run_count" | "busy_count")
    });
    reply.to_string()
}

/// SPDK lists statistics as they come in, and it really formatted the store on `Malloc0`.
fn iostat(reply: &str) -> String {
    let mut reply: Value = serde_json::from_str(reply).unwrap();
    zero(&mut reply, &|key| key.ends_with("ticks"));
    let bdevs = reply["result"]["bdevs"].as_array_mut().unwrap();
    bdevs.sort_by_key(|bdev| bdev["name"].to_string());
    assert_eq!(bdevs[0]["name"], "Malloc0");
    zero(&mut bdevs[0], &|_| true);
    reply.to_string()
}

/// Zeroes the counters that depend on the run. Names, order and types still have to match.
fn zero(value: &mut Value, varies: &dyn Fn(&str) -> bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| zero(item, varies)),
        Value::Object(members) => {
            for (key, member) in members {
                if member.is_u64() && varies(key) {
                    *member = json!(0);
                }
                zero(member, varies);
            }
        }
        _ => {}
    }
}
