//! The drives that the host uses, from containers that see neither its mounts nor its processes.

use std::fs;

use serde_json::json;
use spdk_agent_tests::cluster::NAMESPACE;

use crate::instance::SPDK_POD;
use crate::node_api::{bind, get, slot, start, start_body};
use crate::pods::STORAGE_NODE;
use crate::worker::{Worker, fixture, patiently};

/// Each with what only a view of the host can tell of it.
fn used_drives(worker: &Worker) -> [(String, &'static str); 2] {
    [
        (worker.drives.mounted.clone(), "is mounted on /srv"),
        (worker.drives.written.clone(), "open for writing"),
    ]
}

pub fn configure_leaves_out_the_drives_that_the_host_uses(worker: &mut Worker) {
    assert_eq!(slot()["ssd_pcis"], json!(worker.drives.free));
    let log = worker.log(&worker.pod_name(STORAGE_NODE), "s-node-api-config-generator");
    for (address, reason) in used_drives(worker) {
        assert!(log.lines().any(|it| it.contains(&address) && it.contains(reason)), "{log}");
    }
}

pub fn the_node_api_refuses_them(worker: &mut Worker) {
    let mut body = start_body(&slot());
    for (address, reason) in used_drives(worker) {
        bind("spdk", &address).assert_failed(500, reason);
        body["ssd_pcie"] = json!([worker.drives.free[0], address]);
        start(&body).assert_failed(200, reason);
        assert_eq!(worker.guest.driver(&address), "nvme");
    }
    assert!(worker.pods(SPDK_POD).is_empty());
    let read_back = "echo more >>/srv/data; sync /srv/data; head -1 /srv/data";
    assert_eq!(worker.guest.output(read_back), "precious");
}

/// Back under the operator, beside a running instance, so that `configure` has nothing to plan.
pub fn without_a_view_of_the_host_the_agent_changes_no_drive(worker: &mut Worker) {
    let uninstall = ["uninstall", "trial", "--namespace", NAMESPACE];
    patiently(worker.cluster.command("helm").args(uninstall)).success();
    worker.await_none("app.kubernetes.io/component=agent");
    let manifest = fs::read_to_string(fixture("operator.yaml")).unwrap();
    worker.cluster.apply(&manifest.replace("watch, create, delete", "watch, delete"));
    worker.await_ready(STORAGE_NODE, "");

    assert_eq!(get("check").results(), true);
    let written = worker.drives.written.clone();
    bind("spdk", &written).assert_failed(500, "it is not in view");
    assert_eq!(worker.guest.driver(&written), "nvme");
}
