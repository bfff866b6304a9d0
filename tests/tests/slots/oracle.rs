//! Holds our plans against those of sbctl's own functions.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::{run, tool};

use crate::worker::{CONFIG, Worker};

const ORACLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/slots/oracle.py");

fn ask(worker: &Worker, command: &str, input: &Path) -> Vec<Value> {
    let mut python = worker.sandbox.command(tool("sbctl-26.4.0b2/bin/python"));
    serde_json::from_value(run(python.args([ORACLE, command]).arg(input)).json()).expect("a list")
}

pub fn assert_sbctl_accepts(worker: &Worker) {
    assert_eq!(ask(worker, "validate", &worker.state(CONFIG)), [true]);
}

#[test]
fn sbctl_parses_every_command_that_a_change_of_drives_leaves_to_do() {
    let (mut commands, mut last) = (Vec::new(), None);
    for mode in ["", "--lblk"] {
        let worker = Worker::bare();
        let drives = [1, 2].map(|number| worker.drive(number));
        worker.configure(&format!("--max-lvol 10 {mode}")).success();
        drives[1].0.unplug();
        worker.drive(3);
        let output = worker.slots("replace-drive S2 S3").success();
        assert_sbctl_accepts(&worker);
        let lines = output.lines().filter_map(|it| it.strip_prefix("  sbctl ")?.split('#').next());
        commands.extend(lines.map(|line| Value::from_iter(line.split_whitespace())));
        last = Some(worker);
    }
    let worker = last.expect("a worker");
    let parsed = ask(&worker, "parse", &worker.sandbox.write("lines", json!(commands).to_string()));
    let verbs = Vec::from_iter(parsed.iter().map(|it| it["storage-node"].as_str().unwrap()));
    let failing = "list list-devices remove-device set-failed-device";
    let expected = format!(
        "{failing} shutdown restart list-devices add-device {failing} remove list add-node"
    );
    assert_eq!(verbs.join(" "), expected);
    assert_eq!(parsed[5]["ssd_pcie"], json!(["0000:03:00.0"]));
}

#[test]
fn every_field_is_as_sbctl_plans_it() {
    let mut worker = Worker::bare();
    let mut cases = Vec::new();
    for (sockets, threads) in [(1, 1), (1, 2), (2, 1), (2, 2)] {
        worker.host = FakeHost::new(worker.sandbox.path(format!("host-{sockets}-{threads}")));
        worker.host.interface("eth0", 0);
        let drives = Vec::from_iter((1..).zip([0, 1, -1, 0, 1, 0, -1, -1]).map(|(bus, node)| {
            worker.drive(bus).0.numa_node(node);
            json!([format!("0000:{bus:02x}:00.0"), node])
        }));
        for cores in (6 / threads..=32).chain([37, 48, 64]) {
            worker.host.cpus(sockets, cores, threads);
            let all = 0..sockets * cores * threads;
            let of =
                |socket| Vec::from_iter(all.clone().filter(|cpu| cpu / cores % sockets == socket));
            let cpus = BTreeMap::from_iter((0..sockets).map(|socket| (socket, of(socket))));
            let (used, list) =
                if sockets == 1 { (json!([0]), "0") } else { (json!([1, 0]), "1,0") };
            for per_socket in [1, 2] {
                let (max_lvol, gigabytes) = (cores + per_socket, u64::from(cores % 3 * 9));
                let ours = worker.plan(&format!(
                    "--max-lvol {max_lvol} --max-size {gigabytes} --sockets-to-use {list} \
                     --nodes-per-socket {per_socket}"
                ));
                cases.push(
                    json!({"sockets": cpus, "smt": threads == 2, "drives": drives, "used": used,
                    "per_socket": per_socket, "max_lvol": max_lvol,
                    "max_size": gigabytes * 1_000_000_000, "ours": ours}),
                );
            }
        }
    }
    let verdicts =
        ask(&worker, "plan", &worker.sandbox.write("cases.json", json!(cases).to_string()));
    assert_eq!((cases.len(), verdicts.len()), (252, 252));
    for (case, verdict) in cases.iter().zip(verdicts) {
        assert!(case["ours"] == verdict["config"], "{case}\nsbctl has {}", verdict["config"]);
        assert_eq!(verdict["ours_is_valid"], true, "{case}");
    }
}
