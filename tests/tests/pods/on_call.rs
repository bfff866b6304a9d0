//! Ends, reboots, drains and new passwords, for instances that a control plane has started.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use spdk_agent_tests::checks::{assert_fails, assert_has};
use spdk_agent_tests::cluster::{Cluster, NAMESPACE, poll};
use spdk_agent_tests::http::basic_auth;
use spdk_agent_tests::kubelet::{Pace, StandIn};
use spdk_agent_tests::{
    Agent, Finished, PASSWORD, USERNAME, agent_binary, eventually, run, under_load, wait_for,
};

use crate::rig::{PORT, Rig, version};

/// Waits until `/maintenance` has these kinds of obstacle, and no others.
#[track_caller]
fn await_obstacles(agent: &Agent, kinds: &[&str]) {
    poll(&format!("the obstacles are {kinds:?}"), || {
        let verdict = agent.ops.get("/maintenance").json();
        let found = verdict["obstacles"].as_array()?.iter().map(|it| it["kind"].as_str());
        found.eq(kinds.iter().copied().map(Some)).then_some(())
    });
}

pub fn status_tells_how_a_pod_has_ended(cluster: &Cluster) {
    let (rig, kubelet, agent) = Rig::running(cluster, "ends");
    rig.start(PORT);
    agent.await_state("up");
    assert!(agent.instance()["pid"].is_u64());

    kubelet.set_pace(Pace::Down);
    kubelet.crash(&rig.pod_name(PORT));
    let time = "2026-01-02T03:04:05Z";
    let end = json!({"exitCode": 137, "reason": "OOMKilled", "finishedAt": time});
    let container = json!({"name": "spdk-container", "state": {"terminated": end}});
    let status = json!({"status": {"phase": "Failed", "containerStatuses": [container]}});
    cluster.admin.patch(&format!("{}/status", rig.pod_path(PORT)), status);
    let mut end = wait_for("the runtime's word", || {
        Some(agent.instance()["last_end"].take()).filter(|end| end["exit_code"] == 137)
    });
    let log = format!(
        "kubectl --namespace {NAMESPACE} logs {} --container spdk-container",
        rig.pod_name(PORT)
    );
    assert_has(&end, json!({"signal": "SIGKILL", "out_of_memory": true, "time": time}));
    assert_has(&end, json!({"log": log, "is_log_gone": false, "was_ordered": false}));

    kubelet.set_pace(Pace::Run);
    rig.start(PORT);
    agent.await_state("up");
    end["is_log_gone"] = true.into();
    eventually("the end outlives its pod", || agent.instance()["last_end"] == end);
    assert_eq!(agent.instance()["restarts"], 1);

    // Only a kill is an order, and one that comes afterwards excuses nothing.
    cluster.admin.delete(&rig.pod_path(PORT));
    agent.await_state("stopped");
    rig.kill(PORT);
    assert_eq!(agent.instance()["last_end"]["was_ordered"], false);
    drop(agent);
    let agent = rig.launch().spawn();
    agent.await_troubles(&["SpdkNotServing"]);

    rig.start(PORT);
    agent.await_state("up");
    rig.kill(PORT);
    assert_eq!(agent.instance()["last_end"]["was_ordered"], true);
    agent.await_troubles(&[]);
    drop(agent);
    rig.launch().spawn().await_troubles(&[]);
}

pub fn a_reboot_waits_for_every_pod_and_operation(cluster: &Cluster) {
    let (rig, kubelet, agent) = Rig::running(cluster, "reboot");
    await_obstacles(&agent, &[]);
    kubelet.set_pace(Pace::Down);
    rig.create_foreign_pod(PORT, &rig.worker.name);
    await_obstacles(&agent, &["running"]);

    std::thread::scope(|scope| {
        scope.spawn(|| rig.kill(PORT));
        await_obstacles(&agent, &["operation", "running"]);
        kubelet.set_pace(Pace::Run);
    });
    await_obstacles(&agent, &[]);
}

