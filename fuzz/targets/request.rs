//! A request that passes the check must be one that SPDK's parser takes whole.

#![no_main]

#[path = "../../spdk-client/src/sim/scanner.rs"]
mod scanner;

use scanner::{Scan, Scanner};
use spdk_client::{Limits, Request};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let Ok(request) = Request::parse(body.to_vec()) else { return };
    let sent = request.as_bytes();
    assert!(body.ends_with(sent));
    request.parameter_names();

    let fits = |values| Limits { bytes: usize::MAX, values }.admit(&request).is_ok();
    match Scanner::default().scan(sent) {
        Scan::Complete { length, values } => {
            assert_eq!(length, sent.len());
            assert!(fits(values) && !fits(values - 1), "SPDK counts {values} values");
        }
        verdict => assert!(!fits(usize::MAX), "SPDK finds it {verdict:?}"),
    }
});
