use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use super::*;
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
fn a_restart_takes_added_drives_but_none_of_another_slot() {
    let on_cpu = |cpu, taking| Taking { cores: vec![(0, cpu)], ..taking };
    for (case, config, drives, cpu, is_admitted) in [
        ("as it was", "1=A 2=B 3=C", "1=A", 1, true),
        ("an added drive", "1=A 2=B 3=C", "8=NEW 1=A", 1, true),
        ("one that is gone or hidden", "1=A 2=B 3=C", "1= 8=", 1, true),
        ("one where another slot's was", "1=A 2=B 3=C", "1=A 3=NEW", 1, true),
        ("one that is everyone's namesake", "1=A 2=A 3=A", "1=A 8=A", 1, true),
        ("a move", "9=A 2=B 3=C", "1= 9=A", 1, true),
        ("a new add on its port", "1=A 2=B 3=C", "2=B", 2, true),
        ("a swap", "1=A 2=B 3=C", "1=B", 1, false),
        ("a swap that was followed", "2=A 1=B 3=C", "1=", 1, false),
        ("both addresses", "2=A 1=B 3=C", "1=B 2=A", 1, false),
        ("both, with other CPUs", "2=A 1=B 3=C", "1=B 2=A", 2, false),
        ("a slot with no known owner", "1=A 2=B 3=C", "1=A 3=C", 1, false),
    ] {
        let mut owners = Owners::of_config(stored(config));
        for (number, drive) in (0..2).zip(config.split(' ')) {
            owners.take(&on_cpu((1 + number).into(), start("blue", 4420 + number, drive)));
        }
        let verdict = owners.admit(&on_cpu(cpu, start("blue", 4420, drives)), &Reach::Everything);
        assert_eq!(verdict.is_ok(), is_admitted, "{case}: {verdict:?}");
    }

    // simplyblock's configure has dealt this node's drives to two slots since it was added.
    let (mut owners, both) = (Owners::of_config(stored("1=A 2=B")), start("blue", 4420, "1=A 2=B"));
    owners.admit(&both, &Reach::Everything).unwrap();
    owners.take(&both);
    owners.admit(&both, &Reach::Everything).unwrap();
}

#[test]
fn only_a_fresh_kill_by_the_owner_alone_announces_a_removal() {
    let minute = |number: u64| UNIX_EPOCH + Duration::from_secs(60 * number);
    let (own, stale, neighbour) = (("blue", 4420), ("red", 4420), ("green", 5420));
    for (case, kills, is_leaving) in [
        ("no kill", vec![], false),
        ("a removal", vec![(own, 59)], true),
        ("an old shutdown", vec![(own, 50)], false),
        ("a clock that went back", vec![(own, 61)], false),
        ("its other node", vec![(("blue", 4422), 59)], false),
        ("a stranger after it", vec![(own, 58), (stale, 59)], false),
        ("a stranger before it", vec![(stale, 58), (own, 59)], false),
        ("a stranger long ago", vec![(stale, 40), (own, 59)], true),
        ("a neighbour", vec![(own, 58), (neighbour, 59)], true),
    ] {
        let mut owners = Owners::of_config(stored("1=A 2=B"));
        owners.take(&start("green", 5420, "2=B"));
        owners.take(&start("blue", 4420, "1=A"));
        for ((cluster, port), time) in kills {
            if (cluster, port) == own {
                owners.take(&start("blue", 4420, "1=A"));
            }
            let caller = Caller { reach: &Reach::Everything, cluster: Some(cluster) };
            owners.note_kill(port, caller, minute(time));
        }
        assert_eq!(owners.holdings[0].kills.announce_removal(minute(60)), is_leaving, "{case}");
    }
}

#[test]
fn an_unreadable_record_is_a_doubt_unless_its_port_is_owned_and_undoes_no_release() {
    fn unreadable(port: Option<u16>) -> Vec<StoredStart> {
        vec![StoredStart::Unreadable { port, cause: "it is damaged".into() }]
    }
    let folder = tempfile::tempdir().unwrap();
    let file = OwnerFile::new(folder.path(), |_| unreadable(Some(4420)));
    fs::write(file.path(), FIXTURE).unwrap();
    file.update(|_| Ok(())).unwrap();
    assert_eq!(fs::read_to_string(file.path()).unwrap(), FIXTURE);
    for file in [
        OwnerFile::new(folder.path(), |_| unreadable(Some(4422))),
        OwnerFile::new(folder.path(), |_| unreadable(None)),
    ] {
        assert!(file.read().unwrap_err().to_string().contains("it is damaged"));
        assert!(file.update(|_| Ok(())).is_err());
        assert_eq!(file.read_known().unwrap().holdings.len(), 1);
    }
}

#[test]
fn version_1_is_read_and_a_bad_file_is_neither_absent_nor_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let file = OwnerFile::new(folder.path(), |_| Vec::new());
    assert_eq!(file.read().unwrap().holdings, []);
    fs::write(file.path(), FIXTURE).unwrap();
    let holdings = file.read().unwrap().holdings;
    assert_eq!(holdings[0].drives, [drive("1=S1"), drive("8=")]);
    let Holding { cpus, first_start, kills, pending_edits, .. } = &holdings[0];
    assert_eq!((&cpus[..], pending_edits[0].max_lvol), (&[2, 3][..], Some(30)));
    assert!(first_start.is_some() && kills.by_owner.is_some());
    file.update(|_| Ok(())).unwrap();
    assert_eq!(file.read().unwrap().holdings, holdings);

    let bad = [("", "corrupt"), (&FIXTURE[..90], "corrupt"), (r#"{"version": 1}"#, "corrupt")];
    for (text, cause) in bad.into_iter().chain([(r#"{"version": 2}"#, "it has version 2")]) {
        fs::write(file.path(), text).unwrap();
        assert!(file.update(|_| Ok(())).unwrap_err().to_string().contains(cause), "{text}");
        assert_eq!(fs::read_to_string(file.path()).unwrap(), text);
    }
}
