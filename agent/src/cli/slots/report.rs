//! What `spdk-agent slots` shows.

use anyhow::bail;
use serde::Serialize;

use crate::base::folders::HostSettings;
use crate::cli::output::{print, print_json, table};
use crate::host::slots::{Config, Owners, Report, Slot, SlotOwner, Store, cpus};
use crate::lifecycle::owner_file;

#[derive(Serialize)]
struct Listing {
    #[serde(flatten)]
    report: Report,
    /// `None` if they cannot be read.
    slot_owners: Option<Vec<SlotOwner>>,
}

pub async fn report(settings: HostSettings, json: bool) -> anyhow::Result<()> {
    let HostSettings { host, state_dir, .. } = settings;
    let owners = owner_file(&state_dir).read_known();
    let store = Store::new(state_dir);
    let path = store.path();
    let report = tokio::task::spawn_blocking(move || Report::read(&host, &store)).await?;
    let listing = Listing { report, slot_owners: owners.as_ref().ok().map(Owners::list) };
    let report = &listing.report;
    match &report.config {
        _ if json => print_json(&listing)?,
        Some(config) => print(render(config, report))?,
        None if report.problems.is_empty() => print(format!(
            "No slots: {} does not exist. `spdk-agent configure` writes it.",
            path.display()
        ))?,
        None => {}
    }
    if let Some(owners) = listing.slot_owners.as_ref().filter(|it| !json && !it.is_empty()) {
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

/// A cell with a line for each text, which may be a drive's own and hold anything.
fn lines<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(texts.into_iter().map(|text| text.escape_debug().to_string())).join("\n")
}

fn owner_table(owners: &[SlotOwner]) -> String {
    let row = |SlotOwner { slot, cluster, rpc_port, drives }: &SlotOwner| {
        let slot = slot.map_or("-".into(), |slot| slot.to_string());
        [slot, cluster.clone(), rpc_port.to_string(), lines(drives.iter().map(String::as_str))]
    };
    table(["SLOT", "OWNED BY CLUSTER", "RPC PORT", "DRIVES"], owners.iter().map(row))
}

fn render(config: &Config, report: &Report) -> String {
    let or_dash = |text: Option<String>| lines([text.as_deref().unwrap_or("-")]);
    let drives = report.drives.iter().map(|drive| {
        [
            lines([drive.id.as_str()]),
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

pub fn slot_table(config: &Config) -> String {
    let row = |(number, slot): (usize, &Slot)| {
        [
            slot.tenant.as_ref().map_or(number.to_string(), |it| format!("{number} ({it})")),
            slot.socket.to_string(),
            cpus::ranges(&slot.isolated),
            slot.max_lvol.to_string(),
            indicatif::HumanBytes(slot.hugepage_bytes()).to_string(),
            indicatif::HumanBytes(slot.sys_memory).to_string(),
            lines(slot.drives()),
        ]
    };
    let header = ["SLOT", "SOCKET", "CPUS", "MAX LVOL", "HUGEPAGES", "OTHER MEMORY", "DRIVES"];
    table(header, config.slots.iter().enumerate().map(row))
}
