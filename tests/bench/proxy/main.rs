//! Measures the agent, simplyblock's proxy and SPDK's own socket, in one run on one SPDK.
//!
//! SPDK has the first core; the proxy under test and the load share the second.

mod contenders;
mod load;
mod measures;
mod report;

use contenders::Bench;
use report::Report;

fn main() {
    let mut bench = Bench::start();
    let mut report = Report::new(bench.spdk_description());

    bench.grow_to(2_000);
    measures::targets(&bench, &mut report);
    measures::crowds(&bench, &mut report);
    measures::tls(&bench, &mut report);
    measures::restart(&bench, &mut report);
    measures::growth(&mut bench, &mut report);

    report.publish();
}
