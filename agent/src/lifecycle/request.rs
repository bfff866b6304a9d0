//! The body of `spdk_process_start`, and what we make of it.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use probes::PciAddress;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Error;
use crate::base::names::is_dns_label;
use crate::base::settings::Port;
use crate::host::slots::cpus::{self, Cpu};
use crate::instances::CallLimits;

const MIB: u64 = 1 << 20;
/// No worker has more, and sums of such sizes cannot overflow.
const MAX_MEMORY: u64 = 1 << 50;
const MAX_TEXT: usize = 512;
const BAD_CLUSTER_IP: &str = "cluster_ip must be an IP address";
/// What a pod gets in hugepages beyond SPDK's own memory.
const HUGEPAGE_MARGIN: u64 = 512 * MIB;

/// The fields that have an effect. The others are ignored.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct StartRequest {
    server_ip: IpAddr,
    rpc_port: Port,
    rpc_username: String,
    #[schemars(with = "String", extend("format" = "password"))]
    rpc_password: Password,
    /// INDEX@CPU pairs; required for a pod
    l_cores: Option<String>,
    cluster_id: String,
    /// Where the control plane runs
    cluster_mode: ClusterMode,
    /// Where logs go. A pod needs it if cluster_mode is docker, and otherwise ignores it
    cluster_ip: Option<String>,
    spdk_image: String,
    namespace: Option<String>,
    #[schemars(with = "Option<Vec<String>>")]
    ssd_pcie: Option<Vec<PciAddress>>,
    /// Bytes of hugepages; by default 64 GiB for a pod, and 4 GiB under Docker
    spdk_mem: Option<u64>,
    /// Bytes; 4 GiB by default
    system_mem: Option<u64>,
    /// Bytes, or a size such as 8GiB
    #[schemars(extend("type" = ["integer", "string", "null"]))]
    total_mem: Option<Value>,
    socket: Option<u32>,
    /// How many nodes of a new OpenShift machine pool may reboot at once; 0 is like none
    mcp_max_unavailable: Option<u32>,
    /// Refused unless empty
    networks: Option<Value>,
    /// Refused if true
    pod_network: Option<bool>,
    // Read late, since a pod ignores them whatever they are.
    #[serde(flatten)]
    #[schemars(with = "ContainerOptions")]
    others: Map<String, Value>,
}

/// The fields that count only under Docker.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ContainerOptions {
    /// Under Docker: the launcher's FW_PORT; 50001 by default
    pub firewall_port: Option<NonZeroU16>,
    /// Under Docker: has the launcher start SPDK for debugging
    pub spdk_debug: bool,
    /// Under Docker: the longest wait for SPDK, in seconds; 0 is like none, and means --timeout
    pub timeout: Option<u32>,
    /// Under Docker: without it, SPDK gets one call at a time
    pub multi_threading_enabled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ClusterMode {
    Kubernetes,
    Docker,
}

/// A start whose every value has been checked. Two are equal if they would make the same instance.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub address: SocketAddr,
    pub username: String,
    pub password: Password,
    /// The start of the cluster's id, as in the pod's name.
    pub cluster: String,
    /// Empty under Docker.
    pub namespace: String,
    pub image: String,
    /// SPDK's index of each core, and its CPU.
    pub cores: Vec<(usize, Cpu)>,
    pub drives: Vec<PciAddress>,
    pub numa_node: u32,
    pub spdk_bytes: u64,
    pub system_bytes: u64,
    /// The hugepages of all slots on its NUMA node.
    pub total_bytes: Option<u64>,
    /// The address of a control plane that collects no logs in our cluster, and has them sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_target: Option<IpAddr>,
    /// Whether a proxy beside SPDK has its RPC port.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_sidecar: bool,
    /// Whose port of the node API has started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// Present under Docker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<ContainerOptions>,
    #[serde(skip)]
    pub parallel_adds: ParallelAdds,
}

/// It counts only while a machine pool is made, so it tells no two starts apart.
#[derive(Debug, Clone, Copy, Default)]
pub struct ParallelAdds(pub Option<NonZeroU32>);

