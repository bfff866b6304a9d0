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
