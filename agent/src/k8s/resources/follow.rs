//! Follows one kind of custom resource at the version that its CRD stores.
//!
//! Any other version needs the conversion webhook, which a fresh install does not run. Discovery
//! does not show that, and neither does a list while it is empty.

use std::convert::Infallible;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use tokio::sync::watch::Sender;
use tokio::time::sleep;

use crate::k8s::client::connection::Connection;
use crate::k8s::client::request::{Failure, Retry};
use crate::k8s::client::watch;

const GROUP: &str = "storage.simplyblock.io";
/// What to try when we may not read the CRD, the likelier first.
const VERSIONS: [&str; 2] = ["v1alpha2", "v1alpha1"];
/// Without the right to watch a CRD, only asking again shows that it has been installed.
const BLIND_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Definition {
    Unread,
    Forbidden,
    Missing,
    Stores(String),
}

impl Definition {
    fn of(definition: &DynamicObject) -> Self {
        let versions = definition.data["spec"]["versions"].as_array().into_iter().flatten();
        let served = versions.filter(|version| version["served"] == true);
        let best = served.max_by_key(|version| version["storage"] == true);
        let name = best.and_then(|version| version["name"].as_str());
        name.map_or(Self::Missing, |name| Self::Stores(name.to_owned()))
    }
}

/// Gives `publish` all objects of `kind` after each change, and each failure. No CRD means no objects.
pub async fn follow(
    connection: &Connection,
    kind: &str,
    plural: &str,
    publish: impl Fn(Result<Vec<DynamicObject>, &Failure>) + Sync,
) -> Infallible {
    let api = |version: &str| {
        let kind = GroupVersionKind::gvk(GROUP, version, kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, plural);
        Api::namespaced_with(connection.client.clone(), &connection.namespace, &resource)
    };
    let definition = Sender::new(Definition::Unread);
    let mut definitions = definition.subscribe();
    let objects = async {
        loop {
            let current = definitions.borrow_and_update().clone();
            let read = async {
                match current {
                    Definition::Unread => std::future::pending().await,
                    Definition::Missing => {
                        tracing::info!("there is no CRD of {plural}; working without them");
                        publish(Ok(Vec::new()));
                        std::future::pending().await
                    }
                    Definition::Stores(version) => {
                        tracing::info!("reading {plural} as {version}");
                        watch::follow(plural, api(&version), Config::default(), &publish).await
                    }
                    Definition::Forbidden => guess(plural, VERSIONS.map(&api), &publish).await,
                }
            };
            tokio::select! {
                never = read => return never,
                _ = definitions.changed() => {}
            }
        }
    };
    let name = format!("{plural}.{GROUP}");
    tokio::select! {
        never = objects => never,
        never = follow_definition(connection.client.clone(), &name, &definition) => never,
    }
}

async fn follow_definition(client: Client, name: &str, out: &Sender<Definition>) -> Infallible {
    let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
    let api = Api::<DynamicObject>::all_with(client, &ApiResource::from_gvk(&kind));
    let set = |new: Definition| {
        out.send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
    };
    let (what, mut retry) = (format!("watch the CRD {name}"), Retry::default());
    loop {
        let attempt = watch::until_failure(api.clone(), watch::named(name), |found| {
            set(found.first().map_or(Definition::Missing, Definition::of));
        });
        let failure = watch::outlast(attempt, &what, &mut retry).await;
        if failure.code == Failure::FORBIDDEN {
            set(Definition::Forbidden);
        }
        sleep(retry.failed(&what, failure)).await;
    }
}

/// Reads each version until it fails. One that needs a missing webhook fails with its first object.
async fn guess(
    plural: &str,
    versions: [Api<DynamicObject>; 2],
    publish: &(impl Fn(Result<Vec<DynamicObject>, &Failure>) + Sync),
) -> Infallible {
    let (what, mut retry) = (format!("watch {plural}"), Retry::default());
    loop {
        let mut trouble = None;
        for api in versions.clone() {
            let attempt = watch::until_failure(api, Config::default(), |all| publish(Ok(all)));
            let failure = watch::outlast(attempt, &what, &mut retry).await;
            if failure.code != Failure::NOT_FOUND {
                publish(Err(&failure));
                trouble = Some(failure);
            }
        }
        let delay = trouble.map(|failure| retry.failed(&what, failure));
        if delay.is_none() {
            publish(Ok(Vec::new()));
        }
        sleep(delay.unwrap_or(BLIND_INTERVAL)).await;
    }
}
