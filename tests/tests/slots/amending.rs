//! `slots add-drive`, `replace-drive`, `remove-drive` and `follow-moves`.

use serde_json::{Value, json};
use spdk_agent_tests::Launch;
use spdk_agent_tests::fake_host::{FakeDisk, FakeNvme};
use spdk_agent_tests::two_slots::local;

use crate::worker::{CONFIG, FIRST, RECORD, SECOND, TWIN, Worker, XFS, expect, fixture, has_xfs};

const PLAN: &str = "--max-lvol 10 --nodes-per-socket 2";
const OWNERS: &str = "slot_owners";

impl Worker {
    /// Slot 0 has S1 and S3, and slot 1 has S2 and S4.
    fn with_two_slots(flags: &str) -> (Self, [(FakeNvme, FakeDisk); 4]) {
        let worker = Self::bare();
        worker.host.cpus(1, 16, 1);
        let drives = [1, 2, 3, 4].map(|number| worker.drive(number));
        worker.configure(&format!("{PLAN} {flags}")).success();
        assert_eq!(worker.serials(), "0:S1 0:S3 1:S2 1:S4");
        (worker, drives)
    }

    /// Each drive's slot and serial. The host must fit the config.
    #[track_caller]
    fn serials(&self) -> String {
        let report = self.slots("--json").json();
        let drives = report["drives"].as_array().unwrap().iter();
        let name = |it: &Value| format!("{}:{}", it["slot"], it["serial"].as_str().unwrap());
        Vec::from_iter(drives.map(name)).join(" ")
    }

    /// Gives each cluster the drives on its buses, and an RPC port from 4420 on.
    fn own(&self, clusters: &[(&str, &[u64])]) {
        let drive =
            |bus| json!({"id": format!("0000:{bus:02x}:00.0"), "serial": format!("S{bus}")});
        let holdings = Value::from_iter((4420..).zip(clusters).map(|(port, (cluster, buses))| {
            let drives = Value::from_iter(buses.iter().map(drive));
            json!({"cluster": cluster, "tenant": null, "rpc_port": port, "drives": drives})
        }));
        let owners = json!({"version": 1, "holdings": holdings, "known_starts": []});
        self.write(OWNERS, owners.to_string());
    }

    /// Each owner's slot, cluster and drives.
    fn owners(&self) -> Value {
        let report = self.slots("--json").json();
        let owners = report["slot_owners"].as_array().unwrap().iter();
        owners.map(|it| json!([it["slot"], it["cluster"], it["drives"]])).collect()
    }

    #[track_caller]
    fn assert_refuses(&self, command: &str, cause: &str) {
        let state = || (self.files(), std::fs::read(self.state(OWNERS)).ok());
        let before = state();
        for mode in ["--dry-run", ""] {
            expect(self.slots(&format!("{command} {mode}")), 1, &[cause]);
        }
        assert_eq!(state(), before, "{command}");
    }
}

#[test]
fn one_slot_changes_beside_a_running_spdk_and_no_later_plan_undoes_it() {
    for flags in [
        "",
        "--pci-allowed 01:00.0,02:00.0,03:00.0,04:00.0",
        "--nvme-devices nvme1n1,nvme2n1,nvme3n1,nvme4n1",
        "--size-range 1-4.5T",
        "--lblk",
        "--lblk --blk-serials S1,S2,S3,S4",
    ] {
        let (worker, drives) = Worker::with_two_slots(flags);
        let (spdk, neighbour) = (worker.start_spdk(), worker.read(CONFIG)["nodes"][1].take());
        worker.drive(5);
        worker.drive(6);
        drives[0].0.unplug();
        for (command, outcome) in [
            ("replace-drive s1 /dev/nvme5n1", "replaces"),
            ("add-drive 0 S6", "joins"),
            ("remove-drive S3", "leaves"),
        ] {
            let (files, host) = (worker.files(), worker.host.snapshot());
            expect(worker.slots(&format!("{command} --dry-run")), 0, &[outcome, "dry run"]);
            assert_eq!(worker.files(), files);
            expect(worker.slots(command), 0, &[outcome, "Wrote", "sbctl storage-node"]);
            let files = worker.files();
            expect(worker.slots(command), 0, &["nothing was changed"]);
            assert_eq!((worker.files(), worker.host.snapshot()), (files, host));
        }
        let (config, serials) = (worker.read(CONFIG), "0:S5 0:S6 1:S2 1:S4");
        assert_eq!((worker.serials().as_str(), &config["nodes"][1]), (serials, &neighbour));

        drop(spdk);
        expect(worker.configure(&format!("{PLAN} {flags}")), 0, &["Keeping"]);
        assert_eq!(worker.read(CONFIG), config);
        for again in ["--max-lvol 20", "--max-lvol 30", "--replan"] {
            expect(worker.configure(&format!("{PLAN} {flags} {again}")), 0, &["taken out"]);
            assert_eq!(worker.serials(), serials, "{flags} {again}");
        }
        worker.slots("add-drive 1 S3").success();
        worker.configure("--replan").success();
        assert_eq!(worker.serials(), format!("{serials} 1:S3"));
    }
}

