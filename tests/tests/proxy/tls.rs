//! TLS and mutual TLS, set by the `SB_TLS_*` variables.

use std::time::{SystemTime, UNIX_EPOCH};

use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, HandshakeKind};
use spdk_agent_tests::http::{Endpoint, Failure};
use spdk_agent_tests::pki::{Authority, Identity, KeyForm, MountedSecret, VALID_DAYS};
use spdk_agent_tests::{Agent, Launch, Sandbox, Spdk, eventually, run};

use crate::fixtures::{NEVER, create, ping};

/// An agent that serves TLS in front of a running SPDK.
pub struct TlsServer {
    pub agent: Agent,
    pub spdk: Spdk,
    pub authority: Authority,
    secret: MountedSecret,
}

impl TlsServer {
    pub fn start(client_auth: &str, flags: &[(&str, &str)]) -> Self {
        let sandbox = Sandbox::enter();
        let spdk = Spdk::new(&sandbox, "spdk.sock").flavor("simplyblock").started();
        let authority = Authority::new(&sandbox, "cluster");
        let secret = MountedSecret::new(&sandbox, &authority.issue("server"), &authority);
        let launch =
            Launch::proxy(&sandbox, spdk.socket()).envs(secret.server_environment(client_auth));
        Self { agent: launch.flags(flags).start(), spdk, authority, secret }
    }

    fn endpoint(&self, config: ClientConfig) -> Endpoint {
        self.agent.rpc.clone().with_tls(config)
    }

    /// A client with no session to resume.
    fn new_client(&self, identity: Option<&Identity>) -> Endpoint {
        self.endpoint(self.authority.client(identity))
    }

    fn presents(&self, identity: &Identity) -> bool {
        let connection = self.new_client(None).connect().expect("a handshake");
        connection.tls().peer_certificates() == Some(&[identity.der()])
    }

    fn renew(&mut self, identity: &Identity) {
        self.secret.update(identity, &self.authority);
        eventually("the new certificate is served", || self.presents(identity));
    }
}

#[test]
fn every_usual_key_form_works_with_tls_1_2_and_1_3() {
    let sandbox = Sandbox::enter();
    let spdk = Spdk::running(&sandbox);
    let authority = Authority::new(&sandbox, "cluster");
    let mut secret = MountedSecret::new(&sandbox, &authority.issue("server"), &authority);

    for form in [KeyForm::RsaPkcs1, KeyForm::RsaPkcs8, KeyForm::EcSec1, KeyForm::EcPkcs8] {
        let identity = authority.issue_with_key("both-ends", form);
        secret.update(&identity, &authority);
        let agent = Launch::run(&sandbox, spdk.socket())
            .envs(secret.server_environment("required"))
            .start();

        for version in [&TLS12, &TLS13] {
            let config = authority.client_with_versions(Some(&identity), &[version]);
            let mut connection = agent.rpc.clone().with_tls(config).begin(&ping());
            assert_eq!(
                connection.receive().map(|response| response.status),
                Ok(200),
                "{form:?} {version:?}"
            );
        }
    }
}

#[test]
fn sessions_are_resumed() {
    let server = TlsServer::start("required", &[]);
    let identity = server.authority.issue("client");
    for version in [&TLS12, &TLS13] {
        let client =
            server.endpoint(server.authority.client_with_versions(Some(&identity), &[version]));
        for expected in [HandshakeKind::Full, HandshakeKind::Resumed] {
            let mut connection = client.begin(&ping());
            connection.receive().unwrap().result();
            assert_eq!(connection.tls().handshake_kind(), Some(expected), "{version:?}");
        }
    }
}

#[test]
fn client_certificates_are_checked_as_configured() {
    for (client_auth, admitted) in [
        ("disabled", &["anonymous", "foreign", "trusted"][..]),
        ("optional", &["anonymous", "trusted"]),
        ("required", &["trusted"]),
    ] {
        let server = TlsServer::start(client_auth, &[]);
        let foreign = Authority::new(&server.agent.sandbox, "elsewhere").issue("foreign");
        let trusted = server.authority.issue("trusted");

        for (name, identity) in
            [("anonymous", None), ("foreign", Some(&foreign)), ("trusted", Some(&trusted))]
        {
            let outcome = server.new_client(identity).send(&create(name));
            assert_eq!(
                outcome.is_ok(),
                admitted.contains(&name),
                "{client_auth}, {name}: {outcome:?}"
            );
        }
        assert_eq!(server.spdk.bdevs(), admitted, "{client_auth}");
    }
}

