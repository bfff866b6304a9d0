//! Keys and credentials appear in no log, metric, status or error.

use nix::sys::signal::Signal;
use serde_json::json;
use spdk_agent_tests::http::{Request, basic_auth};
use spdk_agent_tests::{PASSWORD, USERNAME};

use crate::fixtures::{call, scripted};

const KEY: &str = "SENTINEL";

#[test]
fn nothing_secret_leaks_even_at_trace_level() {
    for format in ["text", "json"] {
        let (spdk, mut agent) = scripted(&[("--log-level", "trace"), ("--log-format", format)]);
        let create_key =
            Request::call("accel_crypto_key_create", json!({"cipher": "AES_XTS", "key": KEY}))
                .explained();
        let mut seen = Vec::new();

        // A call in flight, and replies that hold keys themselves.
        let mut caller = agent.begin(&create_key, "sent");
        seen.push(agent.ops.get("/status").body);
        spdk.next_request().reply(json!({"key": KEY}));
        assert_eq!(caller.receive().unwrap().result()["key"], KEY);
        let mut caller = agent.rpc.begin(&call("accel_crypto_keys_get").explained());
        spdk.next_request().write(&format!("{{\"result\":{{\"key\":\"{KEY}\"\n"));
        seen.push(caller.receive().unwrap().problem().detail);

        let valid = str::from_utf8(create_key.body()).unwrap();
        let wrong_password = basic_auth(USERNAME, KEY);
        for failing in [
            create_key.clone().timeout(0.1),
            create_key.clone().header("Authorization", &wrong_password),
            Request::post(&valid[..valid.len() - 1]),
            Request::post(format!("{valid} {KEY}")),
            Request::post(format!("[{valid},\"{KEY}\"]")),
            Request::post(json!(KEY).to_string()),
            Request::post(json!({"id": 1, "method": {"key": KEY}}).to_string()),
            Request::call("accel_crypto_key_create", json!({"key": KEY.repeat(5000)})),
        ] {
            seen.push(agent.send(&failing).problem().detail);
        }

        seen.extend([
            agent.ops.get("/status").body,
            agent.metrics().text,
            agent.rpc.get("/_meta/metrics").body,
        ]);
        agent.process.signal(Signal::SIGTERM);
        agent.process.wait();
        let log = agent.process.log();
        assert!(log.contains("accel_crypto_key_create"), "the calls were not logged at all");

        for text in seen.iter().chain([&log]) {
            for secret in [KEY, PASSWORD, &basic_auth(USERNAME, PASSWORD), &wrong_password] {
                let secret = secret.trim_start_matches("Basic ");
                assert!(!text.contains(secret), "{secret} is in:\n{text}");
            }
        }
    }
}
