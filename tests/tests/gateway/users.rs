//! Who may call what.

use std::fs;

use serde_json::{Value, json};
use spdk_agent_tests::http::{Endpoint, Request, basic_auth};
use spdk_agent_tests::pki::{Authority, MountedSecret};
use spdk_agent_tests::{Agent, Launch, RPC_PORT, Sandbox, ScriptedSpdk, Spdk, eventually, run};

use crate::rig::*;

fn hashes(agent: &Agent) -> f64 {
    agent.metrics().sum("spdk_agent_password_hashes_total", &[])
}

#[test]
fn each_role_may_do_its_part_and_the_instances_credential_all() {
    let (spdk, agent) = serving();
    let delete = |name| Request::call("bdev_null_delete", json!({"name": name}));
    agent.send(&by("maker", create("a"))).result();
    agent.send(&create("b")).result();
    let listing = agent.send(&by("viewer", Request::call("bdev_get_bdevs", Value::Null))).result();
    assert_eq!(listing.as_array().unwrap().len(), 2);
    agent.send(&by("boss", delete("a"))).result();
    assert_eq!(spdk.bdevs(), ["b"]);
}

#[test]
fn a_refusal_names_the_method_and_nothing_reaches_spdk() {
    let sandbox = Sandbox::enter();
    let spdk = ScriptedSpdk::listen(&sandbox);
    let agent = with_users(&sandbox, Launch::run(&sandbox, spdk.socket())).start();
    for (name, members, cause) in [
        ("viewer", r#""method":"bdev_null_create""#, "bdev_null_create"),
        ("viewer", r#""method":"bdev_get_novelty""#, "bdev_get_novelty"),
        ("viewer", r#""method":"accel_crypto_keys_get""#, "accel_crypto_keys_get"),
        ("viewer", r#""method":"framework_get_config""#, "framework_get_config"),
        ("viewer", r#""method":"env_dpdk_get_mem_stats""#, "env_dpdk_get_mem_stats"),
        (
            "viewer",
            r#""method":"bdev_get_iostat","params":{"reset_\u006dode":"all"}"#,
            "bdev_get_iostat with these parameters",
        ),
        ("viewer", r#""method":"bdev_null_delete","method":"bdev_get_bdevs""#, "bdev_null_delete"),
        ("maker", r#""method":"bdev_null_\u0064elete""#, "bdev_null_delete"),
        ("maker", r#""method":"bdev_x","m\u0065thod":"bdev_null_delete""#, "bdev_null_delete"),
        ("maker", r#""method":"spdk_kill_instance""#, "spdk_kill_instance"),
        ("stranger", r#""method":"bdev_get_bdevs""#, "bdev_get_bdevs on the instance 4422"),
    ] {
        for id in [r#""id":1,"#, ""] {
            let problem =
                agent.send(&by(name, Request::post(format!("{{{id}{members}}}")))).problem();
            assert_eq!(problem.summary(), (403, "forbidden", false), "{members}");
            assert_eq!(problem.detail, format!("{name} may not call {cause}"));
        }
    }
    assert!(spdk.is_idle());

    let calls = |name| agent.send(&by(name, Request::get("/_meta/calls")));
    assert_eq!([calls("stranger").status, calls("nobody").status], [403, 401]);
    let _waiting = agent.begin(&by("maker", create("x")), "sent");
    assert_eq!(calls("viewer").json()["calls"][0]["method"], "bdev_null_create");
}

#[test]
fn a_password_is_hashed_once_and_a_flood_of_wrong_ones_keeps_nobody_out() {
    let (_spdk, agent) = serving();
    let guess =
        |name, number: usize| ping().header("Authorization", basic_auth(name, &number.to_string()));
    for _ in 0..3 {
        assert_eq!(agent.send(&guess("viewer", 0)).status, 401);
        assert_eq!(agent.send(&guess("nobody", 0)).status, 401);
    }
    assert_eq!(hashes(&agent), 1.0);
    for number in 0..3 {
        agent.send(&by("viewer", ping())).result();
        assert_eq!(agent.send(&guess("viewer", number)).status, 401);
    }
    assert_eq!(hashes(&agent), 2.0);

    // All of these wait for a hash. Had a first login to wait behind them, it would find them done.
    const FLOOD: usize = 400;
    let _flood = Vec::from_iter((0..FLOOD).map(|number| agent.rpc.begin(&guess("maker", number))));
    for request in [by("boss", ping()), by("viewer", ping()), ping()] {
        agent.send(&request).result();
    }
    assert!(hashes(&agent) < FLOOD as f64);
}

#[test]
fn the_users_follow_the_file_and_outlast_a_bad_one() {
    let (_spdk, agent) = serving();
    let (sandbox, status) = (&agent.sandbox, |name| agent.send(&by(name, create("x"))).status);
    let is_bad = || agent.metrics().sum("spdk_agent_settings_file_bad", &[]) == 1.0;
    let first = fs::read_to_string(sandbox.path("agent.toml")).unwrap();
    assert_eq!([status("viewer"), status("boss")], [403, 200]);
    let good = first.replace("'read-only'", "'Admin'").replace("'boss'", "'chief'");
    sandbox.write("agent.toml", format!("\u{feff}{}", good.replace('\n', "\r\n")));
    eventually("the viewer is an admin", || status("viewer") == 200);
    assert_eq!((status("boss"), hashes(&agent)), (401, 2.0));

    for (bad, cause) in [
        (first.replace("[[users]]", "[[user]]"), "unknown key user"),
        (first.replace("deny", "denny"), "did you mean deny?"),
        (first.clone() + "oops", "line "),
    ] {
        sandbox.write("agent.toml", bad);
        eventually("the log has the cause", || agent.process.log().contains(cause));
        assert!(is_bad() && status("viewer") == 200);
    }
    fs::remove_file(sandbox.path("agent.toml")).unwrap();
    eventually("the log has the cause", || agent.process.log().contains("cannot read"));
    assert_eq!(status("viewer"), 200);
    sandbox.write("agent.toml", first);
    eventually("the viewer only reads again", || status("viewer") == 403);
    assert!(!is_bad());
}

#[test]
fn a_certificates_subject_names_a_user() {
    let sandbox = Sandbox::enter();
    let (spdk, authority) = (Spdk::running(&sandbox), Authority::new(&sandbox, "ca"));
    let secret = MountedSecret::new(&sandbox, &authority.issue("agent"), &authority);
    let users =
        "[[users]]\nname = 'charts'\ncertificate_subject = 'cn = grafana'\nrole = 'read-only'";
    let launch =
        Launch::run(&sandbox, spdk.socket()).flag("--config", sandbox.write("agent.toml", users));
    let _agent = launch.envs(secret.server_environment("optional")).start();
    let port = |name: Option<&str>| {
        let identity = name.map(|name| authority.issue(name));
        Endpoint::local(RPC_PORT).with_tls(authority.client(identity.as_ref()))
    };
    let send = |name, request: Request| port(name).send(&request.without("Authorization")).unwrap();

    send(Some("grafana"), ping()).result();
    assert_eq!(
        send(Some("grafana"), create("x")).problem().detail,
        "charts may not call bdev_null_create"
    );
    assert!(send(Some("other"), ping()).problem().detail.ends_with(r#"the subject "CN=other""#));
    assert_eq!(send(None, ping()).status, 401);
    // The control plane has both a certificate and the instance's credential.
    port(Some("grafana")).send(&create("x")).unwrap().result();
    assert_eq!(port(Some("grafana")).send(&by("charts", ping())).unwrap().status, 401);
}

#[test]
fn bad_users_are_all_named_before_a_port_opens() {
    let sandbox = Sandbox::enter();
    let good = user(&sandbox, "a", "role = 'admin'");
    let cases = [
        (good.repeat(2), "two users have the name a"),
        (good.replace("admin", "root"), "expected one of admin, read-only"),
        (good.replace("role = 'admin'", "deny = ['x']"), "number 4: give either a role, or allow"),
        (good.replace("role = 'admin'", "allow = ['bdev_?']"), "in which * stands for any text"),
        (good.replace("'a'", "'a:b'"), "with no colon"),
        (good.replace("m=19456", "m=4194304"), "may cost at most m=65536"),
        (
            "[[users]]\nname = 'b'\nrole = 'admin'\npassword_hash = 'SECRET'\n".into(),
            "expected an Argon2 hash",
        ),
        (
            "[[users]]\nname = 'c'\nrole = 'admin'\n".into(),
            "give either password_hash or certificate_subject",
        ),
        (
            "[[users]]\nname = 'd'\nrole = 'admin'\ncertificate_subject = 'CN=d'\n".into(),
            "of d needs TLS",
        ),
    ];
    let file =
        sandbox.write("agent.toml", String::from_iter(cases.iter().map(|(text, _)| &**text)));
    let refusal = run(&mut Launch::daemon(&sandbox).flag("--config", file).command());
    assert!(refusal.code == Some(2) && !refusal.stderr.contains("SECRET"), "{refusal:?}");
    for (_, cause) in cases {
        assert!(refusal.stderr.contains(cause), "{cause}: {}", refusal.stderr);
    }
}

#[test]
fn a_password_is_one_line_however_it_ends() {
    let sandbox = Sandbox::enter();
    for typed in ["", "\n", "one\ntwo\n", &"x".repeat(1025), &"x".repeat(100_000)] {
        let refusal = hash_password(&sandbox, typed);
        assert!(refusal.code == Some(2) && refusal.stderr.contains("one line of 1 to 1024 bytes"));
    }
    let hash = hash_password(&sandbox, &format!("\u{feff}{}\r\n", password_of("a"))).success();
    assert!(hash.starts_with("$argon2id$"));
    let users = format!("[[users]]\nname = 'a'\nrole = 'admin'\npassword_hash = '{}'", hash.trim());
    let spdk = Spdk::running(&sandbox);
    let launch =
        Launch::run(&sandbox, spdk.socket()).flag("--config", sandbox.write("agent.toml", users));
    launch.start().send(&by("a", ping())).result();
}
