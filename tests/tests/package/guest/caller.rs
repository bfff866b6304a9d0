//! A caller in the guest that never pauses and never retries.

use std::fs;

use serde_json::Value;
use spdk_agent_tests::RPC_PORT;
use spdk_agent_tests::http::Request;
use spdk_agent_tests::qemu::Guest;

/// Calls the RPC port from before `event` until after it, and returns each call's fate.
#[track_caller]
pub fn assert_never_refused_across(guest: &mut Guest, event: impl FnOnce(&mut Guest)) -> String {
    fs::write(guest.shared("caller.sh"), include_str!("caller.sh")).expect("share the caller");
    let request = guest.share_request(Request::call("spdk_get_version", Value::Null));
    guest.output(&format!(
        "rm -f /run/caller.stop; : >/run/fates
         bash /share/caller.sh {RPC_PORT} {request} >>/run/fates 2>/dev/null &"
    ));
    await_new_answer(guest);
    event(guest);
    await_new_answer(guest);
    guest.eventually(": >/run/caller.stop; grep -q stopped /run/fates");
    let fates = guest.output("cat /run/fates");
    assert_eq!(fates.matches("refused").count(), 0, "calls were refused");
    fates
}

#[track_caller]
fn await_new_answer(guest: &mut Guest) {
    let before = guest.output("grep -c answered /run/fates || true");
    // The next answer may have been on its way already.
    guest.eventually(&format!("(($(grep -c answered /run/fates) > {before} + 1))"));
}
