//! How far OpenShift has come with a Node.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::objects::GROUP;
use super::plan::View;

pub enum Rollout {
    Done,
    /// With what it waits for.
    Pending(String),
    /// With OpenShift's reason.
    Degraded(String),
}

/// Which rendered config a Node has to have, beside being at rest.
#[derive(Clone, Copy)]
pub enum Demand {
    /// Any, since its host works.
    Rest,
    /// The pool's aim, or the one before it.
    AnyOfThePool,
    /// The pool's aim, unless the pool is paused.
    Aim,
}

pub fn is_updating(node: &Node) -> bool {
    !["", "Done"].contains(&annotation(node, "state"))
}

pub fn annotation<'a>(node: &'a Node, name: &str) -> &'a str {
    node.annotations().get(&format!("{GROUP}/{name}")).map_or("", String::as_str)
}

/// Two pools render the same content under names that end alike.
fn hash(rendered: &str) -> &str {
    rendered.rsplit('-').next().unwrap_or_default()
}

impl View {
    /// The rendered config that the pool's nodes are to get.
    pub fn aim(&self) -> Option<&str> {
        self.rendered("spec").or(self.rendered("status"))
    }

    fn rendered(&self, part: &str) -> Option<&str> {
        self.pool()?[part]["configuration"]["name"].as_str().filter(|name| !name.is_empty())
    }

    pub fn is_cordoned(&self) -> bool {
        self.node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
    }

    /// The pool's `status` follows its `spec` only once all its nodes have that. During an upgrade
    /// the next node waits for this one's SPDK, so a start must not wait for the pool.
    pub fn rollout(&self, demand: Demand) -> Rollout {
        let (node, pool) = (&self.node, self.name());
        let [state, current] = ["state", "currentConfig"].map(|name| annotation(node, name));
        if ["Degraded", "Unreconcilable"].contains(&state) {
            return Rollout::Degraded(format!("{state}: {}", annotation(node, "reason")));
        }
        let is_paused = self.pool().is_some_and(|pool| pool["spec"]["paused"] == true);
        let [aim, reached] =
            [self.aim(), self.rendered("status")].map(|name| name.filter(|it| self.has_source(it)));
        let has = |rendered: Option<&str>| rendered.is_some_and(|it| hash(it) == hash(current));
        let is_met = match demand {
            Demand::Rest => true,
            Demand::Aim if !is_paused => has(aim),
            Demand::Aim | Demand::AnyOfThePool => has(aim) || has(reached),
        };
        let lack = match aim {
            _ if is_updating(node) => format!("OpenShift updates the Node for the pool {pool}"),
            Some(aim) if !is_met => {
                format!("the Node has {current:?}, and waits for {aim} of the pool {pool}")
            }
            None if !is_met => {
                format!("OpenShift has not rolled the config of the pool {pool} out yet")
            }
            _ if state != "Done" => "OpenShift does not report the Node as Done".into(),
            _ if self.is_cordoned() => "the Node is still cordoned".into(),
            _ => return Rollout::Done,
        };
        Rollout::Pending(match self.rivals().next() {
            Some(rival) => format!("{lack}; take it out of the pool {rival}, or that never ends"),
            None if is_paused => format!("{lack}; the pool is paused"),
            None => lack,
        })
    }

    /// A new pool is rendered before its kubelet config counts, and is then just like `worker`.
    fn has_source(&self, rendered: &str) -> bool {
        let parts = self.pool().into_iter().flat_map(|pool| [&pool["spec"], &pool["status"]]);
        let configs = parts.map(|part| &part["configuration"]).filter(|it| it["name"] == rendered);
        let sources = configs.filter_map(|config| config["source"].as_array()).flatten();
        let names = Vec::from_iter(sources.filter_map(|source| source["name"].as_str()));
        names.is_empty() || names.iter().any(|name| name.starts_with(&self.wanted.source))
    }
}
