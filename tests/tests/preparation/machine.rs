//! What runs on a stand-in host: systemd's units, and a kubelet. No real program is started.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;
use spdk_agent_tests::cluster::Api;
use spdk_agent_tests::fake_host::FakeHost;

pub const UNIT: &str = "kubelet.service";
pub const ROLLBACK: &str = "spdk-agent-kubelet-rollback.service";
pub const CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const CHECKPOINT: &str = "/var/lib/kubelet/cpu_manager_state";
pub const OLD_CONFIG: &str = "# by kubeadm\r\nkind: KubeletConfiguration\r\n\
    cpuManagerReconcilePeriod: 0s # unset\r\nmaxPods: 99";

/// How the kubelet takes the static policy. It runs well with any other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Temper {
    Willing,
    Exits,
    /// It runs, and never reports.
    Mute,
}

/// Plays one of the host's programs. An error is its output.
pub type Programs = Box<dyn FnMut(&FakeHost, &str) -> Result<(), String> + Send>;

pub struct Machine {
    pub host: FakeHost,
    pub api: Api,
    pub node_path: String,
    pub temper: Temper,
    pub arguments: String,
    /// The file from which the kubelet takes its CPU policy.
    pub config: &'static str,
    pub checkpoint: &'static str,
    pub pid: u32,
    pub starts: u32,
    /// Its config at each stop, while its checkpoint was still there.
    pub stopped_with: Vec<String>,
    /// Those that systemd has made by itself, since the last one that was asked for.
    pub restarts: u32,
    /// Their states. One that is inactive has none.
    pub units: BTreeMap<String, &'static str>,
    /// The rollback unit's, each as its words.
    pub rollback: Vec<Vec<String>>,
    pub programs: Programs,
    /// The command lines that were run, each after its variables.
    pub ran: Vec<String>,
}

impl Machine {
    /// One with a kubelet as kubeadm sets it up.
    pub fn new(host: &FakeHost, api: &Api, node_path: String) -> Self {
        for program in ["sleep", "mv", "rm", "systemctl"] {
            host.write(format!("/usr/bin/{program}"), "");
        }
        host.write(CONFIG, "").write("/etc/os-release", "ID=debian");
        fs::write(host.path(CONFIG), OLD_CONFIG).unwrap();
        let mut machine = Self {
            host: host.clone(),
            api: api.clone(),
            node_path,
            temper: Temper::Willing,
            arguments: format!("--v=2 --config={CONFIG}"),
            config: CONFIG,
            checkpoint: CHECKPOINT,
            pid: 800,
            starts: 0,
            stopped_with: Vec::new(),
            restarts: 0,
            units: BTreeMap::new(),
            rollback: Vec::new(),
            programs: Box::new(|_, line| Err(format!("nobody plays {line}"))),
            ran: Vec::new(),
        };
        machine.reboot();
        machine
    }

    /// Has the kubelet run with its present files and arguments, as if it always had.
    pub fn reboot(&mut self) {
        self.stop(UNIT);
        self.host.remove(self.checkpoint);
        self.start_kubelet();
        (self.starts, self.stopped_with) = (0, Vec::new());
    }

    pub fn stop(&mut self, unit: &str) {
        self.units.retain(|name, state| name != unit || *state == "failed");
        if unit == UNIT {
            self.stopped_with.push(self.host.read(self.config));
            self.host.remove(format!("/proc/{}", self.pid));
        }
    }

    pub fn reset_failed(&mut self, unit: &str) {
        self.units.retain(|name, state| name != unit || *state != "failed");
    }

    /// Like the real one, it exits over a checkpoint of another policy. A unit that has failed is
    /// at its start limit.
    pub fn start_kubelet(&mut self) {
        if self.units.contains_key(UNIT) {
            return;
        }
        (self.pid, self.starts, self.restarts) = (self.pid + 1, self.starts + 1, 0);
        let policy = if self.host.read(self.config).contains("static") { "static" } else { "none" };
        let temper = if policy == "static" { self.temper } else { Temper::Willing };
        let checkpoint = fs::read_to_string(self.host.path(self.checkpoint));
        if temper == Temper::Exits || checkpoint.is_ok_and(|text| !text.contains(policy)) {
            self.units.insert(UNIT.into(), "failed");
            return;
        }
        self.units.insert(UNIT.into(), "active");
        let file = |name| format!("/proc/{}/{name}", self.pid);
        self.host.write(file("cgroup"), format!("0::/../../system.slice/{UNIT}"));
        let cmdline = format!("/usr/bin/kubelet {} ", self.arguments).replace(' ', "\0");
        fs::write(self.host.path(file("cmdline")), cmdline).unwrap();
        self.host.write(file("comm"), "kubelet");
        if !self.host.path(self.checkpoint).exists() {
            self.host.write(self.checkpoint, json!({"policyName": policy}));
        }
        if temper == Temper::Willing {
            self.report();
        }
    }

    /// Posts the Node's status, with the hugepages that the host has.
    pub fn report(&self) {
        let pages: u64 = self.host.read(FakeHost::hugepage_knob(0)).parse().unwrap();
        let offered =
            json!({"hugepages-2Mi": format!("{}Mi", 2 * pages), "numa-align/numa-0": "9"});
        let time = format!("2026-01-01T00:00:{:02}Z", self.pid - 800);
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": time});
        let status = json!({"capacity": offered, "allocatable": offered, "conditions": [ready]});
        self.api.patch(&format!("{}/status", self.node_path), json!({"status": status}));
    }

    /// The rollback unit's time has come.
    pub fn run_rollback(&mut self) {
        assert!(self.units.remove(ROLLBACK).is_some(), "the unit is not armed");
        for words in self.rollback.clone() {
            match Vec::from_iter(words.iter().map(String::as_str))[..] {
                ["/usr/bin/sleep", _] => {}
                ["/usr/bin/mv", "-f", from, to] => {
                    fs::rename(self.host.path(from), self.host.path(to)).unwrap();
                }
                ["/usr/bin/rm", "-f", path] => drop(self.host.remove(path)),
                ["/usr/bin/systemctl", "stop", unit] => self.stop(unit),
                ["/usr/bin/systemctl", "reset-failed", unit] => self.reset_failed(unit),
                ["/usr/bin/systemctl", "start", UNIT] => self.start_kubelet(),
                _ => panic!("nobody plays {words:?}"),
            }
        }
    }
}
