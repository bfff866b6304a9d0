//! The agent with the account, variables and defaults of simplyblock's DaemonSet.

use std::fs;
use std::net::IpAddr;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use spdk_agent_tests::checks::{assert_has, find};
use spdk_agent_tests::cluster::{Cluster, NAMESPACE, paths};
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::kubelet::{Pace, StandIn};
use spdk_agent_tests::pki::Authority;
use spdk_agent_tests::snode::Snode;
use spdk_agent_tests::{Launch, PASSWORD, Process, eventually, run, under_load};

use crate::rig::{PORT, Rig, drive};

/// A cluster for agents of either kind.
pub fn cluster() -> Cluster {
    let cluster = Cluster::enter();
    cluster.add_hosted_account();
    cluster
}

fn await_rpc(rig: &Rig) {
    eventually("the sidecar listens", || rig.rpc(PORT).is_open());
    rig.assert_answers(PORT);
}

pub fn a_roll_out_cuts_no_call_and_a_crash_is_not_the_next_pods(cluster: &Cluster) {
    let rig = Rig::hosted(cluster, "hosted-roll-out");
    let kubelet = StandIn::start(cluster, &rig.worker);
    let launch = || rig.worker.hosted_launch().env("SPDK_AGENT_SPDK_METRICS", "true");
    let mut agent = launch().spawn();
    rig.start(PORT);
    await_rpc(&rig);
    agent.await_state("up");
    assert!(!rig.pod(PORT).unwrap().to_string().contains(PASSWORD));
    // After the way back, simplyblock's node API finds the pod by this.
    assert_eq!(fs::read_to_string(rig.path("state/namespace")).unwrap(), NAMESPACE);

    let calls = under_load(&rig.rpc(PORT), || {
        agent.process.signal(Signal::SIGTERM);
        assert_eq!(agent.process.wait().code(), Some(0));
        rig.assert_answers(PORT);
        agent = launch().spawn();
        agent.await_link("connected");
    });
    assert!(calls > 0 && rig.is_up(PORT));
    assert_has(&agent.instance(), json!({"state": "up", "has_sidecar": true, "port_error": null}));
    eventually("SPDK's figures are scraped", || agent.metrics().values("spdk_up", &[]) == [1.0]);
    assert_eq!(agent.metrics().values("spdk_proxy_rpc_slots_in_use", &[]), [0.0; 0]);

    kubelet.crash(&rig.pod_name(PORT));
    agent.await_state("crashed");
    let renewal = Request::call("jc_lease_renew", Value::Null);
    eventually("the arbiter gets its 500", || {
        rig.rpc(PORT).send(&renewal).is_ok_and(|response| response.status == 500)
    });
    assert!(!rig.is_up(PORT));

    // The first sidecar was killed, and has left its note that SPDK had answered.
    let note = rig.socket(PORT).with_added_extension("answered");
    assert!(note.exists());
    kubelet.set_pace(Pace::Boot);
    rig.start(PORT);
    agent.await_state("starting");
    assert!(!note.exists() && !rig.rpc(PORT).is_open());
    kubelet.set_pace(Pace::Run);
    await_rpc(&rig);

    rig.kill(PORT);
    assert!(rig.pod(PORT).is_none() && !rig.rpc(PORT).is_open());
}

