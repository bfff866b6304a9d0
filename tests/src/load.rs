//! Callers that never retry.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::http::{Endpoint, Request};

/// Does `work` while callers create and delete bdevs, and returns the number of their calls.
///
/// A call that is lost or runs twice gets no result, which fails the test.
pub fn under_load(proxy: &Endpoint, work: impl FnOnce()) -> usize {
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        let callers: Vec<_> =
            (0..4).map(|number| scope.spawn(move || call(proxy, number, is_over))).collect();
        // The callers must stop if it fails, too.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        outcome.unwrap_or_else(|failure| std::panic::resume_unwind(failure));
        callers.into_iter().map(|caller| caller.join().expect("no call is lost")).sum()
    })
}

/// Callers with an even number keep their connection for as long as the agent lets them.
fn call(proxy: &Endpoint, number: usize, is_over: &AtomicBool) -> usize {
    let name = format!("load-{number}");
    let round = [
        Request::call(
            "bdev_null_create",
            json!({"name": name, "num_blocks": 8, "block_size": 512}),
        ),
        Request::call("bdev_null_delete", json!({"name": name})),
    ];
    let (mut kept, mut calls) = (None, 0);
    while !is_over.load(Ordering::Relaxed) {
        for request in &round {
            let mut connection = kept.take().unwrap_or_else(|| proxy.connect().expect("connect"));
            let response = connection.send(request).expect("a response");
            assert!(!response.result().is_null());
            if number.is_multiple_of(2) && response.header("connection") != Some("close") {
                kept = Some(connection);
            }
            calls += 1;
        }
        // Leaves the cluster some CPU.
        thread::sleep(Duration::from_millis(10));
    }
    calls
}
