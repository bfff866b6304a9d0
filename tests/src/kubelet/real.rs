//! A real kubelet, containerd and scheduler, which leave the machine as they found it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::abilities::{is_root, required};
use crate::cluster::{Cluster, paths};
use crate::{Cgroups, Finished, Process, eventually, run, tool, wait_for};

/// The InternalIP of a [`Kubelet`]'s Node. It is on the sandbox's `lo`.
pub const NODE_ADDRESS: &str = "198.51.100.2";
const PAUSE_IMAGE: &str = "localhost/pause:test";
const NODE_SCRIPT: &str = include_str!("node.sh");
/// Joins the cgroups that come before `--`, and runs the rest.
const JOIN: &str =
    r#"while [ "$1" != -- ]; do echo $$ >"$1" || exit; shift; done; shift; exec "$@""#;

/// A Node that runs pods. A cluster can have one.
///
/// Pods need `hostNetwork` and images that were [loaded](Self::load_archive). There is no
/// kube-proxy: they reach the API server with `KUBERNETES_SERVICE_HOST=127.0.0.1` and
/// `KUBERNETES_SERVICE_PORT` set to [`API_PORT`](crate::cluster::API_PORT).
#[derive(Debug)]
pub struct Kubelet<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) folder: PathBuf,
    node: Process,
    _scheduler: Process,
    // Last, so that it is dropped after the processes in it.
    _cgroups: Cgroups,
}

impl<'a> Kubelet<'a> {
    /// Whether we are the machine's root. If not, it warns, or with `CI=true` fails.
    pub fn can_run() -> bool {
        required(is_root(), "a kubelet test CANNOT RUN here: it needs root")
    }

    /// Starts it as the Node called `name`, which may exist, and waits until that takes pods.
    pub fn start(cluster: &'a Cluster, name: &str) -> Self {
        let (sandbox, folder) = (&cluster.sandbox, cluster.sandbox.path("node"));
        run(sandbox.command("ip").args(["address", "add", NODE_ADDRESS, "dev", "lo"])).success();
        let cgroups = Cgroups::create(sandbox);
        write_config(&folder, &cgroups);

        let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig().display());
        let mut node = sandbox.command("sh");
        node.current_dir(&folder).args(["-c", JOIN, "sh"]).args(cgroups.doors()).arg("--");
        node.args(
            "unshare --mount --pid --uts --ipc --cgroup --kill-child --mount-proc".split(' '),
        );
        node.args(["sh", "node.sh"]).arg(tool("kubernetes/bin/kubelet")).arg(&kubeconfig);
        node.args([
            "--config=kubelet.json",
            "--hostname-override",
            name,
            "--node-ip",
            NODE_ADDRESS,
        ]);
        let mut scheduler = cluster.command("kube-scheduler");
        scheduler.args([&kubeconfig, "--leader-elect=false", "--secure-port=0"]);
        let mut kubelet = Self {
            cluster,
            folder,
            node: Process::spawn(&mut node),
            _scheduler: Process::spawn(&mut scheduler),
            _cgroups: cgroups,
        };

        eventually("containerd listens", || {
            kubelet.node.assert_running();
            kubelet.folder.join("containerd.sock").exists()
        });
        let pause = kubelet.root_with_shell("pause");
        kubelet.load_folder(PAUSE_IMAGE, &pause, r#"CMD ["/bin/sleep", "2147483647"]"#);
        kubelet.await_ready(name);
        kubelet
    }

    fn await_ready(&mut self, name: &str) {
        let (admin, path) = (&self.cluster.admin, format!("{}/{name}", paths::NODES));
        wait_for("the kubelet is ready", || {
            self.node.assert_running();
            let conditions = admin.get(&path)?["status"]["conditions"].take();
            conditions.as_array()?.iter().find(|it| it["reason"] == "KubeletReady").map(drop)
        });
        // No controller here takes `not-ready` away.
        admin.patch(&path, json!({"spec": {"taints": null}}));
    }

    /// A command that sees the node's files, as a pod's host paths do. Give it absolute paths.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let namespaces = format!("/proc/{}/ns", self.node.pid());
        let mut command = self.cluster.sandbox.command("nsenter");
        command.arg(format!("--mount={namespaces}/mnt"));
        command.arg(format!("--pid={namespaces}/pid_for_children")).arg("--").arg(program);
        command
    }

    /// Runs a program in a pod of our namespace.
    pub fn exec(&self, pod: &str, words: &[&str]) -> Finished {
        run(self.cluster.kubectl().args(["exec", pod, "--"]).args(words))
    }

    /// What a pod of our namespace has written, in all its containers.
    pub fn log(&self, pod: &str) -> String {
        run(self.cluster.kubectl().args(["logs", "--all-containers", pod])).success()
    }
}

fn write_config(folder: &Path, cgroups: &Cgroups) {
    let here = folder.display();
    // The snapshotters that are off would try to load their modules.
    let containerd = format!(
        r#"version = 2
root = "{here}/containerd"
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs",
  "io.containerd.internal.v1.opt"]
grpc.address = "{here}/containerd.sock"
debug.level = "warn"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{here}/cni" }}
"#
    );
    let network = json!({"cniVersion": "0.3.1", "name": "lo", "plugins": [{"type": "loopback"}]});
    fs::create_dir_all(folder.join("cni")).expect("create the node's folder");
    for (name, content) in [
        ("node.sh", NODE_SCRIPT),
        ("hierarchies", &cgroups.hierarchies),
        ("containerd.toml", &containerd),
        ("cni/lo.conflist", &network.to_string()),
        ("kubelet.json", &kubelet_config(folder).to_string()),
    ] {
        fs::write(folder.join(name), content).expect("write the node's config");
    }
}

fn kubelet_config(folder: &Path) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{}/containerd.sock", folder.display()),
        // Only the sandbox can reach its port.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "oomScoreAdj": 0,
        "failSwapOn": false,
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
        "nodeStatusUpdateFrequency": "2s",
        // A machine's full disk is no reason to evict pods, or to remove images that cannot be pulled.
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
    })
}
