//! `spdk-agent slots release`

use anyhow::{Context, ensure};

use crate::base::folders::HostSettings;
use crate::cli::output::print;
use crate::host::slots::{Holding, KnownDrive, Owners};
use crate::lifecycle::{owner_file, require_stopped};

pub async fn release(settings: &HostSettings, slot: &str) -> anyhow::Result<()> {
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
