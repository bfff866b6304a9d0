//! The one line that every changing call leaves in the log.

use std::net::SocketAddr;
use std::time::Instant;

use serde_json::{Map, Value};

use super::answer::{self, Answer};
use super::arguments::Arguments;
use super::routes::Route;

/// The arguments that say what a call acts on. No other is logged, so a new secret is safe too.
const SUBJECTS: [&str; 15] = [
    "rpc_port",
    "cluster_id",
    "namespace",
    "spdk_image",
    "ssd_pcie",
    "device_pci",
    "device_name",
    "nbd_device",
    "numa_node",
    "ssd_list",
    "lblk_serials",
    "name",
    "ip",
    "port",
    "nqn",
];
const LONGEST_FIELD: usize = 1000;

pub struct Audit {
    route: &'static str,
    caller: SocketAddr,
    began: Instant,
}

impl Audit {
    pub fn begin(route: &Route, caller: SocketAddr) -> Self {
        Self { route: route.name, caller, began: Instant::now() }
    }

    pub fn end(self, arguments: &Arguments, answer: &Answer<Value>) {
        let subject = |name: &str| Some((name.to_owned(), arguments.get(name)?.clone()));
        let subjects = Value::Object(Map::from_iter(SUBJECTS.into_iter().filter_map(subject)));
        // As strings, so that the log's format escapes them.
        tracing::info!(
            route = self.route,
            caller = %self.caller,
            arguments = shortened(&subjects),
            outcome = answer::outcome(answer),
            error = answer.as_ref().err().map(shortened),
            milliseconds = self.began.elapsed().as_millis() as u64,
            "audit"
        );
    }
}

pub fn shortened(text: &impl ToString) -> String {
    format!("{:.LONGEST_FIELD$}", text.to_string())
}
