//! Follows docs/operations.md, on a worker in a folder and a release of the chart.
//!
//! Its commands run in a shell as they stand. Only sbctl is played: its own parser judges each of
//! its commands, and the test makes the calls of a shutdown, a restart and a new password.

use std::collections::BTreeMap;
use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, NAMESPACE, Worker, paths, poll};
use spdk_agent_tests::fake_host::{FakeHost, FakeNvme};
use spdk_agent_tests::http::{Endpoint, Request, basic_auth};
use spdk_agent_tests::kubelet::StandIn;
use spdk_agent_tests::snode::Snode;
use spdk_agent_tests::{
    Agent, Finished, PASSWORD, RPC_PORT, USERNAME, agent_binary, eventually, run, tool,
};

use crate::helm::in_repository;

const HEADINGS: [&str; 10] = [
    "A drive is failing",
    "A drive is gone",
    "Add a drive",
    "Reboot a worker",
    "SPDK stalls",
    "SPDK crashed",
    "Rotate credentials",
    "Upgrade and roll back",
    "See the fleet",
    "Uninstall",
];
const ORACLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/slots/oracle.py");
const NODE: &str = "worker-1";
const CLUSTER_ID: &str = "5f2c9a";
const NEW_PASSWORD: &str = "new 'sesame'";

/// Each heading, with the lines of its `sh` blocks.
fn runbooks() -> Vec<(String, Vec<String>)> {
    let page = fs::read_to_string(in_repository("docs/operations.md")).unwrap();
    let runbook = |section: &str| {
        let blocks = section.split("```").skip(1).step_by(2);
        let lines = blocks.flat_map(|block| block.strip_prefix("sh\n").expect(block).lines());
        (section.lines().next().unwrap().to_owned(), lines.map(str::to_owned).collect())
    };
    assert!(page.contains(" exec --stdin POD --"), "a password is piped into the pod");
    page.split("\n## ").skip(1).map(runbook).collect()
}

#[test]
fn every_alerts_runbook_is_on_the_page() {
    assert_eq!(Vec::from_iter(runbooks().into_iter().map(|it| it.0)), HEADINGS);
    let anchors = HEADINGS.map(|heading| heading.to_lowercase().replace(' ', "-"));
    let rules = fs::read_to_string(in_repository("monitoring/alerts.yaml")).unwrap();
    let links = Vec::from_iter(rules.lines().filter(|line| line.trim().starts_with("runbook")));
    assert!(!links.is_empty());
    for link in links {
        let anchor = link.split_once("docs/operations.md#").expect(link).1.trim_end_matches('\'');
        assert!(anchors.iter().any(|it| it == anchor), "{link}");
    }
}

/// `cluster` has nothing of ours yet.
pub fn follow_all(cluster: &Cluster) {
    let (mut site, drives) = Site::new(cluster);

    site.set(&[("SERIAL", "S1"), ("NEW_SERIAL", "S4"), ("NEW_ADDRESS", &address(4))]);
    plug(&site.host, 4);
    site.follow("A drive is failing", &["(S4) replaces 0000:01:00.0 (S1)"]);

    site.set(&[("SERIAL", "S2"), ("NEW_SERIAL", "S5"), ("NEW_ADDRESS", &address(5))]);
    drives[1].unplug();
    plug(&site.host, 5);
    site.follow("A drive is gone", &["(S2) of slot 0 is missing", "(S2) leaves"]);
    site.follow("Add a drive", &["(S5) joins"]);
    site.follow("Reboot a worker", &["drained", "uncordoned"]);

    let pid = site.agent().instance()["pid"].as_i64().expect("SPDK's PID");
    site.set(&[("PID", &pid.to_string())]);
    kill(Pid::from_raw(pid as i32), Signal::SIGSTOP).unwrap();
    site.agent().await_link("stalled");
    site.follow("SPDK stalls", &[&pid.to_string(), "T (stopped)"]);

    site.kubelet.crash(&format!("snode-spdk-pod-{RPC_PORT}-{CLUSTER_ID}"));
    site.agent().await_state("crashed");
    eventually("status has its end", || site.shell("spdk-agent status").stdout.contains("logs"));
    site.follow("SPDK crashed", &["crashed", "kubectl"]);

    site.follow("Rotate credentials", &["less than a minute"]);
    site.shell("spdk-agent password retire --rpc-port $RPC_PORT --force").success();
    assert_eq!([PASSWORD, NEW_PASSWORD].map(|it| site.call(it)), [401, 200]);
    site.follow("Upgrade and roll back", &["successfully rolled out", "Rollback was a success"]);
    poll("the StorageAgent has a status", || {
        cluster.admin.get(&site.worker.storage_agent_path())?.get("status").cloned()
    });
    site.follow("See the fleet", &["HEALTHY", "Drives Present", "StorageAgentConfigInvalid"]);
    site.follow("Uninstall", &["uninstalled"]);
    assert!(cluster.admin.get(&site.worker.lease_path()).is_none());

    assert_eq!(site.followed, HEADINGS);
    let commands = cluster.sandbox.write("sbctl.json", json!(site.sbctl_commands).to_string());
    let mut python = cluster.sandbox.command(tool("sbctl-26.4.0b2/bin/python"));
    run(python.args([ORACLE, "parse"]).arg(commands)).success();
}

