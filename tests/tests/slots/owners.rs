//! Whose the drives and the file are, and what `--force` may therefore wipe.

use serde_json::json;
use spdk_agent_tests::fake_host::{FakeDisk, FakeNvme};

use crate::worker::{CONFIG, FIRST, SECOND, TWIN, Worker, XFS, expect, fixture, has_xfs};

const FORCE_BOTH: &str = "--max-lvol 20 --pci-allowed 01:00.0,02:00.0 --force --yes";

/// With 4 KiB sectors, a drive can be formatted without a kernel.
fn formattable(worker: &Worker, bus: u64, serial: &str) -> (FakeNvme, FakeDisk) {
    let (nvme, disk) = worker.drive_as(bus, &format!("nvme{bus}"), serial);
    disk.set("queue/logical_block_size", "4096");
    (nvme, disk)
}

/// A worker whose two drives were configured with `flags`, and have been written to since.
fn serving(flags: &str) -> (Worker, [(FakeNvme, FakeDisk); 2]) {
    let worker = Worker::bare();
    let drives = [formattable(&worker, 1, "S1"), formattable(&worker, 2, "S2")];
    worker.configure(&format!("--max-lvol 10 {flags}")).success();
    drives.iter().for_each(|(_, disk)| _ = disk.content(0, XFS));
    (worker, drives)
}

#[test]
fn force_spares_our_drives_whatever_became_of_the_config() {
    type Change = fn(&Worker, &[(FakeNvme, FakeDisk); 2]);
    let nothing: Change = |_, _| {};
    let swap: Change = |worker, drives| {
        drives.iter().for_each(|(nvme, _)| nvme.unplug());
        formattable(worker, 1, "S2");
        formattable(worker, 2, "S1");
    };
    let leave_out: Change = |worker, _| {
        worker.configure("--max-lvol 10 --owner a --pci-blocked 02:00.0").success();
    };
    let corrupt: Change = |worker, _| [CONFIG, TWIN].iter().for_each(|it| worker.write(it, ""));
    for (first, change, then) in [
        ("--owner a", swap, "--owner a"),
        ("--owner a", leave_out, "--owner a"),
        ("--owner a", corrupt, "--owner a"),
        ("", nothing, "--owner a"),
        ("--owner a", nothing, ""),
        ("--lblk", nothing, ""),
    ] {
        let (worker, drives) = serving(first);
        change(&worker, &drives);
        let spared = [FIRST, SECOND].map(|drive| format!("{drive} is not formatted"));
        let finished = worker.configure(&format!("{FORCE_BOTH} {then}"));
        expect(finished, 0, &[&spared[0], &spared[1], "Wrote"]);
        assert!(drives.iter().all(|(_, disk)| has_xfs(disk)), "{first}, then {then}");
    }
}

#[test]
fn a_stranger_with_the_serial_of_a_slots_drive_keeps_its_data() {
    let (worker, _) = serving("");
    let (nvme, stranger) = formattable(&worker, 3, "S1");
    nvme.model("Another SSD");
    stranger.content(0, XFS);
    expect(worker.configure("--max-lvol 20"), 0, &["signature of XFS on nvme3n1"]);
    assert_eq!(worker.read(CONFIG)["nodes"][0]["ssd_pcis"], json!([FIRST, SECOND]));
}

#[test]
fn no_journal_is_cut_from_a_drive_that_was_ours_in_the_other_mode() {
    let (worker, drives) = serving("");
    for index in [1, 2] {
        let partition = drives[0].1.partition(index, u64::from(index) << 36, 1 << 35);
        partition.persistent_link(&format!("by-partuuid/p{index}"));
    }
    // Its node has no GPT, which would be a cause of its own.
    worker.host.remove("/dev/nvme1n1");
    let flags = "--max-lvol 10 --lblk --blk-serials S1-part-p1,S1-part-p2 --force --yes";
    expect(worker.configure(flags), 1, &["may hold volumes"]);
}

#[test]
fn another_owner_chooses_the_drives_as_for_the_first_time() {
    let (worker, drives) = serving("--owner a");
    drives[0].1.content(0, &[0; 4]);
    expect(worker.configure("--max-lvol 10 --owner a --sockets-to-use 3"), 1, &["set aside"]);
    let plan = ["wipe 0000:01:00.0 (S1)", "signature of XFS on nvme2n1"];
    expect(worker.configure("--max-lvol 10 --owner b --force --yes"), 0, &plan);
    assert_eq!(worker.read(CONFIG)["nodes"][0]["ssd_pcis"], json!([FIRST]));
    assert!(has_xfs(&drives[1].1));

    let wipe = "(S2) and format it to 4K; it has a signature of XFS";
    expect(worker.configure(&format!("{FORCE_BOTH} --owner b")), 0, &[wipe]);
    assert!(!has_xfs(&drives[1].1));
}

#[test]
fn another_owners_file_is_set_aside_after_a_no_or_bad_settings() {
    let (worker, _) = serving("--owner a");
    let files = worker.files();
    for flags in ["--owner a", "", "--owner b --dry-run", "--owner b --upgrade"] {
        expect(worker.configure(&format!("--max-lvol 99 {flags}")), 2, &["from 1 to 75"]);
    }
    let spdk = worker.start_spdk();
    expect(worker.configure("--max-lvol 99 --owner b"), 2, &["from 1 to 75"]);
    drop(spdk);
    formattable(&worker, 3, "S3");
    let answer_no = |worker: &Worker, owner| {
        let flags = format!("--max-lvol 20 --pci-allowed 03:00.0 --force --owner {owner}");
        assert_eq!(worker.configure_answering(&flags, "no\n"), Some(1));
    };
    answer_no(&worker, "a");
    assert_eq!(worker.files(), files);

    answer_no(&worker, "b");
    assert_eq!((worker.state(CONFIG).exists(), worker.set_aside().len()), (false, 1));
    worker.configure("--max-lvol 10 --owner a").success();
    expect(worker.configure("--max-lvol 99 --owner b"), 2, &["from 1 to 75", "set aside as"]);
    assert_eq!((worker.state(CONFIG).exists(), worker.set_aside().len()), (false, 2));
}

#[test]
fn adopting_a_drive_with_a_signature_warns() {
    let worker = Worker::bare();
    worker.drive(1);
    worker.drive(2).1.content(0, XFS);
    [CONFIG, TWIN].into_iter().for_each(|name| worker.write(name, fixture("simplyblock.json")));
    let warning = "may be wiped, although they have a signature of XFS on nvme2n1";
    expect(worker.configure("--max-lvol 10"), 0, &["Adopting", warning]);
}

#[test]
fn no_drive_is_wiped_unless_all_can_be_formatted() {
    let worker = Worker::bare();
    let (_, first) = formattable(&worker, 1, "S1");
    first.content(0, XFS);
    worker.drive(2);
    expect(worker.configure(FORCE_BOTH), 1, &["cannot format 0000:02:00.0"]);
    assert!(has_xfs(&first));
}
