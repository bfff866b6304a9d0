//! Bad settings, which need no cluster.

use std::fs;

use spdk_agent_tests::{Launch, Sandbox, agent_binary, run};

pub fn bad_settings_are_refused_with_their_cause() {
    let sandbox = Sandbox::enter();
    let broken = "users: [{name: a, user: {token: SECRET\n";
    fs::create_dir(sandbox.path(".kube")).unwrap();
    sandbox.write(".kube/config", broken);
    let node = Launch::daemon(&sandbox).flag("--node-name", "worker-1");
    for (launch, cause) in [
        (node.clone(), "--kubeconfig is not set, and this is no pod"),
        (node.clone().env("KUBECONFIG", "absent"), "absent"),
        (node.clone().flag("--kubeconfig", ".kube/config"), "--kubeconfig: failed to parse"),
        (node.clone().flag("--node-name", "Worker_1"), "expected a Node's name"),
        (node.flag("--hostname", "a.b"), "--hostname: \"a.b\""),
        (Launch::run(&sandbox, "s".as_ref()).switch("--probe-only"), "--probe-only serves no SPDK"),
    ] {
        let finished = run(&mut launch.command());
        assert_eq!(finished.code, Some(2), "{finished:?}");
        assert!(
            finished.stderr.contains(cause) && !finished.stderr.contains("SECRET"),
            "{finished:?}"
        );
    }
    let cleanup = run(sandbox.command(agent_binary()).arg("cleanup"));
    assert!(
        cleanup.code == Some(2) && cleanup.stderr.contains("NODE_NAME is not set"),
        "{cleanup:?}"
    );
}
