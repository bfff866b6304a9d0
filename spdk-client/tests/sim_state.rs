//! The simulator's state: start-up, bdevs, volumes and subsystems.

#![cfg(test)]

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::{Value, json};
use spdk_client::sim::{Flavor, Options, Simulator};
use tempfile::TempDir;

const NQN: &str = "nqn.2016-06.io.spdk:one";
const INVALID_PARAMS: i64 = -32602;
const INTERNAL: i64 = -32603;
const ENODEV: i64 = -19;

struct Rig {
    stream: BufReader<UnixStream>,
    _sim: Simulator,
    _dir: TempDir,
}

impl Rig {
    fn start(options: Options) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("spdk.sock");
        let sim = Simulator::start(&socket, options).unwrap();
        let stream = UnixStream::connect(&socket).unwrap();
        let patience = Duration::from_secs(20);
        stream.set_read_timeout(Some(patience)).unwrap();
        Self { stream: BufReader::new(stream), _sim: sim, _dir: dir }
    }

    /// With the store `s`, of 15 clusters of 4 MiB, on `Malloc0`.
    fn with_store(flavor: Flavor) -> Self {
        let mut rig = Self::start(Options { flavor, ..Options::default() });
        let base = rig.ok("bdev_malloc_create", json!({"num_blocks": 16384, "block_size": 4096}));
        rig.ok("bdev_lvol_create_lvstore", json!({"bdev_name": base, "lvs_name": "s"}));
        rig
    }

    fn send(&mut self, method: &str, params: Value) {
        let request = json!({"id": method, "method": method, "params": params}).to_string();
        self.stream.get_ref().write_all(request.as_bytes()).unwrap();
    }

    fn reply(&mut self) -> Value {
        let mut line = String::new();
        self.stream.read_line(&mut line).unwrap();
        line.parse().unwrap()
    }

    #[track_caller]
    fn ok(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        let mut reply = self.reply();
        assert_eq!((&reply["id"], &reply["error"]), (&json!(method), &Value::Null));
        reply["result"].take()
    }

    #[track_caller]
    fn fails(&mut self, method: &str, params: Value, code: i64) {
        self.send(method, params);
        let reply = self.reply();
        assert_eq!(reply["error"]["code"], code, "{reply}");
    }

    fn bdev(&mut self, name: &str) -> Value {
        self.ok("bdev_get_bdevs", json!({"name": name}))[0].take()
    }

    fn free_clusters(&mut self) -> Value {
        self.ok("bdev_lvol_get_lvstores", json!({"lvs_name": "s"}))[0]["free_clusters"].take()
    }

    fn subsystem(&mut self) -> Value {
        self.ok("nvmf_get_subsystems", json!({"nqn": NQN}))[0].take()
    }
}

fn volume(name: &str, mib: u64) -> Value {
    json!({"lvs_name": "s", "lvol_name": name, "size_in_mib": mib})
}

fn namespace(bdev: &str) -> Value {
    json!({"nqn": NQN, "namespace": {"bdev_name": bdev}})
}

#[test]
fn start_up_settings_come_before_initialization() {
    let mut rig = Rig::start(Options { wait_for_rpc: true, ..Options::default() });
    rig.send("framework_wait_init", Value::Null);
    rig.ok("iobuf_set_options", json!({"small_pool_count": 8192}));
    rig.ok("bdev_set_options", json!({"bdev_auto_examine": false}));
    rig.ok("nvmf_set_max_subsystems", json!({"max_subsystems": 1}));
    let current = rig.ok("rpc_get_methods", json!({"current": true})).to_string();
    assert!(current.contains("iobuf_set_options") && !current.contains("bdev_get_bdevs"));

    rig.ok("framework_start_init", Value::Null);
    assert_eq!(rig.reply()["id"], "framework_wait_init");
    rig.fails("iobuf_set_options", json!({}), -1);
    rig.fails("nvmf_create_subsystem", json!({"nqn": NQN}), INTERNAL);
}

