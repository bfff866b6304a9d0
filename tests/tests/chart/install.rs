//! The life of a release under a real kubelet and containerd.
//!
//! The pod is privileged and shares this machine's kernel: it loads no module and claims no drive.

use std::net::IpAddr;
use std::path::Path;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{
    API_PORT, Cluster, NAMESPACE, NODE_API_SERVICE, PROXY_SERVICE, paths,
};
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::kubelet::{Kubelet, NODE_ADDRESS};
use spdk_agent_tests::pki::Authority;
use spdk_agent_tests::{
    PASSWORD, RPC_PORT, Sandbox, Spdk, USERNAME, eventually, run, under_load, wait_for,
};

use crate::helm::chart;
use crate::image::{Image, REPOSITORY, TAG};

const NODE: &str = "worker-1";
const NODE_API_PORT: u16 = 5000;
const LABEL: &str = "storage.simplyblock.io/hugepages-capable";

struct Release<'a> {
    cluster: &'a Cluster,
    kubelet: Kubelet<'a>,
}

#[test]
fn a_release_installs_upgrades_under_load_and_uninstalls() {
    let sandbox = Sandbox::enter();
    let Some(image) = Image::get(&sandbox) else { return };
    let cluster = Cluster::bare(&sandbox);
    let release = Release { cluster: &cluster, kubelet: Kubelet::start(&cluster, NODE) };
    release.kubelet.load_archive(&image.archive);
    std::fs::create_dir(sandbox.path("spdk")).unwrap();
    let spdk = Spdk::new(&sandbox, "spdk/spdk.sock").started();

    let log = release.install(spdk.socket());
    release.restart_and_upgrade_under_load();
    release.serve_mutual_tls();
    release.unlabel_the_worker();

    release.helm(&["uninstall", "trial"]);
    eventually("no pod is left", || cluster.admin.list(paths::PODS).is_empty());
    assert_eq!(cluster.resolve(NODE, PROXY_SERVICE), [NODE_ADDRESS]);
    assert!(release.label().is_string());
    assert!(!log.to_lowercase().contains("forbidden"), "the default rights fall short:\n{log}");
}