impl PartialEq for ParallelAdds {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Only the store and the RPC port get to see it.
#[derive(Debug, Clone)]
pub struct Password(pub SecretString);

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|it| it.0.expose_secret().as_bytes());
        subtle::ConstantTimeEq::ct_eq(own, other).into()
    }
}

impl Serialize for Password {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.expose_secret())
    }
}

impl<'de> Deserialize<'de> for Password {
    /// Serde's own error would quote the value.
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text.into())),
            _ => Err(serde::de::Error::custom("the password must be a string")),
        }
    }
}

impl StartRequest {
    /// Reads it as simplyblock does under Kubernetes.
    pub fn for_pod(self, own_namespace: &str) -> Result<Launch, Error> {
        let namespace = self.namespace.as_deref().filter(|name| !name.is_empty());
        let namespace = namespace.unwrap_or(own_namespace).to_owned();
        let sends_logs = self.cluster_mode == ClusterMode::Docker;
        self.into_launch(64 << 30, |launch| {
            require(!launch.cores.is_empty(), "l_cores is missing or empty")?;
            require(is_dns_label(&namespace), "namespace is not the name of a namespace")?;
            require(launch.log_target.is_some() || !sends_logs, BAD_CLUSTER_IP)?;
            Ok(Launch { namespace, log_target: launch.log_target.filter(|_| sends_logs), ..launch })
        })
    }

    /// Reads it as simplyblock does under Docker.
    pub fn for_container(self) -> Result<Launch, Error> {
        let options = serde_path_to_error::deserialize(&self.others);
        let sends_logs = self.cluster_ip.as_ref().is_some_and(|text| !text.is_empty());
        self.into_launch(4 << 30, |launch| {
            require(launch.log_target.is_some() || !sends_logs, BAD_CLUSTER_IP)?;
            Ok(Launch { container: Some(options.map_err(|error| error.to_string())?), ..launch })
        })
    }

    /// `complete` adds and checks what is particular to a runtime.
    fn into_launch(
        self,
        default_spdk_bytes: u64,
        complete: impl FnOnce(Launch) -> Result<Launch, String>,
    ) -> Result<Launch, Error> {
        let unsupported = self.unsupported();
        let launch =
            self.check(default_spdk_bytes).and_then(complete).map_err(Error::BadArguments)?;
        unsupported.map_or(Ok(launch), |what| Err(Error::Refused(what.into())))
    }

    fn unsupported(&self) -> Option<&'static str> {
        let has_networks = self.networks.as_ref().is_some_and(|networks| match networks {
            Value::Array(list) => !list.is_empty(),
            Value::Object(map) => !map.is_empty(),
            other => other != "",
        });
        (has_networks || self.pod_network == Some(true))
            .then_some("pod-network mode is not supported: leave networks and pod_network out")
    }

    fn check(self, default_spdk_bytes: u64) -> Result<Launch, String> {
        let drives = self.ssd_pcie.unwrap_or_default();
        let is_credential = |text: &str| (1..=MAX_TEXT).contains(&text.len());
        require(is_image(&self.spdk_image), "spdk_image is not the name of an image")?;
        require(is_credential(&self.rpc_username), "rpc_username must have 1 to 512 bytes")?;
        let password = self.rpc_password.0.expose_secret();
        require(is_credential(password), "rpc_password must have 1 to 512 bytes")?;
        require(are_distinct(&drives), "ssd_pcie names a drive twice")?;
        let parallel_adds = self.mcp_max_unavailable.unwrap_or(0);
        require(i32::try_from(parallel_adds).is_ok(), "mcp_max_unavailable is too large")?;
        Ok(Launch {
            parallel_adds: ParallelAdds(NonZeroU32::new(parallel_adds)),
            address: SocketAddr::new(self.server_ip, self.rpc_port.get()),
            username: self.rpc_username,
            password: self.rpc_password,
            cluster: cluster_tag(&self.cluster_id)?,
            namespace: String::new(),
            image: self.spdk_image,
            cores: self
                .l_cores
                .as_deref()
                .filter(|it| !it.is_empty())
                .map(cores)
                .transpose()?
                .unwrap_or_default(),
            drives,
            numa_node: self.socket.unwrap_or(0),
            spdk_bytes: memory("spdk_mem", self.spdk_mem.unwrap_or(default_spdk_bytes))?,
            system_bytes: memory("system_mem", self.system_mem.unwrap_or(4 << 30))?,
            total_bytes: self.total_mem.as_ref().map(total_memory).transpose()?.flatten(),
            log_target: self.cluster_ip.and_then(|text| text.parse().ok()),
            container: None,
            has_sidecar: false,
            tenant: None,
        })
    }
}

