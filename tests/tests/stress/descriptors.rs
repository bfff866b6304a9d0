//! Crowds on some ports leave descriptors for the others, for SPDK and for files.

use serde_json::json;
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::snode::{NODE_API_PORT, Snode};
use spdk_agent_tests::{Agent, Launch, OPS_PORT, Process, Sandbox};

use crate::fixtures::{call, with_instances};

fn start_with_file_limit(sandbox: &Sandbox, launch: Launch, ports: &[u16], files: usize) -> Agent {
    let (agent, mut limited) = (launch.command(), sandbox.command("prlimit"));
    limited.arg(format!("--nofile={files}")).arg(agent.get_program()).args(agent.get_args());
    limited.envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let agent = launch.attach(Process::spawn(&mut limited));
    ports.iter().for_each(|port| agent.await_ready(*port));
    agent
}

fn gated() -> Request {
    Request::call("bdev_get_bdevs", json!({"name": "gate", "timeout": 3_600_000}))
}

#[test]
fn idle_crowds_leave_a_quiet_port_what_it_needs() {
    for (files, instances, calls) in [(1024, 3, 16), (256, 3, 8), (128, 8, 1)] {
        let (sandbox, ports) = (Sandbox::enter(), Vec::from_iter(4422..4422 + instances));
        let (spdks, launch) = with_instances(&sandbox, &ports);
        let agent = start_with_file_limit(&sandbox, launch, &ports, files);
        let mut crowds = Vec::new();
        for &port in ports[1..].iter().chain(&[NODE_API_PORT, OPS_PORT]) {
            crowds.extend((0..files * 5 / 8).map(|_| Endpoint::local(port).connect().unwrap()));
            // Once this is answered, all before it have been accepted.
            Endpoint::local(port).get("/");
        }

        // Each needs a descriptor for its caller, and another for SPDK.
        let callers = Vec::from_iter((0..calls).map(|_| agent.begin(&gated(), "sent")));
        let key = json!({"name": "key", "content": "secret"});
        Snode::at([127, 0, 0, 1]).post("write_key_file", key).results();
        for &port in &ports {
            Endpoint::local(port).send(&call("spdk_get_version").timeout(1.9)).unwrap().result();
        }
        spdks[0].create_bdev("gate");
        callers.into_iter().for_each(|mut caller| drop(caller.receive().unwrap().result()));
    }
}

#[test]
fn busy_crowds_leave_the_other_ports_a_few_connections() {
    let (sandbox, ports) = (Sandbox::enter(), [4422, 4423, 4424]);
    let (_spdks, launch) = with_instances(&sandbox, &ports);
    let agent = start_with_file_limit(&sandbox, launch, &ports, 256);
    let begin = |number: usize| Endpoint::local(ports[1 + number % 2]).begin(&gated());
    let _crowds = Vec::from_iter((0..400).map(begin));
    for &port in &ports[1..] {
        // Refused or not, it comes after the crowd.
        let _ = Endpoint::local(port).send(&Request::get("/"));
    }

    assert_eq!(agent.ops.get("/livez").status, 200);
    agent.send(&call("spdk_get_version")).result();
}
