//! The .deb, the tarball and the systemd units.

// It tells clippy that the scenarios are tests, though they have no `#[test]` of their own.
#![cfg(test)]

mod guest;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use spdk_agent_tests::package::{pack, repository};
use spdk_agent_tests::{Launch, Process, Sandbox, Suite, agent_binary, run, scenarios, wait_for};

fn main() -> ExitCode {
    Suite::from_args()
        .alone(
            "",
            scenarios![
                both_packages_hold_a_working_agent_with_its_manual_and_units,
                systemd_accepts_the_units,
                the_shipped_settings_work_as_they_are_and_with_every_example,
            ],
        )
        .in_sequence("guest with systemd", guest::boot_with_package, guest::SCENARIOS)
        .finish()
}

fn assert_demo_works(sandbox: &Sandbox, binary: &Path) {
    let demo = Process::spawn(sandbox.command(binary).arg("demo"));
    let curl = wait_for("the demo prints its curl line", || {
        demo.stdout().lines().find(|line| line.starts_with("curl ")).map(str::to_owned)
    });
    assert_eq!(run(sandbox.command("sh").args(["-c", &curl])).json()["result"][0]["name"], "vol0");
}

fn both_packages_hold_a_working_agent_with_its_manual_and_units() {
    let sandbox = Sandbox::enter();
    let packages = pack(&sandbox);
    let package = |ending| packages.lines().find(|path| path.ends_with(ending)).unwrap();

    fs::create_dir(sandbox.path("tar")).unwrap();
    run(sandbox.command("tar").args([
        "-xf",
        package(".tar.gz"),
        "-C",
        "tar",
        "--strip-components=1",
    ]))
    .success();
    run(sandbox.command("dpkg-deb").args(["--extract", package(".deb"), "deb"])).success();
    assert!(
        run(sandbox.command("dpkg-deb").args(["--field", package(".deb"), "Depends"]))
            .success()
            .contains("libc6")
    );

    for root in ["deb", "tar"].map(|root| sandbox.path(root)) {
        assert_demo_works(&sandbox, &root.join("usr/bin/spdk-agent"));
        let page =
            run(sandbox.command("zcat").arg(root.join("usr/share/man/man1/spdk-agent-run.1.gz")))
                .success();
        assert!(page.contains(r"\-\-spdk\-socket"), "{page}");
        let completions =
            fs::read_to_string(root.join("usr/share/bash-completion/completions/spdk-agent"))
                .unwrap();
        assert!(completions.contains("--spdk-socket"));
        assert!(root.join("usr/lib/systemd/system/spdk@.service").exists());
    }
}

fn systemd_accepts_the_units() {
    let sandbox = Sandbox::enter();
    for unit in ["spdk-agent.service", "spdk@.service"] {
        let text = fs::read_to_string(repository("systemd").join(unit)).unwrap();
        sandbox.write(unit, text.replace("/usr/bin/spdk-agent", agent_binary().to_str().unwrap()));
    }
    // Without --recursive-errors it exits 0 on an unknown key.
    let verify = [
        "verify",
        "--man=no",
        "--recursive-errors=no",
        "./spdk-agent.service",
        "./spdk@4422.service",
    ];
    let verified = run(sandbox.command("systemd-analyze").args(verify));
    assert_eq!((verified.code, verified.stderr.as_str()), (Some(0), ""));
}

fn the_shipped_settings_work_as_they_are_and_with_every_example() {
    let shipped = fs::read_to_string(repository("systemd/config.toml")).unwrap();
    let uncomment = |line: &str| {
        line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line).to_owned()
            + "\n"
    };
    // A hash that worked as shipped would be a password that everyone knows.
    let sandbox = Sandbox::enter();
    let mut shell = sandbox.command("sh");
    let hash = run(shell.args(["-c", r#"echo secret | "$0" hash-password"#]).arg(agent_binary()));
    let examples = String::from_iter(shipped.lines().map(uncomment))
        .replace("what `spdk-agent hash-password` prints", hash.success().trim());
    for (text, instances) in [(shipped, 0), (examples, 1)] {
        let sandbox = Sandbox::enter();
        let agent =
            Launch::daemon(&sandbox).flag("--config", sandbox.write("config.toml", text)).spawn();
        assert_eq!(
            agent.ops.get("/status").json()["instances"].as_array().unwrap().len(),
            instances
        );
    }
}
