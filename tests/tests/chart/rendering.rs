//! What the values turn on, and which are refused.

use std::fs;

use spdk_agent_tests::{Sandbox, run, tool};

use crate::helm::{in_repository, render};

/// Checks the text of the manifests and notes.
#[track_caller]
fn assert_renders(name: &str, changes: &str, present: &[&str], absent: &[&str]) {
    let text = render(&Sandbox::enter(), name, changes).success();
    for part in present {
        assert!(text.contains(part), "{name} {changes} lacks {part:?}:\n{text}");
    }
    for part in absent {
        assert!(!text.contains(part), "{name} {changes} has {part:?}:\n{text}");
    }
}

const NO_NODE_API: &str = r#"SPDK_AGENT_NO_NODE_API, value: "true""#;
const RESTART_KUBELET: &str = "SPDK_AGENT_RESTART_KUBELET";
const CONFIGURE: &str = "command: [spdk-agent, configure]";
const WRITABLE_HOST: &str = "readOnly: false";
const CREATES_PODS: &str = "verbs: [list, watch, create, delete]";

#[test]
fn the_defaults_are_safe_and_say_so() {
    let notes = ["The node API is SHUT", "No drive is touched"];
    let risks = [CONFIGURE, RESTART_KUBELET, WRITABLE_HOST, "resources: [pods]", "Deployment"];
    assert_renders("defaults", "", &[NO_NODE_API, notes[0], notes[1]], &risks);
    // Neither an exception nor a size claims a drive.
    assert_renders("defaults", "drives.pciBlocked={01:00.0},drives.maxLvol=9", &[], &risks);
}

#[test]
fn the_namespace_is_the_releases_everywhere() {
    let foreign = ["namespace: simplyblock", "serviceaccount:simplyblock"];
    assert_renders("cert-manager", "", &["serviceaccount:storage:"], &foreign);
}

#[test]
fn naming_drives_claims_them_and_opens_no_node_api() {
    let present = [CONFIGURE, RESTART_KUBELET, WRITABLE_HOST, "/run/dbus", NO_NODE_API];
    let absent = [CREATES_PODS, "force = ", "yes = "];
    assert_renders("defaults", "storageNodes.a=b,drives.all=nvme", &present, &absent);
}

