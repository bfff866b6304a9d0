//! Going back: from this build to the present release, and from a later one to this build.

use std::fs;
use std::path::Path;

use serde_json::Value;
use spdk_agent_tests::two_slots::local;
use spdk_agent_tests::{Launch, agent_binary, eventually, release_binary, run};

use crate::worker::{CONFIG, RECORD, Worker, expect};

/// Each versioned file of the state folder, and its fixture.
const STORED: [(&str, &str); 7] = [
    ("slot_owners", "slots/owners-v1.json"),
    ("spdk-config/4422/config.json", "instances/config-v1.json"),
    ("spdk-config/4422/spdk.json", "instances/spdk-v1.json"),
    ("kubelet-change.json", "kubelet-change-v1.json"),
    ("instances/4420.json", "instances/v1.json"),
    ("sn_config_record", "slots/record-v1.json"),
    ("sn_config_journal", "slots/journal-v1.json"),
];
/// The first of those, which the release does not have.
const NEW_SINCE_THE_RELEASE: usize = 4;

fn repository(path: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).expect(path)
}

impl Worker {
    fn store(&self, name: &str, content: &[u8]) {
        fs::create_dir_all(self.state(name).parent().unwrap()).unwrap();
        self.write(name, content);
    }

    fn launch(&self) -> Launch {
        Launch::daemon(&self.sandbox).flag("--host-root", self.host.root())
    }
}

#[test]
fn the_release_keeps_and_serves_what_this_build_has_stored() {
    for flags in ["", "--pci-allowed 01:00.0,02:00.0,03:00.0,04:00.0 --owner blue", "--lblk"] {
        let worker = Worker::bare();
        worker.host.cpus(1, 16, 1);
        (1..=4).for_each(|number| _ = worker.drive(number));
        let configure = format!("configure --max-lvol 10 --nodes-per-socket 2 {flags}");
        run(&mut worker.command(&configure)).success();
        worker.drive(5);
        worker.slots("replace-drive S1 S5").success();
        let unknown = STORED[..NEW_SINCE_THE_RELEASE].iter();
        let unknown = Vec::from_iter(
            unknown.map(|(name, it)| (name, repository(&format!("tests/fixtures/{it}")))),
        );
        unknown.iter().for_each(|(name, content)| worker.store(name, content));
        let files = worker.files();

        let release = |arguments| run(&mut worker.command_of(&release_binary(), arguments));
        expect(release(&configure), 0, &["Keeping"]);
        expect(release("slots"), 0, &["S5"]);
        let agent = worker.launch().program(release_binary()).spawn();
        assert_eq!(local().get("info").results()["nodes_config"], worker.read(CONFIG));
        assert_eq!(worker.files(), files);

        // What it writes back must still be ours.
        let record = worker.read(RECORD);
        let edit = serde_json::json!({"numa_node": 0, "max_lvol": 20});
        local().post("persist_node_config", edit).results();
        drop(agent);
        assert_eq!(worker.read(RECORD), record);
        for (name, content) in &unknown {
            assert!(fs::read(worker.state(name)).unwrap() == *content, "{name}");
        }
        expect(run(&mut worker.command(&configure)), 0, &["Keeping"]);
    }
}

#[test]
fn the_release_serves_an_instance_in_mid_rotation() {
    let (worker, _) = Worker::configured();
    worker.store("instances/4420.json", &repository("tests/fixtures/instances/v1-rotation.json"));
    let release = worker.launch().program(release_binary()).spawn();
    assert_eq!(release.ops.get("/status").json()["instances"][0]["port"], 4420);
}

