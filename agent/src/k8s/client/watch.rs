//! Keeps a copy of some objects: one list, and from then on a watch.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::api::ListParams;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::request::{Failure, Retry, send};

/// A watch that has lasted this long works. A good list alone proves nothing of the watch.
const STEADY: Duration = Duration::from_secs(20);

/// The API server's own limit. Giving up sooner and asking again would only add to an overload.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

/// Between looks at a kind that is withheld. An install may be under way at first, but hardly later.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub trait Watchable: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watchable for K {}

/// News of the selected objects, each as a key and what its follower keeps of it.
pub enum Change<Key, T> {
    /// These are all that there are.
    Listed(BTreeMap<Key, T>),
    Applied(Key, T),
    Deleted(Key),
}

impl<Key: Ord, T> Change<Key, T> {
    pub fn apply_to(self, all: &mut BTreeMap<Key, T>) {
        match self {
            Self::Listed(listed) => *all = listed,
            Self::Applied(key, projection) => drop(all.insert(key, projection)),
            Self::Deleted(key) => drop(all.remove(&key)),
        }
    }
}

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
pub async fn until_failure<K: Watchable>(
    api: Api<K>,
    selection: Config,
    mut publish: impl FnMut(Vec<K>),
) -> Failure {
    let mut objects = BTreeMap::new();
    let keyed = |object: K| ((object.namespace(), object.name_any()), object);
    changes_until_failure(api, selection, keyed, |change| {
        change.apply_to(&mut objects);
        publish(objects.values().cloned().collect());
    })
    .await
}

/// Like [`follow`], for many objects: it keeps none, and publishes what `project` takes from each.
pub async fn follow_changes<K: Watchable, Key: Ord, T>(
    what: &str,
    api: Api<K>,
    selection: Config,
    project: impl Fn(K) -> (Key, T),
    mut publish: impl FnMut(Result<Change<Key, T>, &Failure>),
) -> Infallible {
    let (what, mut retry) = (format!("watch {what}"), Retry::default());
    loop {
        let attempt =
            changes_until_failure(api.clone(), selection.clone(), &project, |it| publish(Ok(it)));
        let failure = outlast(attempt, &what, &mut retry).await;
        publish(Err(&failure));
        sleep(retry.failed(&what, failure)).await;
    }
}

/// Like [`follow_changes`], for a kind that we can do without: what [`is_withheld`] is no fault.
pub async fn follow_optional<K: Watchable, Key: Ord, T>(
    plural: &str,
    api: Api<K>,
    selection: Config,
    project: impl Fn(K) -> (Key, T),
    mut publish: impl FnMut(Result<Change<Key, T>, &Failure>),
) -> Infallible {
    let (what, mut retry) = (format!("watch {plural}"), Retry::default());
    let mut pauses = ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_factor(4.0)
        .with_max_delay(LONGEST_PAUSE)
        .without_max_times()
        .with_jitter()
        .build();
    loop {
        let attempt =
            changes_until_failure(api.clone(), selection.clone(), &project, |it| publish(Ok(it)));
        let failure = outlast(attempt, &what, &mut retry).await;
        publish(Err(&failure));
        if !is_withheld(&failure) {
            sleep(retry.failed(&what, failure)).await;
            continue;
        }
        tracing::info!("working without {plural} until their CRD and rights are there: {failure}");
        // A plain list, since the watcher logs a warning at each refusal.
        let sample = ListParams::default().limit(1);
        loop {
            sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
            if send(api.list(&sample)).await.is_ok() {
                break;
            }
        }
        retry = Retry::default();
        tracing::info!("{plural} can be listed now");
    }
}

/// Whether a watch has failed for want of the kind's CRD, or of the right to read it.
pub fn is_withheld(failure: &Failure) -> bool {
    [Failure::NOT_FOUND, Failure::FORBIDDEN].contains(&failure.code)
}

/// Gives `publish` one list and then each change, until something fails.
///
/// The next attempt lists afresh, which also gets over an etcd that was restored to an earlier state.
pub async fn changes_until_failure<K: Watchable, Key: Ord, T>(
    api: Api<K>,
    selection: Config,
    project: impl Fn(K) -> (Key, T),
    mut publish: impl FnMut(Change<Key, T>),
) -> Failure {
    let mut events = watcher(api, selection).boxed();
    let mut listing = Some(BTreeMap::new());
    loop {
        let patience = if listing.is_some() { LIST_TIMEOUT } else { Duration::MAX };
        let Ok(Some(event)) = timeout(patience, events.next()).await else {
            return Failure::timeout(LIST_TIMEOUT);
        };
        match event {
            Ok(Event::Init) => listing = Some(BTreeMap::new()),
            Ok(Event::InitApply(it)) => listing.get_or_insert_default().extend([project(it)]),
            Ok(Event::InitDone) => publish(Change::Listed(listing.take().unwrap_or_default())),
            Ok(Event::Apply(object)) => {
                let (key, projection) = project(object);
                publish(Change::Applied(key, projection));
            }
            Ok(Event::Delete(object)) => publish(Change::Deleted(project(object).0)),
            Err(error) => return error.into(),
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
