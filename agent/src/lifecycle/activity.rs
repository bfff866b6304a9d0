//! What a reboot would interrupt.

use std::collections::BTreeSet;

use super::{Error, Manager};

impl Manager {
    /// The ports whose SPDK runs or is about to, whoever has started it. An error means that we cannot tell.
    pub async fn live_ports(&self) -> Result<BTreeSet<u16>, Error> {
        let workloads = self.list().await?;
        self.check_all_known(&workloads).await?;
        let occupants = self.occupants(&workloads).await;
        Ok(occupants.iter().filter(|it| it.is_live).map(|it| it.port).collect())
    }

    /// The starts, kills and operations on drives that are under way, in words.
    pub fn operations(&self) -> Vec<String> {
        let busy = self.busy_drives.borrow().clone();
        let on_drives = busy.iter().map(|drive| format!("an operation on drive {}", drive.name));
        self.operations.in_flight().into_iter().chain(on_drives).collect()
    }
}