#[test]
fn parameters_are_decoded_strictly() {
    let mut rig = Rig::start(Options::default());
    for params in [json!({"name": null}), json!({"name": 1}), json!(["a", 1])] {
        rig.fails("bdev_get_bdevs", params, INTERNAL);
    }
    let unknown = json!({"name": "n", "num_blocks": 1, "block_size": 512, "bogus": 1});
    rig.fails("bdev_null_create", unknown, INTERNAL);
    rig.fails("bdev_null_create", json!({"name": "n", "num_blocks": 1, "block_size": 0}), -22);
    assert_eq!(rig.ok("bdev_get_bdevs", Value::Null), json!([]));
}

#[test]
fn a_waiting_listing_ends_when_its_bdev_appears() {
    let mut rig = Rig::start(Options::default());
    rig.send("bdev_get_bdevs", json!({"name": "n", "timeout": u64::MAX}));
    rig.ok("bdev_null_create", json!({"name": "n", "num_blocks": 1, "block_size": 512}));
    assert_eq!(rig.reply()["result"][0]["name"], "n");

    rig.fails("bdev_malloc_delete", json!({"name": "n"}), ENODEV);
    rig.ok("bdev_null_delete", json!({"name": "n"}));
    rig.fails("bdev_get_bdevs", json!({"name": "n"}), ENODEV);
}

#[test]
fn iostat_can_be_reset() {
    let mut rig = Rig::with_store(Flavor::Stock);
    rig.ok("bdev_reset_iostat", json!({"mode": "maxmin"}));
    let stats = &rig.ok("bdev_get_iostat", Value::Null)["bdevs"][0];
    assert_eq!(stats["max_read_latency_ticks"], 0);
    assert_eq!(stats["num_read_ops"], 3);

    rig.ok("bdev_reset_iostat", json!({"name": "Malloc0"}));
    assert_eq!(rig.ok("bdev_get_iostat", Value::Null)["bdevs"][0]["num_read_ops"], 0);
}

#[test]
fn thick_volumes_use_up_their_store() {
    let mut rig = Rig::with_store(Flavor::Stock);
    rig.fails("bdev_lvol_create", volume("v", 61), INVALID_PARAMS);
    rig.fails("bdev_lvol_create", volume("v", u64::MAX), -22);
    rig.ok("bdev_lvol_create", volume("v", 9));
    rig.fails("bdev_lvol_create", volume("v", 1), -17);
    assert_eq!(rig.free_clusters(), 12);
    assert_eq!(rig.bdev("s/v")["num_blocks"], 3 * 1024);

    rig.ok("bdev_lvol_resize", json!({"name": "s/v", "size_in_mib": 60}));
    rig.fails("bdev_lvol_resize", json!({"name": "s/v", "size_in_mib": 61}), INVALID_PARAMS);
    assert_eq!(rig.free_clusters(), 0);
    assert_eq!(rig.bdev("s/v")["num_blocks"], 15 * 1024);

    rig.ok("bdev_lvol_delete", json!({"name": "s/v"}));
    assert_eq!(rig.free_clusters(), 15);
}

#[test]
fn only_the_fork_takes_its_own_parameters() {
    let uuid = "11111111-1111-4111-8111-111111111111";
    let create = json!({
        "lvol_name": "v", "size_in_mib": 1024, "lvs_name": "s", "thin_provision": true,
        "clear_method": "unmap", "lvol_priority_class": 0, "ndcs": 2, "npcs": 1, "uuid": uuid,
    });
    let delete = json!({"name": "s/v", "sync": false, "special_delete": false});

    let mut fork = Rig::with_store(Flavor::Simplyblock);
    assert_eq!(fork.ok("bdev_lvol_create", create.clone()), uuid);
    fork.ok("bdev_lvol_delete", delete.clone());

    let mut stock = Rig::with_store(Flavor::Stock);
    stock.fails("bdev_lvol_create", create, INTERNAL);
    stock.fails("bdev_lvol_delete", delete, INTERNAL);
}

