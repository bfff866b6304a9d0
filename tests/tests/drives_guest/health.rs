//! Drive health from the kernel. The agent goes on reading through the scenarios that follow.

use std::fs;
use std::process::Command;

use serde_json::json;
use spdk_agent_tests::checks::find;
use spdk_agent_tests::qemu::Guest;
use spdk_agent_tests::{OPS_PORT, run, tool};

const RELIABILITY_DEGRADED: u8 = 4;
const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../monitoring/alerts.yaml");

/// Waits until the agent's page has that warning for the drive OURS, and returns all such series.
fn await_warning(guest: &mut Guest, bits: u8) -> String {
    let drive = "/machine/peripheral/nvme-OURS";
    guest.qmp(
        "qom-set",
        json!({"path": drive, "property": "smart_critical_warning", "value": bits}),
    );
    guest.eventually(&format!(
        r#"exec 4<>/dev/tcp/127.0.0.1/{OPS_PORT}; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&4
           series=$(grep ^spdk_agent_drive_critical_warning <&4)
           [[ $series =~ OURS[^\ ]*\ {bits}\.0 ]] && echo "$series""#
    ))
}

pub fn a_critical_warning_reaches_the_metric_and_fires_the_alert(guest: &mut Guest) {
    await_warning(guest, 0);
    let page = await_warning(guest, RELIABILITY_DEGRADED);
    let report = guest.run("spdk-agent devices --json").json();
    let [ours, other] = ["OURS", "MOUNTED"].map(|it| find(&report["health"], "serial", it));
    assert_eq!([&ours["state"], &ours["reading"]["source"]], ["failing", "kernel"]);
    assert_eq!(other["reading"]["temperature_celsius"], 50, "as QEMU has it");
    assert_eq!(other["faults"], json!([]));

    let address = ours["pci"].as_str().unwrap().strip_suffix(".0").unwrap();
    let bay =
        guest.output(&format!("cd /sys/bus/pci/slots; dirname $(grep -lx {address} */address)"));
    let series = page.lines().map(|line| line.split_once(' ').unwrap());
    let series = series.map(|(series, value)| json!({"series": series, "values": value}));
    let firing = format!(
        r#"{{__name__="ALERTS", alertname="SpdkDriveCriticalWarning", alertstate="firing",
            severity="critical", serial="OURS", slot="0", physical_slot="{bay}"}}"#
    );
    let test = json!({"rule_files": [RULES], "tests": [{
        "interval": "1m",
        "input_series": Vec::from_iter(series),
        "promql_expr_test": [
            {"expr": "ALERTS", "eval_time": "0m", "exp_samples": [{"labels": firing, "value": 1}]},
        ],
    }]});
    let file = guest.shared("alerts.test.yaml");
    fs::write(&file, test.to_string()).unwrap();
    run(Command::new(tool("prometheus/promtool")).args(["test", "rules"]).arg(file)).success();
}

pub fn a_reading_and_a_change_keep_out_of_each_others_way(guest: &mut Guest) {
    let folder = format!("/sys/bus/pci/devices/{}", guest.pci_address("OURS"));
    // No agent's notes are in that run folder, so only the drive itself could give a reading.
    let during_a_change = format!("flock {folder} spdk-agent devices --json --run-dir /tmp/none");
    let report = guest.run(&during_a_change).json();
    let drive = find(&report["health"], "serial", "OURS");
    assert_eq!(drive["unread"], "a change or another reading has the drive");

    // A slow reading, which ends only once the guard waits for it. It would pass for a user.
    let address = folder.rsplit('/').next().unwrap();
    guest.output(&format!(
        "exec 8<{folder}/class; flock 8; exec 9</dev/$(ls {folder}/nvme)
         spdk-agent devices bind {address} 8<&- 9<&- & bind=$!
         until grep -q -- \"-> FLOCK.* READ $bind \" /proc/locks; do kill -0 $bind; sleep 0.1; done
         exec 9<&- 8<&-; wait $bind; spdk-agent devices unbind {address}"
    ));
}