fn address(bus: u8) -> String {
    format!("0000:{bus:02x}:00.0")
}

/// Drive `S<bus>`, in a bay with an LED.
fn plug(host: &FakeHost, bus: u8) -> FakeNvme {
    let drive = host.nvme(&address(bus), &format!("nvme{bus}"), &format!("S{bus}"));
    drive.namespace(&format!("nvme{bus}n1"), 1 << 30);
    host.write(format!("/sys/bus/pci/slots/{bus}/address"), format!("0000:{bus:02x}:00"))
        .write(format!("/sys/bus/pci/slots/{bus}/attention"), 0);
    drive
}

struct Site<'a> {
    cluster: &'a Cluster,
    worker: Worker<'a>,
    host: FakeHost,
    kubelet: StandIn,
    agent: Option<Agent>,
    variables: BTreeMap<&'static str, String>,
    /// The storage node's, as the control plane has them.
    addresses: Vec<String>,
    sbctl_commands: Vec<Vec<String>>,
    followed: Vec<&'static str>,
}

impl<'a> Site<'a> {
    /// With one slot of two drives, whose storage node runs.
    fn new(cluster: &'a Cluster) -> (Self, [FakeNvme; 2]) {
        // No Node has that label, so the DaemonSet is complete, and the test runs the agent.
        let values = "storageNodes.storage=yes,nodeApi.insecure=true";
        let mut helm = cluster.command("helm");
        helm.args(["install", "spdk-agent", "--namespace", NAMESPACE, "--set", values]);
        run(helm.arg(in_repository("manifests/chart"))).success();
        let worker = cluster.worker(NODE);
        // The agent's stand-in pod has no DaemonSet, and would hold a drain up.
        cluster.admin.delete(&format!("{}/agent-11?gracePeriodSeconds=0", paths::PODS));
        let host = FakeHost::new(worker.folder.join("host"));
        host.cpus(1, 8, 1).interface("eth1", 0);
        let drives = [1, 2].map(|bus| plug(&host, bus));

        let mut site = Self {
            cluster,
            kubelet: StandIn::start(cluster, &worker),
            worker,
            host,
            agent: None,
            variables: BTreeMap::new(),
            addresses: vec![address(1), address(2)],
            sbctl_commands: Vec::new(),
            followed: Vec::new(),
        };
        let ids = ["NODE_ID", "DEVICE_ID", "NEW_DEVICE_ID"].map(|name| (name, "0b1e6c1e"));
        site.set(&ids);
        site.set(&[("NODE", NODE), ("SLOT", "0"), ("TAG", "next"), ("NEW_PASSWORD", NEW_PASSWORD)]);
        site.set(&[("RPC_PORT", &RPC_PORT.to_string())]);
        site.shell("spdk-agent configure --max-lvol 10").success();
        let launch = site.worker.launch().env("KUBECONFIG", cluster.admin_kubeconfig());
        site.agent =
            Some(launch.flags(&[("--namespace", NAMESPACE), ("--pod-hugepages", "0")]).spawn());
        site.start_spdk();
        (site, drives)
    }