impl Release<'_> {
    /// Returns the log of the first pod.
    fn install(&self, socket: &Path) -> String {
        let (username, password) = (format!("username={USERNAME}"), format!("password={PASSWORD}"));
        let literals = ["--from-literal", &username, "--from-literal", &password];
        self.kubectl(&[&["create", "secret", "generic", "rpc"][..], &literals].concat());
        let api_server = json!([
            {"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"},
            {"name": "KUBERNETES_SERVICE_PORT", "value": API_PORT.to_string()},
        ]);
        let values = json!({
            "image": {"repository": REPOSITORY, "tag": TAG, "pullPolicy": "Never"},
            // The runtime would create a missing /boot.
            "platform": if Path::new("/boot").exists() { "kubernetes" } else { "talos" },
            "loadModules": false,
            "agent": {"minReadySeconds": 1, "extraEnv": api_server},
            "probeOnly": {"extraEnv": api_server},
            "staticInstance": {"socket": socket, "credentialsSecret": "rpc"},
        });
        self.cluster.sandbox.write("values.json", values.to_string());
        self.helm(&["install", "trial", chart().to_str().unwrap(), "--values=values.json"]);

        let pod = self.await_pod("agent", "");
        eventually("the Node is labelled", || self.label().is_string());
        self.cluster.await_addresses(NODE, PROXY_SERVICE, &[NODE_ADDRESS]);
        eventually("SPDK is served", || on_node(RPC_PORT).is_open());
        assert!(!on_node(NODE_API_PORT).is_open());

        // Commands in the pod have the agent's settings, and see the host.
        let exec = |words: &str| self.kubelet.exec(&pod, &words.split(' ').collect::<Vec<_>>());
        assert!(exec("spdk-agent rpc spdk_get_version").success().contains("SPDK"));
        assert!(exec("spdk-agent status").success().contains(&RPC_PORT.to_string()));
        assert!(
            exec("spdk-agent doctor")
                .stdout
                .contains("the service account may publish this worker")
        );
        assert!(exec("spdk-agent devices --json").json()["devices"].is_array());
        self.kubelet.log(&pod)
    }

    fn restart_and_upgrade_under_load(&self) {
        let slice = || self.cluster.admin.get(&format!("{}/{PROXY_SERVICE}.{NODE}", paths::SLICES));
        eventually("the port is published", || slice().unwrap()["ports"][0]["port"] == RPC_PORT);
        let (before, first) = (slice(), self.await_pod("agent", ""));

        let calls = under_load(&on_node(RPC_PORT), || {
            self.kubectl(&["rollout", "restart", "daemonset/spdk-agent"]);
            let second = self.await_pod("agent", &first);
            self.upgrade(&format!("nodeApi.allowedNetworks={{{NODE_ADDRESS}}}"));
            self.await_pod("agent", &second);
        });
        println!("{calls} calls across two handovers, and none lost");
        assert_eq!(slice(), before);
        assert_eq!(on_node(NODE_API_PORT).get("/snode/check").json()["results"], true);
        self.cluster.await_addresses(NODE, NODE_API_SERVICE, &[NODE_ADDRESS]);
    }

    /// It moves to 0.0.0.0, since the certificates name loopback. That takes a new start.
    fn serve_mutual_tls(&self) {
        let authority = Authority::new(&self.cluster.sandbox, "storage-ca");
        let servers = [(PROXY_SERVICE, RPC_PORT), (NODE_API_SERVICE, NODE_API_PORT)];
        let servers = servers.map(|(service, port)| {
            let identity = authority.issue(service);
            let file = |key, path: &Path| format!("--from-file={key}={}", path.display());
            let certificate = file("tls.crt", &identity.certificate);
            let (key, ca) =
                (file("tls.key", &identity.key), file("ca.crt", authority.certificate()));
            let name = format!("{service}-tls");
            self.kubectl(&["create", "secret", "generic", &name, &certificate, &key, &ca]);
            (port, identity)
        });
        let old = self.await_pod("agent", "");
        self.kubectl(&["delete", "daemonset", "spdk-agent", "--cascade=foreground"]);
        self.upgrade("tls.provider=secrets,agent.listen=0.0.0.0");
        self.await_pod("agent", &old);

        let caller = authority.issue("control-plane");
        for (port, identity) in servers {
            eventually("the port opens", || Endpoint::local(port).is_open());
            let server = |caller| Endpoint::local(port).with_tls(authority.client(caller));
            let mut connection = server(Some(&caller)).connect().unwrap();
            connection.send(&Request::get("/")).unwrap();
            assert_eq!(connection.tls().peer_certificates().unwrap()[0], identity.der());
            assert!(server(None).send(&Request::get("/")).is_err());
        }
    }

    fn unlabel_the_worker(&self) {
        self.upgrade("storageNodes.storage=yes,probeOnly.enabled=true");
        self.await_pod("probe", "");
        self.cluster.admin.patch(&node_path(), json!({"metadata": {"labels": {LABEL: null}}}));
        eventually("the probe labels the Node", || self.label().is_string());
    }

    /// Waits until the only pod is a ready one of `component` that has replaced `old`.
    fn await_pod(&self, component: &str, old: &str) -> String {
        let pods = || self.cluster.admin.list(paths::PODS);
        let is_wanted = |pod: &Value| {
            let status = &pod["status"]["containerStatuses"][0];
            assert_eq!(status["restartCount"].as_u64().unwrap_or(0), 0, "{status:#}");
            pod["metadata"]["labels"]["app.kubernetes.io/component"] == component
                && pod["metadata"]["name"] != old
                && status["ready"] == true
        };
        let pause = || std::thread::sleep(std::time::Duration::from_millis(200));
        let pod = wait_for(&format!("a new {component} pod is ready"), || {
            pause();
            pods().into_iter().find(is_wanted)
        });
        eventually("the old pod is gone", || {
            pause();
            pods().len() == 1
        });
        pod["metadata"]["name"].as_str().unwrap().to_owned()
    }

    fn label(&self) -> Value {
        self.cluster.admin.get(&node_path()).unwrap()["metadata"]["labels"][LABEL].take()
    }

    fn upgrade(&self, changes: &str) {
        let values = ["--values=values.json", "--set", changes];
        self.helm(&[&["upgrade", "trial", chart().to_str().unwrap()][..], &values].concat());
    }

    fn helm(&self, arguments: &[&str]) {
        run(self.cluster.command("helm").args(arguments).args(["--namespace", NAMESPACE]))
            .success();
    }

    fn kubectl(&self, arguments: &[&str]) {
        run(self.cluster.kubectl().args(arguments)).success();
    }
}

fn node_path() -> String {
    format!("{}/{NODE}", paths::NODES)
}

fn on_node(port: u16) -> Endpoint {
    Endpoint::at((NODE_ADDRESS.parse::<IpAddr>().unwrap(), port))
}
