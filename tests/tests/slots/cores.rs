//! Hosts whose cores are not all alike.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::worker::{CONFIG, Worker, expect};

fn cpus_of(config: &Value) -> Vec<BTreeSet<u32>> {
    let slots = config["nodes"].as_array().expect("a list of slots").iter();
    slots.map(|slot| serde_json::from_value(slot["isolated"].clone()).expect("CPUs")).collect()
}

fn worker() -> Worker {
    let worker = Worker::bare();
    (1..=2).for_each(|number| _ = worker.drive(number));
    worker
}

#[test]
fn a_core_with_an_offline_thread_is_left_out_and_no_core_is_split() {
    let worker = worker();
    for offline in [&[31][..], &[5], &[20, 25]] {
        worker.host.cpus(1, 16, 2).offline(32, offline);
        for slots in [1, 2] {
            let shares = cpus_of(&worker.plan(&format!("--nodes-per-socket {slots}")));
            for cpus in &shares {
                assert!(
                    cpus.iter().all(|cpu| cpus.contains(&(cpu ^ 16))),
                    "{offline:?} {shares:?}"
                );
                assert!(offline.iter().all(|cpu| !cpus.contains(cpu)), "{offline:?} {shares:?}");
            }
            assert_eq!(shares.iter().flatten().count(), 26 - 2 * offline.len());
        }
    }
    expect(worker.configure("--max-lvol 10"), 0, &["no slot gets CPU 4,9"]);
}

#[test]
fn a_hybrid_cpus_small_cores_are_used() {
    let worker = worker();
    worker.host.cpus(1, 16, 1);
    for cpu in 0..8 {
        let list = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        worker.host.write(list, format!("{}-{}", cpu & !1, cpu | 1));
    }
    let two = cpus_of(&worker.plan("--nodes-per-socket 2"));
    assert_eq!(json!(two), json!([[4, 5, 8, 10, 12, 14], [6, 7, 9, 11, 13, 15]]));
    worker.host.offline(16, &[7]);
    assert_eq!(json!(cpus_of(&worker.plan(""))), json!([[4, 5, 8, 9, 10, 11, 12, 13, 14, 15]]));
}

#[test]
fn a_thread_that_goes_offline_changes_only_its_own_slot() {
    let worker = worker();
    worker.host.cpus(1, 16, 2);
    let before = worker.configure("--max-lvol 10 --nodes-per-socket 2 --json").json();
    worker.host.offline(32, &[17]);
    worker.configure("--replan").success();
    let after = worker.read(CONFIG);
    assert_eq!(after["nodes"][1], before["nodes"][1]);
    assert_eq!(&cpus_of(&before)[0] - &cpus_of(&after)[0], BTreeSet::from([1, 17]));
}
