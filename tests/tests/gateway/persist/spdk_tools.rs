//! With SPDK's own `rpc.py` as the judge.

use spdk_agent_tests::RPC_PORT;

use super::*;

fn rpc_py(spdk: &Spdk, arguments: &[&str]) -> String {
    run(spdk.rpc_py().args(arguments)).success()
}

#[test]
fn the_same_save_config_comes_back_after_a_kill_and_load_config_takes_our_file() {
    let sandbox = Sandbox::enter();
    let mut spdk = Spdk::new(&sandbox, "spdk.sock").flavor("modern").started();
    let agent = persisting(&sandbox, spdk.socket()).start();
    export_a_volume(&agent);
    let (before, bdevs) = (rpc_py(&spdk, &["save_config"]), spdk.bdevs());
    assert!(before.contains("nvmf_subsystem_add_ns") && bdevs.len() == 3, "{before}");
    assert_eq!(serde_json::from_str::<Value>(&before).unwrap()["subsystems"], saved(&sandbox));

    crash(&mut spdk, &agent);
    spdk.start();
    agent.await_ready(RPC_PORT);
    assert_eq!(rpc_py(&spdk, &["save_config"]), before);
    assert_eq!(spdk.bdevs(), bdevs);

    drop(agent);
    spdk.kill();
    spdk.start();
    rpc_py(&spdk, &["load_config", "-j", sandbox.path(SAVED).to_str().unwrap()]);
    // `load_config` also sets the scheduler anew, for which SPDK 24.05 then lists another period.
    let diff = config(&sandbox, &spdk, &["diff"]);
    let is_scheduler = |line: &str| line.starts_with("~ framework_set_scheduler");
    assert!(diff.stdout.lines().all(is_scheduler) && spdk.bdevs() == bdevs, "{diff:?}");
}
