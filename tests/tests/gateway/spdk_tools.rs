//! SPDK's own `rpc.py` and `spdkcli`, unmodified.

use std::process::Command;

use serde_json::json;
use spdk_agent_tests::{Finished, Sandbox, run, tool};

use crate::rig::*;
use crate::tool_rig::*;

fn rpc_py(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.command(tool("spdk-tools/bin/spdk-rpc"));
    command.args(arguments.split(' '));
    command
}

/// `rpc.py` sends the lines of its input as one batch.
fn batch(sandbox: &Sandbox, lines: &str) -> Finished {
    sandbox.write("lines", lines);
    let mut shell = sandbox.command("sh");
    shell.args(["-c", r#"exec "$0" -s "$1" --batch-mode < lines"#]);
    run(shell.arg(tool("spdk-tools/bin/spdk-rpc")).arg(SOCKET))
}

#[test]
fn rpc_py_has_the_rights_of_the_user() {
    let (spdk, agent) = serving();
    let sandbox = &agent.sandbox;
    let _connect = connect(sandbox, "maker");
    let rpc = |arguments| run(&mut rpc_py(sandbox, &format!("-s {SOCKET} {arguments}")));

    assert_eq!(rpc("bdev_null_create a 1 512").success().trim(), "a");
    assert_eq!(rpc("bdev_get_bdevs").json()[0]["name"], "a");
    let refused = rpc("bdev_null_delete a");
    assert_eq!(refused.code, Some(1));
    assert!(refused.stdout.contains("maker may not call bdev_null_delete"), "{refused:?}");
    assert_eq!(spdk.bdevs(), ["a"]);
    assert_eq!(
        gist(&audited(&agent, 2)[1]),
        json!(["maker", "bdev_null_delete", ["a"], "forbidden"])
    );
}

#[test]
fn rpc_pys_batches_work_with_an_spdk_that_takes_none() {
    let (spdk, agent) = serving();
    let _connect = connect(&agent.sandbox, "maker");
    let made = batch(&agent.sandbox, "bdev_null_create a 1 512\nbdev_null_create b 1 512\n");
    assert!(made.success().ends_with("\"a\"\n\"b\"\n"));

    let refused = batch(&agent.sandbox, "bdev_null_create c 1 512\nbdev_null_delete a\n");
    assert!(refused.code == Some(1) && refused.stderr.contains("none was sent"), "{refused:?}");
    assert_eq!(spdk.bdevs(), ["a", "b"]);
}

#[test]
fn rpc_py_on_the_http_port_is_told_about_connect() {
    let (_spdk, agent) = serving();
    let lost = run(&mut rpc_py(&agent.sandbox, "-s 127.0.0.1 -p 4422 bdev_get_bdevs"));
    assert!(lost.code == Some(1) && lost.stdout.contains("spdk-agent connect --url"), "{lost:?}");
}

#[test]
fn spdkcli_creates_and_lists() {
    let (spdk, agent) = serving();
    let _connect = connect(&agent.sandbox, "boss");
    let spdkcli = |line| {
        let mut command = agent.sandbox.command(tool("spdk-tools/bin/spdk-cli"));
        run(command.args(["-s", SOCKET, line])).success()
    };
    spdkcli("/bdevs/malloc create 1 512 seen");
    assert_eq!(spdk.bdevs(), ["seen"]);
    assert!(spdkcli("ls").contains("o- seen "));
}

#[test]
fn spdkcli_lists_for_a_read_only_user_who_is_offered_no_other_method() {
    let (_spdk, agent) = serving();
    let sandbox = &agent.sandbox;
    let _connect = connect(sandbox, "viewer");
    let methods = run(&mut rpc_py(sandbox, &format!("-s {SOCKET} rpc_get_methods"))).success();
    assert!(
        methods.contains("bdev_get_bdevs") && !methods.contains("bdev_null_create"),
        "{methods}"
    );
    let mut spdkcli = sandbox.command(tool("spdk-tools/bin/spdk-cli"));
    assert!(run(spdkcli.args(["-s", SOCKET, "ls"])).success().contains("o- bdevs "));
}
