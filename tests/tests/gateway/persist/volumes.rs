//! Volumes, which come back from their drives.

use spdk_agent_tests::{RPC_PORT, eventually};

use super::*;

fn saved_volumes(sandbox: &Sandbox) -> Value {
    let file: Value = serde_json::from_str(&saved_text(sandbox)).unwrap();
    file["volumes"].as_array().unwrap().iter().map(|it| it["alias"].clone()).collect()
}

#[test]
fn a_save_lists_volumes_without_the_method_that_can_crash_spdk() {
    let (sandbox, _spdk, relay, agent) = relayed();
    relay.swap("bdev_lvol_get_lvols", "no_such_method");
    export_a_volume(&agent);
    assert_eq!(saved_volumes(&sandbox), json!(["store/data"]));
}

#[test]
fn a_volume_that_was_renamed_or_deleted_after_the_last_save_is_not_missed() {
    let (sandbox, mut spdk, agent) = serving();
    make_volumes(&agent, &["new", "other"]);
    // The second leaves an empty store.
    for (deleted, left) in [("store/other", json!(["store/new"])), ("store/new", json!([]))] {
        spdk.call("bdev_lvol_delete", json!({"name": deleted}));
        crash(&mut spdk, &agent);
        // The simulator cannot rename, so the file gets the former name.
        sandbox.write(SAVED, saved_text(&sandbox).replace("store/new", "store/old"));
        spdk.start();
        agent.await_ready(RPC_PORT);
        eventually("the file has caught up", || saved_volumes(&sandbox) == left);
    }
}

#[test]
fn a_volume_is_missed_if_a_call_needs_it_or_its_store_is_gone() {
    for is_needed in [true, false] {
        let (sandbox, mut spdk, agent) = serving();
        if is_needed {
            export_a_volume(&agent);
            spdk.call("bdev_lvol_delete", json!({"name": "store/data"}));
            crash(&mut spdk, &agent);
        } else {
            make_volumes(&agent, &["data"]);
            crash(&mut spdk, &agent);
            blank_disk(&sandbox);
        }
        spdk.start();
        let missing = await_report(&agent, "restore_failed")["missing"].to_string();
        assert!(missing.contains("volume store/data"), "{missing}");
    }
}
