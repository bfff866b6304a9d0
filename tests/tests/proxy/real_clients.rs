//! simplyblock's `RPCClient` and `curl`, as they are.

use std::ffi::OsStr;

use serde_json::{Value, json};
use spdk_agent_tests::http::envelope;
use spdk_agent_tests::pki::Identity;
use spdk_agent_tests::sbctl::{Outcome, Release, RpcClient};
use spdk_agent_tests::{Agent, Launch, PASSWORD, RPC_PORT, Sandbox, Spdk, USERNAME, run};

use crate::fixtures::{gated, open_gate, serving, serving_one_at_a_time};
use crate::tls::TlsServer;

const RELEASES: [Release; 2] = [Release::Stable, Release::Beta];

/// The two kinds of TLS: the server's setting, and whether the client presents a certificate.
const TLS_MODES: [(&str, bool); 2] = [("disabled", false), ("required", true)];

fn plain_proxy() -> (Spdk, Agent) {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::new(&sandbox, "spdk.sock").flavor("simplyblock").started();
    let agent = Launch::proxy(&sandbox, spdk.socket()).start();
    (spdk, agent)
}

fn volume_params() -> Value {
    json!({"lvs_name": "store", "lvol_name": "volume", "size_in_mib": 8, "thin_provision": true})
}

/// Fails unless `listed`, and SPDK itself, show the volume `uuid` and no other.
#[track_caller]
fn assert_lists_the_volume(spdk: &Spdk, listed: &Value, uuid: &Value) {
    assert_eq!(listed.as_array().map(Vec::len), Some(1), "{listed}");
    assert_eq!((&listed[0]["alias"], &listed[0]["uuid"]), (&json!("store/volume"), uuid));
    assert_eq!(listed, &spdk.call("bdev_lvol_get_lvols", Value::Null));
}

fn sbctl_creates_and_lists_a_volume(spdk: &Spdk, mut client: RpcClient) {
    client.invoke("bdev_malloc_create", json!(["drive", 4096, 16384])).value();
    client.invoke("create_lvstore", json!(["store", "drive", 1 << 20, "none", 100])).value();
    let created = if spdk.is_real() {
        // `create_lvol` sends a parameter that only simplyblock's fork knows.
        client.request("bdev_lvol_create", volume_params())
    } else {
        client.invoke("create_lvol", json!(["volume", 8, "store"]))
    };
    let uuid = created.value();

    assert_lists_the_volume(spdk, &client.request("bdev_lvol_get_lvols", json!({})).value(), &uuid);
    assert_eq!(client.invoke("bdev_get", json!(["store/volume"])).value()["name"], uuid);
    assert_eq!(client.invoke("bdev_get", json!(["absent"])), Outcome::Returned(Value::Null));
}

#[test]
fn sbctl_manages_volumes_in_plain_http() {
    for release in RELEASES {
        let (spdk, agent) = plain_proxy();
        sbctl_creates_and_lists_a_volume(&spdk, RpcClient::start(&agent.sandbox, release, vec![]));
    }
}

#[test]
fn sbctl_manages_volumes_in_tls_and_mutual_tls() {
    for release in RELEASES {
        for (client_auth, mutual) in TLS_MODES {
            let server = TlsServer::start(client_auth, &[]);
            let identity = mutual.then(|| server.authority.issue("control-plane"));
            let tls = server.authority.client_environment(identity.as_ref());
            sbctl_creates_and_lists_a_volume(
                &server.spdk,
                RpcClient::start(&server.agent.sandbox, release, tls),
            );
        }
    }
}

