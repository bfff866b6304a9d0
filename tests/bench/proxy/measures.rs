//! What is measured.

use std::ffi::OsString;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustls::client::Resumption;
use serde_json::{Value, json};
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::pki::{Authority, KeyForm, MountedSecret};
use spdk_agent_tests::{Process, RPC_PORT};

use crate::contenders::{Bench, Program, Proxy, Route};
use crate::load::{latency, quantile_of, rate, rate_and_cpu, under_load};
use crate::report::{Report, Row, Target};

const MIB: f64 = (1 << 20) as f64;
/// The connections that the agent allows its normal calls, and all of its calls.
pub const NORMAL_PLACES: usize = 43;
const ALL_PLACES: usize = 55;

/// A look-up by name: small, and in no special lane.
pub fn small() -> Request {
    Request::call("bdev_get_bdevs", json!({"name": "bdev0"})).timeout(180)
}

fn listing() -> Request {
    Request::call("bdev_get_bdevs", Value::Null).timeout(180)
}

/// One figure for each proxy, each freshly started.
fn of_proxies(
    bench: &Bench,
    name: &str,
    unit: &'static str,
    more: &[(&str, OsString)],
    measure: impl Fn(&Proxy) -> f64,
) -> Row {
    let [python, agent] =
        [Program::Python, Program::Agent].map(|program| measure(&bench.proxy(program, more)));
    Row { python: Some(python), ..Row::new(name, unit, agent) }
}

/// The same, and one for SPDK's own socket.
fn of_all(bench: &Bench, name: &str, unit: &'static str, measure: impl Fn(&Route) -> f64) -> Row {
    Row {
        direct: Some(measure(&bench.direct())),
        ..of_proxies(bench, name, unit, &[], |proxy| measure(&proxy.route))
    }
}

/// The row `shared` again, as for listings that differ: the agent runs each by itself.
fn without_sharing(
    bench: &Bench,
    shared: &Row,
    name: &str,
    measure: impl Fn(&Route) -> f64,
) -> Row {
    let proxy = bench.proxy(Program::Agent, &[("SPDK_AGENT_SHARE_LISTINGS", "false".into())]);
    Row { name: name.into(), agent: measure(&proxy.route), ..*shared }
}

pub fn small_calls(bench: &Bench, report: &mut Report) {
    let row = of_all(bench, "Small calls, 16 callers", "/s", |route| rate(route, 16, &small()));
    report.add(row, &[Target::TimesMore(7.0), Target::ShareOfDirect(0.95)]);
}

pub fn listings(bench: &Bench, report: &mut Report) {
    let listings = |route: &Route| rate(route, 16, &listing());
    let shared = of_all(bench, "Identical listings, 16 callers", "/s", listings);
    let unshared = without_sharing(bench, &shared, "Listings that share no reply", listings);
    report.add(shared, &[Target::TimesMore(20.0)]);
    report.add(unshared, &[Target::TimesMore(20.0), Target::ShareOfDirect(0.75)]);

    let urgent = |route: &Route| urgent_p99(route, 4, &listing());
    let shared = of_all(bench, "p99 of an urgent call beside 4 listers", " ms", urgent);
    let unshared = without_sharing(bench, &shared, "The same, if they share no reply", urgent);
    report.add(shared, &[Target::TimesLess(5.0)]);
    report.add(unshared, &[Target::TimesLess(5.0)]);

    let urgent = |route: &Route| urgent_p99(route, 16, &listing());
    let unshared = ("SPDK_AGENT_SHARE_LISTINGS", "false".into());
    let two = [unshared.clone(), ("SPDK_AGENT_BULK_CALLS", "2".into())];
    let fixed = urgent(&bench.proxy(Program::Agent, &two).route);
    let agent = urgent(&bench.proxy(Program::Agent, &[unshared]).route);
    let name = "The same beside 16 such listers";
    report.add(Row::new(&format!("{name}, `--bulk-calls 2`"), " ms", fixed), &[]);
    let row = Row { direct: Some(urgent(&bench.direct())), ..Row::new(name, " ms", agent) };
    report.add(row, &[Target::NoWorseThan(fixed)]);
}

fn urgent_p99(route: &Route, callers: usize, load: &Request) -> f64 {
    under_load(route, callers, load, |_| latency(route, &small().timeout(1), 400, 0.99))
}

pub fn costs(bench: &Bench, report: &mut Report) {
    let cpu = |proxy: &Proxy| rate_and_cpu(proxy, 16, &small()).1;
    report
        .add(of_proxies(bench, "CPU per small call", " µs", &[], cpu), &[Target::TimesLess(25.0)]);

    let at_rest = |name, figure| {
        of_proxies(bench, name, " MiB", &[], |proxy| {
            proxy.route.caller().call(&small());
            sleep(Duration::from_secs(3));
            proxy.process.memory(figure) as f64 / MIB
        })
    };
    report.add(at_rest("Memory at rest, resident", "VmRSS"), &[Target::TimesLess(10.0)]);
    report.add(at_rest("Memory at rest, anonymous", "RssAnon"), &[]);

    let alone = |route: &Route| latency(route, &small(), 300, 0.5);
    report.add(
        of_all(bench, "One caller, small call, median", " ms", alone),
        &[Target::AboveDirect(0.3)],
    );
}

