//! What the tests share.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};
use spdk_agent_tests::{Agent, Incoming, Launch, Sandbox, ScriptedSpdk, Spdk};

/// Seconds that outlast any test.
pub const NEVER: &str = "3600";
pub const NQN: &str = "nqn.2016-06.io.spdk:one";
/// What a collection calls, in order.
pub const METHODS: [&str; 8] = [
    "framework_get_reactors",
    "thread_get_stats",
    "iobuf_get_stats",
    "nvmf_get_stats",
    "bdev_lvol_get_lvstores",
    "nvmf_get_subsystems",
    "bdev_get_bdevs",
    "bdev_get_iostat",
];

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Collects at every scrape, and however slow this machine is.
pub fn collecting(launch: Launch) -> Launch {
    launch.without("SPDK_AGENT_SPDK_METRICS").flags(&[
        ("--spdk-metrics-interval", "1ns"),
        ("--spdk-metrics-timeout", NEVER),
        ("--stall-timeout", NEVER),
    ])
}

pub fn serving(flags: &[(&str, &str)]) -> (Spdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let agent = collecting(Launch::run(&sandbox, spdk.socket())).flags(flags).start();
    (spdk, agent)
}

/// Exports a volume of 8 MiB from a store in 64 MiB, and returns the volume's bdev.
pub fn export_volume(spdk: &Spdk) -> String {
    let disk = json!({"name": "Malloc0", "num_blocks": 16384, "block_size": 4096});
    spdk.call("bdev_malloc_create", disk);
    spdk.call("bdev_lvol_create_lvstore", json!({"bdev_name": "Malloc0", "lvs_name": "lvs0"}));
    let volume = json!({"lvs_name": "lvs0", "lvol_name": "vol0", "size_in_mib": 8});
    let bdev = spdk.call("bdev_lvol_create", volume);
    spdk.call("nvmf_create_subsystem", json!({"nqn": NQN}));
    spdk.call("nvmf_subsystem_add_ns", json!({"nqn": NQN, "namespace": {"bdev_name": bdev}}));
    spdk.call("bdev_wait_for_examine", Value::Null);
    bdev.as_str().unwrap().to_owned()
}

/// A result in which no two figures are equal, with members that only 26.09 has.
pub fn result_of(method: &str) -> Value {
    match method {
        "framework_get_reactors" => json!({"tick_rate": 10, "pid": 9, "reactors": [
            {"lcore": 3, "numa_id": 0, "busy": 15, "idle": 25, "lw_threads": []},
        ]}),
        "thread_get_stats" => json!({"tick_rate": 10, "threads": [
            {"name": "twin", "id": 1, "busy": 35, "idle": 45},
            {"name": "twin", "id": 2, "busy": 55, "idle": 65},
        ]}),
        "iobuf_get_stats" => json!([{
            "module": "bdev",
            "small_pool": {"cache": 11, "main": 12, "retry": 13, "cache_size": 128},
            "large_pool": {"cache": 14, "main": 15, "retry": 16, "cache_size": 16},
        }]),
        "nvmf_get_stats" => json!({"tick_rate": 10, "poll_groups": [{
            "name": "group", "admin_qpairs": 21, "io_qpairs": 22, "current_admin_qpairs": 23,
            "current_io_qpairs": 24, "current_unassociated_qpairs": 0, "pending_bdev_io": 25,
            "completed_nvme_io": 26, "transports": [{"trtype": "TCP"}],
        }]}),
        "bdev_lvol_get_lvstores" => json!([
            {"name": "lvs0", "total_data_clusters": 9, "free_clusters": 7, "cluster_size": 1000},
        ]),
        "nvmf_get_subsystems" => json!([{
            "nqn": NQN,
            "listen_addresses": [{"traddr": "192.0.2.1"}, {"traddr": "192.0.2.2"}],
            "namespaces": [{"nsid": 5, "bdev_name": "disk"}],
        }]),
        "bdev_get_bdevs" => json!([{
            "name": "disk", "aliases": ["an-id", "lvs0/vol0"], "block_size": 512, "num_blocks": 8,
        }]),
        "bdev_get_iostat" => json!({"tick_rate": 10, "bdevs": [{
            "name": "disk", "io_error": {"failed": 40, "nvme_error": 3},
            "num_read_ops": 31, "bytes_read": 32, "read_latency_ticks": 75,
            "num_write_ops": 33, "bytes_written": 34, "write_latency_ticks": 85,
            "num_unmap_ops": 35, "bytes_unmapped": 36, "unmap_latency_ticks": 95,
            "num_copy_ops": 37, "bytes_copied": 38, "copy_latency_ticks": 105,
        }]}),
        _ => json!(true),
    }
}

/// Plays SPDK in the background, and notes what it is asked.
pub struct Actor {
    socket: PathBuf,
    asked: Arc<Mutex<Vec<String>>>,
    thread: Option<JoinHandle<()>>,
}

impl Actor {
    /// `script` may deal with a request. What it hands back gets [`result_of`] its method.
    pub fn behind_agent(
        flags: &[(&str, &str)],
        script: impl FnMut(Incoming) -> Option<Incoming> + Send + 'static,
    ) -> (Self, Agent) {
        let sandbox = Sandbox::enter();
        let spdk = ScriptedSpdk::listen(&sandbox);
        let agent = collecting(Launch::run(&sandbox, spdk.socket())).flags(flags).start();
        (Self::on(spdk, script), agent)
    }

    pub fn on(
        spdk: ScriptedSpdk,
        mut script: impl FnMut(Incoming) -> Option<Incoming> + Send + 'static,
    ) -> Self {
        let (socket, asked) = (spdk.socket().to_owned(), Arc::new(Mutex::new(Vec::new())));
        let notes = Arc::clone(&asked);
        let thread = thread::spawn(move || {
            let requests = std::iter::repeat_with(|| spdk.next_request());
            for request in requests.take_while(|request| request.method != "curtain") {
                notes.lock().unwrap().push(request.method.clone());
                script(request).inspect(|request| request.reply(result_of(&request.method)));
            }
        });
        Self { socket, asked, thread: Some(thread) }
    }

    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().unwrap().clone()
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        if let Ok(mut stream) = UnixStream::connect(&self.socket) {
            let _ = stream.write_all(br#"{"method":"curtain"}"#);
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}
