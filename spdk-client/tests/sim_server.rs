//! The simulator's server: round, limits, slots, faults and files.

#![cfg(test)]

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};
use serde_json::{Value, json};
use spdk_client::sim::{Flavor, Options, Simulator, Stats};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(20);
const TEN_ROUNDS: Duration = Duration::from_millis(40);

const VERSION: &str = r#"{"id":1,"method":"spdk_get_version"}"#;
/// A slow call, which lasts until `GATE` is sent.
const SLOW: &str = r#"{"id":1,"method":"bdev_get_bdevs","params":{"name":"g","timeout":60000}}"#;
const GATE: &str =
    r#"{"id":1,"method":"bdev_null_create","params":{"name":"g","num_blocks":1,"block_size":512}}"#;

struct Rig {
    sim: Simulator,
    socket: PathBuf,
    dir: TempDir,
}

impl Rig {
    fn start(flavor: Flavor) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("spdk.sock");
        let options =
            Options { flavor, journal: Some(dir.path().join("journal")), ..Options::default() };
        let sim = Simulator::start(&socket, options).unwrap();
        Self { sim, socket, dir }
    }

    fn send(&self, text: &str) -> UnixStream {
        let mut stream = UnixStream::connect(&self.socket).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    fn call(&self, text: &str) -> String {
        reply(&self.send(text))
    }

    #[track_caller]
    fn wait_for(&self, reached: impl Fn(Stats) -> bool) {
        let start = Instant::now();
        while !reached(self.sim.stats()) {
            assert!(start.elapsed() < PATIENCE, "{:?}", self.sim.stats());
            thread::sleep(Duration::from_millis(2));
        }
    }
}

/// The next line, or nothing if the server hung up.
fn reply(stream: &UnixStream) -> String {
    let mut line = String::new();
    if let Err(error) = BufReader::new(stream).read_line(&mut line) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    line
}

#[track_caller]
fn assert_open_and_silent(mut stream: &UnixStream) {
    stream.set_read_timeout(Some(TEN_ROUNDS)).unwrap();
    let read = stream.read(&mut [0]).map_err(|error| error.kind());
    assert_eq!(read, Err(ErrorKind::WouldBlock));
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
}

