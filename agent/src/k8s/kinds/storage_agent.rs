//! StorageAgent: one worker at a glance. It only shows; nothing is decided from it.
//!
//! The doc comments below are the CRD's descriptions. A field that may come and go is written as
//! `null`, which makes a merge patch remove it.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Condition;

/// The type of its one condition.
pub const REACHABLE: &str = "Reachable";

/// Which worker this is. Its agent writes it.
#[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "node-agent.storage.simplyblock.io",
    version = "v1alpha1",
    kind = "StorageAgent",
    namespaced,
    status = "StorageAgentStatus",
    derive = "PartialEq",
    doc = "The agent of one storage worker. It is named after its Node, and goes with that.",
    validation = Rule::new("self.spec.nodeName == self.metadata.name")
        .message("spec.nodeName must be the object's name, and cannot be changed"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.agent.version"),
    printcolumn(
        name = "Reachable",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Reachable\")].status"
    ),
    printcolumn(name = "Slots", type_ = "integer", json_path = ".status.agent.slots"),
    printcolumn(name = "Instances Up", type_ = "string", json_path = ".status.agent.instancesUp"),
    printcolumn(name = "Drives", type_ = "string", json_path = ".status.agent.drivesPresent"),
    printcolumn(
        name = "Healthy",
        type_ = "string",
        json_path = ".status.agent.drivesHealthy",
        priority = 1
    ),
    printcolumn(name = "Capabilities", type_ = "string", json_path = ".status.agent.capableOf"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct StorageAgentSpec {
    /// The Node's name.
    pub node_name: String,
    /// The ops port, such as 198.51.100.11:9422.
    pub ops_address: Option<String>,
}

/// Each writer has a part of its own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StorageAgentStatus {
    /// What the agent last said. It goes stale while the agent is not reachable.
    pub agent: Option<AgentStatus>,
    /// How the controller's attempts to reach the agent stand.
    pub connection: Option<ConnectionStatus>,
    /// Reachable, by the controller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentStatus {
    /// The agent's version.
    pub version: String,
    /// The NQN that the host gives NVMe-oF targets.
    pub host_nqn: Option<String>,
    /// Who planned the slots.
    pub config_owner: Option<String>,
    /// The slots in the valid config.
    pub slots: Option<i32>,
    /// The slots on which a cluster has a storage node. Absent if that cannot be told.
    pub slot_owners: Option<Vec<SlotOwnerStatus>>,
    /// How many of the slots' drives are present, such as 3/4.
    pub drives_present: Option<String>,
    /// How many of the NVMe drives have a current reading without a fault, such as 3/4.
    pub drives_healthy: Option<String>,
    /// The health of each drive.
    pub drives: Option<Vec<DriveStatus>>,
    /// How many of the instances are up, such as 1/2.
    pub instances_up: String,
    /// The SPDK instances.
    pub instances: Vec<InstanceStatus>,
    /// The VDO stacks of the volumes that this host uses.
    pub vdo_stacks: Option<i32>,
    /// Those of them whose device is gone.
    pub orphaned_vdo_stacks: Option<i32>,
    /// The capabilities that the host has, with commas between them.
    pub capable_of: String,
    /// The verdict of each probe.
    pub capabilities: Vec<Capability>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlotOwnerStatus {
    /// The slot's number. Absent if the config no longer has its drives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<i32>,
    /// The start of the owner's id.
    pub cluster: String,
    /// The storage node's RPC port.
    pub port: i32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriveStatus {
    /// Its serial number.
    pub serial: String,
    /// The slot that has it in the config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<i32>,
    /// The firmware's name of its bay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub physical_slot: Option<String>,
    /// ok, failing, stale, unknown or unsupported.
    pub health: String,
    /// Why it is failing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InstanceStatus {
    /// Its RPC port.
    pub port: i32,
    /// The start of its cluster's id. A static instance has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// stopped, starting, up or crashed.
    pub state: String,
    /// The agent's own connection to SPDK: connecting, connected, stalled, retrying or failed.
    pub link: String,
    /// Failed attempts in a row to reach SPDK. The count stops at 4; the attempts go on.
    pub attempts: i32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capability {
    /// As in the Node's label.
    pub name: String,
    /// Absent if the host could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capable: Option<bool>,
    /// What the verdict rests on.
    pub evidence: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionStatus {
    /// Retrying once the agent's Lease has expired, and Failed after three attempts.
    pub state: ConnectionState,
    /// Failed attempts at the agent's health port.
    pub attempts: Option<i32>,
    /// When the next attempt is due.
    #[schemars(extend("format" = "date-time"))]
    pub next_attempt_time: Option<String>,
    /// Why the latest attempt failed.
    pub last_error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConnectionState {
    Connected,
    Retrying,
    Failed,
}