pub fn the_sidecar_has_the_proxys_certificate_and_costs_no_exclusive_cpu(cluster: &Cluster) {
    let rig = Rig::hosted(cluster, "hosted-tls");
    let kubelet = StandIn::start(cluster, &rig.worker);
    kubelet.set_pace(Pace::Pull);
    let alignment = json!({"numa-align/numa-0": "100"});
    rig.worker.patch_status(json!({"capacity": alignment, "allocatable": alignment}));
    let authority = Authority::new(&cluster.sandbox, "hosted-ca");
    authority.issue("hosted-api");
    // The one address that the certificate has.
    let address = IpAddr::from([127, 0, 0, 1]);
    let snode = Snode(Snode::at(address).0.with_tls(authority.client(None)));

    let secret = json!({"secret": {"name": "simplyblock-spdk-proxy-tls"}});
    let item = json!({"key": "service-ca.crt", "path": "ca.crt"});
    let map = json!({"configMap": {"name": "simplyblock-certificate-authority", "items": [item]}});
    for (provider, port, sources) in
        [("cert-manager", PORT, json!([secret])), ("OpenShift", PORT + 2, json!([secret, map]))]
    {
        let launch = rig.worker.hosted_launch().listen(address).envs([
            ("SB_TLS_SERVE", "true"),
            ("SB_TLS_CLIENT_AUTH", "optional"),
            ("SB_TLS_PROVIDER", provider),
            ("SB_TLS_CERTIFICATE", "hosted-api.crt"),
            ("SB_TLS_KEY", "hosted-api.key"),
            ("SB_TLS_CERTIFICATE_AUTHORITY", "hosted-ca.crt"),
            ("CPU_TOPOLOGY_ENABLED", "true"),
            ("SKIP_KUBELET_CONFIGURATION", "true"),
        ]);
        let settings = cluster.sandbox.write("hosted-tls.toml", "max_concurrent_calls = 24");
        let _agent = launch.flag("--config", settings).spawn();
        snode.post("spdk_process_start", rig.body(port, json!({}))).results();

        let pod = rig.pod(port).unwrap();
        assert_eq!(pod["status"]["qosClass"], "Guaranteed");
        assert_eq!(find(&pod["spec"]["volumes"], "name", "tls")["projected"]["sources"], sources);
        let sidecar = find(&pod["spec"]["containers"], "name", "spdk-proxy-container");
        assert_eq!(sidecar["image"], "spdk-agent");
        let mount = find(&sidecar["volumeMounts"], "name", "tls");
        assert_eq!(mount["mountPath"], "/etc/simplyblock/tls");
        for (name, value) in [
            ("RPC_PORT", &*port.to_string()),
            ("SPDK_AGENT_TLS_SERVE", "true"),
            ("SPDK_AGENT_TLS_CLIENT_AUTH", "optional"),
            ("SPDK_AGENT_MAX_CONCURRENT_CALLS", "24"),
        ] {
            assert_eq!(find(&sidecar["env"], "name", name)["value"], value);
        }
        assert!(!sidecar.to_string().contains("hosted-api"), "it has the node API's files");
    }
}

pub fn simplyblocks_own_pod_is_adopted_as_it_runs(cluster: &Cluster) {
    let rig = Rig::hosted(cluster, "hosted-adoption");
    rig.configure_four_slots();
    let _kubelet = StandIn::start(cluster, &rig.worker);
    rig.create_foreign_pod(PORT, &rig.worker.name);
    let mut shipper = rig.pod(PORT).unwrap();
    let name = rig.pod_name(PORT).replace("snode-spdk-pod", "simplyblock-fluentd");
    shipper["metadata"] = json!({"name": name});
    cluster.admin.create(paths::PODS, shipper);
    let uid = rig.uid(PORT);

    let _agent = rig.worker.hosted_launch().spawn();
    eventually("the instance is up", || rig.is_up(PORT));
    let taking_its_drive = rig.start_with(PORT + 2, json!({"ssd_pcie": [drive(PORT)]}));
    taking_its_drive.assert_failed(200, "live instance on port 4422");
    let formatting = rig.snode.post("format_device_with_4k", json!({"device_pci": drive(PORT)}));
    formatting.assert_failed(500, "4422");
    assert_eq!(rig.uid(PORT), uid);

    rig.start(PORT);
    await_rpc(&rig);
    assert_ne!(rig.uid(PORT), uid);
    assert_eq!(cluster.admin.get(&format!("{}/{name}", paths::PODS)), None);
}

pub fn the_node_api_is_open_and_says_so_until_it_has_a_list(cluster: &Cluster) {
    let rig = Rig::hosted(cluster, "hosted-access");
    // On all addresses, so on ports that no other scenario has.
    let launch = || {
        let ports = [("--node-api-port", "5100"), ("--ops-port", "9522")];
        rig.worker.hosted_launch().without("--listen").flags(&ports)
    };
    let snode = Snode(Endpoint::at((rig.worker.listen, 5100)));
    let serve = |launch: Launch| {
        let process = Process::spawn(&mut launch.command());
        eventually("the node API listens", || snode.0.is_open());
        process
    };
    let open = serve(launch());
    assert_eq!(snode.get("info").results()["hostname"], "hosted-access");
    assert!(open.log().contains("the node API is open to anyone"));
    drop(open);

    let listed = serve(launch().flag("--node-api-allow", "192.0.2.0/24"));
    assert_eq!(snode.get("info").status, 403);
    assert_eq!(snode.get("check").results(), true, "the kubelet's probe is not on the list");
    assert!(!listed.log().contains("open to anyone"));

    let nameless = run(&mut launch().without("HOSTNAME").command());
    assert!(nameless.code == Some(2) && nameless.stderr.contains("HOSTNAME is not set"));
}
