//! What a new agent knows of its instances when no agent hands over to it.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use spdk_agent_tests::http::{Endpoint, Failure};
use spdk_agent_tests::{Agent, Launch, Process, Sandbox, Spdk, eventually};

use crate::fixtures::{ARBITER_METHODS, assert_serves, call, ping};

fn crashed(command: fn(&Sandbox, &Path) -> Launch) -> (Spdk, Launch, Agent) {
    let sandbox = Sandbox::enter();
    let mut spdk = Spdk::running(&sandbox);
    let launch = command(&sandbox, spdk.socket());
    let agent = launch.clone().start();
    spdk.kill();
    agent.await_state("crashed");
    (spdk, launch, agent)
}

#[track_caller]
fn assert_crashed(agent: &Agent) {
    agent.await_link("failed");
    assert_eq!(agent.instance()["state"], "crashed");
    assert_eq!(ARBITER_METHODS.map(|method| agent.send(&call(method)).status), [500; 2]);
    assert_eq!(agent.try_send(&ping()), Err(Failure::Dropped));
}

#[track_caller]
fn assert_stopped(agent: &Agent) {
    assert_eq!(agent.instance()["state"], "stopped");
    assert_eq!(agent.try_send(&ping()), Err(Failure::Refused));
}

fn terminate(mut agent: Agent) {
    agent.process.signal(Signal::SIGTERM);
    agent.process.wait();
}

#[test]
fn a_crash_is_known_after_a_sigkill_whether_it_came_before_or_after() {
    for command in [Launch::run, Launch::proxy] {
        let (mut spdk, launch, agent) = crashed(command);
        drop(agent);
        let agent = launch.clone().spawn();
        assert_crashed(&agent);

        spdk.start();
        assert_serves(&agent);
        drop(agent);
        spdk.terminate();
        assert_crashed(&launch.spawn());
    }
}

#[test]
fn a_crash_outlives_a_restart_of_the_daemon_but_not_a_reboot() {
    let (_spdk, launch, agent) = crashed(Launch::run);
    let sandbox = agent.sandbox.clone();
    terminate(agent);
    assert_crashed(&launch.clone().spawn());

    fs::create_dir_all(sandbox.path("empty-host/proc/sys/kernel/random")).unwrap();
    sandbox.write("empty-host/proc/sys/kernel/random/boot_id", "another boot\n");
    assert_stopped(&launch.spawn());
}

#[test]
fn a_sidecar_that_is_stopped_with_its_spdk_forgets_it() {
    let (_spdk, launch, agent) = crashed(Launch::proxy);
    terminate(agent);
    assert_stopped(&launch.spawn());
}

#[test]
fn a_kill_makes_a_crashed_instance_stopped_for_the_next_agent_too() {
    let (mut spdk, launch, agent) = crashed(Launch::run);
    let killed =
        Endpoint::local(5000).get("/snode/spdk_process_kill?rpc_port=4422&cluster_id=5f2c9a1e");
    assert_eq!(killed.json()["results"], true, "{killed:?}");
    assert_stopped(&agent);
    drop(agent);

    let agent = launch.spawn();
    assert_stopped(&agent);
    spdk.start();
    agent.await_state("up");
}

#[test]
fn a_sidecar_that_cannot_see_spdks_process_still_tells_a_held_lock_from_a_free_one() {
    let (spdk, launch, agent) = crashed(Launch::proxy);
    let (rpc, sandbox) = (agent.rpc.clone(), agent.sandbox.clone());
    drop(agent);
    let proxy = launch.command();
    let mut sidecar = sandbox.command("unshare");
    sidecar
        .args(["--pid", "--kill-child", "--mount-proc"])
        .arg(proxy.get_program())
        .args(proxy.get_args());
    sidecar.envs(proxy.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let _sidecar = Process::spawn(&mut sidecar);
    let verdict = || rpc.send(&call("jc_ha_status")).map(|response| response.status);
    eventually("the arbiter gets its 500", || verdict() == Ok(500));

    let lock = fs::File::open(spdk.socket().with_added_extension("lock")).unwrap();
    lock.lock().unwrap();
    assert_eq!(verdict(), Err(Failure::Dropped));
}
