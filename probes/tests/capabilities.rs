//! Verdicts on hosts made of plain files.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use probes::Host;
use probes::capabilities::{Report, Verdict};
use probes::modules::{LoadFailures, State};

const RELEASE: &str = "proc/sys/kernel/osrelease";
const LOADED: &str = "proc/modules";
const BUILT_IN: &str = "lib/modules/6.12.0/modules.builtin";
const INSTALLED: &str = "lib/modules/6.12.0/modules.dep";
const MULTIPATH: &str = "sys/module/nvme_core/parameters/multipath";
const CONFIG: &str = "boot/config-6.12.0";
const FABRICS: &str = "dev/nvme-fabrics";
const NQN: &str = "etc/nvme/hostnqn";

/// In place of a file's text: a folder, which not even root can read as a file.
const UNREADABLE: &str = "<unreadable>";
const MISSING: &str = "<missing>";

type Files<'a> = &'a [(&'a str, &'a str)];

/// A readable host with no modules, but for `files`.
fn root_with(files: Files<'_>) -> tempfile::TempDir {
    let root = tempfile::tempdir().expect("create a folder");
    let bare = [
        (RELEASE, "6.12.0\n"),
        ("sys/kernel/uevent_seqnum", "1\n"),
        (LOADED, ""),
        (BUILT_IN, ""),
        (INSTALLED, ""),
    ];
    let kept = bare.iter().filter(|(path, _)| files.iter().all(|(other, _)| other != path));
    for (path, text) in kept.chain(files).filter(|(_, text)| *text != MISSING) {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().expect("a folder")).expect("create a folder");
        if *text == UNREADABLE { fs::create_dir(path) } else { fs::write(path, text) }
            .expect("create a file");
    }
    root
}

fn read(root: &tempfile::TempDir) -> Report {
    Report::read(&Host::new(root.path()), &LoadFailures::new())
}

#[track_caller]
fn check(name: &str, files: Files<'_>, capable: Option<bool>, evidence: &str) -> Verdict {
    let verdict = read(&root_with(files)).capabilities[name].clone();
    assert!(verdict.capable == capable && verdict.reason.contains(evidence), "{verdict:#?}");
    verdict
}

#[test]
fn a_module_is_in_one_of_its_states() {
    let state = |files, capable, evidence| check("nbd", files, capable, evidence).modules[0].state;
    assert_eq!(state(&[(LOADED, "nbd 1 0 - Live 0x0")], Some(true), "loaded"), State::Loaded);
    assert_eq!(state(&[("sys/module/nbd/initstate", "live")], Some(true), "nbd"), State::Loaded);
    assert_eq!(state(&[("sys/module/nbd/uevent", "")], Some(true), "nbd"), State::BuiltIn);
    assert_eq!(state(&[(BUILT_IN, "kernel/nbd.ko")], Some(true), "built in"), State::BuiltIn);
    assert_eq!(state(&[(INSTALLED, "nbd.ko.gz:")], Some(false), "loadable"), State::Loadable);
    assert_eq!(state(&[(LOADED, "nbd 1 1 - Loading 0x0")], None, "Loading"), State::Unknown);
    let namesakes = [(LOADED, "rnbd 1 1 nbd, Live 0x0"), (INSTALLED, "nbd/rnbd.ko: x/nbd.ko")];
    assert_eq!(state(&namesakes, Some(false), "absent"), State::Absent);
}

#[test]
fn a_built_in_transport_is_usable_and_needs_no_loading() {
    let files = [(BUILT_IN, "kernel/drivers/nvme/host/nvme-tcp.ko\n")];
    check("nvme-tcp", &files, Some(true), "nvme_tcp is built in");
    assert_eq!(read(&root_with(&files)).modules_to_load().count(), 0);
}

#[test]
fn a_host_that_names_no_kernel_may_have_only_one() {
    let (unnamed, built_in) = ((RELEASE, MISSING), (BUILT_IN, "kernel/nvme-tcp.ko"));
    check("nvme-tcp", &[unnamed, built_in, ("lib/modules/README", "")], Some(true), "built in");
    let second = ("lib/modules/6.13.0/modules.dep", "");
    check("nvme-tcp", &[unnamed, built_in, second], None, "several kernels");
    check("nvme-tcp", &[(RELEASE, "6.13.0"), built_in], None, "6.13.0 is missing");
}

#[test]
fn one_index_is_enough_to_call_a_module_absent() {
    for index in [BUILT_IN, INSTALLED] {
        check("vdo", &[(index, MISSING)], Some(false), "absent");
    }
}

#[test]
fn a_transport_needs_the_fabrics_module_too() {
    check("nvme-rdma", &[(LOADED, "nvme_rdma 1")], Some(false), "nvme_fabrics is absent");
    check("nvme-rdma", &[(LOADED, "nvme_rdma 1\nnvme_fabrics 1")], Some(true), "nvme_rdma is");
    check("nvme-tcp", &[(LOADED, "nvme_rdma 1\nnvme_fabrics 1")], Some(false), "nvme_tcp is");
}