pub fn the_budget_holds_a_drain_back_and_gives_way_to_the_operators(cluster: &Cluster) {
    let (rig, _kubelet, agent) = Rig::running(cluster, "drained");
    rig.start(PORT);
    agent.await_state("up");
    let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    cluster.admin.patch(&format!("{}/status", rig.pod_path(PORT)), ready);
    let drain = |flags: &[&str]| {
        let arguments = ["drain", &rig.worker.name, "--pod-selector=role"];
        run(cluster.kubectl().args(arguments).args(flags))
    };
    assert_fails(drain(&["--force"]), "--delete-emptydir-data");
    assert_fails(drain(&["--delete-emptydir-data"]), "--force");
    let evict = || {
        let metadata = json!({"name": rig.pod_name(PORT)});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata});
        let path = format!("{}/eviction?dryRun=All", rig.pod_path(PORT));
        cluster.admin.send("POST", &path, &eviction)
    };
    evict().success();

    // A budget that its controller has not seen refuses everything.
    let budgets = format!("/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets");
    let assert_held_by = |name: &str| {
        poll("the budget is in force", || {
            let budget = cluster.admin.get(&format!("{budgets}/{name}"))?;
            (budget["status"]["observedGeneration"] == 1).then_some(())
        });
        let refusal = evict();
        assert_eq!(refusal.status, 429, "{refusal:?}");
        assert!(refusal.body["details"].to_string().contains(name), "{refusal:?}");
    };
    let mut helm = cluster.command("helm");
    helm.arg("template").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../manifests/chart"));
    helm.args(["--namespace", NAMESPACE, "--set=spdkPods.disruptionBudget=true"]);
    cluster.apply(&run(helm.arg("--show-only=templates/disruption-budget.yaml")).success());
    assert_held_by("spdk-agent-spdk-pods");

    for label in ["simplyblock.io/drain-node", "storage.simplyblock.io/maintenance-worker"] {
        let set = |value: Value| {
            cluster
                .admin
                .patch(&rig.pod_path(PORT), json!({"metadata": {"labels": {label: value}}}));
        };
        set(json!(rig.worker.name));
        let spec =
            json!({"maxUnavailable": 0, "selector": {"matchLabels": {label: rig.worker.name}}});
        cluster
            .admin
            .create(&budgets, json!({"metadata": {"name": "the-operators"}, "spec": spec}));
        assert_held_by("the-operators");
        cluster.admin.delete(&format!("{budgets}/the-operators"));
        evict().success();
        set(Value::Null);
    }

    cluster.admin.delete(&format!("{budgets}/spdk-agent-spdk-pods"));
    drain(&["--force", "--delete-emptydir-data"]).success();
    agent.await_state("stopped");
}

/// `spdk-agent password`, with `input` as a terminal of Windows sends it.
fn password(rig: &Rig, arguments: &str, input: &str) -> Finished {
    let mut command = rig.cluster.sandbox.command("sh");
    command.args(["-c", r#"printf '%s\r\n' "$0" | "$@""#, input]).arg(agent_binary());
    command.args(["password"]).args(arguments.split(' ')).arg(format!("--rpc-port={PORT}"));
    run(command.arg("--run-dir").arg(rig.path("run")))
}

fn takes(rig: &Rig, password: &str) -> bool {
    let call = version().header("Authorization", basic_auth(USERNAME, password));
    rig.rpc(PORT).send(&call).expect("a response").status == 200
}

pub fn a_password_is_rotated_with_no_refused_call(cluster: &Cluster) {
    let (rig, _kubelet, agent) = Rig::running(cluster, "rotation");
    rig.start(PORT);
    agent.await_state("up");
    let uid = rig.uid(PORT);
    under_load(&rig.rpc(PORT), || {
        password(&rig, "add", "fresh").success();
        password(&rig, "add", "fresh").success();
        assert!(takes(&rig, "fresh") && takes(&rig, PASSWORD));
        assert_fails(password(&rig, "add", "third"), "two passwords already");
        assert_fails(password(&rig, "retire", ""), "used in the last minute");
    });
    assert!(!agent.process.log().contains("fresh"));

    drop(agent);
    let agent = rig.launch().start();
    eventually("it takes changes", || password(&rig, "add", "fresh").code == Some(0));
    assert!(agent.instance()["rotation"].is_object());
    assert_fails(password(&rig, "retire", ""), "nobody has used the new password");
    assert!(takes(&rig, "fresh"));
    assert_fails(password(&rig, "retire", ""), "watched its callers for less than a minute");
    rig.await_stored(PORT, "version", 1);
    password(&rig, "retire --force", "").success();
    assert!(takes(&rig, "fresh") && !takes(&rig, PASSWORD));
    rig.await_stored(PORT, "previous_password", Value::Null);
    assert_eq!(rig.uid(PORT), uid);
}

pub fn a_sidecar_follows_a_rotation(cluster: &Cluster) {
    let rig = Rig::hosted(cluster, "sidecar-rotation");
    let (_kubelet, _agent) =
        (StandIn::start(cluster, &rig.worker), rig.worker.hosted_launch().spawn());
    rig.start(PORT);
    eventually("the sidecar listens", || rig.rpc(PORT).is_open());
    under_load(&rig.rpc(PORT), || {
        password(&rig, "add", "fresh").success();
        eventually("the new password works", || takes(&rig, "fresh"));
        assert!(takes(&rig, PASSWORD));
    });
    assert_fails(password(&rig, "retire", ""), "only its sidecar sees");
    password(&rig, "retire --force", "").success();
    eventually("the previous password is refused", || !takes(&rig, PASSWORD));

    let as_released = format!("rpc_password = 'fresh'\nrpc_username = '{USERNAME}'\n");
    fs::write(rig.path(&format!("run/proxy_{PORT}/credentials.toml")), as_released).unwrap();
    assert_fails(password(&rig, "add", "third"), "of an earlier release");
}
