//! An API server that takes connections, and never answers.

use std::net::TcpListener;

use serde_json::json;
use spdk_agent_tests::{Process, Sandbox, agent_binary, eventually};

pub fn a_silent_api_server_is_named_in_the_log() {
    let sandbox = Sandbox::enter();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", silent.local_addr().unwrap());
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": server}}],
    });
    let mut command = sandbox.command(agent_binary());
    command.args(["controller", "--leader-lease-duration=3s"]);
    let mut controller =
        Process::spawn(command.env("KUBECONFIG", sandbox.write("config", kubeconfig.to_string())));
    eventually("the log has the cause", || {
        controller.assert_running();
        controller.log().contains("Lease, and will keep trying: the API server did not answer")
    });
}
