//! The guest, and the cluster that it is the only Node of. The cluster runs outside, unemulated.

use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, paths};
use spdk_agent_tests::image::Image;
use spdk_agent_tests::qemu::{Disk, Guest, Kernel, Machine};
use spdk_agent_tests::{Finished, Process, Sandbox, wait_within};

use crate::{network, root_disk};

pub const NODE: &str = "worker-1";
/// How long anything may take that the guest has a part in.
pub const PATIENCE: Duration = Duration::from_secs(600);
/// Emulation then keeps more of what it has translated, and clears less memory.
const FOR_SPEED: &str = "norandmaps init_on_alloc=0 nowatchdog";
const SERIALS: [&str; 4] = ["A", "B", "MOUNTED", "WRITTEN"];

/// The PCI addresses of the guest's drives.
pub struct Drives {
    pub free: [String; 2],
    /// The host has mounted it.
    pub mounted: String,
    /// A process of the host has it open for writing. It is blank, and nothing else shows that use.
    pub written: String,
}

pub struct Worker {
    pub guest: Guest,
    pub drives: Drives,
    _controllers: [Process; 2],
    pub cluster: Cluster,
}

impl Worker {
    pub fn boot() -> Option<Self> {
        // On a busy machine this guest now and then freezes in its first seconds; the cause is unknown.
        let (mut guest, controllers, cluster) =
            catch_unwind(Self::power_on).unwrap_or_else(|_| {
                eprintln!("WARNING: the guest did not come up, so it is booted ONCE MORE");
                Self::power_on()
            })?;
        network::join(&mut guest);
        start_services(&mut guest);
        use_two_drives(&mut guest);

        let [a, b, mounted, written] = SERIALS.map(|serial| guest.pci_address(serial));
        let drives = Drives { free: [a, b], mounted, written };
        let mut worker = Self { guest, drives, _controllers: controllers, cluster };
        worker.enrol();
        Some(worker)
    }

    /// Nothing of the product runs yet.
    fn power_on() -> Option<(Guest, [Process; 2], Cluster)> {
        let sandbox = Machine::can_boot().then(Sandbox::enter)?;
        let image = Image::get(&sandbox)?;
        let cluster = Cluster::bare(&sandbox);
        let controllers = start_controllers(&cluster);
        network::lay(&sandbox);

        let machine = Machine::new(Kernel::Linux6_12).cpus(6).memory_mib(8 << 10).systemd();
        let machine = machine.root_disk(root_disk::build(&cluster, image)).tap(network::TAP);
        let machine = machine.own_clock().lifetime_minutes(90).kernel_argument(FOR_SPEED);
        let guest =
            SERIALS.map(Disk::new).into_iter().fold(machine, Machine::disk).boot_in(&sandbox);
        Some((guest, controllers, cluster))
    }

    fn enrol(&mut self) {
        wait_for("the kubelet is ready", || {
            self.guest.assert_running();
            let conditions = self.cluster.admin.get(&node_path())?["status"]["conditions"].take();
            conditions.as_array()?.iter().find(|it| it["reason"] == "KubeletReady").map(drop)
        });
        let labels = json!({
            "io.simplyblock.storagenodeset": "set",
            "io.simplyblock.node-type": "simplyblock-storage-plane",
        });
        // No controller here takes `not-ready` away.
        let patch = json!({"metadata": {"labels": labels}, "spec": {"taints": null}});
        self.cluster.admin.patch(&node_path(), patch);
        // In place of simplyblock's device plugin.
        let offer = json!({"numa-align/numa-0": "8"});
        let status = json!({"status": {"capacity": offer, "allocatable": offer}});
        self.cluster.admin.patch(&format!("{}/status", node_path()), status);
    }

    pub fn node(&self) -> Value {
        self.cluster.admin.get(&node_path()).expect("the Node exists")
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Finished {
        patiently(self.cluster.kubectl().args(arguments))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if thread::panicking() {
            self.show_pods();
        }
    }
}

fn start_controllers(cluster: &Cluster) -> [Process; 2] {
    let mut manager = cluster.command("kube-controller-manager");
    manager.arg("--controllers=deployment,replicaset");
    [manager, cluster.command("kube-scheduler")].map(|mut command| {
        command.args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"]);
        Process::spawn(command.arg(cluster.admin_kubeconfig()))
    })
}

fn start_services(guest: &mut Guest) {
    guest.output(&format!(
        "echo {NODE} >/proc/sys/kernel/hostname
         echo 'messagebus:x:100:100::/:/bin/false' >>/etc/passwd
         mkdir /dev/hugepages; mount -t hugetlbfs none /dev/hugepages
         systemctl start --no-block kubelet"
    ));
}

fn use_two_drives(guest: &mut Guest) {
    let [mounted, written] = ["MOUNTED", "WRITTEN"].map(|serial| guest.block_device(serial, 1));
    // Not below /mnt, which one container is given.
    guest.output(&format!(
        "mkfs.ext4 -q {mounted}; mkdir /srv; mount {mounted} /srv; echo precious >/srv/data
         sleep infinity 5<>{written} &"
    ));
}

fn node_path() -> String {
    format!("{}/{NODE}", paths::NODES)
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/worker").join(name)
}

/// Polls until `probe` finds `what`, and returns it.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, Duration::from_millis(500), what, probe)
}

/// Runs `command` to its end, for longer than the harness would wait.
pub fn patiently(command: &mut Command) -> Finished {
    let mut limited = Command::new("timeout");
    limited.arg(PATIENCE.as_secs().to_string()).arg(command.get_program()).args(command.get_args());
    limited.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    limited.current_dir(command.get_current_dir().expect("a command of the sandbox"));
    let output = limited.stdin(Stdio::null()).output().expect("run timeout");
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    Finished { code: output.status.code(), stdout, stderr }
}
