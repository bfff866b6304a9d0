//! Measures the agent, simplyblock's proxy and SPDK's own socket, in one run on one SPDK.
//!
//! SPDK has the first core; the proxy under test and the load share the second.
//! Arguments choose among the [`MEASURES`]; without any, all run.

mod contenders;
mod load;
mod measures;
mod report;
mod users;

use contenders::Bench;
use report::Report;

type Measure = fn(&mut Bench, &mut Report);

/// The last one adds bdevs.
const MEASURES: [(&str, Measure); 8] = [
    ("small", |bench, report| measures::small_calls(bench, report)),
    ("listings", |bench, report| measures::listings(bench, report)),
    ("costs", |bench, report| measures::costs(bench, report)),
    ("crowds", |bench, report| measures::crowds(bench, report)),
    ("users", |bench, report| users::measure(bench, report)),
    ("tls", |bench, report| measures::tls(bench, report)),
    ("restart", |bench, report| measures::restart(bench, report)),
    ("sizes", measures::sizes),
];

fn main() {
    // Cargo adds `--bench`.
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    let names = MEASURES.map(|(name, _)| name);
    if let Some(unknown) = chosen.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no measure {unknown:?}; choose among {}", names.join(", "));
        std::process::exit(2);
    }

    let mut bench = Bench::start();
    let mut report = Report::new(bench.spdk_description());
    bench.grow_to(2_000);
    for (name, measure) in MEASURES {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            measure(&mut bench, &mut report);
        }
    }
    report.publish(chosen.is_empty());
}
