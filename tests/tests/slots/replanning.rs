//! A drive stays in its slot, and a slot keeps its sizes, through any new plan.

use std::fs;

use serde_json::{Value, json};
use spdk_agent_tests::fake_host::{FakeDisk, FakeNvme};
use spdk_agent_tests::run;

use crate::worker::{CONFIG, RECORD, TWIN, Worker, XFS, expect, fixture, has_xfs};

const TWO_SLOTS: &str = "--max-lvol 10 --nodes-per-socket 2";
const NAMED: &str = "--pci-allowed 01:00.0,02:00.0,03:00.0,04:00.0";
const SIZE: u64 = 7_000_000_000;

/// Two slots, with drives 1 and 3, and 2 and 4, which the control plane has sized.
fn serving(flags: &str) -> (Worker, Vec<(FakeNvme, FakeDisk)>) {
    let worker = Worker::bare();
    worker.host.cpus(2, 16, 1);
    let drives = Vec::from_iter((1..=4).map(|number| worker.drive(number)));
    worker.configure(&format!("{TWO_SLOTS} {flags}")).success();
    worker.edit(&[CONFIG, TWIN], |config| {
        (0..2).for_each(|slot| config["nodes"][slot]["huge_page_memory"] = json!(SIZE));
    });
    (worker, drives)
}

fn remove(worker: &Worker, names: &[&str]) {
    names.iter().for_each(|name| fs::remove_file(worker.state(name)).expect("remove a file"));
}

/// The serials in each slot, as `S1 S3 | S2 S4`.
fn serials(worker: &Worker) -> String {
    let (config, record) = (worker.read(CONFIG), worker.read(RECORD));
    let of_slot = |slot: &Value| {
        let addresses = slot["ssd_pcis"].as_array().expect("a list").iter();
        let nvme = addresses.map(|it| &record["drives"][it.as_str().expect("an address")]);
        let all = nvme.chain(slot["lblk_devices"].as_array().into_iter().flatten());
        Vec::from_iter(all.map(|drive| drive["serial"].as_str().expect("a serial"))).join(" ")
    };
    Vec::from_iter(config["nodes"].as_array().expect("a list").iter().map(of_slot)).join(" | ")
}

#[test]
fn survivors_keep_their_slots_and_an_untouched_slot_its_sizes() {
    let (worker, drives) = serving("");
    let before = worker.read(CONFIG);
    drives[0].0.unplug();
    remove(&worker, &[CONFIG]);
    expect(worker.configure(TWO_SLOTS), 0, &["(S1) of slot 0 is no longer in the config"]);
    assert_eq!(serials(&worker), "S3 | S2 S4");
    assert_eq!(worker.read(CONFIG)["nodes"][1], before["nodes"][1]);
    assert_eq!(worker.read(CONFIG)["nodes"][0]["number_of_alcemls"], 1);

    worker.drive(9);
    worker.configure("--replan").success();
    assert_eq!(serials(&worker), "S3 S9 | S2 S4");
    assert_eq!(worker.read(CONFIG)["nodes"][1], before["nodes"][1]);
}

#[test]
fn the_tenants_are_stored_in_the_record_and_in_their_slots() {
    let (worker, _drives) = serving("--tenants blue,green");
    let record: Value = serde_json::from_str(&fixture("record-v1-tenants.json")).unwrap();
    assert_eq!(worker.read(RECORD), record);
    let tenants = [0, 1].map(|slot| worker.read(CONFIG)["nodes"][slot]["tenant"].take());
    assert_eq!(tenants, ["blue", "green"]);
    expect(worker.configure(&format!("{TWO_SLOTS} --tenants blue,green")), 0, &["Keeping"]);
}

#[test]
fn drives_keep_their_slots_through_other_flags_and_the_loss_of_both_files() {
    let (worker, drives) = serving("");
    let record: Value = serde_json::from_str(&fixture("record-v1-slots.json")).unwrap();
    assert_eq!(worker.read(RECORD), record);
    drives[0].0.unplug();
    remove(&worker, &[CONFIG, TWIN]);
    worker.configure(TWO_SLOTS).success();
    assert_eq!(serials(&worker), "S3 | S2 S4");

    worker.configure(&format!("{TWO_SLOTS} --max-lvol 20 --pci-blocked 02:00.0")).success();
    assert_eq!(serials(&worker), "S3 | S4");
    drives[1].1.content(0, b"SPDKBLOB");
    worker.configure(TWO_SLOTS).success();
    assert_eq!(serials(&worker), "S3 | S2 S4");
}

