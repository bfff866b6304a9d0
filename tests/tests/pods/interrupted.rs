//! The agent is killed in the middle of a start.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use spdk_agent_tests::cluster::{API_PORT, Cluster};
use spdk_agent_tests::kubelet::StandIn;
use spdk_agent_tests::snode::Snode;
use spdk_agent_tests::{eventually, wait_for};

use crate::rig::{PORT, Rig, drive, version};

/// Carries the agent's requests to the API server, and kills it as the chosen one passes.
///
/// Every step of a start lies between two requests.
#[derive(Default)]
struct Tripwire {
    sends_left: AtomicI64,
    /// Whether the chosen request dies with the agent, or is still delivered.
    loses_request: AtomicBool,
    /// The agent's process id, while the wire is armed.
    agent: AtomicI64,
}

impl Tripwire {
    fn lay() -> (Arc<Self>, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let (wire, port) = (Arc::<Self>::default(), listener.local_addr().expect("a port").port());
        let shared = Arc::clone(&wire);
        thread::spawn(move || {
            for agent in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", API_PORT)) else { return };
                let copy = |stream: &TcpStream| stream.try_clone().expect("share a connection");
                let (back, wire) = ((copy(&server), copy(&agent)), Arc::clone(&shared));
                thread::spawn(move || carry(back.0, back.1, || true));
                thread::spawn(move || carry(agent, server, || wire.lets_pass()));
            }
        });
        (wire, port)
    }

    fn lets_pass(&self) -> bool {
        if self.sends_left.fetch_sub(1, Ordering::SeqCst) == 1
            && let pid @ 1.. = self.agent.swap(0, Ordering::SeqCst)
        {
            kill(Pid::from_raw(pid as i32), Signal::SIGKILL).expect("kill the agent");
            return !self.loses_request.load(Ordering::SeqCst);
        }
        true
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, lets_pass: impl Fn() -> bool) {
    to.set_nodelay(true).ok();
    let mut buffer = [0; 65536];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if !lets_pass() || to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    // A moment later, or the server would abandon the request that it has just got.
    thread::sleep(std::time::Duration::from_millis(200));
    to.shutdown(Shutdown::Both).ok();
}

pub fn a_retry_mends_a_start_that_was_cut_off(cluster: &Cluster) {
    let rig = Rig::new(cluster, "cut-off");
    let kubelet = StandIn::start(cluster, &rig.worker);
    let (wire, port) = Tripwire::lay();
    let launch =
        rig.launch().env("KUBECONFIG", cluster.kubeconfig("wire", &rig.worker.token, port));
    let mut agent = launch.clone().spawn();
    rig.start(PORT);

    let cuts = (1..).flat_map(|sends| [(sends, true), (sends, false)]);
    for (megabytes, (sends, loses_request)) in (2_000_i64..).zip(cuts) {
        // Each start differs from the one before, so each replaces a pod.
        let body = rig.body(PORT, json!({"total_mem": megabytes * 1_000_000}));
        let request = Snode::posting("spdk_process_start", body.to_string());
        wire.agent.store(agent.process.pid().as_raw().into(), Ordering::SeqCst);
        wire.loses_request.store(loses_request, Ordering::SeqCst);
        wire.sends_left.store(sends, Ordering::SeqCst);
        rig.snode.0.send(&request).ok();
        if wire.agent.swap(0, Ordering::SeqCst) != 0 {
            assert!(sends > 6, "a start that replaces a pod makes more requests than {sends}");
            return;
        }

        agent.process.wait();
        agent = launch.clone().spawn();
        eventually("a retry succeeds", || rig.snode.send(&request).envelope["status"] == true);
        wait_for("SPDK answers", || rig.rpc(PORT).send(&version()).ok()).result();
        let [pod] = &rig.pods()[..] else { panic!("not one pod after a kill at {sends}") };
        assert!(pod.to_string().contains(&format!(r#""value":"{megabytes}""#)), "{pod}");
        assert_eq!(kubelet.running(), 1);
        let files = || rig.path("state/instances").read_dir().expect("the store").count();
        eventually("no draft is left", || files() == 1);
    }
}

pub fn a_displaced_instance_is_forgotten_whatever_becomes_of_the_pod(cluster: &Cluster) {
    let (rig, _kubelet, _agent) = Rig::running(cluster, "displaced");
    rig.start(PORT);
    rig.kill(PORT);
    rig.await_stored(PORT, "stage", "killed");
    // A name that is taken passes the dry run, and fails the real one.
    rig.create_foreign_pod(PORT + 2, "elsewhere");
    let reply = rig.start_with(PORT + 2, json!({"ssd_pcie": [drive(PORT)]}));
    reply.assert_failed(200, "cannot create the pod");
    assert!(!rig.path(&format!("state/instances/{PORT}.json")).exists());
}
