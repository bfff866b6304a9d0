//! What `rpc` says of a misspelt method.

use spdk_agent_tests::run;

use crate::rig::*;
use crate::tool_rig::*;

#[test]
fn every_user_gets_the_nearest_method_and_only_for_a_misspelling() {
    let (spdk, agent) = serving();
    let (socket, url) =
        (format!("--spdk-socket={}", spdk.socket().display()), format!("--url={URL}"));
    let hint = "; did you mean bdev_get_bdevs?\n";
    for (user, target, method, cause, end) in [
        ("", &socket, "bdev_get_bdev", "Method not found", hint),
        ("boss", &url, "bdev-get-bdevs", "Method not found", hint),
        ("viewer", &url, "bdev_get_bdves", "403", hint),
        ("maker", &url, "bdev_gt_bdevs", "Method not found", hint),
        ("maker", &url, "bedv_get_bdevs", "403", hint),
        ("viewer", &url, "bdev_null_delete", "403", "may not call bdev_null_delete\n"),
        ("boss", &url, "make_me_a_volume", "Method not found", "(code -32601)\n"),
        // A method that this SPDK was built without is no help.
        ("boss", &url, "bdev_daos_creat", "Method not found", "(code -32601)\n"),
    ] {
        let rpc = run(&mut as_user(&agent.sandbox, user, &["rpc", target, method]));
        assert_eq!((rpc.code, &*rpc.stdout), (Some(1), ""), "{rpc:?}");
        assert!(rpc.stderr.contains(cause) && rpc.stderr.ends_with(end), "{method}: {rpc:?}");
    }
}
