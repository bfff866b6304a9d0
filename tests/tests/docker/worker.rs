//! The guest, and the ways in which the control plane and an administrator reach it.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};
use spdk_agent_tests::package::{self, repository};
use spdk_agent_tests::qemu::link::{self, GATEWAY, GUEST_ADDRESS};
use spdk_agent_tests::qemu::{Disk, Guest, Kernel, Machine};
use spdk_agent_tests::sbctl::{Outcome, Release};
use spdk_agent_tests::snode::{ControlPlane, NODE_API_PORT};
use spdk_agent_tests::{PASSWORD, RPC_PORT, Sandbox, USERNAME, abilities, run, tool, wait_within};

use crate::peers::{self, SPDK_IMAGE, USR_FOR_CONTAINERS};

pub const CONFIG: &str = "/etc/spdk-agent/config.toml";
pub const INSTALL: &str = "dpkg --force-depends --force-confold --install /share/agent.deb";
const CLUSTER_ID: &str = "c0ffee00-0000-4000-8000-000000000001";
const PATIENCE: Duration = Duration::from_secs(240);

pub struct Worker {
    pub client: ControlPlane,
    pub guest: Guest,
    pub drives: [String; 2],
    /// The host has mounted it.
    pub mounted_drive: String,
    pub logs: Arc<Mutex<String>>,
    sandbox: Sandbox,
}

impl Worker {
    pub fn boot() -> Option<Self> {
        let is_root = abilities::required(
            abilities::is_root(),
            "the Docker tests CANNOT RUN here: they need root",
        );
        (is_root && Machine::can_boot()).then_some(())?;
        let packing = thread::spawn(package::for_guest);
        let sandbox = Sandbox::enter();
        link::lay(&sandbox);
        peers::serve_registry(&sandbox);
        let machine = Machine::new(Kernel::Linux6_12).cpus(6).memory_mib(4 << 10).systemd();
        let machine = machine.root_disk(root_disk(&sandbox)).tap(link::TAP).lifetime_minutes(30);
        let serials = ["A", "B", "MOUNTED"];
        let mut guest =
            serials.map(Disk::new).into_iter().fold(machine, Machine::disk).boot_in(&sandbox);
        link::join(&mut guest);

        let packed = packing.join().expect("pack the agent");
        fs::copy(packed.path(package::FOR_GUEST), guest.shared("agent.deb")).unwrap();
        let node = guest.block_device("MOUNTED", 1);
        guest.output(&format!(
            r#"systemctl start --no-block containerd
               mkfs.ext4 -q {node}; mkdir /srv; mount {node} /srv; modprobe vfio-pci
               {INSTALL}
               sed -i '/^no_node_api/d' {CONFIG}
               printf '%s\n' 'runtime = "docker"' 'listen = "0.0.0.0"' 'node_api_allow = ["{GATEWAY}"]' \
                 'core_isolation = true' 'kill_timeout = 200' 'docker_timeout = 200' >>{CONFIG}
               spdk-agent configure --config {CONFIG} --max-lvol 10
               systemctl start spdk-agent
               # After the start: the unit has to cope with a ramdisk that came later.
               mkdir -p {USR_FOR_CONTAINERS}; mount --bind /usr {USR_FOR_CONTAINERS}"#
        ));
        let [a, b, mounted_drive] = serials.map(|serial| guest.pci_address(serial));
        let (client, logs) = (client(&sandbox, Release::Beta), peers::collect_logs());
        Some(Self { client, guest, drives: [a, b], mounted_drive, logs, sandbox })
    }

    pub fn use_client_of(&mut self, release: Release) {
        self.client = client(&self.sandbox, release);
    }

    pub fn slot(&mut self) -> Value {
        self.client.snode("info", json!({}))["nodes_config"]["nodes"][0].take()
    }

    /// What the control plane starts the slot with.
    pub fn start_arguments(&mut self) -> Value {
        let slot = self.slot();
        json!({
            "l_cores": slot["l-cores"], "ssd_pcie": slot["ssd_pcis"], "socket": 0,
            "spdk_mem": slot["huge_page_memory"], "total_mem": slot["huge_page_memory"],
            "spdk_image": SPDK_IMAGE, "spdk_proxy_image": "localhost/simplyblock:absent",
            "cluster_id": CLUSTER_ID, "cluster_mode": "docker", "cluster_ip": GATEWAY,
            "server_ip": GUEST_ADDRESS, "rpc_port": RPC_PORT, "multi_threading_enabled": true,
            "rpc_username": USERNAME, "rpc_password": PASSWORD, "timeout": 300,
        })
    }

