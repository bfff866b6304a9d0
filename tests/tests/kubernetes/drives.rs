//! Drive health, on the Node and in the StorageAgent.

use std::fs;

use serde_json::json;
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::{agent_binary, run};

use crate::fixtures::await_report;

const DRIVE_UNHEALTHY: &str = "StorageAgentDriveUnhealthy";
const NOTES: &str = include_str!("../../fixtures/drives/health-v1.json");

pub fn the_condition_follows_the_readings_and_an_old_one_is_not_health(cluster: &Cluster) {
    let worker = cluster.worker("ailing");
    let host = FakeHost::new(worker.folder.join("host"));
    host.cpus(1, 8, 1).write("/sys/bus/pci/slots/7/address", "0000:01:00");
    host.nvme("0000:01:00.0", "nvme0", "S0").namespace("nvme0n1", 1 << 40);
    let command = |words: &str| {
        let mut command = cluster.sandbox.command(agent_binary());
        run(command.current_dir(&worker.folder).args(words.split(' '))).success()
    };
    command("configure --max-lvol=10 --host-root=host --state-dir=state --run-dir=run");
    fs::create_dir_all(worker.folder.join("run")).unwrap();

    let old = NOTES.replace("4100000000", "1700000900");
    let failing = old.replace(r#""critical_warning":0"#, r#""critical_warning":8"#);
    for (notes, status, health, count) in [
        (NOTES, "False", "ok", "1/1"),
        (&old, "Unknown", "stale", "0/1"),
        (&failing, "True", "failing", "0/1"),
    ] {
        fs::write(worker.folder.join("run/drive-health.json"), notes).unwrap();
        let _agent = worker.launch().without("SPDK_AGENT_DRIVE_HEALTH").spawn();
        worker.await_condition(DRIVE_UNHEALTHY, status);
        await_report(cluster, &worker, |it| {
            it["drives"][0]["health"] == health && it["drivesHealthy"] == count
        });
    }
    let fault = "critical warning: read-only";
    assert_eq!(worker.condition(DRIVE_UNHEALTHY)["message"], format!("drive S0: {fault}"));
    let drive = json!({
        "serial": "S0", "slot": 0, "physicalSlot": "7", "health": "failing", "faults": [fault],
    });
    await_report(cluster, &worker, |it| it["drives"] == json!([drive]));

    let switched_off = worker.launch().spawn();
    assert_eq!(worker.await_condition(DRIVE_UNHEALTHY, "Unknown")["reason"], "NotMonitored");
    drop(switched_off);
    command(&format!("cleanup --node-name ailing --kubeconfig {}", worker.kubeconfig.display()));
    assert!(worker.condition(DRIVE_UNHEALTHY).is_null());
}
