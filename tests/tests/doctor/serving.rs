//! Follows the doctor's fixes for ports, sockets, certificates and names.

use std::net::TcpListener;

use spdk_agent_tests::pki::{Authority, MountedSecret};
use spdk_agent_tests::{Spdk, run};

use crate::patient::{Patient, Report};

const INSTANCE: [&str; 2] = ["--config", "agent.toml"];

/// The command between the backticks of `fix`.
fn command_in(fix: &str) -> &str {
    fix.split('`').nth(1).expect(fix)
}

#[track_caller]
fn assert_passes(report: &Report, check: &str) {
    report.assert_has(check, "ok", "");
    assert!(report.not_ok().iter().all(|it| it["check"] != check), "{:#?}", report.not_ok());
}

#[test]
fn a_taken_port_a_dead_spdk_and_an_exposed_password() {
    let patient = Patient::new();
    let squatter = TcpListener::bind("127.0.0.1:4422").unwrap();
    let mut spdk = Spdk::new(&patient.sandbox, "spdk.sock");
    let settings =
        format!("spdk_socket = {:?}\nrpc_username = 'a'\nrpc_password = 'b'", spdk.socket());
    patient.sandbox.write("agent.toml", settings);
    let shell = |line: &str| run(patient.sandbox.command("sh").args(["-c", line])).success();
    shell("chmod 644 agent.toml");

    let report = patient.examine(&INSTANCE);
    let listeners = shell(command_in(report.fix_of("127.0.0.1:4422")));
    assert!(listeners.contains(&format!("pid={},", std::process::id())), "{listeners}");
    drop(squatter);
    assert!(report.fix_of("spdk.sock").contains("start it again"));
    spdk.start();
    shell(command_in(report.fix_of("can read the password")));

    let report = patient.examine(&INSTANCE);
    assert!(report.0.iter().all(|it| it["level"] != "failure"), "{:#?}", report.not_ok());
    assert_passes(&report, "sockets");
    assert_passes(&report, "permissions");
}

#[test]
fn a_certificate_that_is_missing_or_about_to_expire() {
    let patient = Patient::new();
    let authority = Authority::new(&patient.sandbox, "authority");
    let secret = MountedSecret::new(&patient.sandbox, &authority.issue("server"), &authority);
    let examine = || {
        let files = ["--tls-certificate", "own.crt", "--tls-key", "own.key"];
        Report::of(
            patient.command("doctor").envs(secret.server_environment("required")).args(files),
        )
    };
    let issue = |days: u32| {
        let line = format!(
            "req -x509 -subj /CN=a -days {days} -out own.crt -newkey ed25519 -nodes -keyout own.key"
        );
        run(patient.sandbox.command("openssl").args(line.split(' '))).success();
    };
    assert!(examine().fix_of("own.").starts_with("mount the Secret there"));
    issue(2);
    assert!(examine().fix_of("expires at").starts_with("renew it"));
    issue(90);
    assert_passes(&examine(), "certificates");
}

#[test]
fn a_host_that_is_not_named_as_its_node_is() {
    let patient = Patient::new();
    let examine =
        |more: &[&str]| patient.examine(&[&["--node-name", "w1", "--no-node-api"], more].concat());
    patient.host.write("/proc/sys/kernel/hostname", "ip-10");
    let report = examine(&[]);
    report.assert_has("hostname", "failure", "rename the host");
    let name = report.fix_of("dials").rsplit_once("--hostname ").unwrap().1;
    examine(&["--hostname", name]).assert_has("hostname", "warning", "keep the agent's own DNS");

    patient.host.write("/proc/sys/kernel/hostname", "w1");
    assert_passes(&examine(&[]), "hostname");
}
