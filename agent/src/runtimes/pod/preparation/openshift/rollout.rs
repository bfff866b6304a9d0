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
    /// The rendered config of the pool's `spec`, which is its aim, or of its `status`.
    pub fn rendered(&self, part: &str) -> Option<&str> {
        self.pool()?[part]["configuration"]["name"].as_str().filter(|name| !name.is_empty())
    }

    pub fn rollout(&self) -> Rollout {
        let (node, pool) = (&self.node, self.name());
        let [state, current] = ["state", "currentConfig"].map(|name| annotation(node, name));
        if ["Degraded", "Unreconcilable"].contains(&state) {
            return Rollout::Degraded(format!("{state}: {}", annotation(node, "reason")));
        }
        let is_paused = self.pool().is_some_and(|pool| pool["spec"]["paused"] == true);
        let mut aims = ["spec", "status"].into_iter().filter_map(|part| self.rendered(part));
        let lack = match aims.find(|aim| hash(aim) != hash(current)) {
            _ if is_updating(node) => format!("OpenShift updates the Node for the pool {pool}"),
            Some(aim) => {
                format!("the Node has {current:?}, and waits for {aim} of the pool {pool}")
            }
            None if self.rendered("status").is_none() || self.lacks_source() => {
                format!("OpenShift has not rolled the config of the pool {pool} out yet")
            }
            None if state != "Done" => "OpenShift does not report the Node as Done".into(),
            None if node.spec.as_ref().is_some_and(|it| it.unschedulable == Some(true)) => {
                "the Node is still cordoned".into()
            }
            None => return Rollout::Done,
        };
        Rollout::Pending(match self.rivals().next() {
            Some(rival) => format!("{lack}; take it out of the pool {rival}, or that never ends"),
            None if is_paused => format!("{lack}; the pool is paused"),
            None => lack,
        })
    }

    /// A new pool is rendered before its kubelet config counts, and is then just like `worker`.
    fn lacks_source(&self) -> bool {
        let sources = self.pool().and_then(|it| it["status"]["configuration"]["source"].as_array());
        sources.filter(|all| !all.is_empty()).is_some_and(|all| {
            let mut names = all.iter().filter_map(|source| source["name"].as_str());
            !names.any(|name| name.starts_with(&self.wanted.source))
        })
    }
}
