//! Bad settings, which need no cluster.

use spdk_agent_tests::{Sandbox, agent_binary, run};

pub fn all_bad_settings_are_named_at_once() {
    let flags = [
        "--remediate-namespaces=apps,Not_A_Name",
        "--storage-selector=role in (storage)",
        "--max-unhealthy-nodes=0",
        "--leader-lease-duration=1s",
        "--stuck-annotation=remediation.openstack.org/safe-to-delete",
        "--dry-run=perhaps",
    ];
    let finished = run(Sandbox::enter().command(agent_binary()).arg("controller").args(flags));
    assert_eq!(finished.code, Some(2));
    for flag in flags.into_iter().chain(["--kubeconfig="]) {
        let name = flag.split_once('=').unwrap().0;
        assert!(finished.stderr.contains(name), "{name} is missing from {}", finished.stderr);
    }
}
