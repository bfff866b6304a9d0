//! Gathers what the config says of a drive.

use std::path::Path;

use probes::block::BlockDevice;
use probes::nvme::Controller;

use crate::host::drives::{Drives, Owner};
use crate::host::slots::{ReadError, Store, Stored};

pub struct Ownership {
    /// The config, or what is left of it.
    stored: Option<Stored>,
    /// Whether it is damaged, edited, unreadable or partly gone. Then no drive is surely ours.
    is_in_doubt: bool,
}

impl Ownership {
    pub fn read(state_dir: &Path) -> Self {
        let store = Store::new(state_dir);
        match store.peek().and_then(|snapshot| snapshot.stored()) {
            Ok(stored) => Self { stored: Some(stored), is_in_doubt: false },
            Err(ReadError::Absent(_)) => {
                let stored = store.last_valid();
                Self { is_in_doubt: stored.is_some(), stored }
            }
            Err(error) => {
                eprintln!("warning: no drive counts as configured, since {error}");
                Self { stored: store.last_valid(), is_in_doubt: true }
            }
        }
    }

    /// Whose `controller`, one of `all`, is.
    pub fn of_controller(
        &self,
        drives: &Drives,
        controller: &Controller,
        all: &[Controller],
    ) -> Owner {
        let configured = self.stored.iter().flat_map(Stored::placements).collect();
        self.weigh(drives.facts_among(controller, all, configured, Vec::new()).owner())
    }

    /// Whose `device`, one of `all`, is: by itself, or by the disk or controller that it lies on.
    pub fn of_block_device(
        &self,
        drives: &Drives,
        device: &BlockDevice,
        all: &[BlockDevice],
        controllers: &[Controller],
    ) -> Owner {
        if self.stored.as_ref().is_some_and(|stored| stored.slot_of(device, all).is_some()) {
            return self.weigh(Owner::Slot);
        }
        let disk = device.parent_name.as_ref().unwrap_or(&device.name);
        let serving =
            controllers.iter().filter(|it| it.namespaces.iter().any(|it| it.name == *disk));
        let owners = serving.map(|controller| self.of_controller(drives, controller, controllers));
        owners
            .min_by_key(|owner| (*owner != Owner::Slot, *owner == Owner::Nobody))
            .unwrap_or_else(|| self.weigh(Owner::Nobody))
    }

    fn weigh(&self, owner: Owner) -> Owner {
        if self.is_in_doubt { owner.without_a_valid_config(self.stored.is_some()) } else { owner }
    }
}