impl Launch {
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// A caller that names no cluster means any.
    pub fn is_of(&self, cluster: Option<&str>) -> bool {
        cluster.is_none_or(|cluster| cluster == self.cluster)
    }

    pub fn cpus(&self) -> Vec<Cpu> {
        self.cores.iter().map(|(_, cpu)| *cpu).collect()
    }

    pub fn call_limits(&self) -> CallLimits {
        self.container.as_ref().map_or_else(CallLimits::default, |it| CallLimits {
            timeout: it
                .timeout
                .filter(|seconds| *seconds > 0)
                .map(|it| Duration::from_secs(it.into())),
            is_one_at_a_time: !it.multi_threading_enabled,
        })
    }

    /// The bytes of hugepages that its pod asks for.
    pub fn hugepage_bytes(&self) -> u64 {
        even_mebibytes(self.spdk_bytes) + HUGEPAGE_MARGIN
    }

    /// The bytes of plain memory that its pod asks for, with CPU topology.
    pub fn memory_bytes(&self) -> u64 {
        even_mebibytes(self.system_bytes)
    }

    /// The fields of the request in which `other` differs.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let fields = [
            ("server_ip", self.address == other.address),
            ("rpc_username", self.username == other.username),
            ("rpc_password", self.password == other.password),
            ("cluster_id", self.cluster == other.cluster),
            ("its tenant", self.tenant == other.tenant),
            ("namespace", self.namespace == other.namespace),
            ("spdk_image", self.image == other.image),
            ("l_cores", self.cores == other.cores),
            ("ssd_pcie", self.drives == other.drives),
            ("socket", self.numa_node == other.numa_node),
            ("spdk_mem", self.spdk_bytes == other.spdk_bytes),
            ("system_mem", self.system_bytes == other.system_bytes),
            ("total_mem", self.total_bytes == other.total_bytes),
            ("cluster_mode or cluster_ip", self.log_target == other.log_target),
            (
                "firewall_port, spdk_debug, timeout or multi_threading_enabled",
                self.container == other.container,
            ),
        ];
        fields.into_iter().filter(|(_, is_same)| !is_same).map(|(name, _)| name).collect()
    }
}

/// The first six characters of a cluster's id, which end a pod's name.
pub(super) fn cluster_tag(cluster_id: &str) -> Result<String, String> {
    let tag: String = cluster_id.chars().take(6).collect();
    require(is_dns_label(&tag), "cluster_id must begin with lowercase letters and digits")?;
    Ok(tag)
}

fn require(holds: bool, complaint: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint.to_owned()) }
}

fn are_distinct<T: Ord>(items: &[T]) -> bool {
    BTreeSet::from_iter(items).len() == items.len()
}

/// Dots alone between slashes would let a name leave the folder that an allow-list gives.
fn is_image(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[')
            && part.chars().all(|it| it.is_ascii_alphanumeric() || "._-:@[]".contains(it))
    };
    text.len() <= MAX_TEXT && text.split('/').all(is_part)
}

fn cores(l_cores: &str) -> Result<Vec<(usize, Cpu)>, String> {
    let cores = cpus::parse_l_cores(l_cores).map_err(|_| "l_cores must be like 0@4,1@5")?;
    let (indexes, cpus): (Vec<_>, Vec<_>) = cores.iter().copied().unzip();
    require(are_distinct(&indexes) && are_distinct(&cpus), "l_cores names a core twice")?;
    require(cpus.iter().all(|cpu| *cpu < cpus::MAX_CPUS), "l_cores names a CPU that no host has")?;
    Ok(cores)
}

