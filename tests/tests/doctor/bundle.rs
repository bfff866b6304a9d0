//! `doctor --bundle`

use std::fs;

use serde_json::Value;
use spdk_agent_tests::{Sandbox, agent_binary, run};

use crate::patient::{KERNEL_ADDRESS, Patient, Report};

fn about_the_host(report: Report) -> Vec<Value> {
    let checks = ["modules", "iommu", "hugepages", "drives"];
    report
        .0
        .into_iter()
        .filter(|finding| checks.iter().any(|check| finding["check"] == *check))
        .collect()
}

#[test]
fn a_bundle_replays_without_its_host_and_holds_no_secret() {
    let patient = Patient::new();
    patient.load_modules(&["nbd"]);
    patient.host.write("/dev/nvme0n1", "SECRET data").write("/etc/shadow", "SECRET");
    patient.sandbox.write("state/instances.json", "SECRET");
    let devices = run(patient.command("devices").arg("--json")).json();
    let original = about_the_host(patient.examine(&["--bundle", "bundle"]));

    fs::remove_dir_all(patient.host.root()).unwrap();
    let elsewhere = ["--host-root", "bundle", "--state-dir", "bundle/state"];
    assert_eq!(about_the_host(patient.examine(&elsewhere)), original);
    assert_eq!(run(patient.command("devices").arg("--json").args(elsewhere)).json(), devices);

    let found = run(patient.sandbox.command("grep").args([
        "-rlE",
        &format!("SECRET|{KERNEL_ADDRESS}"),
        "bundle",
    ]));
    assert_eq!((found.code, found.stdout.as_str()), (Some(1), ""));
}

#[test]
fn a_bundle_of_this_machine_gives_the_same_capabilities() {
    let sandbox = Sandbox::enter();
    let agent = |arguments: &[&str]| {
        run(sandbox.command(agent_binary()).args(arguments).args([
            "--state-dir",
            "state",
            "--run-dir",
            "run",
        ]))
    };
    assert!(agent(&["doctor", "--bundle", "bundle"]).stderr.contains("Saved."));
    assert_eq!(
        agent(&["probe", "--json", "--host-root", "bundle"]).json(),
        agent(&["probe", "--json"]).json()
    );
}

#[test]
fn a_bundle_overwrites_nothing() {
    let patient = Patient::new();
    let refused = run(patient.command("doctor").args(["--bundle", "state"]));
    assert!(refused.code == Some(1) && refused.stderr.contains("not empty"), "{refused:?}");
}
