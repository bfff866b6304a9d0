//! Reserving hugepages, with a plain file as the kernel's knob.

use std::fs;

use spdk_agent_tests::fake_host::FakeHost;

use crate::rig::Rig;

fn reserve(rig: &Rig, pages: u64) -> String {
    rig.devices(&format!("reserve-hugepages --node 1 --pages {pages}")).success();
    rig.read(FakeHost::hugepage_knob(1))
}

#[test]
fn ours_come_on_top_of_other_programs_pages_and_only_ours_are_given_back() {
    let rig = Rig::new();
    rig.cpus(2, 4, 1).hugepages(1, 300, 300);
    assert_eq!(reserve(&rig, 2500), "3072");
    rig.hugepages(1, 3072, 3072);
    let before = rig.snapshot();
    assert_eq!(reserve(&rig, 2500), "3072");
    assert!(before == rig.snapshot());

    rig.hugepages(1, 4072, 3072);
    assert_eq!(reserve(&rig, 0), "1536");
    let noted = |name| fs::read_to_string(rig.sandbox.path("run").join(name)).unwrap();
    assert_eq!([noted("hugepages_baseline_node1"), noted("hugepages_sb_node1")], ["1300", "1536"]);
    assert_eq!(rig.read(FakeHost::hugepage_knob(0)), "0");
}

#[test]
fn a_pool_never_shrinks_below_the_pages_in_use() {
    let rig = Rig::new();
    rig.cpus(2, 4, 1);
    reserve(&rig, 2800);
    rig.hugepages(1, 3072, 1072);
    assert_eq!(reserve(&rig, 0), "2000");
}

#[test]
fn what_cannot_be_reserved_is_an_error() {
    let rig = Rig::new();
    rig.cpus(1, 4, 1).memory(1 << 30);
    rig.assert_refused("reserve-hugepages --pages 0", "shortfall of 108 hugepages: 620 wanted");
    rig.assert_refused("reserve-hugepages --pages 0 --node 1", "there is no NUMA node 1");
    rig.assert_refused("reserve-hugepages", "run `spdk-agent configure`");
    rig.sandbox.write("run/hugepages_baseline_node0", "many");
    rig.assert_refused("reserve-hugepages --pages 0", "hugepages_baseline_node0 holds no count");
}

#[test]
fn a_node_is_judged_by_its_own_memory() {
    let rig = Rig::new();
    rig.cpus(2, 4, 1).memory(256 << 30).node_memory(0, 128 << 30, 120 << 30).node_memory(1, 0, 0);
    rig.assert_refused("reserve-hugepages --node 0 --pages 81920", "61440 would fit that node's");
    rig.assert_refused("reserve-hugepages --node 1 --pages 1", "NUMA node 1 has no memory");

    // The kernel drops its cache to make room.
    rig.node_memory(1, 128 << 30, 1 << 30);
    rig.append("/sys/devices/system/node/node1/meminfo", "Node 1 Inactive(file): 9000000 kB");
    assert_eq!(reserve(&rig, 2500), "3072");
}

#[test]
fn pages_that_spdk_could_not_map_are_warned_of() {
    let rig = Rig::new();
    let mount = "40 1 0:30 / /dev/hugepages rw - hugetlbfs none rw,pagesize=1024M";
    rig.cpus(1, 4, 1).append("/proc/1/mountinfo", mount);
    let finished = rig.devices("reserve-hugepages --pages 1");
    assert!(finished.stderr.contains("/dev/hugepages has pagesize=1024M"), "{finished:?}");
    assert_eq!(rig.read(FakeHost::hugepage_knob(0)), "620");
}
