use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::host::slots::config::Roles;
use crate::host::slots::cpus::{self, ranges};
use crate::host::slots::stamp::Filters;
use crate::host::slots::{hugepage_need, recalculate_cores_distribution};

pub fn inputs(sockets: &[Socket], nodes_per_socket: usize, max_lvol: u64) -> Inputs {
    let (sockets_to_use, filters) = (sockets.to_vec(), Filters::default());
    Inputs {
        max_lvol,
        max_size: 0,
        sockets_to_use,
        nodes_per_socket,
        cores_percentage: None,
        tenants: Vec::new(),
        filters,
    }
}

/// Numbered as Linux does on x86: the first threads of all sockets, then the second ones.
pub fn topology(sockets: u32, cpus: u32, smt: bool) -> Topology {
    let run = cpus / sockets / if smt { 2 } else { 1 };
    let of = |socket| (socket, (0..cpus).filter(|cpu| cpu / run % sockets == socket).collect());
    Topology { sockets: (0..sockets).map(of).collect(), smt, ..Topology::default() }
}

/// A drive for each of `sockets`, where -1 is unknown.
pub fn drives(sockets: &[i32]) -> Vec<Near<DriveEntry>> {
    let drive = |(number, socket): (usize, &i32)| {
        (DriveEntry::Pci(format!("0000:{:02x}:00.0", number + 1)), Socket::try_from(*socket).ok())
    };
    sockets.iter().enumerate().map(drive).collect()
}

/// As `app / jm / jc / alceml / distrib / poller`, with rising runs as ranges.
fn roles_text(roles: &Roles) -> String {
    let text = |indexes: &Vec<usize>| {
        let runs = indexes.chunk_by(|low, high| low + 1 == *high);
        Vec::from_iter(runs.map(|run| ranges(&Vec::from_iter(run.iter().map(|at| *at as u32)))))
            .join(",")
    };
    [
        &roles.app_thread_core,
        &roles.jm_cpu_core,
        &roles.jc_singleton_core,
        &roles.alceml_cpu_cores,
        &roles.distrib_cpu_cores,
        &roles.poller_cpu_cores,
    ]
    .map(text)
    .join(" / ")
}

#[test]
fn layouts_roles_and_memory_are_those_of_simplyblocks_tool() {
    // Sockets, CPUs, SMT, slots per socket, the drives' sockets, and max_lvol.
    let hosts = [
        (1, 6, false, 1, &[0][..], 10),
        (1, 8, false, 1, &[0, 0], 10),
        (1, 8, true, 1, &[0, 0], 75),
        (1, 16, true, 1, &[0, 0], 20),
        (1, 32, false, 1, &[0; 4], 75),
        (1, 32, true, 2, &[0; 3], 40),
        (2, 48, true, 1, &[0, 1, -1], 75),
        (1, 64, false, 1, &[0; 8], 75),
    ];
    let (mut rows, mut pages) = (Vec::new(), Vec::new());
    for (sockets, cpus, smt, per_socket, near, max_lvol) in hosts {
        let inputs = inputs(&Vec::from_iter(0..sockets), per_socket, max_lvol);
        let config =
            plan(&inputs, &topology(sockets, cpus, smt), &[], &drives(near), &Default::default())
                .unwrap();
        pages.extend(hugepage_need(&config).into_values());
        rows.extend(config.slots.iter().map(|slot| {
            format!(
                "{} | {} | {} {} {} {} {}",
                ranges(&slot.isolated),
                roles_text(&slot.distribution),
                slot.number_of_alcemls,
                slot.number_of_distribs,
                slot.small_pool_count,
                slot.large_pool_count,
                slot.huge_page_memory
            )
        }));
    }
    let expected = [
        "1,3-5 | 0 / 1 / 0 / 1 / 3 / 2 | 1 2 120480 3839 5107862732",
        "1-2,4-7 | 0 / 1 / 2 / 3 / 4 / 5 | 2 2 120480 3866 5120144179",
        "1-3,5-7 | 0 / 3 / 1 / 4 / 2 / 5 | 2 2 253600 3866 7819178803",
        "1-5,7,9-15 | 0 / 6 / 1 / 7,2 / 3,9,4,10 / 5,12,8,11 | 2 4 140960 4052 5591557734",
        "1,3-10,12,14-21,23-31 | 0 / 1 / 2 / 15-19 / 3-14 / 20-26 | 4 12 253600 4611 8014672691",
        "1-6,14-15,17-20,29 | 0 / 8 / 1 / 9,2 / 3,11,4-5 / 6-7,10,12 | 2 4 181920 4052 6422029926",
        "7-10,12-13,21,23-26,28,30 | 0 / 7 / 1 / 8,2 / 3,10,4,11 / 5-6,9,12 | 1 4 181920 4025 6418137088",
        "1-7,9-11,25-31,33-35 | 0 / 10 / 1 / 11,2 / 3,13,4,14,5,15,6 / 7,17,8,18,9,19,12,16 | 2 7 253600 4317 7942923878",
        "13-19,21-23,37-43,45-47 | 0 / 10 / 1 / 11,2 / 3,13,4,14,5,15,6 / 7,17,8,18,9,19,12,16 | 1 7 253600 4290 7939031040",
        "1,3,5,7-21,23,25,27-43,45,47,49-63 | 0 / 1 / 2 / 27-35 / 3-26 / 36-53 | 8 12 253600 5007 8185013862",
    ];
    assert_eq!(rows, expected);
    assert_eq!(pages, [3053, 3060, 4409, 3295, 4507, 7420, 4471, 4469, 4592]);
}

