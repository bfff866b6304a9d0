//! Events tell people of a change. Nothing depends on them, so one that fails is only logged.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};

use crate::k8s::client::names::COMPONENT;
use crate::k8s::client::request::{post_params, send};

/// The API server takes Events about a Node in no other namespace.
pub(super) const CLUSTER_NAMESPACE: &str = "default";
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    pub is_warning: bool,
    /// One word in CamelCase.
    pub reason: String,
    pub message: String,
}

impl Note {
    pub fn normal(reason: &str, message: String) -> Self {
        Self { is_warning: false, reason: reason.to_owned(), message }
    }

    pub fn warning(reason: &str, message: String) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }

    pub fn log(&self) {
        let Self { is_warning, reason, message } = self;
        if *is_warning {
            tracing::warn!(reason, "{message}");
        } else {
            tracing::info!(reason, "{message}");
        }
    }
}

#[derive(Clone)]
pub struct Events {
    client: Client,
    source: EventSource,
}

impl Events {
    /// `host` is where we run: the Node's name.
    pub fn new(client: Client, host: &str) -> Self {
        let source = EventSource { component: Some(COMPONENT.into()), host: Some(host.into()) };
        Self { client, source }
    }

    /// Records `note` as an Event about `object`.
    pub async fn publish(&self, object: ObjectReference, note: Note) {
        let Note { is_warning, reason, mut message } = note;
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let namespace = object.namespace.as_deref().unwrap_or(CLUSTER_NAMESPACE);
        let api = Api::namespaced(self.client.clone(), namespace);
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{COMPONENT}-")),
                ..ObjectMeta::default()
            },
            involved_object: object,
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason),
            message: Some(message),
            source: Some(self.source.clone()),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        if let Err(failure) = send(api.create(&post_params(), &event)).await {
            tracing::warn!("cannot record an Event: {failure}");
        }
    }
}
