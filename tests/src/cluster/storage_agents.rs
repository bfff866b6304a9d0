//! Makes a cluster like one that was installed before there were StorageAgents.

use serde_json::{Value, json};

use super::{Cluster, NAMESPACE, paths, poll};

impl Cluster {
    /// Takes the rights on StorageAgents from the Role of `account`, which has the same name.
    pub fn withhold_storage_agents(&self, account: &str) {
        let path =
            format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}/roles/{account}");
        let role = self.admin.get(&path).expect("the Role exists");
        let rules = role["rules"].as_array().into_iter().flatten();
        let rules = rules.filter(|rule| !rule["resources"].to_string().contains("storageagents"));
        self.admin.patch(&path, json!({"rules": Vec::from_iter(rules)}));
        let api = self.admin.with_token(&self.token(account, None));
        poll("the right is gone", || {
            (api.send("GET", paths::STORAGE_AGENTS, &Value::Null).status == 403).then_some(())
        });
    }

    /// Deletes their CRD, and waits until discovery no longer has it.
    pub fn remove_storage_agent_crd(&self) {
        let group = "node-agent.storage.simplyblock.io";
        self.admin.delete(&format!("{}/storageagents.{group}", paths::CRDS));
        poll("the kind is gone", || {
            let served = self.admin.get(&format!("/apis/{group}/v1alpha1")).unwrap_or_default();
            (!served.to_string().contains("storageagents")).then_some(())
        });
    }
}
