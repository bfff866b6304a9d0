//! Who may read the ops port, beyond its probes.

use std::sync::Arc;
use std::time::Instant;

use hyper::header::{AUTHORIZATION, HeaderValue, WWW_AUTHENTICATE};
use hyper::{HeaderMap, StatusCode};

use crate::base::http::{self, Peer, Response};
use crate::base::settings::{Setting, Settings, Sources};
use crate::base::tls::{ClientAuth, ServerTls, ServerTlsSettings};
use crate::gateway::{Audit, Directory, Entry};
use crate::instances::{Instance, Instances};

pub(super) const OPS_TLS: Setting =
    Setting::switch("ops-tls", "Serve the ops port by HTTPS. Its probes stay open to plain HTTP");
pub(super) const OPS_AUTH: Setting = Setting::switch(
    "ops-auth",
    "Show metrics and status only to users, and to an instance's own credential",
);

#[derive(Clone)]
pub struct AccessSettings {
    pub tls: Option<Arc<ServerTls>>,
    /// Whether this port or the RPC ports ask their callers for a certificate.
    pub sees_certificates: bool,
    needs_user: bool,
}

impl Settings for AccessSettings {
    fn read(sources: &mut Sources) -> Self {
        let (shared, serve) = (ServerTlsSettings::read(sources), sources.get(&OPS_TLS));
        let asks = shared.client_auth != ClientAuth::Disabled;
        // The kubelet has no certificate.
        let client_auth = if asks { ClientAuth::Optional } else { ClientAuth::Disabled };
        let sees_certificates = asks && (serve || shared.serve);
        let own = ServerTlsSettings { switch: "--ops-tls", serve, client_auth, ..shared };
        Self {
            tls: own.load("ops", sources),
            sees_certificates,
            needs_user: sources.get(&OPS_AUTH),
        }
    }
}

pub struct Access {
    pub settings: AccessSettings,
    pub users: Arc<Directory>,
    pub audit: Audit,
}

impl Access {
    /// The instances that the caller may see. With `needs_all`, it is refused unless that is all.
    pub async fn admit(
        &self,
        headers: &HeaderMap,
        peer: &Peer,
        instances: &Instances,
        needs_all: bool,
    ) -> Result<Vec<Arc<Instance>>, Response> {
        let arrived = Instant::now();
        let refuse = |status, outcome, user: Option<&str>, detail: &str| {
            let (peer, duration) = (peer.address, arrived.elapsed());
            let (instance, call, reply, sent) = (None, None, None, false);
            self.audit.record(&Entry {
                user,
                peer,
                instance,
                call,
                reply,
                outcome,
                sent,
                duration,
            });
            http::text(status, detail)
        };
        if self.settings.tls.is_some() && !peer.is_encrypted() {
            return Err(refuse(StatusCode::FORBIDDEN, "forbidden", None, "this page needs HTTPS"));
        }
        let all = instances.all();
        if !self.settings.needs_user {
            return Ok(all);
        }
        let header = headers.get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
        let accept =
            |it: &Arc<Instance>| Some((it.spec.credentials.accept(header)?, Arc::clone(it)));
        let (names, mut own): (Vec<_>, Vec<_>) = all.iter().filter_map(accept).unzip();
        let name = match names.into_iter().next() {
            Some(name) => name,
            None => {
                let user = self.users.identify(headers, peer).await.map_err(|stranger| {
                    let (user, detail) = (stranger.claimed.as_deref(), stranger.to_string());
                    let mut response =
                        refuse(StatusCode::UNAUTHORIZED, "unauthorized", user, &detail);
                    let challenge = HeaderValue::from_static(r#"Basic realm="spdk""#);
                    response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
                    response
                })?;
                own.extend(all.iter().filter(|it| user.may_use(it.port())).cloned());
                Arc::clone(&user.name)
            }
        };
        peer.trust();
        if needs_all && own.len() < all.len() {
            let detail = format!("this page tells of instances that {name} may not use");
            return Err(refuse(StatusCode::FORBIDDEN, "forbidden", Some(&name), &detail));
        }
        Ok(own)
    }
}
