//! Where a kubelet has its settings, and when they are left alone.

use serde_json::json;
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::{eventually, run};

use crate::kubelet::MARKER;
use crate::machine::{CHECKPOINT, CONFIG, OLD_CONFIG};
use crate::rig::{Rig, TOPOLOGY};

pub const RIGHT: &str = "cpuManagerPolicy: 'static'\ncpuManagerReconcilePeriod: 5000ms\n\
    topologyManagerPolicy: single-numa-node\nreservedSystemCPUs: 0-1\nmaxPods: 1\nmaxPods: 2";

pub fn a_right_kubelet_is_not_touched(cluster: &Cluster) {
    let rig = Rig::with_pages(cluster, "right");
    rig.host.write(CONFIG, RIGHT);
    rig.machine().arguments += " --topology_manager_scope pod";
    rig.machine().reboot();
    // A pod's own cluster, and a child that has yet to run its program.
    let pid = rig.machine().pid;
    for other in [5000, 5001] {
        rig.host.write(format!("/proc/{other}/comm"), "kubelet");
        rig.host.write(format!("/proc/{other}/cmdline"), "kubelet");
    }
    rig.host.link("/proc/5000/ns/pid", "pid:[4026532999]");
    rig.host.write("/proc/5001/stat", format!("5001 (kubelet) R {pid} 0"));
    let before = rig.host.snapshot();
    let _agent = rig.launch(&[TOPOLOGY]).flag("--pod-hugepages", "0").spawn();
    rig.start().results();
    assert_eq!(rig.host.snapshot(), before);
    assert!(rig.has_state(MARKER));

    // The file is right, but the kubelet has never read it.
    rig.host.write(CHECKPOINT, json!({"policyName": "none"})).remove("/proc/5001");
    rig.drop_pod();
    rig.start().results();
    assert_eq!((rig.machine().starts, &*rig.host.read(CONFIG)), (1, RIGHT));
}

pub fn each_setting_is_changed_where_it_counts(cluster: &Cluster) {
    let rig = Rig::with_pages(cluster, "drop-ins");
    let (main, drop_in) = ("/etc/real/config.json", "/etc/k.d/b/10-cpu.conf");
    rig.host.write(main, "{\n  \"cpuManagerPolicy\": \"none\"\n}").link("/etc/k.json", main);
    rig.host.write("/etc/k.d/a.conf", "cpuManagerPolicy: none").write("/etc/k.d/z.txt", "[");
    rig.host.write(drop_in, "cpuManagerPolicy: \"none\"");
    {
        let mut machine = rig.machine();
        machine.arguments = "--config etc/k.json --config-dir=/etc/k.d --root-dir /data/k \
            --topology-manager-scope=pod"
            .into();
        (machine.config, machine.checkpoint) = (drop_in, "/data/k/cpu_manager_state");
        machine.reboot();
    }
    let _agent = rig.launch(&[TOPOLOGY, ("RESERVED_SYSTEM_CPUS", "7")]).spawn();
    rig.start().results();
    assert_eq!(rig.text(drop_in), "cpuManagerPolicy: static\n");
    let expected = json!({
        "cpuManagerPolicy": "none", "cpuManagerReconcilePeriod": "5s",
        "topologyManagerPolicy": "single-numa-node", "reservedSystemCPUs": "7",
    });
    assert_eq!(rig.text(main), format!("{expected:#}\n"));
    assert!(rig.host.path("/etc/k.json").is_symlink());
    assert_eq!(rig.text(CONFIG), OLD_CONFIG);

    // Running pods keep their CPUs, unless the CPU manager's own settings change.
    let assigned = json!({"policyName": "static", "entries": {"pod": {"spdk": "2"}}}).to_string();
    rig.host.write("/data/k/cpu_manager_state", &assigned);
    rig.host.write(main, expected.to_string().replace("single-numa-node", "none"));
    rig.drop_pod();
    rig.start().results();
    assert!(rig.machine().rollback.iter().all(|words| words[0] != "/usr/bin/rm"));
    assert_eq!((rig.machine().starts, rig.host.read("/data/k/cpu_manager_state")), (2, assigned));
}

