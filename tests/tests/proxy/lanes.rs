//! No kind of call can hold up another.

use serde_json::json;
use spdk_agent_tests::http::{Failure, Request};
use spdk_agent_tests::{Agent, eventually};

use crate::fixtures::{
    NEVER, call, create, gated, open_gate, ping, scripted, serving, wedge_the_urgent_lane,
};

fn fill(agent: &Agent, request: &Request, places: usize) -> Vec<impl Sized + use<>> {
    (0..places).map(|_| agent.begin(request, "sent")).collect()
}

#[test]
fn urgent_calls_pass_a_full_pool_and_reserved_ones_pass_those_too() {
    let (spdk, agent) = serving(&[("--urgent-timeout", "1000")]);
    let _normal = fill(&agent, &gated(), 16);
    let mut waiting = agent.begin(&create("normal"), "waiting");
    assert_eq!(agent.send(&create("urgent").timeout(1000)).result(), "urgent");

    let _urgent = fill(&agent, &gated().timeout(1000), 8);
    let _more = agent.begin(&gated().timeout(1000), "waiting");
    assert!(agent.send(&ping()).result()["version"].is_string());

    open_gate(&spdk);
    assert_eq!(waiting.receive().unwrap().result(), "normal");
}

#[test]
fn urgent_calls_may_take_normal_places() {
    let (_spdk, agent) = serving(&[("--urgent-timeout", NEVER)]);
    let _urgent = fill(&agent, &gated().timeout(NEVER), 24);
    let _more = agent.begin(&gated().timeout(NEVER), "waiting");
    assert_eq!(agent.calls("sent").len(), 24);
}

#[test]
fn wedged_urgent_calls_starve_neither_normal_nor_reserved_ones() {
    let (_spdk, agent) = serving(&[]);
    wedge_the_urgent_lane(&agent);
    assert_eq!(agent.send(&create("normal")).result(), "normal");
    let _normal = fill(&agent, &gated(), 16);
    assert!(agent.send(&ping()).result()["version"].is_string());
    assert_eq!(agent.calls("abandoned").len(), 35);
}

#[test]
fn an_instance_whose_normal_lane_is_wedged_is_not_ready() {
    let (spdk, agent) = serving(&[("--timeout", "200ms")]);
    eventually("readiness names the cause", || {
        let _callers: Vec<_> = (0..16).map(|_| agent.rpc.begin(&gated())).collect();
        assert_eq!(agent.try_send(&gated()), Err(Failure::Dropped));
        agent.ops.get("/readyz/4422").body.contains("wedged")
    });
    open_gate(&spdk);
    agent.await_ready(4422);
}

#[test]
fn two_listings_run_at_a_time_while_lookups_pass_and_the_oldest_goes_next() {
    let (spdk, agent) = scripted(&[]);
    let _running =
        ["bdev_get_bdevs", "bdev_get_iostat"].map(|method| agent.begin(&call(method), "sent"));
    let running = [spdk.next_request(), spdk.next_request()];
    let _waiting = ["nvmf_get_subsystems", "bdev_lvol_get_lvols"]
        .map(|method| agent.begin(&call(method), "waiting"));

    let _lookup = agent.begin(&Request::call("bdev_get_bdevs", json!({"name": "a"})), "sent");
    assert!(spdk.next_request().text.contains("name"));

    running[0].reply(json!([]));
    assert_eq!(spdk.next_request().method, "nvmf_get_subsystems");
    assert_eq!(agent.calls("waiting").len(), 1);
}

