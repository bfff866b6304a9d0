//! The process routes without Kubernetes, and `spdk_thread_state`.

use serde_json::json;
use spdk_agent_tests::two_slots::{Rig, local};
use spdk_agent_tests::{Launch, Sandbox, Spdk, eventually};

#[test]
fn the_threads_of_a_hung_spdk_are_reported() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let _agent = Launch::run(&sandbox, spdk.socket()).flag("--host-root", "/").start();
    spdk.freeze();

    let state = local().get("spdk_thread_state?rpc_port=4422").results();
    let command = std::fs::read_to_string(format!("/proc/{}/comm", state["pid"])).unwrap();
    let main = &state["threads"][0];
    assert_eq!((&main["tid"], &main["comm"]), (&state["pid"], &json!(command.trim())));
    for thread in state["threads"].as_array().unwrap() {
        assert_eq!((&thread["state"], &thread["utime_delta"]), (&json!("T"), &json!(0)), "{state}");
    }
}

#[test]
fn an_spdk_whose_socket_is_hidden_is_found_by_its_command_line() {
    let rig = Rig::enter();
    let stat = |tid: u32, ticks: u32| {
        let line = format!("{tid} (reactor_{tid}) R 1 1 1 0 -1 0 0 0 0 0 {ticks} 5");
        let folder = format!("/proc/{}/task/{tid}", tid / 10 * 10);
        rig.host.write(format!("{folder}/wchan"), "0").write(format!("{folder}/draft"), line);
        let path = |name| rig.host.path(format!("{folder}/{name}"));
        std::fs::rename(path("draft"), path("stat")).unwrap();
    };
    for (pid, program) in [(10, "sudo\0bdts"), (20, "bdts")] {
        let command = format!("{program}\0-r\0/mnt/ramdisk/spdk_4420/spdk.sock\0-m\0[1,2]");
        rig.host.write(format!("/proc/{pid}/cmdline"), command);
        stat(pid, 0);
    }
    stat(21, 1_000_000);
    let (_agent, api) = rig.serve();
    api.get("spdk_thread_state?rpc_port=442").assert_failed(200, "no SPDK of port 442");

    let mut ticks = 1_000_000;
    eventually("a sample spans some of the ticks", || {
        let state = std::thread::scope(|scope| {
            let sample = scope.spawn(|| api.get("spdk_thread_state?rpc_port=4420").results());
            eventually("the sample ends", || {
                ticks += 1;
                stat(21, ticks);
                sample.is_finished()
            });
            sample.join().unwrap()
        });
        let busy = &state["threads"][1];
        assert_eq!((&state["pid"], &busy["stime_delta"]), (&json!(20), &json!(0)));
        (1..1_000_000).contains(&busy["utime_delta"].as_u64().unwrap())
    });
}

#[test]
fn a_static_instance_is_spoken_for_but_never_reported_killed() {
    let sandbox = Sandbox::enter();
    let mut spdk = Spdk::running(&sandbox);
    let agent = Launch::run(&sandbox, spdk.socket()).start();
    let call = |route: &str| local().get(&format!("{route}?rpc_port=4422&cluster_id=5f2c9a1e"));
    assert_eq!(call("spdk_process_is_up").results(), true);
    call("spdk_process_kill").assert_failed(500, "");
    spdk.kill();
    agent.await_state("crashed");
    call("spdk_process_is_up").assert_failed(200, "4422");
}

#[test]
fn a_process_that_cannot_be_read_is_neither_absent_nor_exited() {
    let rig = Rig::enter();
    let (_agent, api) = rig.serve();
    rig.host.folder("/proc/20/cmdline");
    api.get("spdk_thread_state?rpc_port=4420").assert_failed(500, "20/cmdline");

    rig.host.write("/proc/30/cmdline", "bdts\0-r\0/mnt/ramdisk/spdk_4420/spdk.sock");
    rig.host.folder("/proc/30/task/30/stat");
    api.get("spdk_thread_state?rpc_port=4420").assert_failed(500, "30/stat");
}
