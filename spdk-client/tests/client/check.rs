//! The request check, held against the simulator's own parser.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};
use spdk_client::{Limits, Request};

use crate::rig::Folder;

/// Text that parsers disagree about, or that is plainly wrong.
const ODDITIES: &[&[u8]] = &[
    b"1e999",
    b"-0",
    b"01",
    b"1.",
    b"NaN",
    b"18446744073709551616",
    b"tru",
    b"null",
    b",",
    b"}",
    b"]",
    b"{",
    b"[",
    b"\"",
    b"\\",
    b"/**/",
    b"\x0c",
    b"\0",
    b"\x7f",
    b"\xef\xbb\xbf",
    b"\xff",
    b"\xed\xa0\x80",
    b"\xc0\xaf",
    b"\xf4\x8f\xbf\xbf",
    b"\\ud800",
    b"\\udc00",
    b"\\ud83d\\ude00",
    b"\\u0000",
    b"\\x41",
    b" ",
    b"\n",
    b"{}",
];

/// Parameters that lie on either side of each of stock SPDK's limits, or are small and varied.
fn params() -> impl Strategy<Value = String> {
    let scalar = select(
        &["0", "-1.5e3", "true", "null", "[]", "{}", r#""]\",é""#, r#"{"a" : [1, "b"]}"#][..],
    );
    prop_oneof![
        4 => prop::collection::vec(scalar, 0..8).prop_map(|items| format!("[{}]", items.join(", "))),
        1 => (1010..1020usize).prop_map(|count| format!("[{}]", vec!["0"; count].join(","))),
        1 => (335..342usize).prop_map(|count| format!("{{{}}}", vec![r#""k":[]"#; count].join(","))),
        1 => (61..67usize).prop_map(|depth| "[".repeat(depth) + &"]".repeat(depth)),
        1 => (32_725..32_735usize).prop_map(|length| format!("[\"{}\"]", "x".repeat(length))),
    ]
}

fn body() -> impl Strategy<Value = Vec<u8>> {
    let edits = prop::collection::vec((any::<Index>(), 0..2usize, select(ODDITIES)), 0..2);
    (params(), edits).prop_map(|(params, edits)| {
        let mut body = format!(r#"{{"id":1,"method":"nope","params":{params}}}"#).into_bytes();
        for (index, removed, oddity) in edits {
            let at = index.index(body.len() + 1);
            body.splice(at..(at + removed).min(body.len()), oddity.iter().copied());
        }
        body
    })
}

#[test]
fn no_body_that_passes_makes_stock_spdk_hang_or_hang_up() {
    let folder = Folder::new();
    let (simulator, client) = (folder.simulator(), folder.client(|_| {}));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let config = ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(4422),
        failure_persistence: None,
        ..Default::default()
    };
    let passed = std::cell::Cell::new(0);

    let outcome = TestRunner::new(config).run(&body(), |body| {
        if let Ok(request) = Request::parse(body)
            && Limits::STOCK.admit(&request).is_ok()
            && !request.is_notification()
        {
            let reply = runtime.block_on(client.call(&request));
            prop_assert!(reply.is_ok(), "{:?}", reply);
            passed.set(passed.get() + 1);
        }
        Ok(())
    });

    outcome.unwrap();
    assert!(
        (300..800).contains(&passed.get()),
        "{} of 1,000 passed, which tests too little",
        passed.get()
    );
    assert_eq!(simulator.stats().accepted, 1);
}

#[test]
fn the_check_passes_what_real_spdk_answered_and_refuses_what_it_did_not() {
    for line in include_str!("../fixtures/spdk-24.05.jsonl").lines() {
        let exchange: serde_json::Value = serde_json::from_str(line).unwrap();
        let (name, sent) = (exchange["name"].as_str().unwrap(), exchange["send"].as_str().unwrap());
        let passes = Request::parse(sent.to_owned())
            .is_ok_and(|request| Limits::STOCK.admit(&request).is_ok());
        let was_answered =
            !exchange["reply"].is_null() || name == "startup_framework_wait_init_blocks";
        let is_one_call =
            sent.trim_start().starts_with('{') && !sent.contains("}{") && name != "method_missing";
        assert_eq!(passes, was_answered && is_one_call, "{name}");
    }
}
