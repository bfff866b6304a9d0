//! Measures a scrape of 100 VDO stacks. A folder stands in for sysfs and device-mapper.

use std::time::Instant;

use spdk_agent_tests::fake_host::FakeHost;
use spdk_agent_tests::{Launch, Sandbox};

const STACKS: u32 = 100;
const SCRAPES: usize = 50;

fn main() {
    let sandbox = Sandbox::enter();
    let host = FakeHost::new(sandbox.path("host"));
    (0..STACKS).for_each(|number| drop(host.vdo_stack(number)));
    let agent =
        Launch::daemon(&sandbox).flag("--host-root", host.root()).switch("--probe-only").spawn();
    let scrape = |_| {
        let started = Instant::now();
        let (page, took) = (agent.metrics(), started.elapsed());
        assert_eq!(page.values("spdk_agent_vdo_saving_ratio", &[]), [0.75; STACKS as usize]);
        took
    };
    let mut times = Vec::from_iter((0..SCRAPES).map(scrape));
    times.sort();
    let (median, slowest) = (times[SCRAPES / 2], times[SCRAPES - 1]);
    println!(
        "A scrape of {STACKS} VDO stacks: median {median:.1?}, slowest of {SCRAPES} {slowest:.1?}"
    );
}
