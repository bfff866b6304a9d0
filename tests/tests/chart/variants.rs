//! Every file of `values/` passes `helm lint`, the API server, and the agent's own settings.

use std::fs;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, NAMESPACE, paths};
use spdk_agent_tests::{Sandbox, agent_binary, eventually, run};

use crate::helm::{chart, helm, in_repository};
use crate::scraping::{assert_hosted_targets, assert_one_target_per_node};

#[test]
fn every_variant_and_the_plain_manifests_are_accepted_and_the_runbooks_work() {
    let sandbox = Sandbox::enter();
    let cluster = Cluster::bare(&sandbox);
    define(&cluster, "cert-manager.io", "Certificate");
    define(&cluster, "monitoring.coreos.com", "PodMonitor");
    let dry_run = || {
        let mut kubectl = cluster.kubectl();
        kubectl.args(["apply", "--server-side", "--dry-run=server", "--validate=strict"]);
        kubectl.args(["--warnings-as-errors", "--output=json"]);
        kubectl
    };

    let (mut containers, mut drive_files, mut monitors) = (0, 0, json!({}));
    for file in fs::read_dir(in_repository("tests/tests/chart/values")).unwrap() {
        let values = file.unwrap().path();
        println!("{}", values.display());
        let helm = |arguments: &[&str]| {
            let mut helm = helm(&sandbox);
            helm.args(arguments).arg(chart()).args(["--namespace", NAMESPACE]);
            run(helm.arg("--values").arg(&values)).success()
        };
        helm(&["lint", "--strict"]);
        let manifests = sandbox.write("rendered.yaml", helm(&["template", "trial"]));
        let accepted = run(dry_run().arg("--filename").arg(manifests)).json();

        for object in items(&accepted["items"]) {
            let pod = &object["spec"]["template"]["spec"];
            for container in items(&pod["containers"]).chain(items(&pod["initContainers"])) {
                assert_settings_exist(&sandbox, container);
                containers += 1;
            }
            if object["kind"] == "PodMonitor" {
                monitors[object["metadata"]["name"].as_str().unwrap()] = object.clone();
            }
            if object["metadata"]["name"] == "spdk-agent-drives" {
                for text in object["data"].as_object().unwrap().values() {
                    assert_configure_takes(&sandbox, text.as_str().unwrap());
                    drive_files += 1;
                }
            }
        }
    }
    assert_eq!((containers, drive_files), (18, 6));
    assert_one_target_per_node(&sandbox, &monitors["spdk-agent"]);
    assert_hosted_targets(
        &sandbox,
        &monitors["spdk-agent-hosted"],
        &monitors["spdk-agent-sidecars"],
    );

    let plain = in_repository("manifests");
    run(dry_run().arg("--kustomize").arg(&plain)).success();
    let opt_in = ["spdk-pods", "controller", "controller-remediation", "controller-deployment"];
    run(dry_run().args(opt_in.map(|it| format!("--filename={}/{it}.yaml", plain.display()))))
        .success();

    // Dry runs have left the cluster as it was, and another would be dear.
    crate::runbooks::follow_all(&cluster);
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A kind of another project, with no schema.
fn define(cluster: &Cluster, group: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let names = json!({"plural": plural, "kind": kind});
    let spec =
        json!({"group": group, "scope": "Namespaced", "names": names, "versions": [version]});
    let metadata = json!({"name": format!("{plural}.{group}")});
    cluster.admin.create(paths::CRDS, json!({"metadata": metadata, "spec": spec}));
    eventually("the kind is served", || cluster.admin.get(&format!("/apis/{group}/v1")).is_some());
}

/// The agent would ignore a misspelt variable.
fn assert_settings_exist(sandbox: &Sandbox, container: &Value) {
    let command = container["command"][1].as_str().unwrap();
    let help = run(sandbox.command(agent_binary()).args([command, "--help"])).success();
    let flags = items(&container["args"]).filter_map(|it| it.as_str()?.split('=').next());
    let variables = items(&container["env"])
        .filter_map(|it| it["name"].as_str()?.strip_prefix("SPDK_AGENT_"))
        .map(|name| format!("--{}", name.to_lowercase().replace('_', "-")));
    for flag in variables.chain(flags.map(str::to_owned)) {
        let is_known = help.split([' ', '[', '\n']).any(|word| word == flag);
        assert!(is_known, "`{command}` has no {flag}");
    }
}

/// On an empty host, good settings fail with 1, and bad ones with 2.
fn assert_configure_takes(sandbox: &Sandbox, settings: &str) {
    let mut configure = sandbox.command(agent_binary());
    configure.args([
        "configure",
        "--dry-run",
        "--host-root=.",
        "--state-dir=state",
        "--run-dir=run",
    ]);
    let finished = run(configure.arg("--config").arg(sandbox.write("drives.toml", settings)));
    assert_eq!(finished.code, Some(1), "{settings}\n{}", finished.stderr);
}
