//! TLS and users on the ops port.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use spdk_agent_tests::http::{Endpoint, Request, basic_auth};
use spdk_agent_tests::pki::{Authority, MountedSecret};
use spdk_agent_tests::{
    Launch, OPS_PORT, PASSWORD, RPC_PORT, Sandbox, Spdk, USERNAME, agent_binary, run,
};

use crate::rig::*;

#[test]
fn pages_need_tls_and_a_user_and_the_probes_neither() {
    let sandbox = Sandbox::enter();
    let (spdk, authority) = (Spdk::running(&sandbox), Authority::new(&sandbox, "ca"));
    let secret = MountedSecret::new(&sandbox, &authority.issue("agent"), &authority);
    let scraper =
        "[[users]]\nname = 'scraper'\ncertificate_subject = 'CN=prometheus'\nrole = 'read-only'";
    let launch = with_users(&sandbox, Launch::run(&sandbox, spdk.socket()));
    let settings = format!("ops_tls = true\nops_auth = true\n{}{scraper}", users(&sandbox));
    let settings = sandbox.write("agent.toml", settings);
    let agent = launch.envs(secret.server_environment("required")).start();
    let tls = Endpoint::local(OPS_PORT).with_tls(authority.client(None));
    for path in ["/livez", "/readyz", "/readyz/4422"] {
        assert_eq!([agent.ops.get(path).status, tls.get(path).status], [200, 200]);
    }

    let with_certificate = authority.client(Some(&authority.issue("prometheus")));
    let with_certificate = Endpoint::local(OPS_PORT).with_tls(with_certificate);
    for path in ["/metrics", "/status"] {
        let page = Request::get(path);
        let own = page.clone().header("Authorization", basic_auth(USERNAME, PASSWORD));
        let status = |port: &Endpoint, request: &Request| port.send(request).unwrap().status;
        assert_eq!(status(&agent.ops, &own), 403);
        assert_eq!([status(&tls, &page), status(&tls, &by("nobody", page.clone()))], [401, 401]);
        assert_eq!([status(&tls, &own), status(&tls, &by("boss", page.clone()))], [200, 200]);
        assert_eq!(status(&with_certificate, &page), 200);
    }
    let of_stranger = |path| tls.send(&by("stranger", Request::get(path))).unwrap();
    assert_eq!(of_stranger("/status").json()["instances"], json!([]));
    assert_eq!(of_stranger("/metrics").status, 403);
    assert_eq!(gist(&audited(&agent, 7)[6]), json!(["stranger", null, [], "forbidden"]));

    let status = |name: &str| {
        let mut status = sandbox.command(agent_binary());
        status.args(["status", "--json", "--config"]).arg(&settings);
        status.envs(authority.client_environment(None));
        run(status.env("RPC_USERNAME", name).env("RPC_PASSWORD", password_of(name)))
    };
    assert_eq!(status("viewer").json()["instances"][0]["port"], RPC_PORT);
    assert!(status("nobody").stderr.contains("401 Unauthorized: check RPC_USERNAME"));
}

#[test]
fn a_tool_that_speaks_spdks_protocol_to_the_port_is_told_of_connect() {
    let sandbox = Sandbox::enter();
    let (spdk, authority) = (Spdk::running(&sandbox), Authority::new(&sandbox, "ca"));
    let secret = MountedSecret::new(&sandbox, &authority.issue("agent"), &authority);
    for environment in [Vec::new(), secret.server_environment("disabled")] {
        let _agent = Launch::run(&sandbox, spdk.socket()).envs(environment).start();
        let (mut tool, mut reply) =
            (TcpStream::connect(("127.0.0.1", RPC_PORT)).unwrap(), String::new());
        tool.write_all(create("x").body()).unwrap();
        tool.read_to_string(&mut reply).unwrap();
        let reply: Value = serde_json::from_str(&reply).unwrap();
        assert!(reply["error"]["message"].as_str().unwrap().contains("spdk-agent connect --url"));
    }
    assert!(spdk.bdevs().is_empty());
}