/// Failover takes a falsy answer to this call to mean that no I/O is in flight.
#[test]
fn sbctl_raises_when_spdk_is_overloaded_frozen_or_dead() {
    for (release, exception) in
        [(Release::Stable, "RPCException"), (Release::Beta, "RPCConnectionError")]
    {
        let (mut spdk, agent) = serving_one_at_a_time(&[("--max-waiting-calls", "1")]);
        let mut client = RpcClient::start(&agent.sandbox, release, vec![]);
        let mut assert_raises = |seconds, situation| {
            let outcome =
                client.invoke_within(seconds, "bdev_distrib_check_inflight_io", json!([1]));
            assert_eq!(outcome, Outcome::Raised(exception.to_owned()), "{release:?}, {situation}");
        };

        let mut callers = vec![agent.begin(&gated(), "sent")];
        assert_raises(0.2, "stuck in the queue");
        agent.await_calls("waiting", 0);
        callers.push(agent.begin(&gated(), "waiting"));
        assert_raises(180.0, "the queue is full");
        open_gate(&spdk);
        for mut caller in callers {
            caller.receive().unwrap().result();
        }

        spdk.freeze();
        assert_raises(0.2, "frozen");
        spdk.kill();
        assert_raises(180.0, "dead");
    }
}

#[test]
fn sbctl_raises_when_the_agent_gives_up_first() {
    for release in RELEASES {
        let (spdk, agent) = serving(&[("--timeout", "200ms")]);
        let mut client = RpcClient::start(&agent.sandbox, release, vec![]);
        spdk.freeze();
        let outcome = client.invoke("bdev_distrib_check_inflight_io", json!([1]));
        assert!(matches!(outcome, Outcome::Raised(_)), "{release:?}: {outcome:?}");
    }
}

#[test]
fn sbctls_arbiter_sees_an_http_error_only_once_spdk_is_dead() {
    let (mut spdk, agent) = serving(&[]);
    let mut client = RpcClient::start(&agent.sandbox, Release::Beta, vec![]);
    let mut renew = |seconds| client.invoke_within(seconds, "jc_lease_renew", json!([1, 1500]));

    spdk.freeze();
    assert_eq!(renew(0.2), Outcome::Raised("RPCConnectionError".to_owned()));
    spdk.kill();
    agent.await_state("crashed");
    assert_eq!(renew(180.0), Outcome::Raised("RPCHTTPError".to_owned()));
}

fn curl_creates_and_lists_a_volume(
    sandbox: &Sandbox,
    spdk: &Spdk,
    scheme: &str,
    options: &[&OsStr],
) {
    let call = |method, params| {
        let mut curl = sandbox.command("curl");
        curl.args([
            "--silent",
            "--show-error",
            "--fail",
            "--user",
            &format!("{USERNAME}:{PASSWORD}"),
        ]);
        curl.args(options).args(["--data", &envelope(method, params)]);
        run(curl.arg(format!("{scheme}://127.0.0.1:{RPC_PORT}/"))).json()["result"].take()
    };
    call("bdev_malloc_create", json!({"name": "drive", "block_size": 4096, "num_blocks": 16384}));
    call("bdev_lvol_create_lvstore", json!({"lvs_name": "store", "bdev_name": "drive"}));
    let uuid = call("bdev_lvol_create", volume_params());
    assert_lists_the_volume(spdk, &call("bdev_lvol_get_lvols", Value::Null), &uuid);
}

#[test]
fn curl_manages_volumes_in_plain_http() {
    let (spdk, agent) = plain_proxy();
    curl_creates_and_lists_a_volume(&agent.sandbox, &spdk, "http", &[]);
}

#[test]
fn curl_manages_volumes_in_tls_and_mutual_tls() {
    for (client_auth, mutual) in TLS_MODES {
        let server = TlsServer::start(client_auth, &[]);
        let Identity { certificate, key } = server.authority.issue("operator");
        let mut options = vec!["--cacert".as_ref(), server.authority.certificate().as_os_str()];
        if mutual {
            options.extend([
                "--cert".as_ref(),
                certificate.as_os_str(),
                "--key".as_ref(),
                key.as_os_str(),
            ]);
        }
        curl_creates_and_lists_a_volume(&server.agent.sandbox, &server.spdk, "https", &options);
    }
}