pub fn other_kubelets_are_told_what_to_set(cluster: &Cluster) {
    let rig = Rig::with_pages(cluster, "others");
    let _agent = rig.launch(&[TOPOLOGY]).spawn();
    let assert_refused = |advice: &str| {
        let before = rig.host.snapshot();
        rig.start().assert_failed(200, advice);
        assert_eq!(rig.host.snapshot(), before);
    };
    let process = |name: &str| format!("/proc/{}/{name}", rig.machine().pid);

    rig.host.write("/etc/os-release", "NAME=\"Talos\"\nID=talos");
    assert_refused("`reservedSystemCPUs: \"0,1\"` under machine.kubelet.extraConfig");
    rig.assert_doctor(&[TOPOLOGY], "failure", "Talos");
    rig.host.write("/etc/os-release", "ID=debian");
    for (config, advice) in [
        ("{kind: KubeletConfiguration}", "cannot be edited safely: set `cpuManagerPolicy: static`"),
        ("kind: [", "cannot read /var/lib/kubelet/config.yaml"),
        ("kubeReservedCgroup: /kube", "drop kubeReservedCgroup"),
    ] {
        rig.host.write(CONFIG, config);
        assert_refused(advice);
    }
    rig.host.write(CONFIG, OLD_CONFIG);
    for (arguments, advice) in [
        (&*format!("--config={CONFIG} --reserved-cpus=3"), "`--reserved-cpus=0,1`"),
        ("--v=2", "it has no --config"),
    ] {
        rig.machine().arguments = arguments.into();
        rig.machine().reboot();
        assert_refused(advice);
    }
    rig.host.write(process("cgroup"), "0::/system.slice/rke2-agent.service");
    assert_refused("none of --kubelet-units");
    rig.host.write(process("comm"), "other");
    assert_refused("no kubelet is among the host's processes");
    rig.host.write("/proc/2/comm", "sh");
    assert_refused("the host's processes and mounts are not visible");
    rig.assert_doctor(&[TOPOLOGY], "unknown", "not visible");

    rig.host.remove("/proc/2").write(process("comm"), "k3s-agent");
    assert_refused("`reserved-cpus=0,1` under kubelet-arg in /etc/rancher/k3s/config.yaml");
    rig.host.write("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/50.conf", RIGHT);
    rig.host.write(CHECKPOINT, json!({"policyName": "static"}));
    // What is left does not keep SPDK from its CPUs.
    rig.assert_starts();
    rig.assert_doctor(
        &[TOPOLOGY],
        "warning",
        "list `topology-manager-scope=pod` under kubelet-arg",
    );
    let arguments = json!(["agent", "--kubelet-arg", "topology-manager-scope=pod"]).to_string();
    let annotations = json!({"k3s.io/node-args": arguments});
    cluster.admin.patch(&rig.worker.path(), json!({"metadata": {"annotations": annotations}}));
    rig.assert_doctor(&[TOPOLOGY], "ok", "the kubelet has");
    assert_eq!(rig.machine().starts, 0);
}

pub fn the_kubelet_is_not_changed_under_another_spdk(cluster: &Cluster) {
    let rig = Rig::with_pages(cluster, "two-slots");
    let (agent, neighbour) = (rig.launch(&[TOPOLOGY]).spawn(), rig.add_neighbour());
    rig.start().assert_failed(200, "could end the SPDK on port 9000");

    let tuned = RIGHT.replace("0-1", "0-3");
    rig.host.write(CONFIG, &tuned);
    rig.machine().reboot();
    rig.assert_starts();
    eventually("it warns", || agent.process.log().contains("reservedSystemCPUs"));
    assert_eq!((rig.machine().starts, rig.host.read(CONFIG)), (0, tuned));

    // As in a first add: the first slot has the kubelet changed, and the second finds it right.
    cluster.admin.delete(&neighbour);
    rig.assert_starts();
    rig.add_neighbour();
    rig.assert_starts();
    assert_eq!(rig.machine().starts, 1);
}

pub fn a_start_that_cannot_succeed_prepares_nothing(cluster: &Cluster) {
    let rig = Rig::new(cluster, "hopeless");
    for (cpus, cause) in [("0,8", "CPU 8 is not online"), ("0-7", "every CPU")] {
        let _agent = rig.launch(&[TOPOLOGY, ("RESERVED_SYSTEM_CPUS", cpus)]).spawn();
        rig.start().assert_failed(200, cause);
    }
    let _agent = rig.launch(&[TOPOLOGY, ("RESERVED_SYSTEM_CPUS", "0-6")]).spawn();
    for (changes, status, cause) in [
        (json!({"l_cores": "0@2,1@3"}), 200, "needs 2 of cpu, but the Node offers 1"),
        (json!({"l_cores": "0@40"}), 200, "only 0-7 are available"),
        (json!({"namespace": "default"}), 200, "forbidden"),
        (json!({"spdk_mem": 1_u64 << 40}), 200, "shortfall"),
        (json!({"mcp_max_unavailable": -1}), 422, "mcp_max_unavailable"),
    ] {
        rig.start_with(changes).assert_failed(status, cause);
    }
    rig.host.remove("/usr/bin/mv");
    rig.start().assert_failed(200, "the host has no mv");
    rig.host.remove("/run/dbus/system_bus_socket");
    rig.start().assert_failed(200, "cannot reach the system bus");
    rig.write_state("kubelet-change.json", "{\"version\": 2}");
    rig.start().assert_failed(200, "kubelet-change.json: it has version 2");
    assert_eq!((rig.machine().starts, &*rig.text(CONFIG)), (0, OLD_CONFIG));
}

pub fn bad_settings_stop_the_agent(cluster: &Cluster) {
    let rig = Rig::new(cluster, "mistyped");
    let bad = [
        ("RESERVED_SYSTEM_CPUS", "0,1\nmaxPods: 1"),
        ("MAX_PARALLEL_NODE_ADDS", "0"),
        ("OPENSHIFT_MCP", "infra nodes"),
        ("OPENSHIFT_CLUSTER", "maybe"),
    ];
    let finished = run(&mut rig.launch(&bad).envs([TOPOLOGY]).command());
    assert_eq!(finished.code, Some(2));
    assert!(bad.iter().all(|(name, _)| finished.stderr.contains(name)), "{finished:?}");
}
