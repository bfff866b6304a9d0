//! The names and tags of a stack. The plugin's are the same, so each can open what the other made.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const POOL: &str = "vdopool";
pub const OWNER_TAG: &str = "storage.simplyblock.io";
/// On a volume group whose pool may be half made, and so holds no data.
pub const CREATING_TAG: &str = "storage.simplyblock.io/creating";
/// For people: which volume and which Kubernetes objects a group belongs to.
pub const DESCRIBING_TAGS: [&str; 3] =
    ["storage.simplyblock.io/lvol=", "storage.simplyblock.io/pv=", "storage.simplyblock.io/pvc="];

/// The uuid of a simplyblock volume.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VolumeId(Uuid);

impl FromStr for VolumeId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Uuid::try_parse(text.trim()).map(Self).map_err(|_| "expected a volume's uuid")
    }
}

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl VolumeId {
    /// The volume whose `name` has exactly this `prefix` before its uuid.
    pub fn after(prefix: &str, name: &str) -> Option<Self> {
        let text = name.strip_prefix(prefix)?;
        text.parse().ok().filter(|id: &Self| id.to_string() == text)
    }

    pub fn of_group(group: &str) -> Option<Self> {
        Self::after("vol-", group)
    }

    /// The volume that a node of device-mapper belongs to, and the rest of its name.
    pub fn of_node(name: &str) -> Option<(Self, &str)> {
        // Within the group's name each dash is doubled, so the first single one ends it.
        let (group, rest) = name.split_at_checked(Self(Uuid::nil()).node_prefix().len())?;
        let id = Self::of_group(&group.strip_suffix('-')?.replace("--", "-"))?;
        (!rest.starts_with('-')).then_some((id, rest))
    }

    pub fn group(self) -> String {
        format!("vol-{self}")
    }

    pub fn logical_volume(self) -> String {
        format!("lv-{self}")
    }

    /// As LVM's commands name one of the group's logical volumes.
    pub fn qualified(self, name: &str) -> String {
        format!("{}/{name}", self.group())
    }

    pub fn describing_tag(self) -> String {
        format!("{}{self}", DESCRIBING_TAGS[0])
    }

    fn node_prefix(self) -> String {
        format!("{}-", self.group().replace('-', "--"))
    }

    /// The node that a file system goes on.
    pub fn top_node(self) -> String {
        self.node_prefix() + &self.logical_volume().replace('-', "--")
    }

    /// The node of the `vdo` target.
    pub fn pool_node(self) -> String {
        format!("{}{POOL}-vpool", self.node_prefix())
    }

    pub fn path(self) -> String {
        format!("/dev/mapper/{}", self.top_node())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exactly_our_names_are_ours() {
        let id: VolumeId = " 0A1B2C3D-0000-4000-8000-00000000000F".parse().unwrap();
        let group = "vol--0a1b2c3d--0000--4000--8000--00000000000f";
        assert_eq!(id.pool_node(), format!("{group}-vdopool-vpool"));
        assert_eq!(VolumeId::of_node(&id.pool_node()), Some((id, "vdopool-vpool")));
        let longer = format!("{group}--backup-vdopool-vpool");
        for other in
            [&longer, &id.pool_node().replace('a', "A"), "vg-root", "é".repeat(40).as_str()]
        {
            assert_eq!(VolumeId::of_node(other), None, "{other}");
        }
    }
}