#[test]
fn recalculated_roles_are_positions_in_the_list_as_given() {
    let host = topology(1, 16, true);
    let roles = |cores: &[u32]| recalculate_cores_distribution(&host, cores, 3);
    let sorted = roles(&[2, 3, 4, 5, 10, 11, 12, 13]).unwrap();
    assert_eq!(roles_text(&sorted), "0 / 4 / 1 / 5 / 2,6 / 3,7");
    assert_eq!((sorted.lvol_poller_core, sorted.compression_core), (Some(vec![3, 7]), None));
    let paired = roles(&[2, 10, 3, 11, 4, 12, 5, 13]).unwrap();
    assert_eq!(roles_text(&paired), "0 / 1 / 2 / 3 / 4-5 / 6-7");
    assert_eq!(roles_text(&roles(&[7, 3]).unwrap()), "1 / 1 / 1 / 1,0 / 0 / ");
    assert!(roles(&[]).is_err() && roles(&[1, 2, 1]).is_err());
}

#[test]
fn a_config_that_spdk_could_not_start_from_is_not_applicable() {
    let host = topology(1, 32, false);
    let good =
        plan(&inputs(&[0], 2, 10), &host, &[], &drives(&[0, 0]), &Default::default()).unwrap();
    let refusal = |spoil: fn(&mut [Slot])| {
        let mut config = good.clone();
        spoil(&mut config.slots);
        format!("{:#}", check_applicable(&config, &host.cpus()).unwrap_err())
    };
    assert_eq!(refusal(|it| it[1] = it[0].clone()), "CPU 1 is in slots 0 and 1");
    assert_eq!(
        refusal(|it| it[1].ssd_pcis = it[0].ssd_pcis.clone()),
        "drive 0000:01:00.0 is in slots 0 and 1"
    );
    assert_eq!(
        refusal(|it| it[0].cpu_mask = "0x2".into()),
        "slot 0: CPU 3 is in isolated, but not in cpu_mask"
    );
    assert_eq!(
        refusal(|it| it[0].l_cores = "0@1".into()),
        "slot 0: CPU 3 is in isolated, but not in l-cores"
    );
    assert_eq!(refusal(|it| it[0].l_cores += ",13@1"), "slot 0: l-cores lists a CPU twice");
    assert_eq!(refusal(|it| it[0].l_cores += ",9"), "slot 0: \"9\" in l-cores is not INDEX@CPU");
    assert_eq!(
        refusal(|it| it[1].distribution.jm_cpu_core = vec![13]),
        "slot 1: jm_cpu_core has index 13, which is not in l-cores"
    );
    assert!(refusal(|it| it[0].ssd_pcis[0] += "0").contains("is not a PCI address"));
    assert!(refusal(|it| it[0].ssd_pcis.clear()).contains("exactly one of"));
    assert!(check_applicable(&good, &[0, 1, 2]).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(4420),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_cpu_or_drive_is_ever_in_two_slots(
        cores in 3..48u32,
        smt: bool,
        used in prop::sample::subsequence(vec![0, 1, 2, 3], 1..=4).prop_shuffle(),
        per_socket in 1..=2usize,
        extra_drives in prop::collection::vec(-1..4, 0..24),
        max_lvol in 1..=75u64,
    ) {
        let host = topology(4, 8 * cores, smt);
        let near = [vec![0, 0, 1, 1, 2, 2, 3, 3], extra_drives].concat();
        let (inputs, offered) = (inputs(&used, per_socket, max_lvol), drives(&near));
        let config = plan(&inputs, &host, &[], &offered, &Default::default()).unwrap();

        prop_assert!(config.slots.iter().map(|slot| slot.socket).eq(inputs.slot_sockets()));
        let mut taken = BTreeSet::new();
        for slot in &config.slots {
            prop_assert!(slot.isolated.iter().all(|cpu| taken.insert(*cpu)));
            prop_assert!(slot.isolated.iter().all(|cpu| host.sockets[&slot.socket].contains(cpu)));
            prop_assert_eq!(&cpus::parse_mask(&slot.cpu_mask).unwrap(), &slot.isolated);
            let with_a_role = BTreeSet::from_iter(slot.distribution.indexes().map(|(_, at)| at));
            prop_assert_eq!(with_a_role, BTreeSet::from_iter(0..slot.isolated.len()));
        }
        for cpus in host.sockets.values() {
            prop_assert!(cpus.iter().filter(|cpu| !taken.contains(cpu)).count() >= 2);
        }
        for (entry, near) in &offered {
            let lists = |slot: &&Slot| slot.drives().any(|it| DriveEntry::Pci(it.into()) == *entry);
            let holders = Vec::from_iter(config.slots.iter().filter(lists));
            prop_assert_eq!(holders.len(), usize::from(near.is_none_or(|it| used.contains(&it))));
            prop_assert!(holders.iter().all(|slot| near.is_none_or(|it| it == slot.socket)));
        }
    }
}
