//! Keeps a copy of some objects: one list, and from then on a watch.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::request::{Failure, Retry};

/// A watch that has lasted this long works. A good list alone proves nothing of the watch.
const STEADY: Duration = Duration::from_secs(20);

/// The API server's own limit. Giving up sooner and asking again would only add to an overload.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

pub trait Watchable: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watchable for K {}

/// Selects the one object called `name`.
pub fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

/// Gives `publish` all selected objects after each change, and each failure. It never gives up.
pub async fn follow<K: Watchable>(
    what: &str,
    api: Api<K>,
    selection: Config,
    mut publish: impl FnMut(Result<Vec<K>, &Failure>),
) -> Infallible {
    let (what, mut retry) = (format!("watch {what}"), Retry::default());
    loop {
        let attempt = until_failure(api.clone(), selection.clone(), |all| publish(Ok(all)));
        let failure = outlast(attempt, &what, &mut retry).await;
        publish(Err(&failure));
        sleep(retry.failed(&what, failure)).await;
    }
}

/// Runs a watch to its failure, and resets `retry` once it has proved steady.
///
/// A right that is not granted within moments takes an admin, so refusals slow `retry` down.
pub async fn outlast(
    attempt: impl Future<Output = Failure>,
    what: &str,
    retry: &mut Retry,
) -> Failure {
    let mut attempt = pin!(attempt);
    let failure = match timeout(STEADY, &mut attempt).await {
        Ok(failure) => failure,
        Err(_) => {
            retry.succeeded(what);
            attempt.await
        }
    };
    if failure.code == Failure::FORBIDDEN {
        retry.slow_down();
    }
    failure
}

/// Gives `publish` all selected objects after each change, until something fails.
///
/// The next attempt lists afresh, which also gets over an etcd that was restored to an earlier state.
pub async fn until_failure<K: Watchable>(
    api: Api<K>,
    selection: Config,
    mut publish: impl FnMut(Vec<K>),
) -> Failure {
    let mut events = watcher(api, selection).boxed();
    let (mut objects, mut is_listing) = (BTreeMap::new(), true);
    let key = |object: &K| (object.namespace(), object.name_any());
    loop {
        let patience = if is_listing { LIST_TIMEOUT } else { Duration::MAX };
        let Ok(Some(event)) = timeout(patience, events.next()).await else {
            return Failure::timeout(LIST_TIMEOUT);
        };
        match event {
            Ok(Event::Init) => (objects, is_listing) = (BTreeMap::new(), true),
            Ok(Event::InitDone) => is_listing = false,
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                objects.insert(key(&object), object);
            }
            Ok(Event::Delete(object)) => drop(objects.remove(&key(&object))),
            Err(error) => return error.into(),
        }
        if !is_listing {
            publish(objects.values().cloned().collect());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn seconds_after(code: Option<u16>, retry: &mut Retry) -> u64 {
        let failure = outlast(async { Failure { code, message: "no".into() } }, "x", retry).await;
        retry.failed("x", failure).as_secs()
    }

    #[tokio::test]
    async fn only_a_forbidden_watch_backs_off_to_minutes() {
        let (mut retry, mut refusals) = (Retry::default(), Vec::new());
        for _ in 0..20 {
            refusals.push(seconds_after(Failure::FORBIDDEN, &mut retry).await);
            assert!(seconds_after(None, &mut retry).await <= 20);
        }
        assert!(refusals[0] == 0 && (300..=600).contains(&refusals[19]), "{refusals:?}");
    }
}