#[test]
fn no_container_loads_modules_unless_the_values_allow_it() {
    let claims = "storageNodes.a=b,drives.all=nvme";
    let off = [r#"LOAD_MODULES, value: "false""#, r#"NO_LOAD_DRIVERS, value: "true""#];
    assert_renders("defaults", claims, &[CONFIGURE], &off);
    for change in ["loadModules=false", "platform=talos"] {
        assert_renders("defaults", &format!("{claims},{change}"), &off, &["/lib/modules"]);
    }
}

#[test]
fn the_node_api_opens_only_behind_a_guard_or_with_a_warning() {
    let warning = "open to anyone";
    for guard in ["tls.provider=cert-manager", "nodeApi.allowedNetworks={10.0.0.0/8}"] {
        assert_renders("defaults", guard, &[CREATES_PODS], &[NO_NODE_API, warning]);
    }
    for open in ["nodeApi.insecure=true", "nodeApi.allowedNetworks={0.0.0.0/0}"] {
        assert_renders("defaults", open, &[warning], &[NO_NODE_API]);
    }
    let anonymous = "tls.provider=cert-manager,tls.clientAuth=optional";
    assert_renders("defaults", anonymous, &[NO_NODE_API], &[CREATES_PODS]);
}

#[test]
fn tenants_reach_both_containers_and_the_service() {
    let text = render(&Sandbox::enter(), "tenants", "").success();
    assert_eq!(text.matches(r#"SPDK_AGENT_TENANTS, value: "blue=5000,green=5001""#).count(), 2);
    assert!(text.contains("- name: api-5001\n      port: 5001"), "{text}");
    let refused = render(&Sandbox::enter(), "tenants", "drives.nodesPerSocket=1");
    assert!(refused.stderr.contains("needs a slot"), "{}", refused.stderr);
}

#[test]
fn what_the_operator_owns_is_left_to_it() {
    let present = [
        NO_NODE_API,
        "SPDK_AGENT_NO_NODE_API_SLICE",
        r#"{key: "io.simplyblock.storagenodeset", operator: Exists}"#,
        r#"{key: "io.simplyblock.storagenodeset", operator: DoesNotExist}"#,
        "--storage-selector=io.simplyblock.storagenodeset\"",
    ];
    let absent = ["kind: Service\n", "kind: Certificate", "storage-node-sa", CREATES_PODS];
    assert_renders("beside-operator", "tls.provider=cert-manager", &present, &absent);
}

#[test]
fn in_simplyblocks_daemonset_only_the_role_and_the_monitors_are_added() {
    let present =
        ["name: simplyblock-storage-node-sa, ", "spdk-agent-hosted", "spdk-agent-sidecars"];
    let absent = [
        "kind: DaemonSet",
        "kind: Service\n",
        "AdmissionPolicy",
        "resources: [pods]",
        "agent-probe",
    ];
    assert_renders("hosted", "", &present, &absent);
    let with_tls =
        ["spdk-agent-sidecars", "kind: Certificate", "kind: ConfigMap", "kind: DaemonSet"];
    for provider in ["cert-manager", "openshift"] {
        assert_renders("hosted", &format!("tls.provider={provider}"), &present[..2], &with_tls);
    }
}

#[test]
fn each_platform_gets_what_it_needs() {
    let on_talos = ["/boot", "/run/dbus", RESTART_KUBELET, "SYS_MODULE"];
    assert_renders("talos", "", &[r#"LOAD_MODULES, value: "false""#, "lblk = true"], &on_talos);
    let on_openshift = ["securitycontextconstraints", "serving-cert-secret-name", "service-ca.crt"];
    assert_renders("openshift", "", &on_openshift, &["runAsUser: 65532"]);
}

#[test]
fn only_a_machine_pool_brings_rights_on_machine_configs() {
    let (rights, topology) = ("machineconfigpools", r#"CPU_TOPOLOGY, value: "true""#);
    assert_renders("openshift", "", &[rights, topology, r#"SYSTEM_CPUS, value: "0-3""#], &[]);
    assert_renders("openshift", "prepare.skipKubeletConfiguration=true", &[topology], &[rights]);
    assert_renders("openshift", "prepare.cpuTopology=false", &[], &[rights, "CPU_TOPOLOGY"]);
    assert_renders(
        "openshift",
        "prepare.cpuTopology=false,prepare.coreIsolation=true",
        &[rights],
        &[],
    );
    assert_renders("talos", "prepare.cpuTopology=true", &[topology], &[rights]);
}

#[test]
fn bad_values_are_refused_with_their_cause() {
    let sandbox = Sandbox::enter();
    for (name, changes, cause) in [
        ("defaults", "drive.all=nvme", "'drive' not allowed"),
        ("defaults", "drives.pciAlowed={41:00.0}", "pciAlowed"),
        ("defaults", "drives.pciAllowed={41}", "/drives/pciAllowed/0"),
        ("defaults", "agent.opsPort=65536", "/agent/opsPort"),
        ("defaults", "staticInstance.socket=/spdk.sock", "/staticInstance/socket"),
        ("defaults", "staticInstance.socket=/run/spdk/sock", "credentialsSecret"),
        ("defaults", "drives.all=nvme", "claimed on every node"),
        ("defaults", "probeOnly.enabled=true", "set storageNodes"),
        ("defaults", "agent.podLabels.role=x", "must not have `role`"),
        ("defaults", "controller.dryRun=false", "remediateNamespaces"),
        ("beside-operator", "drives.all=nvme", "the operator configures the drives"),
        ("beside-operator", "nodeApi.insecure=true", "serves the node API"),
        ("defaults", "prepare.ubuntuHost=true", "name some in drives"),
        ("openshift", "prepare.reservedSystemCpus=all", "/prepare/reservedSystemCpus"),
        ("hosted", "nodeApi.insecure=true", "simplyblock's DaemonSet runs the agent"),
        ("openshift", "drives.confirmDataLoss=false", "drives.force wipes drives"),
        ("talos", "drives.perNode.worker-4.maxLvol=5", "worker-4 names no drives"),
        ("talos", "drives.perNode.worker-2.maxLvol=76", "/drives/perNode/worker-2/maxLvol"),
    ] {
        let refusal = render(&sandbox, name, changes);
        assert!(
            refusal.code == Some(1) && refusal.stderr.contains(cause),
            "{changes}: {refusal:#?}"
        );
    }
}

#[test]
fn the_plain_manifests_are_what_the_chart_gives() {
    let sandbox = Sandbox::enter();
    let fresh = sandbox.path("fresh");
    fs::create_dir(&fresh).unwrap();
    let mut generate = sandbox.command(in_repository("scripts/manifests.sh"));
    run(generate.arg(&fresh).env("TEST_TOOLS_DIR", tool(""))).success();

    let mut diff = sandbox.command("diff");
    let drift =
        run(diff.args(["-ur", "--exclude=chart"]).arg(in_repository("manifests")).arg(fresh));
    assert_eq!(drift.code, Some(0), "run `make manifests`:\n{}", drift.stdout);
}

#[test]
fn the_chart_installs_this_version() {
    let image = format!(r#"image: "spdk-agent:{}""#, env!("CARGO_PKG_VERSION"));
    assert_renders("defaults", "", &[&image], &[]);
}
