//! `spdk-agent devices locate`

use anyhow::{Context, bail};
use probes::{block, nvme};

use crate::base::folders::{HostSettings, shell_word};
use crate::cli::output::print;
use crate::drive_health;
use crate::host::drives::{Drives, Target};

#[derive(clap::Args)]
pub struct Locate {
    /// As `devices` or an alert shows it. A slot's drive may be gone already
    serial: String,
    /// Turn the LED off again
    #[arg(long)]
    off: bool,
}

impl Locate {
    pub fn execute(self, settings: &HostSettings) -> anyhow::Result<()> {
        let (drives, wanted) = (Drives::new(settings), self.serial.trim());
        let known = known_drives(settings)?;
        let exact = known.iter().find(|(serial, _)| serial == wanted);
        let found = exact.or(known.iter().find(|(serial, _)| serial.eq_ignore_ascii_case(wanted)));
        let (serial, target) = found.with_context(|| {
            format!("no drive has the serial {wanted:?}: `spdk-agent devices` lists them")
        })?;
        let bay = match target {
            Target::Controller(address) => drives.physical_slot(*address)?,
            Target::Block(_) => None,
        };
        let bay = bay.map(|bay| format!(", physical slot {bay}")).unwrap_or_default();
        let drive = format!("drive {} ({target}{bay})", serial.escape_debug());
        let Some(led) = drives.led(target)? else {
            bail!("the kernel offers no LED for {drive}: try the server's management controller");
        };
        drives.switch(&led, !self.off).with_context(|| format!("no LED answers for {drive}"))?;
        if self.off {
            return print(format!("The LED of {drive} is off."));
        }
        let undo = settings.command(&format!("devices locate --off {}", shell_word(serial)));
        print(format!("The LED of {drive} is on. To turn it off: {undo}"))
    }
}

/// Each serial with its place. Where a drive is now comes before where it was.
fn known_drives(settings: &HostSettings) -> anyhow::Result<Vec<(String, Target)>> {
    let (host, drives) = (&settings.host, Drives::new(settings));
    let present = (nvme::controllers(host)?.into_iter())
        .filter_map(|it| Some((drives.identity(&it).serial?, Target::Controller(it.pci))));
    let ours = (drive_health::recall(settings)?.into_iter())
        .filter_map(|it| Some((it.serial, Target::Controller(it.pci?))));
    let disks = block::devices(host)?.into_iter().map(|it| (it.serial, Target::Block(it.name)));
    Ok(present.chain(ours).chain(disks).collect())
}
