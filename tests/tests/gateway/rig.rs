//! An agent with users and an audit log.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use spdk_agent_tests::http::{Request, basic_auth};
use spdk_agent_tests::{Agent, Finished, Launch, Sandbox, Spdk, agent_binary, run, wait_for};

pub fn hash_password(sandbox: &Sandbox, typed: &str) -> Finished {
    sandbox.write("typed", typed);
    run(sandbox.command("sh").args(["-c", r#""$0" hash-password <typed"#]).arg(agent_binary()))
}

/// A `[[users]]` table with the `rights`, whose password is [`password_of`] its name.
pub fn user(sandbox: &Sandbox, name: &str, rights: &str) -> String {
    let hash = hash_password(sandbox, &password_of(name)).success();
    format!("[[users]]\nname = '{name}'\npassword_hash = '{}'\n{rights}\n", hash.trim())
}

pub fn password_of(name: &str) -> String {
    format!("{name}: pässword")
}

pub fn by(name: &str, request: Request) -> Request {
    request.header("Authorization", basic_auth(name, &password_of(name)))
}

pub fn ping() -> Request {
    Request::call("spdk_get_version", Value::Null)
}

pub fn creation(name: &str) -> Value {
    json!({"name": name, "num_blocks": 8, "block_size": 512})
}

pub fn create(name: &str) -> Request {
    Request::call("bdev_null_create", creation(name))
}

/// The users `viewer`, `maker` and `boss`, and `stranger`, who is admin of another instance.
pub fn users(sandbox: &Sandbox) -> String {
    let rights = [
        ("viewer", "role = 'read-only'"),
        ("maker", "allow = ['bdev_*']\ndeny = ['*_delete']"),
        ("boss", "role = 'admin'\ninstances = [4422]"),
        ("stranger", "role = 'admin'\ninstances = [4423]"),
    ];
    rights.map(|(name, rights)| user(sandbox, name, rights)).concat()
}

pub fn audit_log(sandbox: &Sandbox) -> PathBuf {
    sandbox.path("log/audit.jsonl")
}

/// Adds the [`users`] in `agent.toml`, and the [`audit_log`].
pub fn with_users(sandbox: &Sandbox, launch: Launch) -> Launch {
    let settings = sandbox.write("agent.toml", users(sandbox));
    launch.flag("--config", settings).flag("--audit-log", audit_log(sandbox))
}

pub fn serving() -> (Spdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let agent = with_users(&sandbox, Launch::run(&sandbox, spdk.socket())).start();
    (spdk, agent)
}

/// Waits until the audit log has `count` lines or more, and returns all.
#[track_caller]
pub fn audited(agent: &Agent, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} lines are audited"), || {
        let text = fs::read_to_string(audit_log(&agent.sandbox)).ok()?;
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let lines = Vec::from_iter(lines.map(|line| serde_json::from_str(line).unwrap()));
        (lines.len() >= count).then_some(lines)
    })
}

/// The user, the method, the objects and the outcome.
pub fn gist(line: &Value) -> Value {
    json!([line["user"], line["method"], line["objects"], line["outcome"]])
}
