//! A worker on which every metric has a series.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use serde_json::{Value, json};
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::pki::{Authority, MountedSecret};
use spdk_agent_tests::{Agent, OPS_PORT, Spdk, agent_binary, eventually, run};

use crate::fixtures::{collecting, export_volume};

const NODE_API_PORT: u16 = 5000;
/// The last metrics to appear: each comes from a task of its own.
const LATECOMERS: [&str; 5] = [
    "spdk_agent_capability",
    "spdk_agent_drive_health",
    "spdk_agent_drive_state",
    "spdk_agent_dns_unpublished",
    "spdk_agent_kubernetes_writes_total",
];

pub struct BusyWorker {
    pub agent: Agent,
    pub spdk: Spdk,
    pub ops_address: SocketAddr,
    rpc: Endpoint,
    node_api: Endpoint,
}

impl BusyWorker {
    /// With a slot, its drive's health, a VDO stack, TLS, a Node, an exported volume and one failed call.
    pub fn start(cluster: &Cluster) -> Self {
        let (sandbox, worker) = (&cluster.sandbox, cluster.worker("worker-1"));
        let host = FakeHost::new(worker.folder.join("host"));
        host.cpus(1, 8, 1).interface("eth1", 0);
        host.nvme("0000:01:00.0", "nvme0", "S0").namespace("nvme0n1", 1 << 40);
        let mut configure = sandbox.command(agent_binary());
        configure.current_dir(&worker.folder).args(["configure", "--max-lvol", "10"]);
        run(configure.args(["--host-root=host", "--state-dir=state", "--run-dir=run"])).success();

        let readings = include_str!("../../fixtures/drives/health-v1.json");
        fs::create_dir_all(worker.folder.join("run")).unwrap();
        fs::write(worker.folder.join("run/drive-health.json"), readings).unwrap();
        host.vdo_stack(0);
        let spdk = Spdk::running(sandbox);
        export_volume(&spdk);
        let authority = Authority::new(sandbox, "storage");
        let secret = MountedSecret::new(sandbox, &authority.issue("server"), &authority);
        // The address that the certificate names.
        let launch = worker.launch().listen(Ipv4Addr::LOCALHOST.into()).instance(spdk.socket());
        let launch = collecting(launch).switch("--persist").without("SPDK_AGENT_DRIVE_HEALTH");
        let agent = launch.envs(secret.server_environment("disabled")).start();
        let this = Self {
            rpc: agent.rpc.clone().with_tls(authority.client(None)),
            node_api: Endpoint::local(NODE_API_PORT).with_tls(authority.client(None)),
            ops_address: (Ipv4Addr::LOCALHOST, OPS_PORT).into(),
            agent,
            spdk,
        };
        this.spdk.create_bdev("restless");
        this.work();
        eventually("a call has timed out, and every part has reported", || {
            let slow = Request::call("bdev_get_bdevs", json!({"name": "none", "timeout": 500}));
            let _ = this.rpc.send(&slow.timeout(0.1));
            let page = this.agent.metrics();
            let has = |name: &&str| !page.values(name, &[]).is_empty();
            has(&"spdk_proxy_rpc_failures_total") && LATECOMERS.iter().all(has)
        });
        this
    }

    /// Moves the counters. A new bdev is examined, which is I/O even in an idle SPDK.
    pub fn work(&self) {
        self.rpc.send(&Request::call("spdk_get_version", Value::Null)).unwrap().result();
        assert_eq!(self.node_api.get("/snode/check").status, 200);

        let restless = json!({"name": "restless"});
        let iostat = self.spdk.call("bdev_get_iostat", restless.clone());
        if iostat["bdevs"][0]["num_read_ops"] == 0 {
            self.spdk.call("bdev_null_delete", restless);
            self.spdk.create_bdev("restless");
        } else {
            self.spdk.call("bdev_reset_iostat", restless);
        }
    }
}
