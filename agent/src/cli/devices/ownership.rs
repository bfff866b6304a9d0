//! Which drives the config makes ours.

use std::path::Path;

use probes::block::BlockDevice;
use probes::nvme::Controller;

use crate::devices::Drives;
use crate::slots::{ReadError, Store, Stored};

/// The config, if there is a valid one. Without it no drive is ours.
pub struct Ownership(Option<Stored>);

impl Ownership {
    pub fn read(state_dir: &Path) -> Self {
        match Store::new(state_dir).peek().and_then(|snapshot| snapshot.stored()) {
            Ok(stored) => Self(Some(stored)),
            Err(ReadError::Absent(_)) => Self(None),
            Err(error) => {
                eprintln!("warning: no drive counts as configured, since {error}");
                Self(None)
            }
        }
    }

    pub fn has_controller(&self, drives: &Drives, controller: &Controller) -> bool {
        let (address, serial) = (controller.pci.to_string(), drives.identity(controller).serial);
        self.0.as_ref().is_some_and(|stored| stored.has_drive(&address, serial.as_deref()))
    }

    /// Whether `device`, one of `all`, is in the config, or lies on a disk or controller that is.
    pub fn has_block_device(
        &self,
        drives: &Drives,
        device: &BlockDevice,
        all: &[BlockDevice],
        controllers: &[Controller],
    ) -> bool {
        let Some(stored) = &self.0 else { return false };
        let disk = device.parent_name.as_ref().unwrap_or(&device.name);
        let mut serving =
            controllers.iter().filter(|it| it.namespaces.iter().any(|it| it.name == *disk));
        stored.owns_block_device(device, all)
            || serving.any(|controller| self.has_controller(drives, controller))
    }
}
