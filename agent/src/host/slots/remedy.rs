//! What a person can do about a config that the host no longer fits.

use super::config::Socket;
use crate::base::folders::{HostSettings, shell_word};

/// A text is the drive, as its slot lists it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Remedy {
    FollowDrive,
    AcceptReplacement(String),
    GoWithoutDrive(String),
    /// The slot on this socket would be left with too few drives.
    AddDrive(String, Socket),
    DetachNamesake,
    EndHostsUse,
    Replan,
    WidenCpuset,
    MendFiles,
    AdoptEdit,
    GainAccess,
}

impl Remedy {
    pub fn advice(&self, settings: &HostSettings) -> String {
        let run = |flag| format!("run `{}` while no SPDK runs", settings.command(flag));
        let (replan, upgrade) = (run("configure --replan"), run("configure --upgrade"));
        let slots = |verb: &str| format!("run `{}`", settings.command(&format!("slots {verb}")));
        match self {
            Self::FollowDrive => {
                format!("{}: the drive stays in its slot, at its new address", slots("follow-moves"))
            }
            Self::AcceptReplacement(id) => format!(
                "put the old drive back, or {} to give the new one its place",
                slots(&format!("replace-drive {0} {0}", shell_word(id)))
            ),
            Self::GoWithoutDrive(id) => format!(
                "put the drive back, or {} to go on without it; slots replace-drive takes another in its place",
                slots(&format!("remove-drive {}", shell_word(id)))
            ),
            Self::AddDrive(id, socket) => format!(
                "its slot cannot do without it: put the drive back, or plug in another on socket \
                 {socket}, and {} with its serial for NEW",
                slots(&format!("replace-drive {} NEW", shell_word(id)))
            ),
            Self::DetachNamesake => "detach the other device that has its serial".into(),
            Self::EndHostsUse => {
                "unmount it, turn its swap off or stop what is built on it, and keep the host from doing so again".into()
            }
            Self::Replan => format!("{replan}; the other drives stay in their slots"),
            Self::WidenCpuset => format!(
                "let the kubelet's pods use those CPUs, or edit cpu_mask in sn_config_file to leave them out and {upgrade}"
            ),
            Self::MendFiles => format!(
                "{replan}, with --max-lvol and the other settings if the record is lost too; the old file is kept beside"
            ),
            Self::AdoptEdit => format!("{upgrade} to adopt the edit, or undo it"),
            Self::GainAccess => "run as root, with the agent's --state-dir".into(),
        }
    }
}