#[test]
fn a_moved_drive_is_followed_and_a_stranger_at_its_old_address_is_spared() {
    for again in ["--replan --force --yes", "--upgrade"] {
        let (worker, drives) = serving(NAMED);
        drives[..3].iter().for_each(|(nvme, _)| nvme.unplug());
        worker.drive_as(2, "nvme2", "S1");
        worker.drive_as(1, "nvme1", "S2");
        worker.drive_as(7, "nvme7", "S3").0.numa_node(1);
        let (_, stranger) = worker.drive_as(3, "nvme3", "X");
        stranger.set("queue/logical_block_size", "4096").content(0, XFS);
        worker.configure(again).success();
        assert_eq!((serials(&worker).as_str(), has_xfs(&stranger)), ("S1 S3 | S2 S4", true));
        assert_eq!(worker.read(CONFIG)["nodes"][0]["huge_page_memory"], SIZE, "{again}");
        worker.slots("").success();
    }
}

#[test]
fn block_devices_keep_their_slots_when_their_names_shift() {
    let worker = Worker::bare();
    worker.host.cpus(1, 16, 1);
    let plug = |serials: &str| {
        for (letter, serial) in ('a'..).zip(serials.split(' ')) {
            worker.host.disk(&format!("sd{letter}"), serial, 100 << 30);
        }
    };
    plug("A B C D E F");
    worker.configure(&format!("{TWO_SLOTS} --lblk")).success();
    worker.host.remove("/sys/block/sdf").remove("/sys/class/block/sdf");
    plug("B C D E F");
    remove(&worker, &[CONFIG]);
    worker.configure(&format!("{TWO_SLOTS} --lblk")).success();
    assert_eq!(serials(&worker), "C E | B D F");
}

#[test]
fn a_slot_that_has_lost_its_drives_gets_none_of_anothers() {
    let (worker, drives) = serving("");
    [0, 2].iter().for_each(|at| drives[*at].0.unplug());
    let files = worker.files();
    expect(worker.configure("--replan"), 1, &["no drive is left for slot 0", "stays as it was"]);
    assert_eq!(worker.files(), files);
}

#[test]
fn dropping_a_slot_takes_a_yes_on_a_terminal_and_is_warned_of_elsewhere() {
    let (worker, _) = serving("");
    let (files, before) = (worker.files(), worker.read(CONFIG));
    assert_eq!(worker.configure_on_terminal("--max-lvol 10", "no\n"), Some(1));
    assert_eq!(worker.files(), files);
    assert_eq!(worker.configure_on_terminal("--max-lvol 10", "yes\n"), Some(0));
    assert_eq!(serials(&worker), "S1 S3 S2 S4");

    worker.configure(TWO_SLOTS).success();
    assert_eq!(worker.read(CONFIG), before);
    expect(worker.configure("--max-lvol 10"), 0, &["slot 1, on socket 0, is dropped", "kept as"]);
    assert_eq!(worker.set_aside().last(), Some(&before));
}

#[test]
fn a_failed_run_says_how_to_get_the_old_config_back() {
    let (worker, drives) = serving(&format!("{NAMED} --max-size 1.5 --owner blue"));
    let before = worker.read(CONFIG);
    drives[0].0.unplug();
    let failed = worker.configure(&format!("{TWO_SLOTS} {NAMED} --owner blue --max-lvol 20"));
    assert_eq!((failed.code, worker.state(CONFIG).exists()), (Some(1), false));

    let advice = failed.stderr.split('`').nth(1).expect(&failed.stderr);
    let mut command = worker.command(advice.trim_start_matches("spdk-agent"));
    expect(run(&mut command), 0, &["Restoring", "(S1) of slot 0 is missing"]);
    assert_eq!(worker.read(CONFIG), before);
}

#[test]
fn replan_fails_where_it_can_do_nothing() {
    expect(Worker::bare().configure("--replan"), 1, &["no settings are recorded"]);
    let (worker, _) = Worker::configured();
    expect(worker.configure("--replan --pci-blocked 01:00.0"), 2, &["--max-lvol"]);
    let _spdk = worker.start_spdk();
    expect(worker.configure("--replan"), 1, &["--replan has changed nothing"]);
}

#[test]
fn what_cannot_be_read_permits_no_new_plan() {
    let worker = Worker::bare();
    ["A", "B"].iter().for_each(|it| _ = worker.host.disk(&format!("sd{it}"), it, 100 << 30));
    worker.configure("--max-lvol 10 --lblk").success();
    let files = worker.files();
    let assert_kept = |cause| {
        expect(worker.configure("--max-lvol 20 --lblk"), 0, &["cannot tell whether SPDK", cause]);
    };
    worker.host.write("/proc/77/comm", "reactor_0").link("/proc/77/fd", "/proc/77/fd");
    assert_kept("/proc/77/fd");
    worker.host.remove("/proc/77");

    for (path, cause) in
        [("run/spdk_4420", "spdk_4420"), ("state/sn_config_record.set-aside-1", "set-aside-1")]
    {
        let path = worker.sandbox.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(&path, &path).unwrap();
        assert_kept(cause);
        fs::remove_file(path).unwrap();
    }
    assert_eq!(worker.files(), files);
}
