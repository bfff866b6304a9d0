//! Bad usage and bad settings, through the binary. None of these gets as far as a port.

#![expect(clippy::unwrap_used, reason = "a test's helpers may panic")]

use std::process::Command;

/// What the agent says as it exits with code 2.
fn complaint(arguments: &[&str], variables: &[(&str, &str)]) -> String {
    let mut agent = Command::new(env!("CARGO_BIN_EXE_spdk-agent"));
    let output =
        agent.args(arguments).env_clear().envs(variables.iter().copied()).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{message}");
    message
}

fn assert_names(message: &str, causes: &[&str]) {
    for cause in causes {
        assert!(message.contains(cause), "{cause:?} is missing from: {message}");
    }
}

#[test]
fn the_proxy_reports_every_bad_variable_at_once() {
    let variables = [
        ("RPC_PORT", "70000"),
        ("TIMEOUT", "soon"),
        ("MAX_CONCURRENT_SPDK", "0"),
        ("sb_tls_serve", "True"),
        ("SB_TLS_CERTIFICATE", "/nonexistent/tls.crt"),
        ("SB_TLS_CLIENT_AUTH", "maybe"),
    ];
    let causes = [
        "RPC_PORT",
        "TIMEOUT",
        "MAX_CONCURRENT_SPDK",
        "/nonexistent/tls.crt",
        "SB_TLS_CLIENT_AUTH",
        "RPC_USERNAME",
        "RPC_PASSWORD",
    ];
    assert_names(&complaint(&["proxy"], &variables), &causes);
}

#[test]
fn faults_in_the_file_name_their_entry_and_never_the_password() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = r#"
        rpc_username = "user"
        rpc_password = "SECRET"
        instances = [
            { port = 4420, socket = "/a.sock" },
            { port = 4420, socket = "/a.sock" },
            { port = 9422, socket = "/b.sock", password = "SECRET" },
            { prot = 4424, socket = "/c.sock" },
        ]
    "#;
    std::fs::write(&file, text).unwrap();
    let message = complaint(&["run", "--config", file.path().to_str().unwrap()], &[]);
    let causes = [
        "two instances have port 4420",
        "two instances have the socket /a.sock",
        "number 3: username is not set",
        "port 9422 cannot be both",
        "number 4: unknown key prot; did you mean port?",
    ];
    assert_names(&message, &causes);
    assert!(!message.contains("SECRET"), "{message}");
}

#[test]
fn a_socket_path_that_spdk_could_not_bind_is_refused() {
    let path = format!("/{}", "s".repeat(107));
    assert_names(
        &complaint(&["rpc", "spdk_get_version", "--spdk-socket", &path], &[]),
        &["107 bytes"],
    );
}

#[test]
fn params_must_be_a_json_object_or_array() {
    for params in ["{name: 1}", "\"Malloc0\""] {
        let message =
            complaint(&["rpc", "bdev_get_bdevs", params, "--spdk-socket", "/nonexistent"], &[]);
        assert_names(&message, &["PARAMS"]);
    }
}
