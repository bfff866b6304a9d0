//! Hand edits, and `--upgrade`.

use serde_json::{Value, json};
use spdk_agent_tests::fake_host::FakeHost;

use crate::worker::{CONFIG, FIRST, SECOND, TWIN, Worker, XFS, expect};

#[test]
fn an_edit_is_reported_and_then_adopted() {
    let (worker, _) = Worker::configured();
    worker.drive(3);
    worker.edit(&[CONFIG], |config| {
        let slot = &mut config["nodes"][0];
        slot["cpu_mask"] = json!("0x3A");
        slot["ssd_pcis"] = json!(["3:00.0"]);
        slot["max_lvol"] = json!(50);
        slot["note"] = json!("rack 4");
    });
    let files = worker.files();
    let difference = "nodes[0].cpu_mask was \"0xf6\" and is \"0x3A\"";
    expect(worker.slots(""), 1, &[difference]);
    expect(worker.configure("--max-lvol 10"), 1, &[difference, "--upgrade"]);
    let planned = worker.configure("--upgrade --dry-run --json").json();
    assert_eq!(worker.files(), files);

    expect(worker.configure("--upgrade"), 0, &["not that nodes[0].max_lvol was 10 and is 50"]);
    assert_eq!([&worker.read(CONFIG), &worker.read(TWIN)], [&planned, &planned]);
    let fields = ["l-cores", "ssd_pcis", "huge_page_memory", "note"];
    let values = Value::from_iter(fields.map(|field| planned["nodes"][0][field].clone()));
    assert_eq!(values, json!(["0@1,1@3,2@4,3@5", ["0000:03:00.0"], 5107862732u64, "rack 4"]));
    assert_eq!(planned["host_cpu_mask"], "0x3A");
    assert_eq!(worker.host.read(FakeHost::hugepage_knob(0)), "3584");
    expect(worker.configure("--max-lvol 10"), 0, &["Keeping"]);
}

#[test]
fn a_bad_edit_is_refused_and_stays_to_be_mended() {
    let (worker, _) = Worker::configured();
    worker.drive(3).1.mount("/data");
    worker.drive(4).1.content(0, XFS);
    for (field, value, cause) in [
        ("cpu_mask", json!("0x300"), "CPUs 8-9 are asked for, but only 0-7 are available"),
        ("cpu_mask", json!("1-4"), "not a hex mask"),
        ("cpu_mask", json!("0x0"), "isolated is empty"),
        ("socket", json!(1), "cannot change the slots' sockets"),
        ("nic_ports", json!(["eth9"]), "no interface \"eth9\""),
        ("ssd_pcis", json!([FIRST, "01:00.0"]), "twice in slot 0"),
        ("ssd_pcis", json!(["0000:03:00.0"]), "mounted on /data"),
        ("ssd_pcis", json!(["0000:04:00.0"]), "signature of XFS"),
        ("ssd_pcis", json!(["0000:09:00.0"]), "no such drive"),
    ] {
        worker.write(CONFIG, worker.read(TWIN).to_string());
        worker.edit(&[CONFIG], |config| config["nodes"][0][field] = value);
        let files = worker.files();
        expect(worker.configure("--upgrade"), 1, &[cause]);
        assert_eq!(worker.files(), files, "{cause}");
    }
}

#[test]
fn it_accepts_a_replacement_drive_and_keeps_the_control_planes_sizes() {
    let (worker, drives) = Worker::configured();
    worker.edit(&[CONFIG, TWIN], |it| it["nodes"][0]["huge_page_memory"] = json!(7_000_000_000u64));
    let config = worker.read(CONFIG);
    drives[1].0.unplug();
    worker.drive_as(2, "nvme2", "S9");
    expect(worker.slots(""), 1, &[&format!("drive {SECOND} (S2) of slot 0 was replaced by S9")]);
    assert_eq!(worker.configure("--upgrade --json").json(), config);
    expect(worker.slots(""), 0, &["S9", "present"]);
}

#[test]
fn too_few_hugepages_are_a_failure() {
    let (worker, _) = Worker::configured();
    worker.host.memory(4 << 30);
    expect(worker.configure("--upgrade"), 1, &["shortfall"]);
    expect(Worker::bare().configure("--upgrade"), 1, &["does not exist"]);
}
