//! `configure` as simplyblock's DaemonSets call it, through the image's `python3`.

use serde_json::{Value, json};
use spdk_agent_tests::{Finished, agent_binary, run};

use crate::worker::{CONFIG, FIRST, SECOND, Worker};

/// The rest of hosted mode needs a cluster, so it is turned off again on the way.
fn configure(worker: &Worker, flags: &[&str]) -> Finished {
    let forward =
        format!("#!/bin/sh\nSPDK_AGENT_HOSTED=false exec {} \"$@\"", agent_binary().display());
    worker.sandbox.write_program("spdk-agent", forward);
    let mut python =
        worker.sandbox.command(concat!(env!("CARGO_MANIFEST_DIR"), "/../image/python3"));
    python.env("PATH", format!("{}:/usr/sbin:/sbin", worker.sandbox.path("").display()));
    python.arg("simplyblock_web/node_configure.py").args(flags);
    python.args(["--host-root=host", "--state-dir=state", "--run-dir=run"]);
    run(&mut python)
}

fn slot(worker: &Worker) -> Value {
    worker.read(CONFIG)["nodes"][0].take()
}

#[test]
fn the_older_charts_flags_are_understood() {
    let worker = Worker::bare();
    worker.host.cpus(1, 16, 1);
    worker.drive(1).0.model("Large One");
    worker.drive(2).0.model("Small");

    configure(&worker, &["--max-lvol=10", "--max-size=", "--model=Large One"]).success();
    assert_eq!(slot(&worker)["ssd_pcis"], json!([FIRST]));
    assert_eq!(slot(&worker)["isolated"].as_array().unwrap().len(), 13);

    // What simplyblock's formula leaves: all but ceil(16 * 45%).
    configure(&worker, &["--max-lvol=10", "--max-size=", "--cores-percentage=55"]).success();
    assert_eq!(slot(&worker)["ssd_pcis"], json!([FIRST, SECOND]));
    assert_eq!(slot(&worker)["isolated"], json!([1, 3, 5, 7, 9, 11, 13, 15]));
}

#[test]
fn a_value_that_simplyblock_refuses_too_changes_nothing() {
    let (worker, _) = Worker::configured();
    let before = worker.files();
    for (flag, cause) in [
        ("--max-lvol=500", "from 1 to 75"),
        ("--max-lvol=0", "from 1 to 75"),
        ("--cores-percentage=100", "from 0 to 99"),
    ] {
        let refusal = configure(&worker, &["--max-lvol=10", flag]);
        assert!(refusal.code == Some(2) && refusal.stderr.contains(cause), "{refusal:?}");
        assert_eq!(worker.files(), before);
    }
}