#[test]
fn deleting_a_store_takes_its_volumes_and_frees_its_base() {
    let mut rig = Rig::with_store(Flavor::Stock);
    rig.ok("bdev_lvol_create", volume("v", 4));
    rig.fails("bdev_lvol_create_lvstore", json!({"bdev_name": "Malloc0", "lvs_name": "t"}), -1);

    rig.ok("bdev_lvol_delete_lvstore", json!({"lvs_name": "s"}));
    rig.fails("bdev_get_bdevs", json!({"name": "s/v"}), ENODEV);
    assert_eq!(rig.bdev("Malloc0")["claimed"], false);
}

#[test]
fn deleting_a_bdev_takes_all_that_is_built_on_it() {
    let mut rig = Rig::with_store(Flavor::Stock);
    rig.ok("bdev_lvol_create", volume("v", 4));
    rig.ok("nvmf_create_subsystem", json!({"nqn": NQN}));
    rig.ok("nvmf_subsystem_add_ns", namespace("s/v"));

    rig.ok("bdev_malloc_delete", json!({"name": "Malloc0"}));
    assert_eq!(rig.ok("bdev_get_bdevs", Value::Null), json!([]));
    assert_eq!(rig.ok("bdev_lvol_get_lvstores", Value::Null), json!([]));
    assert_eq!(rig.subsystem()["namespaces"], json!([]));
}

#[test]
fn a_namespace_claims_its_bdev_and_the_lowest_free_id() {
    let mut rig = Rig::with_store(Flavor::Stock);
    for name in ["a", "b", "c"] {
        rig.ok("bdev_lvol_create", volume(name, 4));
    }
    rig.fails("nvmf_create_subsystem", json!({"nqn": "one"}), INTERNAL);
    rig.ok("nvmf_create_subsystem", json!({"nqn": NQN, "max_namespaces": 2}));
    assert_eq!(rig.ok("nvmf_subsystem_add_ns", namespace("s/a")), 1);
    rig.fails("nvmf_subsystem_add_ns", namespace("s/a"), INVALID_PARAMS);
    assert_eq!(rig.ok("nvmf_subsystem_add_ns", namespace("s/b")), 2);
    rig.fails("nvmf_subsystem_add_ns", namespace("s/c"), INVALID_PARAMS);

    rig.ok("nvmf_subsystem_remove_ns", json!({"nqn": NQN, "nsid": 1}));
    assert_eq!(rig.bdev("s/a")["claimed"], false);
    assert_eq!(rig.ok("nvmf_subsystem_add_ns", namespace("s/c")), 1);

    rig.ok("nvmf_delete_subsystem", json!({"nqn": NQN}));
    assert_eq!(rig.bdev("s/b")["claimed"], false);
}

#[test]
fn a_listener_needs_its_transport() {
    let mut rig = Rig::start(Options::default());
    let address = json!({"trtype": "TCP", "adrfam": "IPv4", "traddr": "192.0.2.1", "trsvcid": "1"});
    let listener = json!({"nqn": NQN, "listen_address": address});
    rig.ok("nvmf_create_subsystem", json!({"nqn": NQN}));
    rig.fails("nvmf_subsystem_add_listener", listener.clone(), INVALID_PARAMS);

    rig.ok("nvmf_create_transport", json!({"trtype": "tcp", "max_queue_depth": 64}));
    rig.fails("nvmf_create_transport", json!({"trtype": "TCP"}), INTERNAL);
    assert_eq!(rig.ok("nvmf_get_transports", Value::Null)[0]["max_queue_depth"], 64);
    rig.ok("nvmf_subsystem_add_listener", listener.clone());
    rig.fails("nvmf_subsystem_add_listener", listener.clone(), INVALID_PARAMS);
    let listeners = rig.ok("nvmf_subsystem_get_listeners", json!({"nqn": NQN}));
    assert_eq!(listeners, json!([{"address": address}]));

    rig.ok("nvmf_subsystem_remove_listener", listener);
    assert_eq!(rig.subsystem()["listen_addresses"], json!([]));
}
