//! The container `spdk_<port>`, as simplyblock's image expects it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::Path;

use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig};

use super::{CLUSTER_LABEL, DRIVES_LABEL, START_ID_LABEL};
use crate::base::folders::RAMDISK;
use crate::lifecycle::{Launch, StoredInstance};

const LAUNCHER: &str = "/root/scripts/run_distr_with_ssd.sh";
const SHARED_FOLDERS: [&str; 4] = ["/dev", "/sys", "/lib/modules", "/var/lib/systemd/coredump"];
const FIREWALL_PORT: u16 = 50001;
const LOG_PORT: u16 = 12202;

/// Where dockerd sends the container's log, if not to the journal.
pub fn log_address(launch: &Launch) -> Option<SocketAddr> {
    launch.log_target.map(|address| SocketAddr::new(address, LOG_PORT))
}

/// The folders are the host's.
pub(super) fn container(
    instance: &StoredInstance,
    state_dir: &Path,
    ramdisk: &Path,
) -> ContainerCreateBody {
    let (launch, port) = (&instance.launch, instance.launch.port());
    let own_folders = [
        format!("{}:/etc/simplyblock", state_dir.display()),
        format!("{}:{RAMDISK}", ramdisk.display()),
        format!("/var/tmp/spdk_{port}:/var/tmp"),
        format!("/tmp/shm_{port}:/dev/shm"),
    ];
    let binds = SHARED_FOLDERS.map(|it| format!("{it}:{it}")).into_iter().chain(own_folders);
    ContainerCreateBody {
        image: Some(launch.image.clone()),
        cmd: Some(command(launch)),
        env: Some(variables(launch)),
        labels: Some(map([
            (START_ID_LABEL, &instance.start_id),
            (CLUSTER_LABEL, &launch.cluster),
            (DRIVES_LABEL, &drives(launch).join(" ")),
        ])),
        host_config: Some(HostConfig {
            privileged: Some(true),
            network_mode: Some("host".into()),
            binds: Some(binds.collect()),
            log_config: Some(log(launch)),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn command(launch: &Launch) -> Vec<String> {
    let cores = Vec::from_iter(launch.cores.iter().map(|(index, cpu)| format!("{index}@{cpu}")));
    // What the launcher gets from simplyblock's own node API for a null.
    let cores = if cores.is_empty() { "None".into() } else { cores.join(",") };
    let memory = (launch.spdk_bytes >> 20).to_string();
    let debug = launch.container.as_ref().is_some_and(|it| it.spdk_debug).then_some("1");
    ["sudo", "-E", LAUNCHER, &cores, &memory].into_iter().chain(debug).map(String::from).collect()
}

fn drives(launch: &Launch) -> Vec<String> {
    launch.drives.iter().map(ToString::to_string).collect()
}

fn variables(launch: &Launch) -> Vec<String> {
    let drives = drives(launch);
    let firewall_port = launch.container.as_ref().and_then(|it| it.firewall_port);
    vec![
        format!("RPC_PORT={}", launch.port()),
        format!("ssd_pcie={}", String::from_iter(drives.iter().map(|it| format!(" -A {it}")))),
        format!("PCI_ALLOWED={}", if drives.is_empty() { "none".into() } else { drives.join(" ") }),
        format!(
            "TOTAL_HP={}",
            launch.total_bytes.map(|it| (it >> 20).to_string()).unwrap_or_default()
        ),
        format!("NSOCKET={}", launch.numa_node),
        format!("FW_PORT={}", firewall_port.map_or(FIREWALL_PORT, NonZeroU16::get)),
    ]
}

fn log(launch: &Launch) -> HostConfigLogConfig {
    let Some(address) = log_address(launch) else {
        return HostConfigLogConfig { typ: Some("journald".into()), config: None };
    };
    // A collector that stalls must not stall SPDK's reactors.
    let options = [
        ("gelf-address", &*format!("tcp://{address}")),
        ("mode", "non-blocking"),
        ("max-buffer-size", "40m"),
    ];
    HostConfigLogConfig { typ: Some("gelf".into()), config: Some(map(options)) }
}

fn map<const N: usize>(pairs: [(&str, &str); N]) -> HashMap<String, String> {
    pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::lifecycle::{Error, StartRequest};

    fn container_for(changes: Value) -> Result<Value, Error> {
        let mut body = json!({
            "server_ip": "192.0.2.11", "rpc_port": 4420, "rpc_username": "user", "rpc_password": "SENTINEL",
            "cluster_id": "8f3a21c4", "cluster_mode": "docker", "spdk_image": "ultra:26",
        });
        body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let launch = serde_json::from_value::<StartRequest>(body).unwrap().for_container()?;
        let made = container(&StoredInstance::new(launch), Path::new("/state"), Path::new(RAMDISK));
        Ok(serde_json::to_value(made).unwrap())
    }

    #[test]
    fn the_least_request_gets_simplyblocks_defaults() {
        let made = container_for(json!({"namespace": "not/looked/at", "l_cores": ""})).unwrap();
        assert_eq!(made["Cmd"], json!(["sudo", "-E", LAUNCHER, "None", "4096"]));
        let variables = [
            "RPC_PORT=4420",
            "ssd_pcie=",
            "PCI_ALLOWED=none",
            "TOTAL_HP=",
            "NSOCKET=0",
            "FW_PORT=50001",
        ];
        assert_eq!(made["Env"], json!(variables));
        let host = json!({
            "Privileged": true, "NetworkMode": "host", "LogConfig": {"Type": "journald"},
            "Binds": [
                "/dev:/dev", "/sys:/sys", "/lib/modules:/lib/modules",
                "/var/lib/systemd/coredump:/var/lib/systemd/coredump", "/state:/etc/simplyblock",
                "/mnt/ramdisk:/mnt/ramdisk", "/var/tmp/spdk_4420:/var/tmp", "/tmp/shm_4420:/dev/shm",
            ],
        });
        assert_eq!(made["HostConfig"], host);
        assert!(!made.to_string().contains("SENTINEL"));
    }

    #[test]
    fn every_field_has_its_place() {
        let made = container_for(json!({
            "l_cores": "0@2,1@3", "spdk_mem": (1_u64 << 30) + 1, "total_mem": 3_000_000_000_u64, "socket": 1,
            "ssd_pcie": ["0000:41:00.0", "0000:42:00.0"], "spdk_debug": true, "firewall_port": 50002,
            "cluster_mode": "kubernetes", "cluster_ip": "192.0.2.1",
        }))
        .unwrap();
        assert_eq!(made["Cmd"], json!(["sudo", "-E", LAUNCHER, "0@2,1@3", "1024", "1"]));
        let variables = [
            "RPC_PORT=4420",
            "ssd_pcie= -A 0000:41:00.0 -A 0000:42:00.0",
            "PCI_ALLOWED=0000:41:00.0 0000:42:00.0",
            "TOTAL_HP=2861",
            "NSOCKET=1",
            "FW_PORT=50002",
        ];
        assert_eq!(made["Env"], json!(variables));
        let log = json!({"gelf-address": "tcp://192.0.2.1:12202", "mode": "non-blocking", "max-buffer-size": "40m"});
        assert_eq!(made["HostConfig"]["LogConfig"], json!({"Type": "gelf", "Config": log}));
    }

    #[test]
    fn a_bad_field_is_named() {
        for (name, value) in [
            ("cluster_ip", json!("graylog")),
            ("firewall_port", json!(65536)),
            ("timeout", json!(-1)),
            ("spdk_debug", json!("1; true")),
        ] {
            let outcome = container_for(json!({name: value}));
            assert!(
                matches!(&outcome, Err(Error::BadArguments(cause)) if cause.starts_with(name)),
                "{outcome:?}"
            );
        }
    }
}
