//! Who may call.

use std::net::Ipv4Addr;

use serde_json::json;
use spdk_agent_tests::http::{Endpoint, Request};
use spdk_agent_tests::pki::{Authority, MountedSecret};
use spdk_agent_tests::snode::{NODE_API_PORT, Snode};
use spdk_agent_tests::two_slots::{Rig, audit, local};
use spdk_agent_tests::{Launch, Sandbox, Spdk, run};

/// In a sandbox, which has only `lo`.
fn on_every_address(launch: Launch) -> Launch {
    launch.flag("--listen", "0.0.0.0")
}

#[test]
fn off_loopback_it_stays_shut_and_says_why_while_the_proxy_serves() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let agent = on_every_address(Launch::run(&sandbox, spdk.socket())).start();
    assert!(!local().0.is_open());
    assert!(agent.process.log().contains("the node API stays shut"));
    assert_eq!(agent.send(&Request::call("spdk_get_version", json!(null))).status, 200);
}

#[test]
fn the_admin_may_open_it_to_all_and_is_warned() {
    let agent = on_every_address(Rig::enter().launch()).switch("--insecure-node-api").spawn();
    assert_eq!(local().get("check").results(), true);
    assert!(agent.process.log().contains("open to anyone"));
}

#[test]
fn it_is_off_when_not_wanted() {
    for switch in ["--no-node-api", "--probe-only"] {
        let _agent = Rig::enter().launch().switch(switch).spawn();
        assert!(!local().0.is_open(), "{switch}");
    }
}

#[test]
fn only_the_listed_networks_are_served() {
    let rig = Rig::enter();
    run(rig.sandbox.command("ip").args(["address", "add", "192.0.2.7/32", "dev", "lo"])).success();
    let flags = [
        ("--node-api-allow", "198.51.100.1, 192.0.2.0/24"),
        ("--log-format", "json"),
        ("--log-level", "error"),
    ];
    let agent = on_every_address(rig.launch()).flags(&flags).switch("--insecure-node-api").spawn();

    let key = json!({"name": "k", "content": "c"});
    for reply in [local().get("info"), local().get("x"), local().post("write_key_file", key)] {
        reply.assert_failed(403, "--node-api-allow");
    }
    assert!(!rig.state("dhchap_keys").exists());
    assert_eq!(audit(&agent.process)[0]["outcome"], "forbidden");
    // A connection to one of our own addresses also comes from it.
    assert_eq!(Snode::at(Ipv4Addr::new(192, 0, 2, 7)).get("check").results(), true);
}

#[test]
fn mutual_tls_opens_it_with_a_certificate_and_an_authority_of_its_own() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let [shared, own] = ["shared", "own"].map(|name| Authority::new(&sandbox, name));
    let secret = MountedSecret::new(&sandbox, &shared.issue("proxy"), &shared);
    let identity = own.issue("node-api");
    let launch = |client_auth| {
        on_every_address(Launch::run(&sandbox, spdk.socket()))
            .envs(secret.server_environment(client_auth))
            .flag("--node-api-tls-certificate", &identity.certificate)
            .flag("--node-api-tls-key", &identity.key)
            .flag("--node-api-tls-certificate-authority", own.certificate())
    };

    let agent = launch("optional").start();
    assert!(!local().0.is_open(), "a certificate that is optional keeps nobody out");
    drop(agent);

    let agent = launch("required").start();
    let (insider, outsider) = (own.issue("insider"), shared.issue("outsider"));
    let api = |identity| Endpoint::local(NODE_API_PORT).with_tls(own.client(identity));
    assert_eq!(Snode(api(Some(&insider))).get("check").results(), true);
    for identity in [None, Some(&outsider)] {
        assert!(api(identity).send(&Request::get("/snode/check")).is_err());
    }
    let proxy = agent.rpc.clone().with_tls(shared.client(Some(&outsider)));
    assert_eq!(proxy.send(&Request::call("spdk_get_version", json!(null))).unwrap().status, 200);
    let expiry = "spdk_agent_certificate_expiry_timestamp_seconds";
    assert_eq!(agent.metrics().values(expiry, &[("server", "node-api")]).len(), 1);
}

#[test]
fn bad_settings_are_named_before_a_port_opens() {
    let flags = [
        ("--node-api-allow", "10.0.0/8"),
        ("--node-api-port", "9422"),
        ("--node-api-tls-key", "key.pem"),
    ];
    let finished = run(&mut Rig::enter().launch().flags(&flags).command());
    assert_eq!(finished.code, Some(2));
    for (flag, _) in flags {
        assert!(finished.stderr.contains(flag), "{finished:?}");
    }
}