#[test]
fn a_slot_is_sized_as_a_plan_would_size_it_unless_its_node_has_sizes_of_its_own() {
    let (worker, _) = Worker::configured();
    worker.drive(3);
    worker.slots("add-drive 0 3:00.0").success();
    let planned = Worker::bare();
    (1..=3).for_each(|number| _ = planned.drive(number));
    assert_eq!(worker.read(CONFIG), planned.plan(""));

    worker.own(&[("aaaaaa", &[1, 2, 3])]);
    let mut expected = worker.read(CONFIG);
    worker.slots("remove-drive S3 --migrated").success();
    expected["nodes"][0]["ssd_pcis"] = json!([FIRST, SECOND]);
    expected["nodes"][0]["number_of_alcemls"] = json!(2);
    assert_eq!(worker.read(CONFIG), expected);
}

#[test]
fn other_filters_decide_anew_and_force_spares_a_drive_that_was_taken_out() {
    let (worker, drives) = Worker::configured();
    drives[1].1.set("queue/logical_block_size", "4096");
    worker.slots("remove-drive S2").success();
    let record: Value = serde_json::from_str(&fixture("record-v1-amendments.json")).unwrap();
    assert_eq!(worker.read(RECORD), record);
    drives[1].1.content(0, XFS);
    worker.configure("--max-lvol 10 --pci-allowed 01:00.0,02:00.0 --force --yes").success();
    assert_eq!((worker.serials().as_str(), has_xfs(&drives[1].1)), ("0:S1 0:S2", true));
}

#[test]
fn the_guard_and_bad_input_leave_everything_as_it_was() {
    let (worker, drives) = Worker::with_two_slots("--pci-blocked 09:00.0");
    worker.drive(5).1.mount("/data");
    let foreign = worker.drive(6).1;
    foreign.content(0, XFS);
    worker.drive_as(7, "nvme7", "TWIN");
    worker.drive_as(8, "nvme8", "TWIN");
    worker.drive(9);
    worker.host.process(77, "spdk_tgt", &drives[1].0.bind("vfio-pci").vfio_node());
    for (command, cause) in [
        ("add-drive 0 S5 --force", "mounted on /data"),
        ("replace-drive S1 S5 --force", "mounted on /data"),
        ("add-drive 0 S6", "signature of XFS"),
        ("add-drive 0 S4", "it is in slot 1"),
        ("add-drive 0 02:00.0 --force", "it is in slot 1"),
        ("add-drive 0 TWIN", "any of 0000:07:00.0, 0000:08:00.0"),
        ("add-drive 0 S9", "--pci-blocked"),
        ("add-drive 0 S0", "no drive \"S0\""),
        ("add-drive 2 07:00.0", "no slot 2"),
        ("remove-drive S6", "no slot has"),
        ("remove-drive S2", "is in use"),
        ("replace-drive S2 07:00.0 --force --migrated", "is in use"),
        ("replace-drive 02:00.0 02:00.0", "serial is hidden"),
    ] {
        worker.assert_refuses(command, cause);
    }
    expect(worker.slots("add-drive 1 S6 --force"), 0, &["XFS on nvme6n1, which the control"]);
    assert!(has_xfs(&foreign));

    drives[2].1.mount("/mistake");
    expect(worker.slots("remove-drive nvme3n1"), 0, &["Pull 0000:03:00.0 (S3) out"]);
    worker.assert_refuses("remove-drive S1", "fewer drives than 1");
    worker.edit(&[CONFIG], |config| config["nodes"][0]["max_lvol"] = json!(50));
    worker.assert_refuses("add-drive 0 07:00.0", "edited by hand");
    worker.write(CONFIG, worker.read(TWIN).to_string());
    worker.write(OWNERS, "{");
    worker.assert_refuses("add-drive 0 07:00.0", "cannot tell who owns");
    std::fs::remove_file(worker.state(RECORD)).unwrap();
    worker.assert_refuses("add-drive 0 07:00.0", "no record");
}