#[test]
fn a_listing_whose_reply_has_begun_makes_way_unless_the_bound_is_set() {
    let unshared = Request::call("bdev_get_iostat", json!({"per_channel": false}));
    let start = format!(r#"{{"id":1,"result":"{}"#, "x".repeat(200_000));
    for (flags, listings) in [(&[][..], 8), (&[("--bulk-calls", "2")], 2)] {
        let (spdk, agent) = scripted(flags);
        let begin = |_| {
            let (caller, execution) = (agent.rpc.begin(&unshared), spdk.next_request());
            execution.write(&start);
            (caller, execution)
        };
        let mut begun = Vec::from_iter((0..listings).map(begin));
        let _next = agent.begin(&unshared, "waiting");
        assert_eq!(agent.calls("sent").len(), listings);

        begun[0].1.write("\"}\n");
        assert_eq!(begun[0].0.receive().unwrap().result().as_str().unwrap().len(), 200_000);
        assert_eq!(spdk.next_request().method, "bdev_get_iostat");
    }
}

#[test]
fn listings_that_time_out_do_not_pile_up_on_a_busy_spdk() {
    let (spdk, agent) = serving(&[("--urgent-timeout", "1ms"), ("--bulk-patience", "1ms")]);
    spdk.freeze();
    let unshared = Request::call("bdev_get_iostat", json!({"per_channel": false})).timeout(0.1);
    let give_up = || agent.try_send(&unshared).unwrap_err();
    eventually("two listings are abandoned", || {
        give_up();
        agent.calls("abandoned").len() >= 2
    });
    let mut next = agent.begin(&call("bdev_get_bdevs"), "waiting");
    assert_eq!([(); 3].map(|()| give_up()), [const { Failure::Dropped }; 3]);
    assert_eq!(agent.calls("abandoned").len(), 2);

    spdk.thaw();
    assert!(next.receive().unwrap().result().is_array());
}

#[test]
fn listings_that_hang_while_spdk_answers_hold_up_no_other() {
    let (spdk, agent) = scripted(&[("--bulk-patience", "100ms")]);
    let _hung = ["bdev_get_iostat", "nvmf_get_stats"]
        .map(|method| (agent.rpc.begin(&call(method)), spdk.next_request()));

    let mut next = agent.rpc.begin(&call("bdev_get_iostat"));
    spdk.next_request().reply(json!("listed"));
    assert_eq!(next.receive().unwrap().result(), "listed");
}

#[test]
fn urgent_listings_do_not_starve_an_older_normal_one() {
    let (spdk, agent) = scripted(&[("--urgent-timeout", "1000")]);
    let urgent = call("bdev_get_iostat").timeout(1000);
    let running = [(); 3].map(|()| (agent.begin(&urgent, "sent"), spdk.next_request()));
    let _waiting = [call("nvmf_get_stats"), urgent].map(|request| agent.begin(&request, "waiting"));

    running[2].1.reply(json!([]));
    assert_eq!(spdk.next_request().method, "nvmf_get_stats");
}

/// SPDK takes one new connection a round, so one that is opened late waits behind all the others.
#[test]
fn reserved_calls_have_connections_that_were_opened_before_all_others() {
    let (spdk, agent) = scripted(&[]);
    let mut callers = Vec::new();
    let mut connections = |request: Request, count| {
        callers.extend((0..count).map(|_| agent.rpc.begin(&request)));
        Vec::from_iter((0..count).map(|_| spdk.next_request().connection))
    };
    connections(call("any"), 16);
    let mut reserved = connections(call("nvmf_port_block"), 4);
    reserved.sort_unstable();
    assert_eq!(reserved, [0, 1, 2, 3]);
}

#[test]
fn a_queue_full_of_normal_calls_has_a_seat_for_an_urgent_one() {
    let (spdk, agent) = serving(&[
        ("--max-concurrent-calls", "1"),
        ("--urgent-calls", "1"),
        ("--max-waiting-calls", "1"),
        ("--urgent-timeout", NEVER),
    ]);
    let _sent = [gated(), gated().timeout(NEVER)].map(|request| agent.begin(&request, "sent"));
    let _normal = agent.begin(&gated(), "waiting");
    let mut urgent = agent.begin(&create("urgent").timeout(NEVER), "waiting");
    assert_eq!(agent.try_send(&create("surplus").timeout(NEVER)), Err(Failure::Dropped));

    open_gate(&spdk);
    assert_eq!(urgent.receive().unwrap().result(), "urgent");
}
