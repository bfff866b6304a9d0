//! What the drives say of themselves.

use super::finding::{Check, Finding, SEE_THE_HOST};
use crate::base::folders::{HostSettings, shell_word};
use crate::drive_health::{self, DriveHealth, State};

const HEALTH: Check = Check("drive-health");

const GET_A_READING: &str = "run doctor as root, with the agent's --run-dir; a drive that SPDK's \
                             driver has can be read only while the agent and its SPDK run";

pub(super) async fn examine(settings: &HostSettings) -> Vec<Finding> {
    let mut drives = match drive_health::look(settings).await {
        Ok(drives) => drives,
        Err(error) => return vec![HEALTH.unknown(error, SEE_THE_HOST)],
    };
    // A folder that stands in for a host has no drive to ask.
    drives.retain(|drive| settings.host.is_live() || drive.reading.is_some());
    drives.iter().filter_map(|drive| finding(drive, settings)).collect()
}

fn finding(drive: &DriveHealth, settings: &HostSettings) -> Option<Finding> {
    let locate = settings.command(&format!("devices locate {}", shell_word(&drive.serial)));
    let replace = format!(
        "see \"A drive is failing\" in docs/operations.md; `{locate}` lights the drive's bay"
    );
    Some(match drive.state {
        State::Unsupported => return None,
        State::Ok => HEALTH.ok(format!("{} reports no fault", drive.name())),
        State::Stale | State::Unknown => HEALTH.unknown(drive.problem()?, GET_A_READING),
        State::Failing if drive.reading.as_ref()?.critical_warning == 0 => {
            HEALTH.warning(drive.problem()?, replace)
        }
        State::Failing => HEALTH.failure(drive.problem()?, replace),
    })
}