#[test]
fn a_slot_stays_its_owners_and_takes_no_drive_of_another() {
    let (worker, drives) = Worker::with_two_slots("");
    // Restarts have added S5 and S6.
    worker.own(&[("aaaaaa", &[1, 3, 5]), ("bbbbbb", &[2, 4, 6])]);
    let added = worker.drive(5).1;
    worker.drive(6);
    worker.drive(7);
    worker.assert_refuses("add-drive 0 S6 --force", "belongs to cluster bbbbbb");
    worker.assert_refuses("remove-drive S1", "--migrated");
    worker.assert_refuses("replace-drive S1 S7 --force", "--migrated");

    added.content(0, XFS);
    worker.slots("replace-drive S1 S5 --migrated").success();
    drives[2].0.unplug();
    let steps = ["cluster aaaaaa, RPC port 4420", "set-failed-device", "--ssd-pcie 0000:07:00.0"];
    expect(worker.slots("replace-drive S3 S7"), 0, &steps);
    let expected = json!([
        [0, "aaaaaa", ["0000:05:00.0", "0000:07:00.0"]],
        [1, "bbbbbb", [SECOND, "0000:04:00.0", "0000:06:00.0"]],
    ]);
    assert_eq!(worker.owners(), expected);
}

#[test]
fn the_node_api_shows_every_slot_while_a_drive_is_gone_and_follows_its_replacement() {
    let (worker, drives) = Worker::with_two_slots("");
    let _agent = Launch::daemon(&worker.sandbox).flag("--host-root", worker.host.root()).spawn();
    let (shown, config) =
        (|| local().get("info").results()["nodes_config"].take(), worker.read(CONFIG));
    drives[0].0.unplug();
    expect(worker.configure(PLAN), 0, &["Keeping", "slots remove-drive 0000:01:00.0"]);
    assert_eq!(shown(), config);

    worker.drive_as(1, "nvme1", "S9");
    worker.assert_refuses("add-drive 1 S9", "in the place of slot 0's 0000:01:00.0 (S1)");
    worker.slots(&format!("replace-drive {FIRST} {FIRST}")).success();
    assert_eq!((shown(), worker.serials().as_str()), (config, "0:S9 0:S3 1:S2 1:S4"));
    worker.drive(5);
    worker.slots("replace-drive S9 S5").success();
    assert_eq!(shown()["nodes"][0]["ssd_pcis"], json!(["0000:05:00.0", "0000:03:00.0"]));
}

#[test]
fn drives_that_have_moved_are_followed_by_their_serials() {
    let flags = "--pci-allowed 01:00.0,02:00.0,03:00.0,04:00.0";
    let (worker, drives) = Worker::with_two_slots(flags);
    worker.own(&[("aaaaaa", &[1, 3])]);
    expect(worker.slots("follow-moves"), 0, &["No drive has moved"]);
    drives[..3].iter().for_each(|(nvme, _)| nvme.unplug());
    for (bus, serial) in [(2, "S1"), (1, "S2"), (9, "S3")] {
        worker.drive_as(bus, &format!("nvme{bus}"), serial).1.content(0, XFS);
    }
    worker.assert_refuses("add-drive 0 S3", "slots follow-moves");
    let namesake = worker.drive_as(8, "nvme8", "S3").0.model("Another");
    worker.assert_refuses("follow-moves", "may now be 0000:08:00.0 or 0000:09:00.0");
    namesake.unplug();

    let said = worker.slots("follow-moves").success();
    let obstacles = ["slot 1's 0000:01:00.0 (S2)", "slot 0's 0000:02:00.0 (S1)"];
    for phrase in obstacles.into_iter().chain(["(S2) is now at 0000:01:00.0", "no restart can"]) {
        assert!(said.contains(phrase) && !said.contains("--ssd-pcie"), "{said}");
    }
    assert_eq!(worker.owners(), json!([[0, "aaaaaa", [SECOND, "0000:09:00.0"]]]));
    for again in ["", "--replan"] {
        worker.configure(&format!("{PLAN} {flags} {again}")).success();
        assert_eq!(worker.serials(), "0:S1 0:S3 1:S2 1:S4");
    }
}

#[test]
fn a_restart_is_advised_after_a_move_only_for_a_node_without_partitions() {
    let (worker, drives) = Worker::with_two_slots("");
    drives[2].0.unplug();
    worker.drive_as(9, "nvme9", "S3");
    let said = worker.slots("follow-moves").success();
    let steps = ["put the drives back", "remove NODE_ID", "until the node is removed", "release 0"];
    let restart = ["--enable-journal-device", "restart NODE_ID --ssd-pcie 0000:09:00.0"];
    let places = steps.iter().chain(&restart).map(|phrase| said.find(phrase).expect(&said));
    assert!(places.is_sorted(), "{said}");
}

