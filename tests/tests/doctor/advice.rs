//! Breaks a worker, does as the doctor says, and sees it pass.

use std::fs;

use serde_json::{Value, json};
use spdk_agent_tests::{Launch, Spdk, agent_binary, run};

use crate::patient::{POOL, Patient};

const CONFIG: &str = "state/sn_config_file";
const GIB: u64 = 1 << 30;

impl Patient {
    /// With a second drive, configured with `flags`.
    fn with_two_drives(flags: &str) -> Self {
        let patient = Self::new();
        patient.plug(0x42, "S1");
        patient.configure(&format!("--max-lvol 11 {flags}"));
        patient
    }

    fn plug(&self, bus: u8, serial: &str) {
        let name = format!("nvme{bus}");
        let drive = self.host.nvme(&format!("0000:{bus:x}:00.0"), &name, serial);
        drive.namespace(&format!("{name}n1"), GIB);
    }

    /// Returns its warnings.
    #[track_caller]
    fn configure(&self, flags: &str) -> String {
        let finished = run(self.command("configure").args(flags.split_whitespace()));
        assert_eq!(finished.code, Some(0), "{finished:?}");
        finished.stderr
    }

    fn edit(&self, field: &str, value: Value) {
        let text = fs::read(self.sandbox.path(CONFIG)).unwrap();
        let mut config: Value = serde_json::from_slice(&text).unwrap();
        config["nodes"][0][field] = value;
        self.sandbox.write(CONFIG, config.to_string());
    }

    /// The fix for `symptom`, which must have `words`.
    #[track_caller]
    fn advice(&self, symptom: &str, words: &str) -> String {
        let fix = self.examine(&[]).fix_of(symptom).to_owned();
        assert!(fix.contains(words), "{fix}");
        fix
    }

    /// Pastes the command in `fix` into a shell.
    #[track_caller]
    fn paste(&self, fix: &str) {
        let line = fix.split('`').nth(1).expect(fix);
        let line = line.replacen("spdk-agent ", &format!("{} ", agent_binary().display()), 1);
        run(self.sandbox.command("sh").args(["-c", &line])).success();
    }

    #[track_caller]
    fn follow(&self, symptom: &str) {
        self.paste(&self.advice(symptom, "`"));
        self.assert_well();
    }

    /// No agent runs here, which is all that may be amiss.
    #[track_caller]
    fn assert_well(&self) {
        let report = self.examine(&[]);
        assert!(report.not_ok().iter().all(|it| it["check"] == "ports"), "{:#?}", report.not_ok());
        assert!(self.sandbox.path(CONFIG).exists());
    }

    /// Both `configure` and `doctor` must name `symptom`.
    #[track_caller]
    fn foreseen(&self, symptom: &str, words: &str) -> String {
        let warnings = self.configure("--replan");
        assert!(warnings.contains(symptom), "{warnings}");
        self.advice(symptom, words)
    }
}

#[test]
fn a_missing_replaced_or_moved_drive() {
    let named = ["--pci-allowed 41:00.0,42:00.0 --owner blue", "--nvme-devices nvme0n1,nvme66n1"];
    for flags in named.into_iter().chain(["", "--lblk"]) {
        let is_lblk = flags == "--lblk";
        for (newcomer, symptom, serials) in [
            (None, "is missing", &["S1"][..]),
            (Some((0x41, "S9")), if is_lblk { "is missing" } else { "replaced" }, &["S1", "S9"]),
            (Some((0x50, "S0")), "is now at 0000:50:00.0", &["S0", "S1"]),
        ] {
            if is_lblk && symptom != "is missing" {
                continue;
            }
            let patient = Patient::with_two_drives(flags);
            patient.drive.unplug();
            newcomer.inspect(|(bus, serial)| patient.plug(*bus, serial));
            let fix = patient.advice(symptom, "`spdk-agent slots ");
            assert!(!(symptom.contains("now at") && fix.contains("remove")), "{fix}");
            if is_lblk && newcomer.is_none() {
                assert!(fix.contains("plug in another"), "{fix}");
                continue;
            }
            patient.paste(&fix.replace("NEW", "S9"));
            patient.assert_well();
            let report = run(patient.command("slots").arg("--json")).json();
            let drives = report["drives"].as_array().unwrap().iter();
            let mut found = Vec::from_iter(drives.map(|it| it["serial"].as_str().unwrap()));
            found.sort();
            assert_eq!(found, serials, "{flags}");
        }
    }
}

