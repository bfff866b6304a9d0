//! The guest's root disk. All that is slow under emulation, such as unpacking images, is done here.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{API_SERVICE_ADDRESS, Cluster};
use spdk_agent_tests::image::Image;
use spdk_agent_tests::pki::Authority;
use spdk_agent_tests::{Process, Sandbox, eventually, run, tool};

use crate::worker::{fixture, patiently};

pub const SPDK_IMAGE: &str = "localhost/spdk:test";
const PAUSE_IMAGE: &str = "localhost/pause:test";

pub fn build(cluster: &Cluster, image: &Image) -> PathBuf {
    let sandbox = &cluster.sandbox;
    let (root, disk) = (sandbox.path("root"), sandbox.path("root.img"));
    run(sandbox.command("cp").arg("-r").arg(fixture("root")).arg(&root)).success();
    add_kubelet(cluster, &root);
    let spdk = image.build_another(sandbox, SPDK_IMAGE, &fixture("spdk"));
    let pause = image.build_another(sandbox, PAUSE_IMAGE, &pause_context(sandbox));
    unpack(sandbox, &root, &[&image.archive, &spdk, &pause]);

    let mut mkfs = sandbox.command("mkfs.ext4");
    mkfs.args(["-q", "-O", "^has_journal", "-E", "lazy_itable_init=0", "-d"]);
    patiently(mkfs.args([&root, &disk]).arg("4G")).success();
    fs::remove_dir_all(root).unwrap();
    disk
}

fn add_kubelet(cluster: &Cluster, root: &Path) {
    let copy = |from: &Path, to: &str| {
        fs::create_dir_all(root.join(to).parent().unwrap()).unwrap();
        fs::copy(from, root.join(to)).unwrap();
    };
    let identity = Authority::new(&cluster.sandbox, "kubelet-ca").issue("kubelet");
    copy(&tool("kubernetes/bin/kubelet"), "opt/bin/kubelet");
    copy(&identity.certificate, "etc/kubernetes/kubelet.crt");
    copy(&identity.key, "etc/kubernetes/kubelet.key");
    copy(cluster.authority(), "etc/kubernetes/ca.crt");

    let mut config: Value =
        fs::read_to_string(cluster.admin_kubeconfig()).unwrap().parse().unwrap();
    let server = format!("https://{API_SERVICE_ADDRESS}");
    config["clusters"][0]["cluster"] = json!({"server": server, "certificate-authority": "ca.crt"});
    fs::write(root.join("etc/kubernetes/kubelet.conf"), config.to_string()).unwrap();
}

fn pause_context(sandbox: &Sandbox) -> PathBuf {
    fs::create_dir(sandbox.path("pause")).unwrap();
    fs::copy(tool("qemu/system/bin/busybox"), sandbox.path("pause/sleep")).unwrap();
    sandbox.write("pause/Dockerfile", "FROM scratch\nCOPY sleep /\nCMD [\"/sleep\", \"1d\"]\n");
    sandbox.path("pause")
}

/// The guest's containerd is this machine's, so it can take over the files of one that ran here.
fn unpack(sandbox: &Sandbox, root: &Path, archives: &[&Path]) {
    let (socket, state) = (sandbox.path("containerd.sock"), sandbox.path("containerd"));
    let config = fs::read_to_string(root.join("etc/containerd/config.toml")).unwrap();
    let without_cri = r#"disabled_plugins = ["io.containerd.grpc.v1.cri","#;
    let config =
        sandbox.write("containerd.toml", config.replace("disabled_plugins = [", without_cri));
    let mut containerd = sandbox.command("unshare");
    containerd.args(["--mount", "containerd", "--config"]).arg(config);
    containerd.arg("--root").arg(root.join("var/lib/containerd")).arg("--state").arg(state);
    let mut containerd = Process::spawn(containerd.arg("--address").arg(&socket));
    eventually("containerd listens", || {
        containerd.assert_running();
        socket.exists()
    });
    for archive in archives {
        let mut ctr = sandbox.command("ctr");
        ctr.arg("--address").arg(&socket).args(["--namespace", "k8s.io", "images", "import"]);
        patiently(ctr.arg(archive)).success();
    }
}