#[test]
fn a_drive_is_not_taken_for_gone_while_a_controller_hides_its_serial() {
    let (worker, drives) = Worker::with_two_slots("");
    worker.own(&[("aaaaaa", &[1, 3])]);
    drives[1].0.bind("vfio-pci");
    drives[2].0.unplug();
    worker.slots("remove-drive S3 --dry-run").success();
    worker.drive_as(9, "nvme9", "S3").0.bind("vfio-pci");
    worker.drive(5);
    for command in ["remove-drive S3", "replace-drive S3 S5"] {
        worker.assert_refuses(command, "is gone or now at 0000:09:00.0");
    }
    worker.slots("remove-drive S3 --migrated").success();
}

#[test]
fn a_removed_drive_returns_only_if_the_settings_name_it_anew() {
    for (first, unrelated, naming) in [
        (
            "--pci-blocked 09:00.0",
            "--pci-blocked 09:00.0,0a:00.0",
            "--nvme-devices nvme1n1,nvme2n1,nvme3n1,nvme4n1",
        ),
        ("--lblk --blk-serials S1,S2,S3,S4", "--lblk --blk-serials S1,S2,S3,S4,S5", ""),
    ] {
        let (worker, _) = Worker::with_two_slots(first);
        worker.drive(5);
        worker.slots("replace-drive S3 S5").success();
        expect(worker.configure(&format!("{PLAN} {unrelated}")), 0, &["taken out"]);
        worker.configure("--replan").success();
        assert_eq!(worker.serials(), "0:S1 0:S5 1:S2 1:S4");
        if !naming.is_empty() {
            worker.configure(&format!("{PLAN} {naming}")).success();
            assert_eq!(worker.serials(), "0:S1 0:S3 1:S2 1:S4");
        }
    }
}

#[test]
fn a_drive_that_was_in_a_slot_all_along_has_replaced_none() {
    let (worker, _) = Worker::with_two_slots("");
    worker.slots("remove-drive S3").success();
    worker.assert_refuses("replace-drive S3 S2", "no slot has a drive \"S3\"");
}

#[test]
fn a_serial_stays_text() {
    for mode in ["", "--lblk"] {
        let (worker, _) = Worker::with_two_slots(mode);
        worker.drive_as(6, "nvme6", "C\u{1b}[2JD").1.mount("/data");
        let odd = worker.drive_as(5, "nvme5", "A\u{1b}[2JB").0;
        let mut outputs = vec![worker.configure("--replan"), worker.slots("")];
        odd.unplug();
        outputs.push(worker.slots(""));
        for output in outputs.iter().map(|it| format!("{}{}", it.stdout, it.stderr)) {
            assert!(output.contains("[2J") && !output.contains('\u{1b}'), "{output}");
        }
    }
}

#[test]
fn a_replacement_may_sit_where_a_drive_was_that_has_moved() {
    let (worker, drives) = Worker::with_two_slots("");
    worker.own(&[("aaaaaa", &[1, 3])]);
    drives[..2].iter().for_each(|(nvme, _)| nvme.unplug());
    worker.drive_as(1, "nvme1", "S2");
    worker.drive_as(2, "nvme2", "S9");
    worker.assert_refuses("follow-moves", "replace-drive");
    worker.slots("replace-drive S1 S9").success();
    assert_eq!(worker.serials(), "0:S9 0:S3 1:S2 1:S4");
    assert_eq!(worker.owners(), json!([[0, "aaaaaa", ["0000:03:00.0", SECOND]]]));
}

#[test]
fn in_lblk_mode_a_slot_keeps_two_devices_and_its_journal() {
    let (worker, drives) = Worker::with_two_slots("--lblk");
    let shared = worker.host.disk("sda", "A", 1 << 40);
    shared.partition(1, 1 << 20, 1 << 35).persistent_link("by-partuuid/a1");
    worker.assert_refuses("remove-drive S1", "fewer drives than 2");
    worker.assert_refuses("add-drive 0 sda1", "no journal");
    worker.host.process(77, "spdk_tgt", "/dev/nvme2n1");
    drives[1].1.node();
    worker.assert_refuses("remove-drive S2", "is in use");

    worker.edit(&[CONFIG, TWIN], |it| it["nodes"][0]["lblk_devices"][0]["journal"] = json!(true));
    worker.assert_refuses("remove-drive S1", "journal");
    let said = ["slots release 0", "any disk called nvme1n1"];
    expect(worker.slots("replace-drive S1 /dev/disk/by-partuuid/a1"), 0, &said);
    let entry = &worker.read(CONFIG)["nodes"][0]["lblk_devices"][0];
    assert_eq!((&entry["serial"], &entry["journal"]), (&json!("A-part-a1"), &json!(true)));
    worker.assert_refuses("add-drive 1 sda --force", "overlaps");
}
