//! Calls about the process itself.

use std::thread;
use std::time::Duration;

use serde_json::json;

use super::{Progress, Target, Wait};
use crate::sim::members::Members;
use crate::sim::reply::{Answer, Error, MAX_REPLY_BYTES, encode};

/// Long enough to be noticed, and far shorter than the real thing.
const INITIALIZATION_TIME: Duration = Duration::from_millis(20);

pub fn version(target: &mut Target) -> Answer {
    let (major, minor, suffix) = target.flavor.version();
    encode(json!({
        "version": format!("SPDK v{major}.{minor:02}{suffix}"),
        "fields": {"major": major, "minor": minor, "patch": 0, "suffix": suffix},
    }))
}

pub fn start_init(target: &mut Target) -> Answer {
    // SPDK pauses its RPC server while the subsystems come up.
    thread::sleep(INITIALIZATION_TIME);
    target.initialized = true;
    encode(true)
}

/// Like SPDK, never looks at its parameters.
pub fn wait_init(_: &mut Target, _: Members) -> Result<Progress, Error> {
    Ok(Progress::Waiting(Wait::Initialization))
}

/// `simulator_reply`: a string of `bytes` characters. SPDK has no such call.
pub fn sized_reply(_: &mut Target, mut params: Members) -> Answer {
    let bytes: usize = params.required("bytes")?;
    params.finish()?;

    // The excess would be cut off unseen.
    let text = vec![b'x'; bytes.min(MAX_REPLY_BYTES)];
    Ok([b"\"", &text[..], b"\""].concat())
}
