//! The names under which others find what we publish. manifests/admission-policy.yaml repeats them.

use sha1::{Digest, Sha1};

use crate::base::names::MAX_LABEL;
pub use crate::base::names::{DnsLabel, NodeName, is_dns_label};

/// The source of our Events, and the manager of our fields.
pub const COMPONENT: &str = "spdk-agent";

/// The value of the two labels below on our objects.
pub const MANAGER: &str = "node-agent.storage.simplyblock.io";
pub const SLICE_MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
pub const LEASE_MANAGER_LABEL: &str = "app.kubernetes.io/managed-by";
pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
/// On slices and Leases: the [`label_value`] of the Node's name.
pub const NODE_LABEL: &str = "storage.simplyblock.io/agent-node";

/// On a slice: the ports that only an instance has told us of, so that they outlive it.
pub const INSTANCE_PORTS_ANNOTATION: &str = "storage.simplyblock.io/instance-ports";
/// On the Lease. The CSI plugin's Node annotation of a like name is not ours to write.
pub const HOST_NQN_ANNOTATION: &str = "storage.simplyblock.io/host-nqn";
/// On the Lease: the ops port, such as `[2001:db8::11]:9422`.
pub const OPS_ADDRESS_ANNOTATION: &str = "storage.simplyblock.io/ops-address";

pub const SPDK_UNREACHABLE: &str = "StorageAgentSpdkUnreachable";
pub const CONFIG_INVALID: &str = "StorageAgentConfigInvalid";
pub const DNS_UNPUBLISHED: &str = "StorageAgentDnsUnpublished";
/// Only on a worker that has had drives to follow.
pub const DRIVE_UNHEALTHY: &str = "StorageAgentDriveUnhealthy";
/// Our Node conditions. True means trouble.
pub const CONDITIONS: [&str; 4] =
    [SPDK_UNREACHABLE, CONFIG_INVALID, DNS_UNPUBLISHED, DRIVE_UNHEALTHY];

/// The value of a [`managed_by_annotation`].
pub const AUTO_DETECT: &str = "auto-detect";

const HASH_BYTES: usize = 6;

pub fn capability_label(capability: &str) -> String {
    format!("storage.simplyblock.io/{capability}-capable")
}

/// The annotation that says a capability's label is ours. An admin removes it to take the label over.
pub fn managed_by_annotation(label: &str) -> String {
    format!("{label}-managed-by")
}

/// Like the kubelet's, our Lease is named after its Node. It lies in our own namespace.
pub fn lease_name(node: &str) -> &str {
    node
}

/// A Node's name as a label value: itself if it fits, or else its start and a hash.
pub fn label_value(node: &str) -> String {
    if node.len() <= MAX_LABEL {
        return node.to_owned();
    }
    let start = node.chars().take(MAX_LABEL - 2 * HASH_BYTES - 1).collect::<String>();
    let digest = Sha1::digest(node.as_bytes());
    digest.iter().take(HASH_BYTES).fold(start + "-", |text, byte| format!("{text}{byte:02x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_give_label_values_that_fit_and_differ() {
        let [one, two] = ["1", "2"].map(|end| label_value(&format!("{}.{end}", "w".repeat(68))));
        assert_eq!((one.len(), two.len()), (63, 63));
        assert_ne!(one, two);
        assert_eq!(label_value("worker-1.example.com"), "worker-1.example.com");
    }
}
