//! `spdk-agent slots`

use anyhow::bail;

use super::output::{print, print_json, table};
use crate::base::folders::HostSettings;
use crate::base::settings::{Flags, Setting, Settings};
use crate::host::slots::{Config, Report, Slot, Store, cpus};

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if the config is invalid, or the host no longer fits it.")]
pub struct Slots {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Flags<HostSettings>,
}

impl Slots {
    pub fn settings() -> Vec<&'static Setting> {
        HostSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        let HostSettings { host, state_dir, .. } = self.settings.resolve(&super::all_settings())?;
        let store = Store::new(state_dir);
        let path = store.path();
        let report = tokio::task::spawn_blocking(move || Report::read(&host, &store)).await?;
        match &report.config {
            _ if self.json => print_json(&report)?,
            Some(config) => print(render(config, &report))?,
            None if report.problems.is_empty() => print(format!(
                "No slots: {} does not exist. `spdk-agent configure` writes it.",
                path.display()
            ))?,
            None => {}
        }
        let unknown = report.unknown.iter().map(|cause| format!("cannot check the host: {cause}"));
        let problems = report.problems.iter().map(|problem| problem.message.clone());
        let problems = Vec::from_iter(problems.chain(unknown));
        if !problems.is_empty() {
            bail!("{}", problems.join("\n  "));
        }
        Ok(())
    }
}

fn render(config: &Config, report: &Report) -> String {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let drives = report.drives.iter().map(|drive| {
        [
            drive.id.clone(),
            drive.slot.to_string(),
            or_dash(drive.serial.clone()),
            or_dash(drive.size.map(|size| indicatif::DecimalBytes(size).to_string())),
            or_dash(drive.name.clone()),
            or_dash(drive.driver.clone()),
            drive.state.name().into(),
        ]
    });
    let pools = report.hugepages.iter().map(|pool| {
        [pool.socket.into(), pool.needed, pool.total, pool.free].map(|it| it.to_string())
    });
    [
        format!("Owner: {}", report.owner.as_deref().unwrap_or("none recorded")),
        slot_table(config),
        table(["DRIVE", "SLOT", "SERIAL", "SIZE", "NAME", "DRIVER", "STATE"], drives),
        table(["SOCKET", "HUGEPAGES NEEDED", "RESERVED", "FREE"], pools),
    ]
    .join("\n\n")
}

pub(super) fn slot_table(config: &Config) -> String {
    let row = |(number, slot): (usize, &Slot)| {
        [
            number.to_string(),
            slot.socket.to_string(),
            cpus::ranges(&slot.isolated),
            slot.max_lvol.to_string(),
            indicatif::HumanBytes(slot.hugepage_bytes()).to_string(),
            indicatif::HumanBytes(slot.sys_memory).to_string(),
            Vec::from_iter(slot.drives()).join("\n"),
        ]
    };
    let header = ["SLOT", "SOCKET", "CPUS", "MAX LVOL", "HUGEPAGES", "OTHER MEMORY", "DRIVES"];
    table(header, config.slots.iter().enumerate().map(row))
}
