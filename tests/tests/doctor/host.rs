//! What the doctor finds on the worker itself.

use std::net::TcpListener;

use spdk_agent_tests::pki::{Authority, MountedSecret};
use spdk_agent_tests::{Launch, Spdk, run};

use crate::patient::{POOL, Patient, Report};

#[test]
fn a_healthy_worker_passes_and_is_left_as_it_was() {
    let patient = Patient::new();
    let spdk = Spdk::running(&patient.sandbox);
    let _agent = Launch::run(&patient.sandbox, spdk.socket()).start();
    let before = patient.host.snapshot();

    let report = patient.examine(&[]);
    assert!(report.not_ok().is_empty(), "{:#?}", report.not_ok());
    report.assert_has("sockets", "ok", "instance 4422");
    assert!(run(&mut patient.command("doctor")).success().contains("ok    drives"));
    assert_eq!(patient.host.snapshot(), before);
}

#[test]
fn faults_of_the_kernel_and_the_drives_come_with_their_fixes() {
    let patient = Patient::new();
    patient.load_modules(&["nvme_tcp", "nvme_fabrics"]);
    patient.host.remove("/sys/kernel/iommu_groups").write(format!("{POOL}/nr_hugepages"), 0);
    patient.drive.unplug();

    let report = patient.examine(&[]);
    report.assert_has("modules", "failure", "uio-pci-generic");
    report.assert_has("modules", "warning", "modprobe nbd");
    report.assert_has("iommu", "warning", "intel_iommu=on");
    report.assert_has("hugepages", "warning", "and has 0");
    report.assert_has("drives", "failure", "0000:41:00.0 (S0) of slot 0 is missing");

    patient.host.memory(1 << 30).remove("/proc/modules").folder("/proc/modules");
    let report = patient.examine(&[]);
    report.assert_has("hugepages", "failure", "cannot hold");
    report.assert_has("modules", "unknown", "nbd");
}

#[test]
fn a_stalled_and_a_crashed_spdk_fail() {
    let patient = Patient::new();
    let mut spdk = Spdk::running(&patient.sandbox);
    let agent = Launch::run(&patient.sandbox, spdk.socket()).flag("--stall-timeout", "0.2").start();
    spdk.freeze();
    agent.await_link("stalled");
    patient.examine(&[]).assert_has("sockets", "failure", "does not answer");
    spdk.kill();
    agent.await_state("crashed");
    patient.examine(&[]).assert_has("sockets", "failure", "crashed");
}

#[test]
fn without_an_agent_it_tries_the_ports_the_socket_and_the_folders_itself() {
    let patient = Patient::new();
    let _squatter = TcpListener::bind("127.0.0.1:4422").unwrap();
    let text = "spdk_socket = 'absent.sock'\nrpc_username = 'user'\nrpc_password = 'SECRET'";
    let file = patient.sandbox.write("agent.toml", text);
    run(patient.sandbox.command("chmod").arg("644").arg(&file)).success();
    patient.sandbox.write("file", "");

    let report = patient.examine(&["--config", "agent.toml", "--run-dir", "file/run"]);
    report.assert_has("ports", "warning", "no agent answers");
    report.assert_has("ports", "failure", "127.0.0.1:4422");
    report.assert_has("sockets", "failure", "absent.sock");
    report.assert_has("permissions", "failure", "file/run");
    report.assert_has("permissions", "warning", "chmod 600");
    assert!(!format!("{report:?}").contains("SECRET"));
}

#[test]
fn a_certificate_must_load_and_last() {
    let patient = Patient::new();
    let authority = Authority::new(&patient.sandbox, "authority");
    let secret = MountedSecret::new(&patient.sandbox, &authority.issue("server"), &authority);
    let examine = |more: &[&str]| {
        Report::of(patient.command("doctor").envs(secret.server_environment("required")).args(more))
    };
    examine(&["--tls-key", "absent.key"]).assert_has("certificates", "failure", "absent.key");

    for (days, level, text) in [("90", "ok", "is valid until"), ("2", "warning", "expires at")] {
        let key = ["-newkey", "ed25519", "-nodes", "-keyout", "own.key"];
        run(patient
            .sandbox
            .command("openssl")
            .args(["req", "-x509", "-subj", "/CN=a", "-days", days, "-out", "own.crt"])
            .args(key))
        .success();
        examine(&["--tls-certificate", "own.crt", "--tls-key", "own.key"]).assert_has(
            "certificates",
            level,
            text,
        );
    }
}