    fn set(&mut self, variables: &[(&'static str, &str)]) {
        self.variables.extend(variables.iter().map(|(name, value)| (*name, (*value).to_owned())));
    }

    fn agent(&self) -> &Agent {
        self.agent.as_ref().expect("the agent runs")
    }

    /// Each command must exit as its comment says, and together they must print `phrases`.
    #[track_caller]
    fn follow(&mut self, heading: &'static str, phrases: &[&str]) {
        let lines = runbooks().into_iter().find(|it| it.0 == heading).expect(heading).1;
        let mut output = String::new();
        for line in lines {
            if let Some(arguments) = line.strip_prefix("sbctl ") {
                let words = self.shell(&format!("printf '%s\\n' {arguments}")).success();
                self.play_sbctl(words.lines().map(str::to_owned).collect());
                continue;
            }
            let Finished { code, stdout, stderr } = self.shell(&line);
            output += &format!("$ {line}\n{stdout}{stderr}");
            assert_eq!(code, Some(line.contains("# exits with 1").into()), "{heading}:\n{output}");
            if line.starts_with("helm") && line.contains(" uninstall ") {
                self.agent = None;
            }
        }
        for phrase in phrases {
            assert!(output.contains(phrase), "{heading}: no {phrase:?} in:\n{output}");
        }
        self.followed.push(heading);
    }

    /// With the agent's settings in variables, as in its pod.
    fn shell(&self, line: &str) -> Finished {
        let (agent, kubernetes) = (agent_binary().with_file_name(""), tool("kubernetes/bin"));
        let mut shell = self.cluster.sandbox.command("sh");
        shell.args(["-uc", line]).current_dir(in_repository("")).envs(&self.variables);
        shell.env(
            "PATH",
            format!("{}:{}:/usr/bin:/usr/sbin", agent.display(), kubernetes.display()),
        );
        shell.env("KUBECONFIG", self.cluster.admin_kubeconfig());
        shell.env("SPDK_AGENT_LISTEN", self.worker.listen.to_string());
        for (name, folder) in [("HOST_ROOT", "host"), ("STATE_DIR", "state"), ("RUN_DIR", "run")] {
            shell.env(format!("SPDK_AGENT_{name}"), self.worker.folder.join(folder));
        }
        run(&mut shell)
    }

    fn play_sbctl(&mut self, words: Vec<String>) {
        match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["storage-node", "shutdown", ..] => {
                let route =
                    format!("spdk_process_kill?rpc_port={RPC_PORT}&cluster_id={CLUSTER_ID}");
                poll("SPDK is killed", || {
                    (self.node_api().get(&route).status == 200).then_some(())
                });
            }
            ["storage-node", "restart", _, ref options @ ..] => {
                self.addresses.extend(options.iter().skip(1).map(|it| (*it).to_owned()));
                self.start_spdk();
            }
            [.., "rpc_password", password] => assert_eq!(self.call(password), 200),
            _ => {}
        }
        self.sbctl_commands.push(words);
    }

    fn start_spdk(&self) {
        let body = json!({
            "server_ip": self.worker.listen, "rpc_port": RPC_PORT, "cluster_ip": "192.0.2.1",
            "rpc_username": USERNAME, "rpc_password": PASSWORD, "namespace": NAMESPACE,
            "cluster_id": CLUSTER_ID, "cluster_mode": "kubernetes", "socket": 0,
            "spdk_image": "localhost/ultra:test", "l_cores": "0@1", "spdk_mem": 1_u64 << 30,
            "ssd_pcie": self.addresses,
        });
        self.node_api().post("spdk_process_start", body).results();
        self.agent().await_ready(RPC_PORT);
    }

    fn node_api(&self) -> Snode {
        Snode::at(self.worker.listen)
    }

    /// The status of a call with `password`.
    fn call(&self, password: &str) -> u16 {
        let request = Request::call("spdk_get_version", Value::Null)
            .header("Authorization", basic_auth(USERNAME, password));
        Endpoint::at((self.worker.listen, RPC_PORT)).send(&request).expect("a reply").status
    }
}
