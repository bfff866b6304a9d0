use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::host::drives::Reach;
use crate::host::slots::OwnerFile;
use crate::host::slots::persist_node_config;
use crate::host::slots::plan::plan;
use crate::host::slots::plan::tests::{drives, inputs, topology};
use crate::host::slots::stamp::RecordedDrive;

const FOLDER_VARIABLE: &str = "STORE_UNDER_TEST";
const WRITES_VARIABLE: &str = "STORE_WRITES";

/// A store with two slots on socket 0, and one drive in each.
fn filled() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = Store::new(folder.path());
    let inputs = inputs(&[0], 2, 10);
    let config =
        plan(&inputs, &topology(1, 16, false), &[], &drives(&[0, 0]), &Default::default()).unwrap();
    let drives =
        config.drives().map(|drive| (drive.to_owned(), RecordedDrive::default())).collect();
    let record = Some(ConfigStamp::new("0", &inputs, drives));
    store.lock().unwrap().write(&Stored { config, record }).unwrap();
    (folder, store)
}

fn text(store: &Store, name: &str) -> String {
    std::fs::read_to_string(store.folder.join(name)).unwrap()
}

fn put(store: &Store, name: &str, content: impl AsRef<[u8]>) {
    files::replace(&store.folder.join(name), content.as_ref(), 0o644).unwrap();
}

fn persist(store: &Store, body: Value) -> anyhow::Result<()> {
    let owners = OwnerFile::new(&store.folder, |_| Vec::new());
    persist_node_config(store, &owners, &Reach::Everything, serde_json::from_value(body).unwrap())
}

#[test]
fn absent_corrupt_and_edited_are_different_errors() {
    let (folder, store) = filled();
    let good = text(&store, CONFIG);
    assert!(matches!(Store::new(folder.path().join("no")).read(), Err(ReadError::Absent(_))));

    for (content, cause) in [
        ("", "it is empty"),
        (&good[..100], "EOF while parsing"),
        (&good.replace("\"sys_memory\"", "\"sys\""), "missing field `sys_memory`"),
    ] {
        put(&store, CONFIG, content);
        let error = store.read().unwrap_err();
        assert!(
            matches!(error, ReadError::Corrupt { .. }) && error.to_string().contains(cause),
            "{error}"
        );
    }

    let edited = good.replacen("\"max_lvol\": 10", "\"max_lvol\": 11", 1);
    put(&store, CONFIG, &edited);
    let differences = vec!["nodes[0].max_lvol was 10 and is 11".to_owned()];
    assert_eq!(store.read(), Err(ReadError::Edited { path: store.path(), differences }));
    assert!(persist(&store, json!({"max_lvol": 5})).unwrap_err().is::<ReadError>());
    assert_eq!((text(&store, CONFIG), text(&store, TWIN)), (edited, good));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let (_folder, store) = filled();
    let expected = store.read().unwrap();
    let saved = format!("\u{feff}{}", text(&store, CONFIG).replace('\n', "\r\n"));
    let wide = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
    for content in [saved.into_bytes(), wide] {
        put(&store, CONFIG, content);
        assert_eq!(store.read().unwrap(), expected);
    }
}

#[test]
fn an_edit_changes_one_slot_and_keeps_unknown_fields() {
    let (_folder, store) = filled();
    let mut file: Value = serde_json::from_str(&text(&store, CONFIG)).unwrap();
    file["later"] = json!({"a": [1.5, null]});
    file["nodes"][1]["later"] = json!("slot");
    file["nodes"][1]["distribution"]["later_core"] = json!([0]);
    [CONFIG, TWIN].into_iter().for_each(|name| put(&store, name, file.to_string()));

    // The new CPUs overlap the other slot's, as they may while slots are resized.
    let cpus = file["nodes"][0]["isolated"].clone();
    let body = json!({"numa_node": 0, "ssd_list": ["0000:09:00.0", "0000:02:00.0"], "max_lvol": 0,
        "isolated": cpus, "l_cores": "0@1", "cpu_mask": null, "core_to_index": {"1": 0}});
    persist(&store, body).unwrap();

    file["nodes"][1]["max_lvol"] = json!(0);
    file["nodes"][1]["isolated"] = cpus.clone();
    file["nodes"][1]["l-cores"] = json!("0@1");
    file["nodes"][1]["core_to_index"] = json!({"1": 0});
    file["isolated_cores"] = cpus;
    file["host_cpu_mask"] = json!("0x70E");
    assert_eq!(serde_json::from_str::<Value>(&text(&store, CONFIG)).unwrap(), file);
    assert_eq!(text(&store, TWIN), text(&store, CONFIG));
    assert_eq!(store.folder.join(TWIN).metadata().unwrap().permissions().mode() & 0o777, 0o444);
}

