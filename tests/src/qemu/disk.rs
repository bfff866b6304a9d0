//! An emulated NVMe drive.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

/// An NVMe controller with blank namespaces. Its kernel name differs between boots.
#[derive(Debug, Clone)]
pub struct Disk {
    pub(super) serial: String,
    pub(super) numa_node: Option<usize>,
    pub(super) namespaces: usize,
    pub(super) multipath: bool,
    size_mib: u64,
    block_size: u32,
}

impl Disk {
    /// One namespace of 64 MiB in blocks of 512 bytes. `serial` is letters, digits and dashes.
    pub fn new(serial: &str) -> Self {
        Self {
            serial: serial.to_owned(),
            numa_node: None,
            namespaces: 1,
            multipath: false,
            size_mib: 64,
            block_size: 512,
        }
    }

    /// The size of each namespace. Its image is sparse.
    pub fn size_mib(self, size_mib: u64) -> Self {
        Self { size_mib, ..self }
    }

    /// 512 or 4096.
    pub fn block_size(self, block_size: u32) -> Self {
        Self { block_size, ..self }
    }

    /// Node 0 or 1 of a machine that has two. Otherwise its affinity is unknown.
    pub fn numa_node(self, node: usize) -> Self {
        Self { numa_node: Some(node), ..self }
    }

    /// How many namespaces it has.
    pub fn namespaces(self, namespaces: usize) -> Self {
        Self { namespaces, ..self }
    }

    /// Puts it in a subsystem, so that the kernel shows its namespaces as multipath devices.
    pub fn multipath(self) -> Self {
        Self { multipath: true, ..self }
    }

    /// QEMU's name for the controller.
    pub(super) fn id(serial: &str) -> String {
        format!("nvme-{serial}")
    }

    pub(super) fn image(folder: &Path, serial: &str, namespace: usize) -> PathBuf {
        folder.join(format!("{serial}-{namespace}.img"))
    }

    /// Creates a namespace's image, unless it has one, and describes it as the block node `node`.
    pub(super) fn backend(&self, folder: &Path, namespace: usize, node: &str) -> Value {
        let path = Self::image(folder, &self.serial, namespace);
        let image = File::options().create(true).append(true).open(&path);
        image.and_then(|image| image.set_len(self.size_mib << 20)).expect("create a disk image");
        json!({
            "driver": "raw",
            "node-name": node,
            "discard": "unmap",
            "cache": {"no-flush": true},
            "file": {"driver": "file", "filename": path, "locking": "off"},
        })
    }

    /// The controller, in the root port `port`.
    pub(super) fn controller(&self, port: &str) -> Value {
        json!({"driver": "nvme", "id": Self::id(&self.serial), "serial": self.serial, "bus": port})
    }

    /// Gives a controller or a namespace `device` the block node `node`.
    pub(super) fn backed(&self, mut device: Value, node: &str) -> Value {
        device["drive"] = node.into();
        device["logical_block_size"] = self.block_size.into();
        device["physical_block_size"] = self.block_size.into();
        device
    }
}