#[test]
fn a_slots_last_drive_and_a_config_without_a_record() {
    let patient = Patient::new();
    patient.drive.unplug();
    let fix = patient.advice("is missing", "plug in another on socket 0");
    patient.plug(0x42, "S1");
    patient.paste(&fix.replace("NEW", "S1"));
    patient.assert_well();

    let patient = Patient::with_two_drives("");
    fs::remove_file(patient.sandbox.path("state/sn_config_record")).unwrap();
    patient.drive.unplug();
    patient.follow("is missing");
}

#[test]
fn a_drive_that_is_dead_unfit_doubled_or_used_by_the_host() {
    let patient = Patient::with_two_drives("");
    for (file, bad, good, symptom) in [
        ("/sys/class/nvme/nvme0/state", "dead", "live", "is dead"),
        ("/sys/block/nvme0n1/ro", "1", "0", "read-only"),
    ] {
        patient.host.write(file, bad);
        patient.follow(symptom);
        patient.host.write(file, good);
        run(patient.command("slots").args(["add-drive", "0", "S0"])).success();
    }
    let mounts = patient.host.read("/proc/1/mountinfo");
    patient.host.append("/proc/1/mountinfo", "30 1 259:0 / /data rw - ext4 /dev/nvme0n1 rw");
    patient.advice("in use by the host", "unmount");
    patient.host.write("/proc/1/mountinfo", mounts);
    for port in ["nvme0", "nvme66"] {
        patient.host.write(format!("/sys/class/nvme/{port}/subsysnqn"), "nqn.2020-01.example:one");
    }
    patient.follow("two ports");

    let patient = Patient::with_two_drives("--lblk");
    patient.host.disk("sda", "S0", GIB);
    patient.advice("the same serial", "detach");
    patient.host.remove("/sys/block/sda").remove("/sys/class/block/sda");
    patient.assert_well();
}