pub fn crowds(bench: &Bench, report: &mut Report) {
    let of_fixed_pool = |name: &str, unit, measure: &dyn Fn(&Proxy) -> f64| {
        let proxy = bench.proxy(Program::Agent, &[("MAX_CONCURRENT_SPDK", "16".into())]);
        Row::new(&format!("{name}, `--max-concurrent-calls 16`"), unit, measure(&proxy))
    };

    let (name, calls) = ("Small calls, 64 callers", |it: &Proxy| rate(&it.route, 64, &small()));
    let fixed = of_fixed_pool(name, "/s", &calls);
    let direct = |connections| Some(rate(&bench.direct(), connections, &small()));
    let grown = Row { direct: direct(NORMAL_PLACES), ..of_proxies(bench, name, "/s", &[], calls) };
    let name = format!("The same, against {ALL_PLACES} direct connections");
    let against_all = Row { name, direct: direct(ALL_PLACES), python: None, ..grown };
    let targets = [Target::TimesOwn(2.5, fixed.agent), Target::ShareOfDirect(0.85)];
    report.add(fixed, &[]);
    report.add(grown, &targets);
    report.add(against_all, &[Target::ShareOfDirect(0.85)]);

    let name = "p99 of an urgent call beside 64 callers";
    let urgent = |proxy: &Proxy| urgent_p99(&proxy.route, 64, &small());
    let fixed = of_fixed_pool(name, " ms", &urgent);
    let direct = Some(urgent_p99(&bench.direct(), NORMAL_PLACES, &small()));
    let grown = Row::new(name, " ms", urgent(&bench.proxy(Program::Agent, &[])));
    let target = Target::NoWorseThan(fixed.agent);
    report.add(fixed, &[]);
    report.add(Row { direct, ..grown }, &[target]);

    let calls = |proxy: &Proxy| rate(&proxy.route, 640, &small());
    report.add(of_proxies(bench, "Small calls, 640 callers", "/s", &[], calls), &[]);
}

pub fn tls(bench: &Bench, report: &mut Report) {
    let authority = Authority::new(&bench.sandbox, "bench");
    let secret = MountedSecret::new(
        &bench.sandbox,
        &authority.issue_with_key("server", KeyForm::RsaPkcs1),
        &authority,
    );
    let mut client = authority.client(None);
    client.resumption = Resumption::disabled();
    let endpoint = Endpoint::local(RPC_PORT).with_tls(client);
    for (name, route) in [
        ("TLS, kept connections, 16 callers", Route::Kept(endpoint.clone())),
        ("TLS, a full handshake per call, 16 callers", Route::Fresh(endpoint)),
    ] {
        let variables = secret.server_environment("disabled");
        report.add(of_proxies(bench, name, "/s", &variables, |_| rate(&route, 16, &small())), &[]);
    }
}

pub fn restart(bench: &Bench, report: &mut Report) {
    let endpoint = Endpoint::local(RPC_PORT);
    let mut agent = bench.run_command();
    let mut running = None;
    let restart = |_| {
        let started = Instant::now();
        drop(running.take());
        running = Some(Process::spawn(&mut agent));
        while endpoint.send(&small()).is_err() {
            assert!(started.elapsed() < Duration::from_secs(30), "the agent does not come back");
            sleep(Duration::from_millis(1));
        }
        started.elapsed()
    };
    let slowest = quantile_of((0..21).map(restart).skip(1).collect(), 1.0);
    report.add(
        Row::new("SIGKILL to the next agent's first reply, worst of 20", " ms", slowest),
        &[Target::AtMost(100.0)],
    );
}

/// One caller's listing at two sizes.
pub fn sizes(bench: &mut Bench, report: &mut Report) {
    for bdevs in [2_000, 20_000] {
        bench.grow_to(bdevs);
        let megabytes = bench.direct().caller().call(&listing()) as f64 / 1e6;
        let name = format!("One listing of {bdevs} bdevs ({megabytes:.1} MB)");
        let time = of_all(bench, &format!("{name}, median"), " ms", |route| {
            latency(route, &listing(), 15, 0.5)
        });
        let memory =
            of_proxies(bench, &format!("{name}, peak memory above rest"), " MiB", &[], |proxy| {
                proxy.route.caller().call(&small());
                proxy.forget_peak_memory();
                let at_rest = proxy.process.memory("VmRSS");
                latency(&proxy.route, &listing(), 5, 0.5);
                proxy.process.memory("VmHWM").saturating_sub(at_rest) as f64 / MIB
            });
        // The agent passes a reply on only once it is whole, so the reply travels twice.
        report.add(time, &[Target::TimesDirect(2.0)]);
        report.add(memory, &[Target::AtMost(2.0 * megabytes * 1e6 / MIB)]);
    }
}
