//! The node API while a new agent takes over.

use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use spdk_agent_tests::sbctl::Release;
use spdk_agent_tests::snode::{NODE_API_PORT, Reply, Snode, script};
use spdk_agent_tests::two_slots::{Rig, audit, local};
use spdk_agent_tests::{Launch, PASSWORD, Process, RPC_PORT, Spdk, USERNAME, eventually};

const HANDOVERS: usize = 20;
const LOADS: [(&str, Release); 2] = [("stable", Release::Stable), ("beta", Release::Beta)];

#[test]
fn a_change_that_reaches_the_old_agent_is_sent_on_to_the_new_one() {
    let rig = Rig::enter();
    let (old, api) = rig.serve();
    // The old agent must wait for a body that it has asked for, however long the new one takes.
    let body = json!({"name": "k", "content": "c"}).to_string();
    let request = Snode::posting("write_key_file?a=b", body).header("Expect", "100-continue");
    let mut connection = api.0.connect().unwrap();
    connection.write(&request.head());
    assert_eq!(connection.receive().unwrap().status, 100);

    let _new = old.succeeded_by(rig.launch());
    connection.write(request.body());
    let response = connection.receive().unwrap();
    let headers = ["Location", "Connection"].map(|name| response.header(name));
    assert_eq!(headers, [Some("/snode/write_key_file?a=b"), Some("close")]);
    Reply::from(response).assert_failed(307, "taken over");
    assert!(!rig.state("dhchap_keys").exists());
    local().send(&request.without("Expect")).results();
}

#[test]
fn twenty_handovers_under_load_fail_no_call_and_run_none_twice() {
    let rig = Rig::enter();
    let spdk = Spdk::new(&rig.sandbox, "spdk.sock").simulated().journal("journal").started();
    let launch = || {
        let launch = Launch::run(&rig.sandbox, spdk.socket()).flag("--log-format", "json");
        launch.flag("--host-root", rig.host.root())
    };
    let read = |name: &str| fs::read_to_string(rig.sandbox.path(name)).unwrap_or_default();
    let calls = |load: &str| read(&format!("{load}.calls"));

    let mut agent = launch().start();
    let mut loads = LOADS.map(|(name, release)| {
        let mut python = script(&rig.sandbox, release, "steady_load.py");
        python.arg(name).args([RPC_PORT, NODE_API_PORT].map(|port| port.to_string()));
        (name, Process::spawn(python.args([USERNAME, PASSWORD])))
    });
    for (name, process) in &mut loads {
        // With no deadline, since importing sbctl takes minutes on a very busy machine.
        while !rig.sandbox.path(format!("{name}.calls")).exists() {
            process.assert_running();
            thread::sleep(Duration::from_millis(100));
        }
    }
    let mut await_more_calls = || {
        for (name, process) in &mut loads {
            let before = calls(name).len();
            eventually("each kind of call gets through", || {
                process.assert_running();
                let new = calls(name).split_off(before);
                ["bdev", "key-kept", "key-new"].iter().all(|kind| new.contains(kind))
            });
        }
    };

    let mut audited = Vec::new();
    for _ in 0..HANDOVERS {
        await_more_calls();
        let new = agent.succeeded_by(launch());
        new.await_ready(RPC_PORT);
        let mut old = std::mem::replace(&mut agent, new);
        old.process.signal(Signal::SIGTERM);
        assert_eq!(old.process.wait().code(), Some(0));
        audited.extend(audit(&old.process));
    }
    await_more_calls();
    rig.sandbox.write("stop", "");
    for (_, process) in &mut loads {
        assert_eq!(process.wait().code(), Some(0));
    }
    audited.extend(audit(&agent.process));

    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let keys = audited.iter().filter(|line| line["outcome"] != "handed_over");
    let keys = keys.map(|line| parse(line["arguments"].as_str().unwrap())["name"].take());
    let journal = read("journal");
    let bdevs = journal.lines().map(parse).filter(|call| call["method"] == "bdev_malloc_create");
    let ran = keys
        .chain(bdevs.map(|call| parse(call["request"].as_str().unwrap())["params"]["name"].take()));
    let mut ran = Vec::from_iter(ran.map(|name| name.as_str().unwrap().to_owned()));
    let answered = LOADS.map(|(name, _)| calls(name)).concat();
    let mut answered = Vec::from_iter(answered.lines());
    ran.sort();
    answered.sort_unstable();
    assert_eq!(ran, answered);
    println!(
        "{} calls, {} redirected",
        ran.len(),
        audited.iter().filter(|it| it["outcome"] == "handed_over").count()
    );
}