#[test]
fn a_client_certificate_does_not_replace_the_password() {
    let server = TlsServer::start("required", &[]);
    let client = server.new_client(Some(&server.authority.issue("client")));
    assert_eq!(client.send(&ping().without("Authorization")).unwrap().status, 401);
}

#[test]
fn plain_http_gets_nowhere() {
    let server = TlsServer::start("disabled", &[]);
    assert_eq!(server.agent.try_send(&create("plain")), Err(Failure::Dropped));
    assert!(server.spdk.bdevs().is_empty());
}

#[test]
fn a_handshake_that_never_ends_is_cut_off() {
    let server = TlsServer::start(
        "disabled",
        &[("--handshake-timeout", "500ms"), ("--header-timeout", NEVER)],
    );
    let mut peer = server.agent.rpc.connect().unwrap();
    // The start of a handshake record.
    peer.write(&[0x16, 0x03, 0x01]);
    assert_eq!(peer.receive(), Err(Failure::Dropped));
}

#[test]
fn unfinished_handshakes_make_room_for_a_real_caller() {
    let server =
        TlsServer::start("disabled", &[("--handshake-timeout", NEVER), ("--max-connections", "4")]);
    let _silent: Vec<_> = (0..20).map(|_| server.agent.rpc.connect().unwrap()).collect();
    assert_eq!(server.new_client(None).send(&create("real")).unwrap().result(), "real");
}

#[test]
fn renewals_are_picked_up_and_a_bad_pair_leaves_the_last_good_one() {
    let mut server = TlsServer::start("disabled", &[]);
    let mut kept = server.new_client(None).begin(&ping());
    kept.receive().unwrap().result();
    let [second, third, fourth] =
        ["second", "third", "fourth"].map(|name| server.authority.issue(name));
    server.renew(&second);
    server.renew(&third);

    let mismatched = Identity { key: second.key, ..fourth.clone() };
    server.secret.update(&mismatched, &server.authority);
    eventually("the agent warns of the bad pair", || {
        let log = server.agent.process.log();
        log.lines().any(|line| {
            (line.contains("WARN") || line.contains("ERROR")) && line.contains("certificate")
        })
    });
    assert!(server.presents(&third));

    server.renew(&fourth);
    kept.send(&ping()).unwrap().result();
}

#[test]
fn a_new_client_authority_shuts_out_the_old_ones_clients() {
    let mut server = TlsServer::start("required", &[]);
    let old_client = server.new_client(Some(&server.authority.issue("old")));
    old_client.send(&ping()).unwrap().result();

    let successor = Authority::new(&server.agent.sandbox, "successor");
    let new_client = server.new_client(Some(&successor.issue("new")));
    server.secret.update(&server.authority.issue("server"), &successor);

    eventually("the new authority is trusted", || new_client.send(&ping()).is_ok());
    assert!(old_client.send(&ping()).is_err(), "an old session was resumed");
}

#[test]
fn a_bad_pair_at_start_is_fatal() {
    let sandbox = Sandbox::enter();
    let authority = Authority::new(&sandbox, "cluster");
    let mismatched = Identity { key: authority.issue("other").key, ..authority.issue("server") };
    let secret = MountedSecret::new(&sandbox, &mismatched, &authority);

    let launch = Launch::proxy(&sandbox, &sandbox.path("spdk.sock"))
        .envs(secret.server_environment("disabled"));
    let agent = run(&mut launch.command());

    assert_eq!(agent.code, Some(2), "{agent:?}");
    assert!(agent.stderr.contains("key"), "{agent:?}");
}

#[test]
fn the_certificates_expiry_is_a_metric() {
    let server = TlsServer::start("disabled", &[]);
    let expiry =
        server.agent.metrics().values("spdk_agent_certificate_expiry_timestamp_seconds", &[]);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let days_left = expiry.iter().map(|expiry| ((expiry - now) / 86_400.0).round() as u32);
    assert_eq!(days_left.collect::<Vec<_>>(), [VALID_DAYS]);
}
