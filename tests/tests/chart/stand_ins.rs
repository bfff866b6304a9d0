//! What the image holds, and how it stands in for simplyblock's.

use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use spdk_agent_tests::http::Endpoint;
use spdk_agent_tests::sbctl::{Release, RpcClient};
use spdk_agent_tests::{PASSWORD, Process, RPC_PORT, Sandbox, Spdk, USERNAME, eventually, run};

use crate::image::Image;

const PROXY: &str = "simplyblock_core/services/spdk_http_proxy_server.py";

#[test]
fn the_fixed_proxy_commands_serve_the_real_client_as_pid_1() {
    for (release, command) in [
        (Release::Beta, &["python3", PROXY][..]),
        (Release::Stable, &["sudo", "-E", "python3", PROXY]),
        (Release::Stable, &["sh", "-c", &format!("sudo -E python3 {PROXY} ")]),
    ] {
        let sandbox = Sandbox::enter();
        let Some(image) = Image::get(&sandbox) else { return };
        assert!(image.config["Entrypoint"].is_null(), "Docker would put it before the command");
        // Through a link, the socket's path is short enough.
        let folder = image.root.join(format!("mnt/ramdisk/spdk_{RPC_PORT}"));
        fs::create_dir_all(&folder).unwrap();
        symlink(folder, sandbox.path("ramdisk")).unwrap();
        let spdk = Spdk::new(&sandbox, "ramdisk/spdk.sock").started();
        spdk.create_bdev("disk");

        let mut container = Process::spawn(image.command(&sandbox, command).envs([
            ("SERVER_IP", "127.0.0.1"),
            ("RPC_PORT", &RPC_PORT.to_string()),
            ("RPC_USERNAME", USERNAME),
            ("RPC_PASSWORD", PASSWORD),
            ("MULTI_THREADING_ENABLED", "True"),
            ("TIMEOUT", "300"),
            ("SB_TLS_SERVE", "False"),
            ("SB_TLS_CONNECT", "disabled"),
            ("SB_TLS_CLIENT_AUTH", "disabled"),
            ("SB_TLS_PROVIDER", "None"),
        ]));
        eventually("the proxy listens", || {
            container.assert_running();
            Endpoint::local(RPC_PORT).is_open()
        });
        let mut client = RpcClient::start(&sandbox, release, Vec::new());
        assert_eq!(client.request("bdev_get_bdevs", json!({})).value()[0]["name"], "disk");

        let children = format!("/proc/{0}/task/{0}/children", container.pid());
        let init: i32 = fs::read_to_string(children).unwrap().trim().parse().unwrap();
        let running = fs::read_to_string(format!("/proc/{init}/cmdline")).unwrap();
        assert_eq!(running, "spdk-agent\0proxy\0", "PID 1 of {command:?}");
        kill(Pid::from_raw(init), Signal::SIGTERM).unwrap();
        assert_eq!(container.wait().code(), Some(0));
    }
}

#[test]
fn any_other_command_is_refused() {
    let sandbox = Sandbox::enter();
    let Some(image) = Image::get(&sandbox) else { return };
    for command in [
        &["python3"][..],
        &["python3", PROXY, "more"],
        &["sudo", "-E", "python3", "simplyblock_web/node_webapp.py", "storage_node"],
        &["sudo", "-E", "sh"],
        &["sudo"],
    ] {
        let refusal = run(&mut image.command(&sandbox, command));
        let is_explained = refusal.stderr.contains("this is spdk-agent's image");
        assert!(refusal.code == Some(2) && is_explained, "{command:?}: {refusal:?}");
    }
}

#[test]
fn it_holds_what_the_agent_runs_and_no_identity_of_a_host() {
    let sandbox = Sandbox::enter();
    let Some(image) = Image::get(&sandbox) else { return };
    let list = |folder| run(sandbox.command("ls").arg("-A").arg(image.root.join(folder))).success();
    assert_eq!(
        list("usr/bin"),
        "cp\nmkdir\nmodprobe\npython\npython3\nsh\nspdk-agent\nsudo\ntouch\n"
    );
    for identity in ["etc/nvme", "etc/machine-id", "var/lib/nvme"] {
        assert!(!image.root.join(identity).exists(), "{identity}");
    }
    run(&mut image.command(&sandbox, &["/sbin/wipefs", "--version"])).success();
}

#[test]
fn modprobe_reads_modules_however_they_are_compressed() {
    let sandbox = Sandbox::enter();
    let Some(image) = Image::get(&sandbox) else { return };
    let source = r#"__attribute__((section("__versions")))
        struct { long crc; char name[64 - sizeof(long)]; } versions = {0x1234, "needle"};"#;
    let module = image.root.join("tmp/sample.ko");
    run(sandbox
        .command("cc")
        .arg("-c")
        .arg(sandbox.write("sample.c", source))
        .arg("-o")
        .arg(&module))
    .success();

    for (compressor, ending) in [("xz", "xz"), ("zstd", "zst"), ("gzip", "gz")] {
        run(sandbox.command(compressor).arg("--keep").arg(&module)).success();
        // This only reads the file.
        let dump = ["modprobe", "--dump-modversions", &format!("/tmp/sample.ko.{ending}")];
        assert_eq!(run(&mut image.command(&sandbox, &dump)).success(), "0x00001234\tneedle\n");
    }
}
