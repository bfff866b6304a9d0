//! Damaged files that a run mends, even while SPDK lives.

use serde_json::json;

use crate::worker::{CONFIG, TWIN, Worker, expect};

const JOURNAL: &str = "sn_config_journal";

#[test]
fn a_missing_twin_is_rebuilt_with_the_control_planes_sizes() {
    let (worker, _) = Worker::configured();
    worker.edit(&[CONFIG, TWIN], |it| it["nodes"][0]["huge_page_memory"] = json!(7_000_000_000u64));
    let config = worker.read(CONFIG);
    let spdk = worker.start_spdk();
    std::fs::remove_file(worker.state(TWIN)).unwrap();
    expect(worker.configure("--max-lvol 10"), 0, &["twin is missing", "Keeping"]);
    assert_eq!([&worker.read(CONFIG), &worker.read(TWIN)], [&config, &config]);

    drop(spdk);
    worker.write(TWIN, "");
    expect(worker.configure("--max-lvol 10"), 0, &["is corrupt"]);
    assert_eq!([&worker.read(CONFIG), &worker.read(TWIN)], [&config, &config]);
}

#[test]
fn a_corrupt_journal_is_set_aside_and_a_newer_one_is_left_alone() {
    let (worker, _) = Worker::configured();
    let _spdk = worker.start_spdk();
    worker.write(JOURNAL, "");
    expect(worker.slots(""), 1, &["sets it aside"]);
    expect(worker.configure("--max-lvol 10"), 0, &["sn_config_journal.set-aside-", "Keeping"]);
    worker.slots("").success();

    worker.write(JOURNAL, r#"{"version": 2}"#);
    let files = worker.files();
    expect(worker.configure("--max-lvol 10"), 1, &["version 2"]);
    assert_eq!(worker.files(), files);
}