fn memory(field: &str, bytes: u64) -> Result<u64, String> {
    let complaint = format!("{field} must be from 2 MiB to 1 PiB, in bytes");
    require((2 * MIB..=MAX_MEMORY).contains(&bytes), &complaint).map(|()| bytes)
}

fn total_memory(value: &Value) -> Result<Option<u64>, String> {
    if value == "" || value == 0 {
        return Ok(None);
    }
    let bytes = value.as_u64().or_else(|| parse_size::parse_size(value.as_str()?).ok());
    memory("total_mem", bytes.ok_or("total_mem must be bytes, or a size such as 16GiB")?).map(Some)
}

/// Up to whole MiB, and then down to whole 2 MiB pages.
fn even_mebibytes(bytes: u64) -> u64 {
    bytes.div_ceil(MIB) / 2 * 2 * MIB
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    fn read(changes: Value) -> Result<Launch, Error> {
        let mut body = json!({
            "server_ip": "192.0.2.11", "rpc_port": 4420, "rpc_username": "user",
            "rpc_password": "SENTINEL", "l_cores": "0@2,1@3", "cluster_id": "8f3a21c4-77",
            "cluster_mode": "kubernetes", "spdk_image": "example.com/ultra:26", "socket": null,
            "ssd_pcie": ["0000:41:00.0"], "fdb_connection": "ignored", "timeout": "ignored",
        });
        body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let request = serde_json::from_value::<StartRequest>(body);
        request.map_err(|error| Error::BadArguments(error.to_string()))?.for_pod("own")
    }

    pub fn launch(changes: Value) -> Launch {
        read(changes).unwrap()
    }

    #[test]
    fn defaults_and_sizes_are_simplyblocks() {
        let plain = launch(json!({"total_mem": "", "networks": []}));
        assert_eq!(
            (&*plain.cluster, &*plain.namespace, plain.total_bytes),
            ("8f3a21", "own", None)
        );
        assert_eq!((plain.hugepage_bytes() / MIB, plain.memory_bytes() / MIB), (66_048, 4096));
        assert!(!format!("{plain:?}").contains("SENTINEL"));

        let sized = launch(json!({"spdk_mem": 1002 * MIB + 1, "total_mem": "2GiB"}));
        assert_eq!((sized.hugepage_bytes() / MIB, sized.total_bytes), (1514, Some(2 << 30)));
        assert_eq!(plain.differences(&sized), ["spdk_mem", "total_mem"]);
    }

    #[test]
    fn bad_values_are_bad_arguments() {
        for change in [
            json!({"rpc_port": 0}),
            json!({"server_ip": "10.0.1"}),
            json!({"rpc_password": 73_519}),
            json!({"rpc_password": ""}),
            json!({"l_cores": null}),
            json!({"l_cores": "0@1; true"}),
            json!({"l_cores": "0@1,1@1"}),
            json!({"cluster_id": "../abc"}),
            json!({"cluster_id": ""}),
            json!({"namespace": "a/b"}),
            json!({"spdk_image": "ultra\nx: y"}),
            json!({"spdk_image": "example.com/ours/../theirs"}),
            json!({"ssd_pcie": ["0000:41:00.0 -b 1"]}),
            json!({"ssd_pcie": ["0000:41:00.0", "41:00.0"]}),
            json!({"spdk_mem": u64::MAX}),
            json!({"total_mem": "lots"}),
            json!({"socket": -1}),
            json!({"mcp_max_unavailable": -1}),
            json!({"mcp_max_unavailable": u32::MAX}),
            json!({"cluster_mode": "docker"}),
            json!({"cluster_mode": "docker", "cluster_ip": "graylog; true"}),
        ] {
            let outcome = read(change.clone());
            assert!(matches!(outcome, Err(Error::BadArguments(_))), "{change}: {outcome:?}");
            assert!(!format!("{outcome:?}").contains("73519"));
        }
    }

    #[test]
    fn modes_that_we_lack_are_refused() {
        for change in [json!({"pod_network": true}), json!({"networks": ["a"]})] {
            assert!(matches!(read(change.clone()), Err(Error::Refused(_))), "{change}");
        }
    }
}
