//! The processes of a cluster.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Api, NAMESPACE, audit, dns};
use crate::pki::{Authority, KeyForm};
use crate::{PATIENCE, Process, Sandbox, tool};

/// The API server's port, on loopback.
pub const API_PORT: u16 = 6443;
/// The address of the Service `kubernetes`, which pods are told. Nothing listens there by itself.
pub const API_SERVICE_ADDRESS: &str = "203.0.113.1";
const ADMIN_TOKEN: &str = "admin-token";
const ETCD_URL: &str = "http://127.0.0.1:2379";
const CONTROLLERS: &str = "garbagecollector,endpointslice,serviceaccount,namespace,daemonset,disruption,\
    root-ca-cert-publisher,validatingadmissionpolicy-status-controller";

#[derive(Debug)]
pub(super) struct ControlPlane {
    pub admin: Api,
    pub admin_kubeconfig: PathBuf,
    pub authority: Authority,
    sandbox: Sandbox,
    api_server: Mutex<Option<Process>>,
    others: Vec<Process>,
}

/// The flags are separated by white space. Their files lie in the sandbox, where the program runs.
fn program(sandbox: &Sandbox, name: &str, flags: &str) -> Command {
    let mut command = sandbox.command(tool(format!("kubernetes/bin/{name}")));
    command.args(flags.split_whitespace());
    command
}

impl ControlPlane {
    pub fn start(sandbox: &Sandbox) -> Self {
        // A sync can stall for seconds behind another test's writes, and no test kills etcd.
        let etcd = format!(
            "--data-dir=etcd --listen-client-urls={ETCD_URL} --advertise-client-urls={ETCD_URL}
            --listen-peer-urls=http://127.0.0.1:2380 --unsafe-no-fsync"
        );
        let etcd = Process::spawn(&mut program(sandbox, "etcd", &etcd));
        let authority = Authority::new(sandbox, "cluster-ca");
        authority.issue_for("api-server", KeyForm::EcSec1, API_SERVICE_ADDRESS);
        authority.issue_with_key("service-accounts", KeyForm::RsaPkcs1);
        sandbox.write("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
        sandbox.write("audit.yaml", audit::POLICY);
        let admin_kubeconfig =
            write_kubeconfig(sandbox, authority.certificate(), "admin", ADMIN_TOKEN, API_PORT);
        sandbox.write("Corefile", dns::corefile(&admin_kubeconfig));

        let mut plane = Self {
            admin: Api::new(authority.client(None), ADMIN_TOKEN),
            admin_kubeconfig,
            authority,
            sandbox: sandbox.clone(),
            api_server: Mutex::new(None),
            others: vec![etcd],
        };
        plane.start_api_server();
        let manager = format!(
            "--kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0
            --root-ca-file=cluster-ca.crt --controllers={CONTROLLERS}"
        );
        plane.others.extend([
            Process::spawn(&mut program(sandbox, "kube-controller-manager", &manager)),
            Process::spawn(&mut program(sandbox, "coredns", "-conf Corefile")),
        ]);
        plane
    }

    pub fn start_api_server(&self) {
        let flags = format!(
            "--etcd-servers={ETCD_URL} --bind-address=127.0.0.1 --secure-port={API_PORT}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --kubelet-preferred-address-types=InternalIP --allow-privileged
            --tls-cert-file=api-server.crt --tls-private-key-file=api-server.key
            --token-auth-file=tokens.csv --authorization-mode=Node,RBAC
            --service-cluster-ip-range=203.0.113.0/24
            --enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement
            --service-account-issuer=https://kubernetes.default.svc
            --service-account-key-file=service-accounts.key
            --service-account-signing-key-file=service-accounts.key
            --audit-policy-file=audit.yaml --audit-log-path={}",
            audit::LOG
        );
        let mut server = Process::spawn(&mut program(&self.sandbox, "kube-apiserver", &flags));
        let is_there = |path| {
            self.admin.try_send("GET", path, &Value::Null).is_ok_and(|reply| reply.status == 200)
        };
        // Its start takes more CPU than anything else that tests wait for.
        let deadline = Instant::now() + 4 * PATIENCE;
        while !(is_there("/readyz") && is_there("/api/v1/namespaces/default")) {
            server.assert_running();
            assert!(Instant::now() < deadline, "the API server did not get ready");
            sleep(Duration::from_millis(500));
        }
        *self.api_server.lock().expect("an unpoisoned lock") = Some(server);
    }

    pub fn stop_api_server(&self) {
        *self.api_server.lock().expect("an unpoisoned lock") = None;
    }
}

pub(super) fn write_kubeconfig(
    sandbox: &Sandbox,
    authority: &Path,
    name: &str,
    token: &str,
    port: u16,
) -> PathBuf {
    let server = format!("https://127.0.0.1:{port}");
    let context = json!({"cluster": "test", "user": "test", "namespace": NAMESPACE});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": context}],
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "test", "user": {"token": token}}],
    });
    sandbox.write(format!("{name}.kubeconfig"), config.to_string())
}
