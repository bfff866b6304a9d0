//! A port for each tenant. `pods` has their instances.

use serde_json::{Value, json};
use spdk_agent_tests::http::Endpoint;
use spdk_agent_tests::run;
use spdk_agent_tests::snode::Snode;
use spdk_agent_tests::two_slots::{FIRST, Rig, SECOND};

const TENANTS: &str = "blue=5000,green=5001";

fn ports() -> [Snode; 2] {
    [5000, 5001].map(|port| Snode(Endpoint::local(port)))
}

#[test]
fn each_port_shows_and_changes_only_its_tenants_share_also_after_a_handover() {
    let rig = Rig::enter();
    rig.configure(&format!("--nodes-per-socket 2 --tenants {TENANTS}"));
    let launch = || rig.launch().flag("--tenants", TENANTS);
    let old = launch().spawn();
    let _new = old.succeeded_by(launch());
    drop(old);
    let (config, host) = (rig.config(), rig.host.snapshot());
    let (slots, drives) = (&config["nodes"], [FIRST, SECOND]);

    let mut keys = Vec::new();
    for (own, api) in ports().iter().enumerate() {
        let (info, other) = (api.get("info").results(), 1 - own);
        assert_eq!(info["nodes_config"]["nodes"], json!([slots[own]]));
        assert_eq!(info["nodes_config"]["isolated_cores"], slots[own]["isolated"]);
        assert_eq!(info["nvme_pcie_list"], json!([drives[own]]));
        let offered = info["cpu_topology"]["0"].as_array().unwrap();
        let is_offered = |slot: usize| offered.contains(&slots[slot]["isolated"][0]);
        assert!(is_offered(own) && !is_offered(other));
        let listed = api.get("blockdevices").results();
        assert_eq!(
            (&listed[0]["serial"], &listed[1]),
            (&json!(format!("S{}", own + 1)), &Value::Null)
        );

        for (route, status) in [
            ("bind_device_to_spdk", 500),
            ("bind_device_to_nvme", 500),
            ("format_device_with_4k", 500),
            ("delete_dev_gpt_partitions", 200),
        ] {
            api.post(route, json!({"device_pci": drives[other]}))
                .assert_failed(status, "another tenant's");
        }
        let persist = |edit| api.post("persist_node_config", edit);
        persist(json!({"ssd_list": [drives[other]], "max_lvol": 3}))
            .assert_failed(200, "no slot matches");
        persist(json!({"isolated": slots[other]["isolated"]}))
            .assert_failed(200, "another tenant's");
        keys.push(api.post("write_key_file", json!({"name": "k", "content": "c"})).results());
    }
    assert_ne!(keys[0], keys[1]);
    assert_eq!((&rig.config(), rig.host.snapshot()), (&config, host));

    ports()[1].post("persist_node_config", json!({"max_lvol": 3})).results();
    assert_eq!([0, 1].map(|slot| rig.config()["nodes"][slot]["max_lvol"].take()), [10, 3]);
}

#[test]
fn slots_from_before_the_tenants_are_the_firsts() {
    let rig = Rig::enter();
    let _agent = rig.launch().flag("--tenants", TENANTS).spawn();
    let seen = ports().map(|api| api.get("info").results()["nodes_config"].take());
    assert_eq!(seen, [rig.config(), json!({})]);
}

#[test]
fn bad_tenants_are_refused_with_their_cause() {
    let rig = Rig::enter();
    for (tenants, cause) in [
        ("blue,green", "a port of its own"),
        ("blue=5000,green=5000", "a port of its own"),
        ("blue=5000,blue=5001", "a name twice"),
        ("../x=5000", "lowercase letters"),
        ("blue=0", "a port from 1"),
        ("blue=9422", "port 9422 cannot be"),
    ] {
        let refused = run(&mut rig.launch().flag("--tenants", tenants).command());
        assert!(refused.code == Some(2) && refused.stderr.contains(cause), "{}", refused.stderr);
    }
    let refused = rig.command("configure --max-lvol 10 --tenants blue,green");
    assert!(
        refused.code == Some(2) && refused.stderr.contains("need a slot each"),
        "{}",
        refused.stderr
    );
}
