//! What sysfs tells of the device under a stack: whose it is, and whether a path leads to it.

use std::path::PathBuf;

use probes::{Host, Unreadable};

use super::VolumeId;

pub fn folder(kernel_name: &str) -> PathBuf {
    PathBuf::from("/sys/class/block").join(kernel_name)
}

pub fn names(host: &Host, path: PathBuf) -> Result<Vec<String>, Unreadable> {
    Ok(host.list(path)?.unwrap_or_default())
}

/// What tells a clone from its source, whose bytes are the same.
#[derive(Default)]
pub struct Identity {
    /// Known for simplyblock's namespaces, and for the layers that its plugin puts on them.
    pub volume: Option<VolumeId>,
    pub wwid: Option<String>,
}

impl Identity {
    pub fn of(host: &Host, device: &str) -> Result<Self, Unreadable> {
        let read = |file| host.read(folder(device).join(file));
        if let Some(name) = read("dm/name")? {
            let below = names(host, folder(device).join("slaves"))?.pop();
            let below = below.map(|it| Self::of(host, &it)).transpose()?.unwrap_or_default();
            let named = name.strip_prefix("sb-").and_then(|it| it.parse().ok());
            return Ok(Self { volume: below.volume.or(named), ..below });
        }
        let is_simplyblocks =
            read("device/subsysnqn")?.is_some_and(|it| it.contains("simplyblock"));
        let volume = read("uuid")?.filter(|_| is_simplyblocks).and_then(|it| it.parse().ok());
        Ok(Self { volume, wwid: read("wwid")? })
    }
}

/// An NVMe namespace belongs to a controller, or with multipath to a subsystem that has several.
pub fn has_live_path(host: &Host, device: &str) -> Result<bool, Unreadable> {
    let Some((subsystem, namespace)) =
        device.strip_prefix("nvme").and_then(|it| it.split_once('n'))
    else {
        return Ok(true);
    };
    let (parent, mut paths) = (folder(device).join("device"), Vec::new());
    paths.extend(host.read(parent.join("state"))?.map(|state| state == "live"));
    for member in names(host, parent.clone())? {
        let Some(number) = member.strip_prefix("nvme") else { continue };
        let controller = parent.join(&member);
        let Some(state) = host.read(controller.join("state"))? else { continue };
        let access =
            host.read(controller.join(format!("nvme{subsystem}c{number}n{namespace}/ana_state")))?;
        paths.push(state == "live" && access.is_none_or(|it| it.ends_with("optimized")));
    }
    Ok(paths.is_empty() || paths.contains(&true))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const VOLUME: &str = "11111111-1111-4111-8111-111111111111";

    fn write(root: &tempfile::TempDir, file: &str, text: &str) -> Host {
        let path = root.path().join("sys/class/block").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        Host::new(root.path())
    }

    #[test]
    fn a_live_controller_is_no_path_while_the_namespace_is_inaccessible_through_it() {
        let root = tempfile::tempdir().unwrap();
        write(&root, "nvme1n2/device/nvme3/state", "connecting");
        write(&root, "nvme1n2/device/nvme3/nvme1c3n2/ana_state", "optimized");
        write(&root, "nvme1n2/device/nvme4/state", "live");
        for (access, expected) in [("inaccessible", false), ("non-optimized", true)] {
            let host = write(&root, "nvme1n2/device/nvme4/nvme1c4n2/ana_state", access);
            assert_eq!(has_live_path(&host, "nvme1n2").unwrap(), expected, "{access}");
        }
    }

    #[test]
    fn only_simplyblocks_namespaces_have_their_volumes_uuid_also_under_a_layer() {
        let root = tempfile::tempdir().unwrap();
        write(&root, "dm-0/dm/name", "layer");
        write(&root, "dm-0/slaves/nvme1n1", "");
        write(&root, "nvme1n1/uuid", VOLUME);
        for (nqn, expected) in [
            ("nqn.2019-08.org.qemu:A", None),
            ("nqn.2023-02.io.simplyblock:c:lvol:v", VOLUME.parse().ok()),
        ] {
            let host = write(&root, "nvme1n1/device/subsysnqn", nqn);
            assert_eq!(Identity::of(&host, "dm-0").unwrap().volume, expected);
        }
    }
}