#[test]
fn a_bad_edit_is_refused_and_changes_nothing() {
    let (_folder, store) = filled();
    let before = store.peek().unwrap();
    for (body, cause) in [
        (json!({"numa_node": 1}), "no slot matches socket 1"),
        (json!({"lblk_serials": ["S1"]}), "no slot matches any socket and the drives [\"S1\"]"),
        (json!({"max_lvol": 76}), "from 0 to 75"),
        (json!({"isolated": []}), "isolated is empty"),
        (json!({"isolated": [u32::MAX]}), "no host has a CPU"),
    ] {
        let refusal = format!("{:#}", persist(&store, body).unwrap_err());
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(store.peek().unwrap(), before);
}

#[test]
fn finishing_an_interrupted_write_spares_a_later_hand_edit() {
    let (_folder, store) = filled();
    let with = |lvols: &str| text(&store, TWIN).replacen("\"max_lvol\": 10", lvols, 1);
    let (new, edited) = (with("\"max_lvol\": 20"), with("\"max_lvol\": 30"));
    let wanted = [CONFIG, TWIN].map(|name| (name, Some(new.clone())));
    let journal = Journal::new(&store.peek().unwrap().contents, wanted);
    put(&store, JOURNAL, serde_json::to_vec(&journal).unwrap());
    put(&store, CONFIG, &edited);

    assert!(store.read().unwrap_err().to_string().contains("max_lvol was 20 and is 30"));
    assert_eq!((text(&store, CONFIG), text(&store, TWIN)), (edited, new));
}

/// Counts up in both slots and in the record.
#[test]
#[ignore = "the process that two other tests start"]
fn writer() {
    let Some(folder) = std::env::var_os(FOLDER_VARIABLE) else { return };
    let store = Store::new(folder);
    println!("\nwriting");
    for _ in 0..std::env::var(WRITES_VARIABLE).unwrap().parse::<u32>().unwrap() {
        count_up(&store);
    }
}

fn count_up(store: &Store) {
    let locked = store.lock().unwrap();
    let mut stored = locked.snapshot.stored().unwrap();
    stored.config.slots.iter_mut().for_each(|slot| slot.max_size += 1);
    stored.record.as_mut().unwrap().owner = stored.config.slots[0].max_size.to_string();
    locked.write(&stored).unwrap();
}

fn start_writer(store: &Store, writes: u32) -> Child {
    Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "host::slots::store::tests::writer", "--ignored", "--nocapture"])
        .env(FOLDER_VARIABLE, &store.folder)
        .env(WRITES_VARIABLE, writes.to_string())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

/// The count, on which all three files must agree.
fn count(store: &Store) -> u64 {
    let Stored { config, record } = store.read().unwrap();
    let count = record.unwrap().owner.parse().unwrap();
    assert!(config.slots.iter().all(|slot| slot.max_size == count), "{count}: {config:?}");
    assert_eq!(text(store, CONFIG), text(store, TWIN));
    count
}

#[test]
fn two_hundred_kills_leave_the_old_or_the_new_config() {
    let (_folder, store) = filled();
    let started = Instant::now();
    count_up(&store);
    let one_write = started.elapsed().min(Duration::from_millis(50));

    let mut random = TestRunner::deterministic();
    let (mut kills, mut mixed, mut last) = (0, 0, 0);
    // Without a kill between the two files, the test would prove little.
    while kills < 200 || mixed == 0 {
        assert!(kills < 2000, "no kill fell between the two files");
        let mut writer = start_writer(&store, u32::MAX);
        let mut lines = BufReader::new(writer.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "writing"));
        std::thread::sleep(
            one_write.mul_f64((0.0..3.0f64).new_tree(&mut random).unwrap().current()),
        );
        writer.kill().unwrap();
        assert_eq!(writer.wait().unwrap().code(), None, "the writer failed by itself");

        kills += 1;
        mixed += usize::from(text(&store, CONFIG) != text(&store, TWIN));
        let now = count(&store);
        assert!(now >= last, "the count went back from {last} to {now}");
        last = now;
    }
    println!("{mixed} of {kills} kills fell between the two files, in {last} writes");
    count_up(&store);
    assert_eq!(store.folder.read_dir().unwrap().count(), NAMES.len(), "drafts are left");
}

#[test]
fn thirty_two_concurrent_writers_lose_no_update() {
    let (_folder, store) = filled();
    let gate = store.lock().unwrap();
    let mut writers = Vec::from_iter((0..32).map(|_| start_writer(&store, 5)));
    drop(gate);
    while writers.iter_mut().any(|writer| writer.try_wait().unwrap().is_none()) {
        store.read().expect("a reader never sees half a write");
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(writers.iter_mut().all(|writer| writer.wait().unwrap().success()));
    assert_eq!(count(&store), 32 * 5);
}
