//! What holds for every route: envelopes, bad input, the audit line and the metric.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;
use spdk_agent_tests::http::Request;
use spdk_agent_tests::snode::Snode;
use spdk_agent_tests::two_slots::{Rig, audit, local};

#[test]
fn slashes_unknown_fields_and_absent_bodies_do_not_matter() {
    let (_agent, api) = Rig::enter().serve();
    assert_eq!(api.send(&Request::get("/")).results(), "Live");
    assert_eq!(api.get("check/?new=1").results(), true);
    assert_eq!(api.send(&Request::new("POST", "/snode/set_hugepages")).results(), true);
    assert_eq!(
        api.post("persist_node_config/", json!({"new": 1, "max_lvol": null})).results(),
        true
    );
    api.get("nvme_connect").assert_failed(404, "no such route");
    api.get("bind_device_to_nvme").assert_failed(405, "only POST");
}

#[test]
fn bad_arguments_are_named_and_change_nothing() {
    let rig = Rig::enter();
    let (_agent, api) = rig.serve();
    let (host, config) = (rig.host.snapshot(), rig.config());
    for (route, field, value) in [
        ("bind_device_to_spdk", "device_pci", json!("0000:01:00.0/../0000:02:00.0")),
        ("bind_device_to_nvme", "device_pci", json!("0000:01:00.0; reboot")),
        ("format_device_with_4k", "device_pci", json!(1)),
        ("delete_dev_gpt_partitions", "device_pci", json!(null)),
        ("make_gpt_partitions", "nbd_device", json!("/dev/nvme1n1")),
        ("make_gpt_partitions", "nbd_device", json!("/dev/nbd0 --script")),
        ("make_gpt_partitions", "partition_percent", json!(101)),
        ("make_gpt_partitions", "num_partitions", json!(-1)),
        ("wipe_block_device", "device_name", json!("../nvme1n1")),
        ("persist_node_config", "max_lvol", json!(76)),
        ("persist_node_config", "isolated", json!("1-4")),
        ("write_key_file", "name", json!("../sn_config_file")),
        ("write_key_file", "name", json!("")),
    ] {
        api.post(route, json!({field: value, "content": "c"})).assert_failed(422, field);
    }
    let too_wide = json!({"num_partitions": 2, "partition_percent": 49});
    api.post("make_gpt_partitions", too_wide).assert_failed(422, "101%");
    for (route, field) in [
        ("spdk_process_kill?rpc_port=0&cluster_id=c", "rpc_port"),
        ("spdk_process_kill?rpc_port=4420&rpc_port=4422", "rpc_port"),
        ("spdk_process_is_up?cluster_id=c", "rpc_port"),
        ("ifc_is_tcp?nic=..%2Feth1", "nic"),
        ("ping_ip?ip=-f&ifname=eth1", "ip"),
    ] {
        api.get(route).assert_failed(422, field);
    }
    for body in ["{", "[]", "max_lvol=3"] {
        api.send(&Snode::posting("persist_node_config", body)).assert_failed(422, "JSON");
    }
    let twice = Snode::posting("persist_node_config", r#"{"max_lvol": 3, "max_lvol": 4}"#);
    api.send(&twice).assert_failed(422, "max_lvol is given twice");
    assert_eq!((rig.host.snapshot(), rig.config()), (host, config));
}

#[test]
fn a_body_may_have_one_mebibyte() {
    let (_agent, api) = Rig::enter().serve();
    let request = |length: usize| Snode::posting("set_hugepages", " ".repeat(length - 2) + "{}");
    assert_eq!(api.send(&request(1 << 20)).results(), true);
    for request in [request((1 << 20) + 1), request((1 << 20) + 1).chunked(65536)] {
        api.send(&request).assert_failed(413, "1048576");
    }
}

#[test]
fn a_key_is_stored_for_its_owner_alone() {
    let rig = Rig::enter();
    let (_agent, api) = rig.serve();
    let (folder, file) = (rig.state("dhchap_keys"), rig.state("dhchap_keys/Host_1-a"));
    for content in ["DHHC-1:00:a long first key:", "short"] {
        let key = json!({"name": "Host_1-a", "content": content});
        assert_eq!(api.post("write_key_file", key).results(), json!(file));
        assert_eq!(fs::read_to_string(&file).unwrap(), content);
    }
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&folder), mode(&file)), (0o700, 0o600));
}

#[test]
fn each_changing_call_leaves_one_audit_line_and_no_secret() {
    let rig = Rig::enter();
    let agent = rig.launch().flags(&[("--log-format", "json"), ("--log-level", "trace")]).spawn();
    let api = local();
    api.get("info").results();
    api.post("write_key_file", json!({"name": "k", "content": "SENTINEL"})).results();
    api.post("wipe_block_device", json!({"device_name": "sdz"})).assert_failed(200, "sdz");
    let start = json!({"rpc_port": 4422, "rpc_password": ["SENTINEL"]});
    api.post("spdk_process_start", start).assert_failed(422, "rpc_password");

    let lines = audit(&agent.process);
    let told = lines.iter().map(|it| json!([it["route"], it["arguments"], it["outcome"]]));
    let expected = [
        json!(["write_key_file", r#"{"name":"k"}"#, "ok"]),
        json!(["wipe_block_device", r#"{"device_name":"sdz"}"#, "refused"]),
        json!(["spdk_process_start", r#"{"rpc_port":4422}"#, "bad_arguments"]),
    ];
    assert_eq!(Vec::from_iter(told), expected);
    assert!(lines[0]["caller"].as_str().unwrap().starts_with("127.0.0.1:"));
    assert!(!agent.process.log().contains("SENTINEL"));
}

#[test]
fn a_caller_can_make_up_no_log_line_and_no_series() {
    let (agent, api) = Rig::enter().serve();
    api.post("write_key_file", json!({"name": "\nforged\u{1b}[2J", "content": ""}));
    api.get("spdk_process_is_up?%0Aforged=1&%0Aforged=2");
    api.get("forged");
    api.get("check");

    let log = agent.process.log();
    assert_eq!(log.lines().filter(|line| line.contains("forged")).count(), 2, "{log}");
    assert!(!log.contains("\nforged") && !log.contains('\u{1b}'), "{log}");
    let metrics = agent.metrics();
    assert!(!metrics.text.contains("forged"));
    for (route, outcome) in
        [("none", "no_route"), ("check", "ok"), ("write_key_file", "bad_arguments")]
    {
        let labels = [("route", route), ("outcome", outcome)];
        assert_eq!(metrics.sum("spdk_agent_node_api_requests_total", &labels), 1.0, "{route}");
    }
}

#[test]
fn a_log_line_names_its_request_and_the_audit_line_has_no_span() {
    let rig = Rig::enter();
    let agent = rig.launch().flags(&[("--log-format", "json")]).spawn();
    local().get("ifc_is_tcp?nic=absent0").results();
    local().post("write_key_file", json!({"name": "k", "content": "c"})).results();

    assert_eq!(audit(&agent.process)[0].get("span"), None);
    let log = agent.process.log();
    let warning = log.lines().find(|line| line.contains("absent0")).unwrap();
    let warning: serde_json::Value = warning.parse().unwrap();
    assert_eq!(warning["span"]["route"], "ifc_is_tcp", "{warning}");
}
