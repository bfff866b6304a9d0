//! The Python process that runs sbctl's control plane, with a database of its own.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, Worker};
use spdk_agent_tests::sbctl::Release;
use spdk_agent_tests::snode::script;
use spdk_agent_tests::{PATIENCE, Process, wait_for};

pub const ADD: &str = "node_add";
pub const RESTART: &str = "node_restart";
pub const REMOVAL: &str = "node_removal";

pub struct Plane {
    channel: BufReader<UnixStream>,
    _process: Process,
}

impl Plane {
    /// `name` tells it from another that has the same worker, and `port` is the node API's.
    pub fn start(cluster: &Cluster, worker: &Worker, name: &str, port: u16) -> Self {
        let [socket, database] =
            ["sock", "fdb"].map(|it| worker.folder.join(format!("{name}.{it}")));
        std::fs::write(&database, "").expect("write the cluster file");
        let listener = UnixListener::bind(&socket).expect("bind the control plane's socket");
        listener.set_nonblocking(true).expect("poll that socket");

        let mut python = script(&cluster.sandbox, Release::Beta, "run_control_plane.py");
        python.arg(socket).arg(worker.listen.to_string()).arg(port.to_string());
        python.env("FDB_CLUSTER_FILE", database).env("KUBECONFIG", cluster.admin_kubeconfig());
        let mut process = Process::spawn(python.env("SIMPLYBLOCK_LOG_LEVEL", "warning"));
        let (channel, _) = wait_for("the control plane connects", || {
            process.assert_running();
            listener.accept().ok()
        });
        // An operation is many steps, with fixed pauses between them.
        channel.set_read_timeout(Some(3 * PATIENCE)).expect("set a timeout");
        Self { channel: BufReader::new(channel), _process: process }
    }

    /// Calls a method of `run_control_plane.py`. `order` has its name, and then its arguments.
    #[track_caller]
    pub fn call(&mut self, order: Value) -> Value {
        self.begin(order);
        self.finish()
    }

    pub fn begin(&mut self, order: Value) {
        writeln!(self.channel.get_mut(), "{order}").expect("write to the control plane");
    }

    pub fn has_finished(&mut self) -> bool {
        self.channel.get_ref().set_nonblocking(true).expect("poll the control plane");
        let is_busy = self.channel.fill_buf().is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
        self.channel.get_ref().set_nonblocking(false).expect("wait for the control plane");
        !is_busy
    }

    #[track_caller]
    pub fn finish(&mut self) -> Value {
        let mut line = String::new();
        self.channel.read_line(&mut line).expect("read from the control plane");
        serde_json::from_str(&line).expect("the control plane reports a result")
    }

    /// Has the open task of `kind` run once, which must end it with `result`.
    #[track_caller]
    pub fn complete(&mut self, kind: &str, result: &str) {
        assert_eq!(self.call(json!(["attempt", kind])), done(result));
    }

    /// Calls a function of `storage_node_ops`.
    #[track_caller]
    pub fn operate(&mut self, function: &str, node: &Value) -> Value {
        self.call(json!(["operate", function, node["uuid"]]))
    }

    /// Has the monitor check `node`, and returns its status after that.
    #[track_caller]
    pub fn check(&mut self, node: &Value) -> Value {
        self.call(json!(["check", node["uuid"]]));
        self.reread(node)["status"].take()
    }

    /// The records of the storage nodes, in the order of their slots.
    #[track_caller]
    pub fn nodes(&mut self) -> Vec<Value> {
        let mut nodes: Vec<Value> =
            serde_json::from_value(self.call(json!(["nodes"]))).expect("a list");
        nodes.sort_by_key(|node| node["ssd_pcie"].to_string());
        nodes
    }

    #[track_caller]
    pub fn reread(&mut self, node: &Value) -> Value {
        self.nodes().into_iter().find(|it| it["uuid"] == node["uuid"]).expect("the node's record")
    }
}

pub fn done(result: &str) -> Value {
    json!({"status": "done", "result": result})
}