    /// Calls `spdk_process_<verb>`, and returns its result and its error.
    pub fn process(&mut self, verb: &str) -> Outcome {
        let instance = json!({"rpc_port": RPC_PORT, "cluster_id": CLUSTER_ID});
        self.client.try_snode(&format!("spdk_process_{verb}"), instance)
    }

    pub fn is_up(&mut self) -> bool {
        self.process("is_up").value()[0] == true
    }

    pub fn bind(&mut self, driver: &str, address: &str) -> Outcome {
        self.client.try_snode(&format!("bind_device_to_{driver}"), json!({"device_pci": address}))
    }

    /// Waits for SPDK as the control plane does, and returns its version.
    #[track_caller]
    pub fn spdk_version(&mut self) -> Value {
        let version =
            self.client.rpc(RPC_PORT, 10, "get_version", json!({})).value()["version"].take();
        assert!(version.is_string(), "{version}");
        version
    }

    /// Calls dockerd on the port that simplyblock opens. Null stands for no body.
    #[track_caller]
    pub fn docker(&self, method: &str, path: &str, body: Value) -> Value {
        let mut curl = self.sandbox.command("curl");
        curl.args([
            "--silent",
            "--show-error",
            "--fail-with-body",
            "--max-time",
            "240",
            "--request",
            method,
        ]);
        if !body.is_null() {
            curl.args(["--json", &body.to_string()]);
        }
        let output = curl.arg(format!("http://{GUEST_ADDRESS}:2375{path}")).output().unwrap();
        assert!(output.status.success(), "{method} {path}: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    /// The names of all containers.
    pub fn containers(&self) -> Vec<String> {
        let listed = self.docker("GET", "/containers/json?all=1", Value::Null);
        let names = listed
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["Names"][0].as_str().unwrap()[1..].to_owned());
        let mut names = Vec::from_iter(names);
        names.sort();
        names
    }

    #[track_caller]
    pub fn inspect(&self, name: &str) -> Value {
        self.docker("GET", &format!("/containers/{name}/json"), Value::Null)
    }

    /// The instance, as `spdk-agent status` has it.
    pub fn status(&mut self) -> Value {
        let status = self.guest.run(&format!("spdk-agent status --json --config {CONFIG}"));
        status.json()["instances"][0].take()
    }

    /// The lines of `doctor` on Docker that are not fine.
    pub fn doctors_complaints(&mut self) -> Vec<String> {
        let report: Value = self
            .guest
            .run(&format!("spdk-agent doctor --json --config {CONFIG}"))
            .stdout
            .parse()
            .unwrap();
        let findings = report["findings"].as_array().unwrap().iter();
        let complaints = findings.filter(|it| it["check"] == "docker" && it["level"] != "ok");
        complaints.map(|it| format!("{}: {}", it["level"], it["summary"])).collect()
    }
}

pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    wait_within(PATIENCE, Duration::from_millis(300), what, || condition().then_some(()));
}

fn client(sandbox: &Sandbox, release: Release) -> ControlPlane {
    ControlPlane::start(sandbox, release, (GUEST_ADDRESS, NODE_API_PORT).into(), &[])
}

/// No container can be started from a root in memory.
fn root_disk(sandbox: &Sandbox) -> std::path::PathBuf {
    run(sandbox.command("cp").arg("-r").arg(repository("tests/fixtures/docker/root")).arg("root"))
        .success();
    for file in ["etc/systemd/system/containerd.service", "etc/containerd/config.toml"] {
        let text = fs::read_to_string(repository("tests/fixtures/worker/root").join(file)).unwrap();
        let path = sandbox.path("root").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(
            path,
            text.replace(
                "disabled_plugins = [",
                r#"disabled_plugins = ["io.containerd.grpc.v1.cri","#,
            ),
        )
        .unwrap();
    }
    run(sandbox.command("install").args(["-D", "-t", "root/opt/bin"]).arg(tool("docker/dockerd")))
        .success();
    let options =
        ["-q", "-O", "^has_journal", "-E", "lazy_itable_init=0", "-d", "root", "root.img", "1G"];
    run(sandbox.command("mkfs.ext4").args(options)).success();
    sandbox.path("root.img")
}
