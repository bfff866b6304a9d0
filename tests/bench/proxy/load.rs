//! Closed-loop load: each caller makes its next call when it has its reply.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use spdk_agent_tests::http::Request;

use crate::contenders::{Proxy, Route};

const WARM_UP: Duration = Duration::from_secs(1);
const WINDOW: Duration = Duration::from_secs(4);
/// The longest that one series of latencies may take.
const SERIES_LIMIT: Duration = Duration::from_secs(20);

/// Runs `measure` beside `callers` that repeat `request`. It gets a reader of their count of replies.
pub fn under_load<T>(
    route: &Route,
    callers: usize,
    request: &Request,
    measure: impl FnOnce(&dyn Fn() -> u64) -> T,
) -> T {
    let (replies, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..callers {
            scope.spawn(|| {
                let (mut caller, started) = (route.caller(), Instant::now());
                while !is_over.load(Relaxed) && started.elapsed() < 2 * SERIES_LIMIT {
                    caller.call(request);
                    replies.fetch_add(1, Relaxed);
                }
            });
        }
        thread::sleep(WARM_UP);
        let result = measure(&|| replies.load(Relaxed));
        is_over.store(true, Relaxed);
        result
    })
}

/// Replies per second.
pub fn rate(route: &Route, callers: usize, request: &Request) -> f64 {
    under_load(route, callers, request, |replies| {
        let (before, started) = (replies(), Instant::now());
        thread::sleep(WINDOW);
        (replies() - before) as f64 / started.elapsed().as_secs_f64()
    })
}

/// Replies per second, and the proxy's CPU time for each, in microseconds.
pub fn rate_and_cpu(proxy: &Proxy, callers: usize, request: &Request) -> (f64, f64) {
    under_load(&proxy.route, callers, request, |replies| {
        let (before, used, started) = (replies(), proxy.cpu_time(), Instant::now());
        thread::sleep(WINDOW);
        let (calls, time) = ((replies() - before) as f64, started.elapsed().as_secs_f64());
        (calls / time, (proxy.cpu_time() - used).as_secs_f64() * 1e6 / calls)
    })
}

/// One caller's latency at `quantile`, in milliseconds, from up to `samples` calls.
pub fn latency(route: &Route, request: &Request, samples: usize, quantile: f64) -> f64 {
    let (mut caller, began) = (route.caller(), Instant::now());
    caller.call(request);
    let sample = |_| {
        let started = Instant::now();
        caller.call(request);
        started.elapsed()
    };
    quantile_of(
        (0..samples).take_while(|_| began.elapsed() < SERIES_LIMIT).map(sample).collect(),
        quantile,
    )
}

/// In milliseconds, by nearest rank.
pub fn quantile_of(mut times: Vec<Duration>, quantile: f64) -> f64 {
    times.sort();
    times[(times.len() as f64 * quantile).ceil() as usize - 1].as_secs_f64() * 1000.0
}
