//! StorageClasses for simplyblock's CSI driver.
//!
//! The driver turns their parameters into each volume's node affinity. `allowedTopologies` would
//! provision nothing wherever a label came after the plugin had registered.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Features;

pub const PROVISIONER: &str = "csi.simplyblock.io";
const FEATURE_PARAMETERS: [&str; 2] = ["client_compression", "client_deduplication"];
pub const DHCHAP_SELECTOR: &str = "dhchap_node_selector";
/// No release reads it.
pub const DHCHAP_LABEL: &str = "dhchap_node_label";
/// With a pool's uuid after it: the label of the nodes that may use the pool.
pub const POOL_LABEL_PREFIX: &str = "storage.simplyblock.io/storage-pool.";

pub struct Class {
    pub name: String,
    pub cluster_id: String,
    pub pool: String,
    pub file_system: String,
    pub features: Features,
    /// The label that a node needs, with the value `allowed`.
    pub dhchap_label: Option<String>,
}

impl Class {
    pub fn manifest(&self) -> Value {
        let mut parameters = json!({
            "cluster_id": self.cluster_id,
            "pool_name": self.pool,
            "csi.storage.k8s.io/fstype": self.file_system,
        });
        let Features { compression, deduplication } = self.features;
        for (name, is_on) in FEATURE_PARAMETERS.into_iter().zip([compression, deduplication]) {
            parameters[name] = is_on.to_string().into();
        }
        if let Some(label) = &self.dhchap_label {
            parameters[DHCHAP_SELECTOR] = label.as_str().into();
        }
        json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": self.name},
            "provisioner": PROVISIONER,
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowVolumeExpansion": true,
            "parameters": parameters,
        })
    }
}

/// Whether a class with these `parameters` makes VDO volumes. The driver reads them as Go does.
pub fn uses_vdo(parameters: &BTreeMap<String, String>) -> bool {
    let mut values = FEATURE_PARAMETERS.iter().filter_map(|name| parameters.get(*name));
    values.any(|value| ["true", "t", "1"].contains(&&*value.trim().to_lowercase()))
}