#[test]
fn either_vdo_module_will_do_and_is_named() {
    check("vdo", &[(LOADED, "kvdo 1 0 - Live 0x0 (O)")], Some(true), "kvdo is loaded");
    check("vdo", &[(LOADED, "dm_vdo 1 0 - Live 0x0")], Some(true), "dm_vdo is loaded");
    check("vdo", &[("lib/modules/6.13.0/modules.builtin", "dm-vdo.ko")], Some(false), "absent");
}

#[test]
fn what_cannot_be_read_is_unknown_unless_another_file_has_the_answer() {
    for path in [LOADED, BUILT_IN, INSTALLED, RELEASE] {
        check("vdo", &[(path, UNREADABLE)], None, path);
        check("vdo", &[(path, UNREADABLE), ("sys/module/kvdo/initstate", "live")], Some(true), "");
    }
    check("vdo", &[(BUILT_IN, MISSING), (INSTALLED, MISSING)], None, "/lib/modules/6.12.0");
    let empty = read(&tempfile::tempdir().unwrap());
    assert!(empty.capabilities.values().all(|it| it.capable.is_none()), "{empty:#?}");
}

#[test]
fn multipath_follows_its_switch_or_is_on_where_there_is_only_a_policy() {
    let policy = ("sys/module/nvme_core/parameters/iopolicy", "numa");
    let timeout = ("sys/module/nvme_core/parameters/io_timeout", "30");
    check("nvme-multipath", &[policy], Some(true), "iopolicy");
    check("nvme-multipath", &[timeout], Some(false), "neither");
    check("nvme-multipath", &[policy, (MULTIPATH, "N\n")], Some(false), "is N");
    check("nvme-multipath", &[(MULTIPATH, "Y\n")], Some(true), "is Y");
    check("nvme-multipath", &[policy, (MULTIPATH, UNREADABLE)], None, MULTIPATH);
    check("nvme-multipath", &[(INSTALLED, "nvme-core.ko:")], Some(false), "loadable");
}

#[test]
fn authentication_follows_the_configuration_first() {
    let listed = (FABRICS, "instance=-1,cntlid=-1,dhchap_secret=%s\n");
    let target_only = "# CONFIG_NVME_HOST_AUTH is not set\nCONFIG_NVME_AUTH=y\n";
    check("nvme-auth", &[(CONFIG, "CONFIG_NVME_HOST_AUTH=y\n")], Some(true), CONFIG);
    check("nvme-auth", &[(CONFIG, "CONFIG_NVME_AUTH=y\n")], Some(true), CONFIG);
    check("nvme-auth", &[(CONFIG, target_only), listed], Some(false), "not set");
    check("nvme-auth", &[(LOADED, "nvme_auth 1")], None, "missing");
    check("nvme-auth", &[("proc/config.gz", "not gzip")], None, "config.gz");

    check("nvme-auth", &[listed], Some(true), FABRICS);
    check("nvme-auth", &[(FABRICS, "instance=-1,cntlid=-1\n")], Some(false), FABRICS);
    let without_code = ("proc/kallsyms", "0 t nvme_init_ctrl\t[nvme_core]\n");
    check("nvme-auth", &[listed, without_code], Some(false), "kallsyms");
    let with_code = ("proc/kallsyms", "0 t nvme_init_ctrl\n0 t nvme_auth_init_ctrl\n");
    check("nvme-auth", &[listed, with_code], Some(true), FABRICS);

    let root = root_with(&[]);
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(b"CONFIG_NVME_HOST_AUTH=y\n").unwrap();
    fs::write(root.path().join("proc/config.gz"), packed.finish().unwrap()).unwrap();
    assert_eq!(read(&root).capabilities["nvme-auth"].capable, Some(true));
}

#[test]
fn the_iommu_and_hugepages_come_from_sysfs() {
    check("iommu", &[], Some(false), "no group");
    check("iommu", &[("sys/kernel/iommu_groups/0/type", "DMA")], Some(true), "has groups");
    check("iommu", &[("sys/kernel/iommu_groups/0/name", "vfio-noiommu")], Some(false), "no group");
    check("hugepages", &[], Some(false), "no page size");
    let pool = ("sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "512\n");
    check("hugepages", &[pool], Some(true), "2048kB (512 reserved)");
}

#[test]
fn the_host_nqn_is_the_hosts_own_or_none() {
    let nqn = "nqn.2014-08.org.nvmexpress:uuid:5c1f2d3e-0000-4000-8000-000000000001";
    for (text, value, has) in [
        (&*format!("# cloned\n{nqn}\r\n"), Some(nqn), Some(true)),
        (MISSING, None, Some(false)),
        ("worker-1", None, Some(false)),
        (UNREADABLE, None, None),
    ] {
        let report = read(&root_with(&[(NQN, text), ("etc/hostname", "w1")]));
        assert_eq!((report.host_nqn.as_deref(), report.has_host_nqn.capable), (value, has));
    }
    assert_eq!(read(&root_with(&[])).has_host_nqn.capable, None, "a host with no /etc");
}
