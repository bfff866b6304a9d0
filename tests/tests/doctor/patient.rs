//! A healthy worker to break, and the doctor's report on it.

use std::process::Command;

use serde_json::Value;
use spdk_agent_tests::fake_host::{FakeHost, FakeNvme};
use spdk_agent_tests::{Sandbox, agent_binary, run};

pub const POOL: &str = "/sys/devices/system/node/node0/hugepages/hugepages-2048kB";
pub const KERNEL_ADDRESS: &str = "ffffffffc0de1000";

pub struct Patient {
    pub sandbox: Sandbox,
    pub host: FakeHost,
    pub drive: FakeNvme,
}

impl Patient {
    /// A configured worker with one slot, and all that it needs.
    pub fn new() -> Self {
        let sandbox = Sandbox::enter();
        let host = FakeHost::new(sandbox.path("host"));
        host.cpus(1, 8, 1)
            .write("/proc/sys/kernel/osrelease", "6.12.0")
            .write("/lib/modules/6.12.0/modules.dep", "kernel/drivers/block/nbd.ko.xz:")
            .write("/lib/modules/6.12.0/modules.builtin", "")
            .write("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", 4096)
            .write(format!("{POOL}/nr_hugepages"), 4096)
            .write(format!("{POOL}/free_hugepages"), 4096);
        let drive = host.nvme("0000:41:00.0", "nvme0", "S0");
        drive.namespace("nvme0n1", 1 << 30);
        let patient = Self { sandbox, host, drive };
        patient.load_modules(&["nvme_tcp", "nvme_fabrics", "vfio_pci", "nbd"]);
        run(patient.command("configure").args(["--max-lvol", "10", "--yes"])).success();
        patient
    }

    pub fn load_modules(&self, names: &[&str]) {
        let lines = names.iter().map(|name| format!("{name} 4096 0 - Live 0x{KERNEL_ADDRESS}"));
        self.host.write("/proc/modules", lines.collect::<Vec<_>>().join("\n"));
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = self.sandbox.command(agent_binary());
        command.args([name, "--host-root", "host", "--state-dir", "state", "--run-dir", "run"]);
        command
    }

    pub fn examine(&self, arguments: &[&str]) -> Report {
        Report::of(self.command("doctor").args(arguments))
    }
}

#[derive(Debug)]
pub struct Report(pub Vec<Value>);

impl Report {
    /// Every report must give its fixes, and exit with 1 exactly if it has a failure.
    pub fn of(doctor: &mut Command) -> Self {
        let finished = run(doctor.arg("--json"));
        let report: Value =
            serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"));
        let findings = report["findings"].as_array().unwrap().clone();
        assert!(
            findings.iter().all(|it| (it["level"] == "ok") == it["fix"].is_null()),
            "{report:#}"
        );
        let has_failure = findings.iter().any(|finding| finding["level"] == "failure");
        assert_eq!(finished.code, Some(has_failure.into()), "{finished:?}");
        Self(findings)
    }

    #[track_caller]
    pub fn assert_has(&self, check: &str, level: &str, text: &str) {
        let matches = |it: &Value| {
            it["check"] == check && it["level"] == level && it.to_string().contains(text)
        };
        assert!(
            self.0.iter().any(matches),
            "no {check} {level} with {text:?} in {:#}",
            Value::from(self.0.clone())
        );
    }

    /// The fix of the first finding that is not ok, and has `text`.
    #[track_caller]
    pub fn fix_of(&self, text: &str) -> &str {
        let found =
            self.not_ok().into_iter().find(|it| it["summary"].as_str().unwrap().contains(text));
        found.unwrap_or_else(|| panic!("no {text:?} in {:#?}", self.not_ok()))["fix"]
            .as_str()
            .unwrap()
    }

    pub fn not_ok(&self) -> Vec<&Value> {
        self.0.iter().filter(|finding| finding["level"] != "ok").collect()
    }
}
