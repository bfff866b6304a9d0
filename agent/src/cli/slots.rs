//! `spdk-agent slots`

use anyhow::{Context, bail, ensure};
use serde::Serialize;

use super::BadUsage;
use super::output::{print, print_json, table};
use crate::base::folders::HostSettings;
use crate::base::settings::{Flags, Setting, Settings};
use crate::host::slots::{
    Config, Holding, KnownDrive, Owners, Report, Slot, SlotOwner, Store, cpus,
};
use crate::lifecycle::{owner_file, require_stopped};

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if the config is invalid, or the host no longer fits it.")]
// The settings count on either side of a command.
#[command(mut_args = |flag| { let is_setting = flag.get_id() != "json"; flag.global(is_setting) })]
pub struct Slots {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Flags<HostSettings>,
    #[command(subcommand)]
    operation: Option<Operation>,
}

#[derive(clap::Subcommand)]
enum Operation {
    /// Take a slot from the cluster that owns it, so that any cluster may take and format it
    Release {
        /// The slot's number, or one of the owner's drives
        slot: String,
    },
}

#[derive(Serialize)]
struct Listing {
    #[serde(flatten)]
    report: Report,
    /// `None` if they cannot be read.
    slot_owners: Option<Vec<SlotOwner>>,
}

impl Slots {
    pub fn settings() -> Vec<&'static Setting> {
        HostSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        let settings = self.settings.resolve(&super::all_settings())?;
        if let Some(Operation::Release { slot }) = &self.operation {
            ensure!(!self.json, BadUsage("--json is for the report, and takes no command".into()));
            return release(&settings, slot).await;
        }
        let HostSettings { host, state_dir, .. } = settings;
        let owners = owner_file(&state_dir).read_known();
        let store = Store::new(state_dir);
        let path = store.path();
        let report = tokio::task::spawn_blocking(move || Report::read(&host, &store)).await?;
        let listing = Listing { report, slot_owners: owners.as_ref().ok().map(Owners::list) };
        let report = &listing.report;
        match &report.config {
            _ if self.json => print_json(&listing)?,
            Some(config) => print(render(config, report))?,
            None if report.problems.is_empty() => print(format!(
                "No slots: {} does not exist. `spdk-agent configure` writes it.",
                path.display()
            ))?,
            None => {}
        }
        if let Some(owners) = listing.slot_owners.as_ref().filter(|it| !self.json && !it.is_empty())
        {
            print(format!("\n{}", owner_table(owners)))?;
        }
        let unknown = report.unknown.iter().map(|cause| format!("cannot check the host: {cause}"));
        let problems = report.problems.iter().map(|problem| problem.message.clone());
        let problems = Vec::from_iter(
            problems.chain(unknown).chain(owners.err().map(|error| format!("{error:#}"))),
        );
        if !problems.is_empty() {
            bail!("{}", problems.join("\n  "));
        }
        Ok(())
    }
}

async fn release(settings: &HostSettings, slot: &str) -> anyhow::Result<()> {
    let file = owner_file(&settings.state_dir);
    let owners = file.read()?;
    let count = owners.stored.as_ref().map_or(0, |stored| stored.config.slots.len());
    let address = slot.parse::<probes::PciAddress>().map_or(slot.to_owned(), String::from);
    let drive = KnownDrive::new(address, None);
    let holdings = match slot.parse() {
        Ok(number) if number < count => {
            owners.holdings.iter().filter(|it| owners.is_of_slot(it, number)).collect()
        }
        _ => {
            let holdings = owners.of_drive(&drive);
            let is_known = !holdings.is_empty() || !owners.slots_of(&drive).is_empty();
            ensure!(
                is_known,
                "{slot:?} is neither a slot nor one of its drives: see `spdk-agent slots`"
            );
            holdings
        }
    };
    let holdings = Vec::from_iter(holdings.into_iter().cloned());
    if holdings.is_empty() {
        return print("The slot has no owner.");
    }
    // Under the lock, which a start needs too.
    let (settings, runtime) = (settings.clone(), tokio::runtime::Handle::current());
    let clusters = Vec::from_iter(holdings.iter().map(|it| it.cluster.clone())).join(", ");
    let release = move |owners: &mut Owners| {
        for holding @ Holding { cluster, rpc_port, .. } in &holdings {
            let stopped = runtime.block_on(require_stopped(&settings, *rpc_port));
            stopped.with_context(|| format!("the slot stays with cluster {cluster}"))?;
            ensure!(owners.holdings.contains(holding), "the slot has changed meanwhile: try again");
        }
        owners.release(&holdings);
        Ok(())
    };
    tokio::task::spawn_blocking(move || file.update(release)).await??;
    print(format!(
        "Released from cluster {clusters}. Any cluster may now take and format the slot."
    ))
}

fn owner_table(owners: &[SlotOwner]) -> String {
    let row = |SlotOwner { slot, cluster, rpc_port, drives }: &SlotOwner| {
        let slot = slot.map_or("-".into(), |slot| slot.to_string());
        [slot, cluster.clone(), rpc_port.to_string(), drives.join("\n")]
    };
    table(["SLOT", "OWNED BY CLUSTER", "RPC PORT", "DRIVES"], owners.iter().map(row))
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
            slot.tenant.as_ref().map_or(number.to_string(), |it| format!("{number} ({it})")),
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
