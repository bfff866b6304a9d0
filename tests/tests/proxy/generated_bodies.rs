//! No body that the agent lets through makes SPDK hang or hang up.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::env;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::{Launch, Sandbox, Spdk};

use crate::fixtures::assert_serves;

/// Scalars on which JSON parsers tend to differ.
const SCALARS: &[&str] = &[
    "null",
    "true",
    "0",
    "-0",
    "1.0",
    "-1.5e-3",
    "1E+2",
    "1e999",
    "18446744073709551616",
    r#""""#,
    r#""é😀""#,
    r#""\u0000""#,
    r#""\ud83d\ude00""#,
    r#""\uffff""#,
    "\"\u{ffff}\u{10ffff}\u{7f}\"",
    r#""\/\b\f\n\r\t\\\"""#,
    r#""]},""#,
];

/// With a repeated member, two parsers can disagree on what is a notification.
const EXTRA_MEMBERS: &[&str] = &[
    r#""id":null,"#,
    r#""id":2,"#,
    r#""method":"again","#,
    r#""jsonrpc":"2.0","#,
    r#""other":0,"#,
];

/// What a mutation splices in.
const SPLINTERS: &[&[u8]] = &[
    b"",
    b" ",
    b"\n",
    b"\x0c",
    b"\0",
    b",",
    b":",
    b"\"",
    b"\\",
    b"{",
    b"}",
    b"[",
    b"]",
    b"0",
    b"-",
    b".",
    b"e",
    b"/**/",
    b"NaN",
    br"\ud800",
    br"\udc00",
    br"\u12",
    b"\xef\xbb\xbf",
    b"\xff",
    b"\xc0\x80",
    b"\xed\xa0\x80",
    b"\xf4\x90\x80\x80",
];

fn json_value() -> impl Strategy<Value = String> {
    select(SCALARS).prop_map(str::to_owned).prop_recursive(4, 24, 4, |inner| {
        let member =
            ("[a-c]?", inner.clone()).prop_map(|(name, value)| format!("\"{name}\" : {value}"));
        prop_oneof![
            vec(inner, 0..4).prop_map(|items| format!("[{}]", items.join(","))),
            vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(",\n"))),
        ]
    })
}

/// Any parameters, and some around each of stock SPDK's limits.
fn params() -> impl Strategy<Value = String> {
    let deep = (60..66usize, json_value())
        .prop_map(|(depth, core)| "[".repeat(depth) + &core + &"]".repeat(depth));
    let many = (1005..1018usize, json_value())
        .prop_map(|(count, last)| format!("[{}{last}]", "0,".repeat(count)));
    let long = (32_700..32_740usize).prop_map(|length| format!("[\"{}\"]", "x".repeat(length)));
    prop_oneof![5 => json_value(), 1 => deep, 1 => many, 1 => long]
}

fn envelope() -> impl Strategy<Value = String> {
    let id = prop_oneof![
        4 => Just(r#""id":1,"#.to_owned()),
        1 => Just(String::new()),
        2 => json_value().prop_map(|id| format!(r#""id":{id},"#)),
    ];
    let extra = prop_oneof![3 => Just(""), 1 => select(EXTRA_MEMBERS)];
    (id, extra, select(&["spdk_get_version", "unknown"][..]), params()).prop_map(
        |(id, extra, method, params)| {
            format!(r#"{{{id}{extra}"method":"{method}","params":{params}}}"#)
        },
    )
}

fn body() -> impl Strategy<Value = Vec<u8>> {
    let mutation = (any::<Index>(), 0..2usize, select(SPLINTERS));
    (envelope(), vec(mutation, 0..3)).prop_map(|(envelope, mutations)| {
        let mut body = envelope.into_bytes();
        for (position, removed, splinter) in mutations {
            let start = position.index(body.len() + 1);
            body.splice(start..body.len().min(start + removed), splinter.iter().copied());
        }
        body
    })
}

#[test]
fn every_body_is_answered_or_refused() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::new(&sandbox, "spdk.sock").flavor("stock").started();
    let agent = Launch::run(&sandbox, spdk.socket())
        .flags(&[
            ("--max-request-bytes", "32768"),
            ("--max-request-values", "1024"),
            ("--timeout", "20"),
        ])
        .start();

    // The default honours PROPTEST_CASES and PROPTEST_RNG_SEED, for a longer search.
    let mut config =
        Config { failure_persistence: None, max_shrink_time: 60_000, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(4422);
    }
    if env::var_os("PROPTEST_CASES").is_none() {
        config.cases = 1000;
    }

    let statuses = RefCell::new(BTreeSet::new());
    let outcome = TestRunner::new(config).run(&body(), |body| {
        let shown = body.escape_ascii().to_string();
        let response = agent.try_send(&Request::post(body).explained());
        let Ok(status @ (200 | 204 | 400 | 413)) =
            response.as_ref().map(|response| response.status)
        else {
            return Err(TestCaseError::fail(format!("{response:?} for {shown}")));
        };
        statuses.borrow_mut().insert(status);
        Ok(())
    });

    outcome.unwrap();
    assert_eq!(statuses.into_inner().len(), 4, "the bodies are too alike");
    assert_serves(&agent);
}
