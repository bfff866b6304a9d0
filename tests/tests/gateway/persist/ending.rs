//! An SPDK that ends in order still answers, with less and less.

use spdk_agent_tests::RPC_PORT;

use super::*;

#[test]
fn an_spdk_that_was_told_to_end_is_not_saved_but_the_next_is() {
    let (sandbox, mut spdk, relay, agent) = relayed();
    agent.send(&create("kept")).result();
    let before = saved_text(&sandbox);
    // A teardown that gets no further than this.
    spdk.call("bdev_null_delete", json!({"name": "kept"}));
    relay.swap("spdk_kill_instance", "spdk_get_version");
    call(&agent, "spdk_kill_instance", Value::Null);
    let problem = agent.send(&create("late").explained()).problem();
    assert_eq!((problem.summary(), saved_text(&sandbox)), ((502, "not_saved", true), before));

    drop(relay);
    crash(&mut spdk, &agent);
    spdk.start();
    let _relay = Relay::new(&sandbox, &spdk, None);
    agent.await_ready(RPC_PORT);
    agent.send(&create("next")).result();
    assert_eq!((spdk.bdevs(), saved(&sandbox)), (vec!["kept".into(), "next".into()], live(&spdk)));
}

#[test]
fn a_loss_is_saved_only_once_spdk_loses_no_more() {
    for ends in [false, true] {
        let (sandbox, mut spdk, relay, agent) = relayed();
        ["a", "b", "c"].into_iter().for_each(|name| drop(agent.send(&create(name)).result()));
        let before = saved_text(&sandbox);
        spdk.call("bdev_null_delete", json!({"name": "a"}));
        relay.stop_after(1, "framework_get_subsystems");
        let mut caller = agent.rpc.begin(&create("new").explained());
        relay.await_stop();
        spdk.call("bdev_null_delete", json!({"name": "b"}));
        relay.stop_after(1, "framework_get_subsystems");
        relay.await_stop();
        assert_eq!(saved_text(&sandbox), before);
        if ends {
            spdk.kill();
        }
        relay.go_on();
        let reply = caller.receive().unwrap();
        if ends {
            assert_eq!(reply.problem().summary(), (502, "not_saved", true));
            assert_eq!(saved_text(&sandbox), before);
        } else {
            assert_eq!((reply.result(), saved(&sandbox)), (json!("new"), live(&spdk)));
        }
    }
}
