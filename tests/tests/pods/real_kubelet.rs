//! The agent's pod under a real kubelet and containerd.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use spdk_agent_tests::agent_binary;
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::kubelet::{Kubelet, allow_spdk_pods};

use crate::rig::{PORT, Rig};

const LAUNCHER: &str = r#"#!/bin/sh
echo "launched with $*"
/bin/spdk-agent simulator --rpc-socket "/mnt/ramdisk/spdk_$RPC_PORT/spdk.sock" &
echo $! >/script/pid
wait $!
"#;

/// What a kubelet or a privileged pod might change.
fn machine() -> Vec<String> {
    let settings =
        ["vm/overcommit_memory", "vm/nr_hugepages", "kernel/panic", "kernel/panic_on_oops"];
    let values = settings.map(|name| fs::read_to_string(format!("/proc/sys/{name}")).expect(name));
    let made = [
        "/dev/termination-log",
        "/var/crash",
        "/lib/modules",
        "/var/lib/kubelet",
        "/run/containerd",
    ];
    values.into_iter().chain(made.map(|path| format!("{path}: {:?}", fs::exists(path)))).collect()
}

pub fn the_pod_runs_and_rpc_reaches_it_through_the_host_path() {
    if !Kubelet::can_run() {
        return;
    }
    let before = machine();
    let cluster = Cluster::enter();
    allow_spdk_pods(&cluster);
    let rig = Rig::new(&cluster, "worker-1");
    let kubelet = Kubelet::start(&cluster, &rig.worker.name);
    let root = kubelet.root_with_shell("ultra");
    kubelet.add_program(&root, &agent_binary(), "/bin/spdk-agent");
    let launcher = root.join("root/scripts/run_distr_with_ssd.sh");
    fs::create_dir_all(root.join("root/scripts")).expect("create the launcher's folder");
    fs::write(&launcher, LAUNCHER).expect("write the launcher");
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755)).expect("chmod");
    kubelet.load_folder("localhost/ultra:test", &root, "");

    let flags = [("--pod-pull-policy", "Never"), ("--pod-hugepages", "0")];
    let agent = rig.launch().flags(&flags).spawn();
    let (pod, come_up) = (rig.pod_name(PORT), || {
        rig.start(PORT);
        agent.await_state("up");
        rig.assert_answers(PORT);
        rig.await_stored(PORT, "stage", "running");
    });
    come_up();
    assert!(rig.is_up(PORT));
    assert!(kubelet.log(&pod).contains("launched with 0@1 1024"));
    assert_eq!(kubelet.exec(&pod, &["sh", "-c", "command -v modprobe"]).code, Some(127));

    kubelet.exec(&pod, &["sh", "-c", "kill -9 $(cat /script/pid)"]);
    agent.await_state("crashed");
    rig.await_stored(PORT, "stage", "ended");
    assert!(!rig.is_up(PORT));

    come_up();
    let began = std::time::Instant::now();
    rig.kill(PORT);
    println!("the kill took {:?}", began.elapsed());
    assert!(std::os::unix::net::UnixStream::connect(rig.socket(PORT)).is_err());
    assert!(rig.pod(PORT).is_none() && !rig.rpc(PORT).is_open());

    drop(kubelet);
    assert_eq!(machine(), before);
}
