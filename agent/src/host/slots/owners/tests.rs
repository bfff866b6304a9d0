use std::fs;

use super::*;
use crate::host::drives::Reach;
use crate::host::slots::config::{Config, Slot};
use crate::host::slots::stamp::{ConfigStamp, Inputs, RecordedDrive};

const FIXTURE: &str = include_str!("../../../../../tests/fixtures/slots/owners-v1.json");

/// `1=A` is serial A on bus 1, and `1=` hides its serial.
fn drive(text: &str) -> KnownDrive {
    let (bus, serial) = text.split_once('=').unwrap();
    let serial = Some(serial.to_owned()).filter(|it| !it.is_empty());
    KnownDrive::new(format!("0000:0{bus}:00.0"), serial)
}

/// With a slot for each drive.
fn stored(drives: &str) -> Option<Stored> {
    let drives = Vec::from_iter(drives.split(' ').map(drive));
    let slot = |it: &KnownDrive| Slot { ssd_pcis: vec![it.id.clone()], ..Slot::default() };
    let config = Config::new(drives.iter().map(slot).collect());
    let recorded =
        |it: KnownDrive| (it.id, RecordedDrive { serial: it.serial, ..Default::default() });
    let drives = drives.into_iter().map(recorded).collect();
    Some(Stored { record: Some(ConfigStamp::new("", &Inputs::of(&config)?, drives)), config })
}

fn start(cluster: &str, rpc_port: u16, drives: &str) -> Taking {
    let drives = drives.split(' ').map(drive).collect();
    Taking { cluster: cluster.into(), rpc_port, drives, ..Taking::default() }
}

#[test]
fn ownership_follows_the_drives_into_a_new_plan() {
    for (case, before, after, owned) in [
        ("unchanged", "1=A 2=B", "1=A 2=B", [true, false]),
        ("swapped", "1=A 2=B", "1=B 2=A", [false, true]),
        ("replaced", "1=A 2=B", "1=X 2=B", [true, false]),
        ("namesakes", "1=A 2=A", "1=A 2=A", [true, false]),
        ("no serials", "1= 2=", "2= 1=", [false, true]),
    ] {
        let mut owners = Owners::of_config(stored(before));
        owners.take(&start("blue", 4420, "1="));
        owners.stored = stored(after);
        assert_eq!([0, 1].map(|slot| owners.of_slot(slot).is_some()), owned, "{case}");
    }
}

#[test]
fn an_added_drive_stays_owned_through_a_start_without_it() {
    let mut owners = Owners::of_config(stored("1=A 2=B"));
    owners.take(&start("blue", 4420, "1=A 8=NEW"));
    owners.take(&start("blue", 4420, "1=A"));
    let admit = |drives| owners.admit(&start("green", 5420, drives), &Reach::Everything);
    admit("2=B").unwrap();
    admit("2=B 8=OTHER").unwrap();
    for drives in ["2=B 8=NEW", "2=B 9=NEW", "2=B 8=", "3=A"] {
        assert!(admit(drives).is_err(), "{drives}");
    }
    assert_eq!(owners.holdings.len(), 1);
}

#[test]
fn version_1_is_read_and_a_bad_file_is_neither_absent_nor_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let file = OwnerFile::new(folder.path(), |_| Vec::new());
    assert_eq!(file.read().unwrap().holdings, []);
    fs::write(file.path(), FIXTURE).unwrap();
    let holdings = file.read().unwrap().holdings;
    assert_eq!(holdings[0].drives, [drive("1=S1"), drive("8=")]);
    assert_eq!(
        (holdings[0].may_be_leaving, holdings[0].pending_edits[0].max_lvol),
        (true, Some(30))
    );
    file.update(|_| Ok(())).unwrap();
    assert_eq!(file.read().unwrap().holdings, holdings);

    let bad = [("", "corrupt"), (&FIXTURE[..90], "corrupt"), (r#"{"version": 1}"#, "corrupt")];
    for (text, cause) in bad.into_iter().chain([(r#"{"version": 2}"#, "it has version 2")]) {
        fs::write(file.path(), text).unwrap();
        assert!(file.update(|_| Ok(())).unwrap_err().to_string().contains(cause), "{text}");
        assert_eq!(fs::read_to_string(file.path()).unwrap(), text);
    }
}
