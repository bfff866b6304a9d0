//! What a named user and the audit trail cost, against the instance's own credential without a trail.

use std::fs;

use serde_json::json;
use spdk_agent_tests::http::{Request, basic_auth};
use spdk_agent_tests::{agent_binary, run};

use crate::contenders::{Bench, Program};
use crate::load::{rate, rate_and_cpu};
use crate::measures::{NORMAL_PLACES, small};
use crate::report::{Report, Row, Target};

const PASSWORD: &str = "the benchmark's";

pub fn measure(bench: &Bench, report: &mut Report) {
    bench.sandbox.write("typed", PASSWORD);
    let typing = ["-c", r#""$0" hash-password <typed"#];
    let hash = run(bench.sandbox.command("sh").args(typing).arg(agent_binary()));
    let hash = hash.success().trim().to_owned();
    let reset = Request::call("bdev_reset_iostat", json!({"name": "bdev0"})).timeout(180);
    for (kind, request, rights, is_audited) in [
        ("Read-only", small(), "role = 'read-only'", false),
        ("Audited", reset, "allow = ['bdev_*']\ndeny = ['*_delete*']", true),
    ] {
        let direct = Some(rate(&bench.direct(), NORMAL_PLACES, &request));
        let (own, own_cpu) = rate_and_cpu(&bench.proxy(Program::Agent, &[]), 64, &request);

        let trail = bench.sandbox.path(format!("{kind}.jsonl"));
        let settings = format!(
            "audit_log = {trail:?}\n[[users]]\nname = 'user'\npassword_hash = '{hash}'\n{rights}\n"
        );
        let settings = bench.sandbox.write("users.toml", settings);
        let proxy = bench.proxy(Program::Agent, &[("SPDK_AGENT_CONFIG", settings.into())]);
        let request = request.header("Authorization", basic_auth("user", PASSWORD));
        let (named, named_cpu) = rate_and_cpu(&proxy, 64, &request);
        let lines = fs::read_to_string(trail).expect("read the audit trail");
        assert_eq!(lines.lines().count() as f64 > named, is_audited);
        assert!(!lines.contains("lost_lines"), "the audit trail has lost lines");

        let name = format!("{kind} calls, 64 callers, the single credential");
        report.add(Row { direct, ..Row::new(&name, "/s", own) }, &[]);
        let row = Row { direct, ..Row::new("The same, a named user with audit on", "/s", named) };
        report.add(row, &[Target::TimesOwn(0.95, own)]);
        report.add(Row::new("CPU per such call, the single credential", " µs", own_cpu), &[]);
        report.add(Row::new("CPU per such call, the named user", " µs", named_cpu), &[]);
    }
}
