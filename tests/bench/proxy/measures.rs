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
use crate::load::{WINDOW, latency, quantile_of, rate, under_load};
use crate::report::{Report, Row, Target};

const MIB: f64 = (1 << 20) as f64;

/// A look-up by name: small, and in no special lane.
fn small() -> Request {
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

pub fn targets(bench: &Bench, report: &mut Report) {
    let row = of_all(bench, "Small calls, 16 callers", "/s", |route| rate(route, 16, &small()));
    report.add(row, &[Target::TimesMore(7.0), Target::ShareOfDirect(0.95)]);

    let listings = |route: &Route| rate(route, 16, &listing());
    let shared = of_all(bench, "Identical listings, 16 callers", "/s", listings);
    let unshared = without_sharing(bench, &shared, "Listings that share no reply", listings);
    report.add(shared, &[Target::TimesMore(20.0)]);
    report.add(unshared, &[Target::TimesMore(20.0)]);

    let urgent = |route: &Route| {
        under_load(route, 4, &listing(), |_| latency(route, &small().timeout(1), 400, 0.99))
    };
    let shared = of_all(bench, "p99 of an urgent call beside 4 listers", " ms", urgent);
    let unshared = without_sharing(bench, &shared, "The same, if they share no reply", urgent);
    report.add(shared, &[Target::TimesLess(5.0)]);
    report.add(unshared, &[Target::TimesLess(5.0)]);

    let cpu = |proxy: &Proxy| {
        under_load(&proxy.route, 16, &small(), |replies| {
            let (before, used) = (replies(), proxy.cpu_time());
            sleep(WINDOW);
            (proxy.cpu_time() - used).as_secs_f64() * 1e6 / (replies() - before) as f64
        })
    };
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
    for callers in [64, 640] {
        let name = format!("Small calls, {callers} callers");
        report.add(
            of_proxies(bench, &name, "/s", &[], |proxy| rate(&proxy.route, callers, &small())),
            &[],
        );
    }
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
pub fn growth(bench: &mut Bench, report: &mut Report) {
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
