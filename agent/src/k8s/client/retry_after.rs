//! Honours `Retry-After` for every request, also for those that a crate or a watch sends.
//!
//! It holds for one path. The API server also sends it for a single kind, such as one whose webhook
//! is down, and that must not stop the heartbeat.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::RETRY_AFTER;
use hyper::{HeaderMap, Request};
use kube::Client;
use kube::client::Body;
use kube::core::Status;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// So that one wrong header cannot silence us for good.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// Beyond this a request fails at once, rather than spend its deadline here.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

/// By path, the time before which nothing is sent.
#[derive(Default)]
struct Embargoes(Mutex<HashMap<String, Instant>>);

impl Embargoes {
    async fn sit_out(&self, path: &str) -> kube::Result<()> {
        let Some(end) = self.0.lock().get(path).copied() else { return Ok(()) };
        if end > Instant::now() + LONGEST_HOLD {
            let status = Status::failure("the API server has asked us to wait", "TooManyRequests");
            return Err(kube::Error::Api(status.with_code(429).boxed()));
        }
        sleep_until(end).await;
        Ok(())
    }

    fn note(&self, path: String, headers: &HeaderMap) {
        let seconds = headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let Some(wait) = seconds.map(Duration::from_secs) else { return };
        // All agents are told the same figure.
        let wait = wait.min(LONGEST_WAIT).mul_f64(1.0 + fastrand::f64() / 4.0);
        let (now, mut ends) = (Instant::now(), self.0.lock());
        ends.retain(|_, end| *end > now);
        let end = ends.entry(path).or_insert(now);
        *end = (now + wait).max(*end);
    }
}

pub fn honoured_by(client: Client) -> Client {
    let (namespace, embargoes) =
        (client.default_namespace().to_owned(), Arc::<Embargoes>::default());
    let service = tower::service_fn(move |request: Request<Body>| {
        let (client, embargoes) = (client.clone(), embargoes.clone());
        async move {
            let path = request.uri().path().to_owned();
            embargoes.sit_out(&path).await?;
            let response = client.send(request).await?;
            embargoes.note(path, response.headers());
            Ok::<_, kube::Error>(response)
        }
    });
    Client::new(service, namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(seconds: &str) -> Embargoes {
        let embargoes = Embargoes::default();
        embargoes
            .note("/a".into(), &HeaderMap::from_iter([(RETRY_AFTER, seconds.parse().unwrap())]));
        embargoes
    }

    #[tokio::test(start_paused = true)]
    async fn a_short_wait_is_sat_out_with_jitter_and_only_on_its_path() {
        let mut waits = Vec::new();
        for _ in 0..20 {
            let (start, embargoes) = (Instant::now(), told("2"));
            embargoes.sit_out("/b").await.unwrap();
            assert_eq!(start.elapsed(), Duration::ZERO);
            embargoes.sit_out("/a").await.unwrap();
            waits.push(start.elapsed().as_millis());
        }
        assert!(waits.iter().all(|wait| (2000..=2501).contains(wait)), "{waits:?}");
        assert_ne!(waits.iter().min(), waits.iter().max());
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_wait_fails_requests_and_has_a_limit() {
        let embargoes = told("18446744073709551615");
        assert!(embargoes.sit_out("/a").await.is_err());
        tokio::time::advance(LONGEST_WAIT.mul_f64(1.25)).await;
        embargoes.sit_out("/a").await.unwrap();
    }
}
