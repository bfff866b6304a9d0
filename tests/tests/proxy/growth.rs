//! The pool grows with demand, within what the other lanes and SPDK's other clients need, and shrinks again.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};
use spdk_agent_tests::http::{Connection, Request};
use spdk_agent_tests::{Agent, Incoming, Launch, Sandbox, ScriptedSpdk, eventually};

use crate::fixtures::{NEVER, call, scripted, serving};

/// Every reply counts as prompt, however slow the machine.
const EAGER: (&str, &str) = ("--growth-patience", NEVER);
const CALLERS: usize = 64;

/// Callers that each have a call waiting or in flight. The test answers these one by one.
struct Crowd<'a> {
    spdk: &'a ScriptedSpdk,
    agent: &'a Agent,
    callers: Vec<Connection>,
    in_flight: VecDeque<Incoming>,
}

impl<'a> Crowd<'a> {
    fn gather(spdk: &'a ScriptedSpdk, agent: &'a Agent, places: usize) -> Self {
        let callers = Vec::from_iter((0..CALLERS).map(|number| agent.rpc.begin(&numbered(number))));
        let in_flight = (0..places).map(|_| spdk.next_request()).collect();
        agent.await_calls("waiting", CALLERS - places);
        Self { spdk, agent, callers, in_flight }
    }

    /// Answers the oldest call, whose caller calls again. Returns how many are in flight then.
    fn turn(&mut self) -> usize {
        let number = self.answer();
        self.callers[number] = self.agent.rpc.begin(&numbered(number));
        self.in_flight.push_back(self.spdk.next_request());
        let sent = self.agent.calls("sent").len();
        self.in_flight.extend((self.in_flight.len()..sent).map(|_| self.spdk.next_request()));
        self.in_flight.len()
    }

    fn answer(&mut self) -> usize {
        let request = self.in_flight.pop_front().unwrap_or_else(|| self.spdk.next_request());
        let number = request.method.parse::<usize>().expect("a caller's number");
        request.reply(json!(number));
        assert_eq!(self.callers[number].receive().expect("a reply").result(), number);
        number
    }

    fn grow(&mut self) {
        eventually("43 calls are in flight", || self.turn() >= 43);
        self.assert_stays_at(43);
    }

    #[track_caller]
    fn assert_stays_at(&mut self, places: usize) {
        (0..30).for_each(|_| assert_eq!(self.turn(), places));
    }
}

fn numbered(number: usize) -> Request {
    call(&number.to_string())
}

fn connections(agent: &Agent) -> usize {
    agent.metrics().sum("spdk_proxy_unix_connections_open", &[]) as usize
}

#[test]
fn the_pool_grows_for_a_crowd_and_shrinks_when_it_has_left() {
    let (spdk, agent) = scripted(&[EAGER]);
    let mut crowd = Crowd::gather(&spdk, &agent, 16);
    crowd.grow();
    for _ in 0..CALLERS {
        crowd.answer();
    }
    eventually("the pool has shrunk", || connections(&agent) <= 16 + 8 + 4);
    Crowd::gather(&spdk, &agent, 16);
}

#[test]
fn slow_calls_in_all_added_places_leave_the_other_lanes_and_clients_theirs() {
    let (spdk, agent) = scripted(&[EAGER, ("--urgent-timeout", "1000")]);
    let mut crowd = Crowd::gather(&spdk, &agent, 16);
    crowd.grow();
    let _urgent = [(); 8].map(|()| agent.begin(&call("any").timeout(1000), "sent"));
    let _reserved = [(); 4].map(|()| agent.begin(&call("nvmf_port_block"), "sent"));
    assert_eq!(connections(&agent), 55);
}

#[test]
fn a_bound_that_is_set_holds_and_late_replies_add_no_place() {
    for flags in [&[EAGER, ("--max-concurrent-calls", "16")][..], &[("--growth-patience", "1us")]] {
        let (spdk, agent) = scripted(flags);
        Crowd::gather(&spdk, &agent, 16).assert_stays_at(16);
    }
}

#[test]
fn one_call_at_a_time_stays_one() {
    let sandbox = Sandbox::enter();
    let spdk = ScriptedSpdk::listen(&sandbox);
    let launch = Launch::run(&sandbox, spdk.socket()).env("MULTI_THREADING_ENABLED", "false");
    Crowd::gather(&spdk, &launch.flags(&[EAGER]).start(), 1).assert_stays_at(1);
}

#[test]
fn a_successor_does_not_grow_while_its_predecessor_may_have_calls() {
    let (spdk, old) = scripted(&[]);
    let _long = (old.begin(&call("any"), "sent"), spdk.next_request());
    let new = old.succeeded_by(Launch::run(&old.sandbox, spdk.socket()).flags(&[EAGER]));
    Crowd::gather(&spdk, &new, 16).assert_stays_at(16);
}

#[test]
fn a_pool_that_finds_spdk_full_makes_room() {
    struct Over<'a>(&'a AtomicBool);
    impl Drop for Over<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let (spdk, agent) = serving(&[EAGER]);
    let other_client = || {
        let mut connection = spdk.connect();
        connection.call("spdk_get_version", Value::Null);
        connection
    };
    spdk.create_bdev("small");
    let lookup = Request::call("bdev_get_bdevs", json!({"name": "small"}));
    let (_earlier, is_over) = ([(); 30].map(|()| other_client()), AtomicBool::new(false));
    thread::scope(|scope| {
        let _over = Over(&is_over);
        for _ in 0..CALLERS {
            scope.spawn(|| {
                let mut caller = agent.rpc.connect().unwrap();
                while !is_over.load(Relaxed) {
                    caller.send(&lookup).unwrap().result();
                }
            });
        }
        // Each waits behind the crowd, so the pool has many more rounds than it needs to fill SPDK.
        (0..50).for_each(|_| drop(agent.send(&lookup).result()));
        let _later = [(); 8].map(|()| other_client());
    });
}
