//! A real Prometheus, and promtool.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use serde_json::{Value, json};
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::{Agent, PATIENCE, Process, Sandbox, eventually, tool};

use crate::fixtures::repository;

const PORT: u16 = 9090;

pub struct Prometheus {
    address: SocketAddr,
    _process: Process,
}

impl Prometheus {
    /// Starts one that has the shipped alert rules, and waits for its first scrape.
    pub fn scraping(sandbox: &Sandbox, target: SocketAddr) -> Self {
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [repository("monitoring/alerts.yaml")],
            "scrape_configs": [{"job_name": "agents", "static_configs": [{"targets": [target]}]}],
        });
        let mut command = sandbox.command(tool("prometheus/prometheus"));
        command.arg("--config.file").arg(sandbox.write("prometheus.yaml", config.to_string()));
        command.arg("--storage.tsdb.path").arg(sandbox.path("prometheus"));
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, PORT));
        command.arg(format!("--web.listen-address={address}"));
        let (mut process, api) = (Process::spawn(&mut command), Endpoint::at(address));
        eventually("Prometheus is ready", || {
            process.assert_running();
            api.send(&Request::get("/-/ready")).is_ok_and(|response| response.status == 200)
        });
        let prometheus = Self { address, _process: process };
        eventually("the agent is scraped", || !prometheus.query("up == 1").is_empty());
        prometheus
    }

    /// The `data` of a reply of its API.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        // HTTP/1.0, whose replies are never chunked.
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "GET /api/v1/{path} HTTP/1.0\r\n\r\n").unwrap();
        let response = io::read_to_string(stream).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("HTTP/1.0 200"), "{path}: {response}");
        serde_json::from_str::<Value>(body).unwrap()["data"].take()
    }

    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<Value> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        self.get(&format!("query?query={encoded}"))["result"].as_array().unwrap().clone()
    }
}

pub fn assert_lint_free(agent: &Agent) {
    let page = File::open(agent.sandbox.write("page", agent.metrics().text)).unwrap();
    let mut promtool = agent.sandbox.command(tool("prometheus/promtool"));
    let checked = promtool.args(["check", "metrics"]).stdin(page).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
}
