//! `spdk-agent run` keeps probing, and tells others what it finds.

use std::fs;
use std::os::unix::fs::MetadataExt;

use spdk_agent_tests::{Agent, eventually, run};

use crate::host::{LOADED, PlainHost};

const VDO_LOADED: &str = "dm_vdo 589824 0 - Live 0x0\n";

fn await_vdo(agent: &Agent, capable: &str) {
    let labels = [("capability", "vdo"), ("capable", capable)];
    eventually(&format!("vdo is {capable}"), || {
        agent.metrics().values("spdk_agent_capability", &labels) == [1.0]
    });
}

/// Waits for a probe that began after this call.
fn await_probe(agent: &Agent) {
    let last = || agent.metrics().sum("spdk_agent_capability_probe_timestamp_seconds", &[]);
    for _ in 0..2 {
        let before = last();
        eventually("another probe", || last() != before);
    }
}

#[test]
fn a_change_reaches_the_log_and_the_files_and_unknown_changes_no_file() {
    let host = PlainHost::new();
    let files = ["features.d/storage", "vdo-capable/marker"];
    let launch = || {
        let flags = [("--feature-file", files[0]), ("--vdo-marker-file", files[1])];
        host.daemon().flags(&flags).switch("--load-modules")
    };
    let paths = files.map(|file| host.sandbox.path(file));
    let contents = || paths.each_ref().map(|path| fs::read_to_string(path).unwrap());
    let written = || {
        let stamp = |file: fs::Metadata| (file.ino(), file.modified().unwrap());
        paths.each_ref().map(|path| stamp(fs::metadata(path).unwrap()))
    };

    let agent = launch().spawn();
    await_vdo(&agent, "false");
    assert_eq!(contents()[1], "false");

    host.write(LOADED, VDO_LOADED);
    await_vdo(&agent, "true");
    await_probe(&agent);
    let [features, marker] = contents();
    assert_eq!(marker, "true");
    assert!(features.contains("feature.node.kubernetes.io/vdo-capable=true\n"), "{features}");
    assert!(features.contains("/nbd-capable=false\n") && !features.contains("iommu"), "{features}");
    let log = agent.process.log();
    let changes: Vec<_> = log.lines().filter(|line| line.contains("capability=\"vdo\"")).collect();
    assert_eq!(changes.len(), 2, "{log}");
    assert!(changes[1].contains("6.12.0-test") && changes[1].contains("dm_vdo is loaded"), "{log}");

    let before = written();
    drop(agent);
    host.spoil(LOADED);
    let agent = launch().spawn();
    await_vdo(&agent, "unknown");
    assert_eq!(written(), before);
    assert!(!host.ran_modprobe());
}

#[test]
fn a_file_that_cannot_be_written_stops_nothing_and_is_tried_again() {
    let host = PlainHost::new();
    let obstacle = host.sandbox.write("folder", "");
    let agent = host.daemon().flag("--vdo-marker-file", "folder/marker").spawn();
    await_vdo(&agent, "false");
    assert!(agent.process.log().contains("folder/marker"));

    fs::remove_file(obstacle).unwrap();
    await_probe(&agent);
    assert_eq!(fs::read_to_string(host.sandbox.path("folder/marker")).unwrap(), "false");
}

#[test]
fn a_folder_is_refused_as_a_file() {
    let refused = run(&mut PlainHost::new().daemon().flag("--feature-file", "host").command());
    assert_eq!(refused.code, Some(2));
    assert!(refused.stderr.contains("--feature-file: host is a folder"), "{refused:?}");
}