#[test]
fn the_release_refuses_a_record_of_version_2_by_name_and_this_build_serves_it() {
    let (worker, _) = Worker::configured();
    let (name, record) = ("instances/4420.json", repository("tests/fixtures/instances/v2.json"));
    let record = String::from_utf8(record).unwrap().replace("192.0.2.11", "127.0.0.1");
    worker.store(name, record.as_bytes());

    let release = worker.launch().program(release_binary()).spawn();
    eventually("it names the file and the version", || {
        release.process.log().contains(&format!("{name}: it has version 2"))
    });
    assert_eq!(release.ops.get("/status").json()["instances"], serde_json::json!([]));
    local().get("spdk_process_kill?rpc_port=4420&cluster_id=8f3a21");
    drop(release);
    assert_eq!(fs::read_to_string(worker.state(name)).unwrap(), record);

    assert_eq!(worker.launch().spawn().ops.get("/status").json()["instances"][0]["port"], 4420);
}

#[test]
fn the_release_finishes_a_write_that_this_build_has_begun() {
    let (worker, _) = Worker::configured();
    worker.drive(3);
    // No file can be renamed onto a mount point.
    let script = format!(
        "mount --bind state/{RECORD} state/{RECORD} && exec {} slots add-drive 0 S3 \
         --host-root host --state-dir state --run-dir run",
        agent_binary().display()
    );
    let cut_short = run(worker.sandbox.command("unshare").args(["-rm", "sh", "-c", &script]));
    expect(cut_short, 1, &["the next read finishes it"]);
    assert!(worker.state("sn_config_journal").exists());

    let mut configure = worker.command_of(&release_binary(), "configure --max-lvol 10");
    expect(run(&mut configure), 0, &["Keeping"]);
    assert_eq!(worker.read(RECORD)["drives"]["0000:03:00.0"]["serial"], "S3");
}

#[test]
fn the_release_reads_the_shipped_settings_and_names_a_key_that_it_lacks() {
    let (worker, _) = Worker::configured();
    let shipped = String::from_utf8(repository("systemd/config.toml")).unwrap();
    let with_settings = |program: &Path, text: &str| {
        worker.sandbox.write("agent.toml", text);
        run(&mut worker.command_of(program, "configure --max-lvol 20 --config agent.toml"))
    };
    let files = worker.files();
    let users = format!("{shipped}\n[[users]]\nname = 'grafana'\n");
    expect(with_settings(&release_binary(), &users), 2, &["agent.toml: unknown key users"]);
    let said = ["agent.toml: unknown key not_invented_yet", "a later release than"];
    expect(with_settings(&agent_binary(), "not_invented_yet = true"), 2, &said);
    assert_eq!(worker.files(), files);
    with_settings(&release_binary(), &shipped).success();
}

#[test]
fn a_later_releases_file_stops_every_change_and_the_newer_agent_serves_on() {
    let (worker, _) = Worker::configured();
    worker.drive(3);
    let newer = worker.launch().spawn();
    for (name, fixture) in STORED {
        let earlier = fs::read(worker.state(name));
        let mut later: Value =
            serde_json::from_slice(&repository(&format!("tests/fixtures/{fixture}"))).unwrap();
        later["version"] = 7.into();
        worker.store(name, later.to_string().as_bytes());
        let list = ["state", "run", "-type", "f", "-printf", "%p %T@\n"];
        let written = || run(worker.sandbox.command("find").args(list)).success();
        let before = (written(), worker.host.snapshot());

        let said = format!("state/{name} in version 7");
        for command in [
            "run",
            "configure --max-lvol 20",
            "configure --upgrade",
            "slots add-drive 0 S3",
            "slots release 0",
            "devices wipe nvme3n1 --yes",
            "doctor",
        ] {
            expect(run(&mut worker.command(command)), 1, &[&said]);
        }
        assert_eq!((written(), worker.host.snapshot()), before, "{name}");
        match earlier {
            Ok(earlier) => worker.write(name, earlier),
            Err(_) => fs::remove_file(worker.state(name)).unwrap(),
        }
    }
    assert_eq!(newer.ops.get("/readyz").status, 200);
    assert!(!newer.process.log().contains("standing by"));
}