#[test]
fn damaged_and_edited_files() {
    let patient = Patient::new();
    for names in [&["file"][..], &["file_read_only"], &["file", "file_read_only"], &["journal"]] {
        names.iter().for_each(|it| _ = patient.sandbox.write(format!("state/sn_config_{it}"), "{"));
        patient.follow("is corrupt");
    }
    patient.edit("cpu_mask", json!("0xf2"));
    patient.follow("edited by hand");
    for folder in ["run", "state/instances"] {
        fs::create_dir_all(patient.sandbox.path(folder)).unwrap();
    }
    patient.sandbox.write("run/hugepages_baseline_node0", "many");
    patient.follow("holds no count");
    patient.sandbox.write("state/instances/4420.json", r#"{"version": 1, "laun"#);
    patient.follow("state/instances/4420.json");

    let file = patient.sandbox.write("my agent.toml", "rpc_password = 'SECRET'");
    run(patient.sandbox.command("chmod").arg("644").arg(&file)).success();
    let examine = || patient.examine(&["--config", "my agent.toml"]);
    patient.paste(examine().fix_of("can read the password"));
    assert!(!format!("{:?}", examine()).contains("can read the password"));
}

#[test]
fn cpus_and_interfaces_that_have_gone() {
    let patient = Patient::new();
    patient.host.offline(8, &[7]);
    patient.follow("CPUs 1-2,4-7 are asked for");

    patient.host.write("/sys/fs/cgroup/kubepods.slice/cpuset.cpus.effective", "2-6");
    let fix = patient.advice("only 2-6 are available", "edit cpu_mask");
    patient.edit("cpu_mask", json!("0x74"));
    patient.paste(&fix);
    patient.assert_well();

    patient.host.interface("eth1", 0);
    patient.configure("--replan");
    patient.host.remove("/sys/class/net/eth1");
    patient.follow("eth1");

    let patient = Patient::new();
    patient.plug(0x42, "S1");
    patient.host.cpus(1, 80, 1).hugepages(0, 9000, 9000);
    fs::remove_dir_all(patient.sandbox.path("state")).unwrap();
    assert!(patient.configure("--max-lvol 10").contains("64 or more CPUs"));
    patient.advice("64 or more CPUs", "--nodes-per-socket 2");
    patient.configure("--max-lvol 10 --nodes-per-socket 2");
    patient.assert_well();
}

#[test]
fn what_a_bind_would_refuse() {
    for flags in ["", "--pci-allowed 41:00.0,42:00.0"] {
        let patient = Patient::with_two_drives(flags);
        patient.host.pci_function("0000:00:17.0", "0x010601", "ahci", 100);
        patient.paste(&patient.foreseen("shares IOMMU group 100 with 0000:00:17.0", "ACS"));
        patient.assert_well();
    }

    let patient = Patient::new();
    patient.host.remove("/sys/bus/pci/drivers/vfio-pci");
    patient.foreseen("load the module", "modprobe vfio-pci");
    patient.host.pci_driver("uio_pci_generic").write("/sys/kernel/iommu_groups/100/type", "DMA-FQ");
    patient.foreseen("passthrough", "modprobe vfio-pci");
    patient.host.pci_driver("vfio-pci");
    patient.assert_well();
}

#[test]
fn memory_is_judged_per_node() {
    let patient = Patient::new();
    patient.host.hugepages(0, 0, 0).node_memory(0, 0, 0);
    patient.foreseen("NUMA node 0 has no memory", "give that node memory");
    patient.host.node_memory(0, 32 * GIB, 6 * GIB);
    patient.foreseen("would fit that node's memory", "free some memory");
    patient.host.node_memory(0, 32 * GIB, 8 * GIB);
    patient.foreseen("beside their hugepages", "free some memory");
    patient.host.node_memory(0, 32 * GIB, 30 * GIB);
    patient.follow("and has 0");
}

#[test]
fn pages_of_another_size_are_named_as_the_cause() {
    let patient = Patient::new();
    let meminfo = patient.host.read("/proc/meminfo").replace("2048 kB", "1048576 kB");
    patient.host.write("/proc/meminfo", meminfo);
    patient.foreseen("default_hugepagesz is 1.00 GiB", "hugepagesz=2M");
    patient.host.hugetlbfs("/dev/hugepages", "1024M");
    patient.foreseen("/dev/hugepages has pagesize=1024M", "-o pagesize=2M none /dev/hugepages-2M");
    patient.examine(&[]).assert_has("hugepages", "failure", "pagesize=1024M");
    patient.host.hugetlbfs("/mnt/huge", "2M");
    patient.examine(&[]).assert_has("hugepages", "warning", "pagesize=1024M");
    patient.host.hugetlbfs("/dev/hugepages-2M", "2M");
    patient.assert_well();

    patient.host.remove(POOL);
    patient.foreseen("with 2 MiB hugepages", "hugepagesz=2M");
}

#[test]
fn what_cannot_be_read_does_not_pass() {
    for file in ["/proc/meminfo", "/sys/devices/system/node/node0/meminfo"] {
        let patient = Patient::new();
        patient.host.remove(file).folder(file);
        let report = patient.examine(&[]);
        report.assert_has("hugepages", "unknown", file);
        assert!(!report.0.iter().any(|it| it["check"] == "hugepages" && it["level"] == "ok"));
    }
}

#[test]
fn a_process_that_has_a_drive_or_cannot_be_seen() {
    let patient = Patient::new();
    patient.host.process(77, "fio", "/dev/nvme0n1");
    patient.advice("process 77", "stop what uses it");
    patient.host.link("/proc/77/fd", "/proc/77/fd");
    patient.examine(&[]).assert_has("drives", "unknown", "/proc/77/fd");
    patient.host.remove("/proc/77");
    patient.assert_well();
}

#[test]
fn a_module_the_iommu_a_port_and_a_folder() {
    let patient = Patient::new();
    patient.load_modules(&["nvme_tcp", "nvme_fabrics", "vfio_pci"]);
    patient.advice("nbd", "`modprobe nbd`");
    patient.load_modules(&["nvme_tcp", "nvme_fabrics", "vfio_pci", "nbd"]);
    patient.host.remove("/sys/kernel/iommu_groups");
    patient.advice("nothing confines", "intel_iommu=on");
    patient.host.pci_function("0000:41:00.0", "0x010802", "nvme", 100);
    patient.assert_well();

    patient.sandbox.write("file", "");
    let report = patient.examine(&["--run-dir", "file/run"]);
    assert!(report.fix_of("cannot write").contains("another folder with --run-dir"));
    assert!(patient.examine(&[]).fix_of("no agent answers").starts_with("start it"));
    let spdk = Spdk::running(&patient.sandbox);
    let _agent = Launch::run(&patient.sandbox, spdk.socket()).start();
    assert_eq!(patient.examine(&[]).not_ok(), Vec::<&Value>::new());
}
