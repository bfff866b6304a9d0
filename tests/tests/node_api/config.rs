//! The routes that read and edit the slots.

use std::fs;

use serde_json::json;
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::two_slots::{Rig, SECOND};

#[test]
fn an_edit_reaches_the_one_slot_that_it_selects() {
    let rig = Rig::enter();
    let (_agent, api) = rig.serve();
    let mut expected = rig.config();
    expected["nodes"][1]["max_lvol"] = json!(42);
    let edit = |drive| json!({"numa_node": 0, "ssd_list": [drive], "max_lvol": 42.0});
    assert_eq!(api.post("persist_node_config", edit(SECOND)).results(), true);
    api.post("persist_node_config", edit("0000:09:00.0")).assert_failed(200, "no slot matches");
    assert_eq!(api.get("info").results()["nodes_config"], expected);
}

#[test]
fn a_config_that_was_edited_by_hand_is_neither_reported_nor_blessed() {
    let rig = Rig::enter();
    let (_agent, api) = rig.serve();
    let mut edited = rig.config();
    edited["nodes"][0]["max_lvol"] = json!(11);
    fs::write(rig.state("sn_config_file"), edited.to_string()).unwrap();
    assert_eq!(api.get("info").results()["nodes_config"], json!({}));
    api.post("persist_node_config", json!({"max_lvol": 12})).assert_failed(200, "by hand");
    api.post("apply_config", json!({})).assert_failed(500, "by hand");
    assert_eq!(rig.config(), edited);
}

#[test]
fn applying_reserves_hugepages_or_raises() {
    let rig = Rig::enter();
    let (_agent, api) = rig.serve();
    let pages = || rig.host.read(FakeHost::hugepage_knob(0));
    api.post("persist_node_config", json!({"huge_page_memory": 4_000_000_000_u64})).results();
    let second = json!({"ssd_list": [SECOND], "huge_page_memory": 2_000_000_000});
    api.post("persist_node_config", second).results();

    rig.host.memory(1 << 30);
    api.post("apply_config", json!({})).assert_failed(500, "shortfall");
    assert_eq!(api.post("set_hugepages", json!({})).results(), true);
    assert_eq!(pages(), "0");

    rig.host.memory(64 << 30);
    assert_eq!(api.post("apply_config", json!({})).results(), true);
    assert_eq!(pages(), "4608");
}

#[test]
fn slots_may_overlap_between_edits_but_not_when_applied() {
    let rig = Rig::enter();
    let (_agent, api) = rig.serve();
    let other = &rig.config()["nodes"][1];
    let edit = json!({"isolated": other["isolated"], "cpu_mask": other["cpu_mask"], "l_cores": other["l-cores"]});
    assert_eq!(api.post("persist_node_config", edit).results(), true);
    api.post("apply_config", json!({})).assert_failed(500, "is in slots 0 and 1");
}

#[test]
fn roles_are_recalculated_as_positions() {
    let rig = Rig::enter();
    rig.host.cpus(1, 8, 2);
    let (_agent, api) = rig.serve();
    let recalculate = |cores: &[u32]| {
        let arguments = json!({"cores": cores, "number_of_alceml_devices": 3});
        api.post("recalculate_cores_distribution", arguments)
    };
    let roles = json!({
        "app_thread_core": [0],
        "jm_cpu_core": [4],
        "jc_singleton_core": [1],
        "alceml_cpu_cores": [5],
        "distrib_cpu_cores": [2, 6],
        "poller_cpu_cores": [3, 7],
        "lvol_poller_core": [3, 7],
        "alceml_worker_cpu_cores": [],
    });
    assert_eq!(recalculate(&[2, 3, 4, 5, 10, 11, 12, 13]).results(), roles);
    recalculate(&[2, 2]).assert_failed(422, "twice");
}