#[test]
fn each_flavor_has_its_version_and_limits() {
    let request = |params| format!(r#"{{"id":1,"method":"nope","params":[{params}]}}"#);
    let of_values = |count: usize| request(vec!["0"; count - 9].join(","));
    let of_bytes = |count: usize| request(" ".repeat(count - request(String::new()).len()));

    for (name, version, bytes, values) in [
        ("stock", "SPDK v24.05", 32_768, 1024),
        ("simplyblock", "SPDK v25.01-pre", 32_768, 4096),
        ("modern", "SPDK v26.05", 262_144, 8192),
    ] {
        let flavor: Flavor = name.parse().unwrap();
        assert_eq!(flavor.to_string(), name);
        let rig = Rig::start(flavor);
        assert!(rig.call(VERSION).contains(&format!("\"{version}\"")));
        assert!(rig.call(&of_values(values)).contains("-32601"), "{name}");
        assert_eq!(rig.call(&of_values(values + 1)), "", "{name}");
        assert!(rig.call(&of_bytes(bytes)).contains("-32601"), "{name}");
        assert_eq!(rig.call(&of_bytes(bytes + 1)), "", "{name}");
    }
    assert!("newest".parse::<Flavor>().is_err());
}

/// Lower bounds only, which no slow machine can break.
#[test]
fn accepts_and_calls_are_paced_by_the_round() {
    let rig = Rig::start(Flavor::Stock);
    let start = Instant::now();
    let streams: Vec<_> = (0..22).map(|_| rig.send("")).collect();
    rig.wait_for(|stats| stats.accepted == 22);
    assert!(start.elapsed() >= Duration::from_millis(4 * 20));

    let start = Instant::now();
    for _ in 0..20 {
        (&streams[0]).write_all(VERSION.as_bytes()).unwrap();
        assert!(reply(&streams[0]).contains("result"));
    }
    assert!(start.elapsed() >= Duration::from_millis(4 * 19));
}

#[test]
fn a_request_may_arrive_in_pieces() {
    let rig = Rig::start(Flavor::Stock);
    let mut stream = rig.send("");
    for byte in r#"{"id":"é\u0001\u007f","method":"nope"}"#.bytes() {
        thread::sleep(Duration::from_millis(5));
        stream.write_all(&[byte]).unwrap();
    }
    assert!(reply(&stream).contains(r#""id":"\u00E9\u0001\u007F""#));
}

#[test]
fn a_reply_past_32_mib_is_cut_off_and_the_connection_stays_open() {
    const LIMIT: usize = 32 << 20;
    let fitting = LIMIT - "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":\"\"}\n".len();
    let rig = Rig::start(Flavor::Stock);

    for (bytes, last) in [(fitting, b'\n'), (fitting + 1, b'}'), (usize::MAX, b'x')] {
        let request = json!({"id": 1, "method": "simulator_reply", "params": {"bytes": bytes}});
        let mut stream = rig.send(&request.to_string());
        let mut reply = vec![0; LIMIT];
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(reply[LIMIT - 1], last);
        assert_open_and_silent(&stream);
    }
}

#[test]
fn the_65th_client_waits_for_a_slot() {
    let rig = Rig::start(Flavor::Stock);
    let mut idle: Vec<_> = (0..64).map(|_| rig.send("")).collect();
    let late = rig.send(VERSION);
    rig.wait_for(|stats| stats.open_connections == 64);
    assert_open_and_silent(&late);

    idle.pop();
    assert!(reply(&late).contains("result"));
    let stats = rig.sim.stats();
    assert_eq!((stats.peak_connections, stats.accepted), (64, 65));
}

#[test]
fn the_listen_queue_holds_513() {
    let rig = Rig::start(Flavor::Stock);
    rig.sim.freeze();
    let address = UnixAddr::new(&rig.socket).unwrap();
    let connect = || {
        let flags = SockFlag::SOCK_NONBLOCK;
        let fd = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None).unwrap();
        socket::connect(fd.as_raw_fd(), &address)
    };
    (0..513).for_each(|_| connect().unwrap());
    assert_eq!(connect(), Err(Errno::EAGAIN));
}

#[test]
fn an_abandoned_call_holds_its_slot_until_it_ends() {
    for flavor in [Flavor::Stock, Flavor::Modern] {
        let rig = Rig::start(flavor);
        drop(rig.send(SLOW));
        rig.wait_for(|stats| stats.accepted == 1);
        thread::sleep(TEN_ROUNDS);
        assert_eq!(rig.sim.stats().open_connections, 1);

        rig.call(GATE);
        rig.wait_for(|stats| stats.open_connections == 0);
        assert_eq!(rig.sim.stats().lost_slots, 0);
    }
}

#[test]
fn an_error_beside_an_unfinished_call_loses_the_slot() {
    for flavor in [Flavor::Stock, Flavor::Modern] {
        let rig = Rig::start(flavor);
        assert_eq!(rig.call(&format!("{SLOW} garbage")), "");
        assert_eq!(rig.sim.stats().lost_slots, 1);

        let mut with_unread_reply = rig.send(&format!("{SLOW}{VERSION}"));
        with_unread_reply.read_exact(&mut [0]).unwrap();
        drop(with_unread_reply);
        rig.wait_for(|stats| stats.lost_slots == 2);
    }
}

#[test]
fn closing_on_two_slow_calls_loses_the_slot_only_in_old_spdk() {
    for (flavor, lost) in [(Flavor::Stock, 1), (Flavor::Modern, 0)] {
        let rig = Rig::start(flavor);
        let second = |text: &str| text.replace("\"g\"", "\"h\"");
        drop(rig.send(&format!("{SLOW}{}", second(SLOW))));
        rig.call(GATE);
        rig.call(&second(GATE));
        rig.wait_for(|stats| stats.open_connections == stats.lost_slots);
        assert_eq!(rig.sim.stats().lost_slots, lost, "{flavor}");
    }
}

#[test]
fn after_64_lost_slots_nobody_is_answered() {
    let rig = Rig::start(Flavor::Stock);
    (0..64).for_each(|_| drop(rig.send(&format!("{SLOW} garbage"))));
    rig.wait_for(|stats| stats.lost_slots == 64);
    assert_open_and_silent(&rig.send(VERSION));
}

#[test]
fn modern_flavor_answers_a_quick_call_after_a_half_close() {
    let rig = Rig::start(Flavor::Modern);
    let stream = rig.send(VERSION);
    stream.shutdown(Shutdown::Write).unwrap();
    assert!(reply(&stream).contains("result"));
}

#[test]
fn a_request_written_while_frozen_runs_after_its_client_has_gone() {
    let rig = Rig::start(Flavor::Stock);
    rig.sim.freeze();
    assert_open_and_silent(&rig.send(GATE));
    assert!(rig.sim.executed().is_empty());

    rig.sim.thaw();
    assert!(rig.call(GATE).contains("File exists"));
    assert_eq!(rig.sim.executed(), ["bdev_null_create"; 2]);
}

#[test]
fn the_journal_has_the_exact_text_of_each_request_that_ran() {
    let rig = Rig::start(Flavor::Stock);
    let odd = "{ \"method\":\"n\\u006fpe\",\n\"id\":18446744073709551615, \"params\":[\"é\"] }";
    rig.call(r#"{"id":1}"#);
    rig.call(odd);
    rig.call(VERSION);

    let journal = fs::read_to_string(rig.dir.path().join("journal")).unwrap();
    let lines = journal.lines().map(|line| line.parse::<Value>().unwrap());
    let expected = json!([
        {"method": "nope", "request": odd},
        {"method": "spdk_get_version", "request": VERSION},
    ]);
    assert_eq!(Value::from_iter(lines), expected);
}

#[test]
fn the_lock_keeps_a_second_simulator_out() {
    let rig = Rig::start(Flavor::Stock);
    let error = Simulator::start(&rig.socket, Options::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AddrInUse);

    let lock = fs::metadata(rig.dir.path().join("spdk.sock.lock")).unwrap();
    assert_eq!(lock.permissions().mode() & 0o777, 0o600);
    assert!(rig.call(VERSION).contains("result"));
}

#[test]
fn kill_leaves_both_files_and_stop_removes_them() {
    let rig = Rig::start(Flavor::Stock);
    let (socket, lock) = (rig.socket.clone(), rig.dir.path().join("spdk.sock.lock"));
    let caller = rig.send(SLOW);
    rig.wait_for(|stats| stats.accepted == 1);
    rig.sim.freeze();
    rig.sim.kill();
    assert_eq!(reply(&caller), "");
    let refusal = UnixStream::connect(&socket).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
    assert!(lock.exists());

    let next = Simulator::start(&socket, Options::default()).unwrap();
    UnixStream::connect(&socket).unwrap();
    next.stop();
    assert!(!socket.exists() && !lock.exists());
}

#[test]
fn start_spares_a_file_that_is_not_a_socket() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("notes");
    fs::write(&path, "keep").unwrap();
    assert!(Simulator::start(&path, Options::default()).is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), "keep");
}

#[test]
fn the_socket_path_may_be_107_bytes() {
    let dir = tempfile::tempdir().unwrap();
    let of_length = |bytes: usize| {
        let name = "s".repeat(bytes - dir.path().as_os_str().len() - 1);
        Simulator::start(dir.path().join(name), Options::default())
    };
    assert!(of_length(107).is_ok());
    assert!(of_length(108).is_err());
}
