//! The drives of a fake host.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::FakeHost;

/// An NVMe controller of a [`FakeHost`].
#[derive(Debug, Clone)]
pub struct FakeNvme {
    host: FakeHost,
    address: String,
    name: String,
}

/// A disk or partition of a [`FakeHost`].
#[derive(Debug, Clone)]
pub struct FakeDisk {
    host: FakeHost,
    folder: String,
    name: String,
}

impl FakeHost {
    /// Loads a PCI driver.
    pub fn pci_driver(&self, driver: &str) -> &Self {
        self.write(format!("/sys/bus/pci/drivers/{driver}/bind"), "")
            .write(format!("/sys/bus/pci/drivers/{driver}/unbind"), "")
    }

    /// Adds a PCI function of a class such as `0x020000` to an IOMMU group.
    pub fn pci_function(&self, address: &str, class: &str, driver: &str, group: u32) -> &Self {
        let (folder, group) =
            (function_folder(address), format!("/sys/kernel/iommu_groups/{group}"));
        self.pci_driver(driver)
            .write(format!("{folder}/class"), class)
            .write(format!("{folder}/numa_node"), 0)
            .write(format!("{folder}/driver_override"), "(null)")
            .link(format!("{folder}/driver"), format!("/sys/bus/pci/drivers/{driver}"))
            .link(format!("{folder}/iommu_group"), &group)
            .link(format!("{group}/devices/{address}"), &folder)
            .link(format!("/sys/bus/pci/devices/{address}"), &folder)
    }

    /// Adds the controller `name`, such as `nvme0`, with no namespace yet. It is
    /// on NUMA node 0, and alone in an IOMMU group.
    pub fn nvme(&self, address: &str, name: &str, serial: &str) -> FakeNvme {
        let group = self.count("/sys/kernel/iommu_groups") + 100;
        let nvme = FakeNvme { host: self.clone(), address: address.into(), name: name.into() };
        let folder = nvme.folder();
        self.pci_function(address, "0x010802", "nvme", group)
            .write(format!("{folder}/serial"), format!("{serial:20}"))
            .write(format!("{folder}/state"), "live")
            .link(format!("{folder}/device"), function_folder(address))
            .link(format!("/sys/class/nvme/{name}"), folder);
        nvme.model("Example SSD")
    }

    /// Adds a disk that is not NVMe, such as `sda`.
    pub fn disk(&self, name: &str, serial: &str, size: u64) -> FakeDisk {
        let device = format!("/sys/devices/platform/{name}-device");
        self.write(format!("{device}/serial"), serial);
        self.whole_disk(&device, &format!("{device}/block/{name}"), name, size)
    }

    fn whole_disk(&self, device: &str, folder: &str, name: &str, size: u64) -> FakeDisk {
        self.write(format!("{folder}/queue/logical_block_size"), 512)
            .link(format!("{folder}/device"), device)
            .link(format!("/sys/block/{name}"), folder);
        self.volume(folder, name, size)
    }

    fn volume(&self, folder: &str, name: &str, size: u64) -> FakeDisk {
        self.write(format!("{folder}/dev"), format!("259:{}", self.count("/sys/class/block")))
            .write(format!("{folder}/size"), size / 512)
            .write(format!("{folder}/ro"), 0)
            .folder(format!("{folder}/holders"))
            .link(format!("/sys/class/block/{name}"), folder);
        FakeDisk { host: self.clone(), folder: folder.into(), name: name.into() }
    }

    fn count(&self, folder: &str) -> u32 {
        fs::read_dir(self.path(folder)).map_or(0, |entries| entries.count() as u32)
    }
}

impl FakeNvme {
    /// Sets its model.
    pub fn model(self, model: &str) -> Self {
        self.host.write(format!("{}/model", self.folder()), format!("{model:40}"));
        self
    }

    /// Sets its NUMA node, or -1.
    pub fn numa_node(self, node: i32) -> Self {
        self.host.write(format!("{}/numa_node", function_folder(&self.address)), node);
        self
    }

    /// Adds a namespace, such as `nvme0n1`.
    pub fn namespace(&self, name: &str, size: u64) -> FakeDisk {
        self.namespace_below(&self.folder(), name, size)
    }

    /// Adds a namespace as native multipath does: below a subsystem, with a hidden entry here.
    pub fn multipath_namespace(&self, name: &str, hidden: &str, size: u64) -> FakeDisk {
        let subsystem = format!("/sys/devices/virtual/nvme-subsystem/nvme-subsys-{}", self.name);
        let path = format!("{}/{hidden}", self.folder());
        self.host
            .write(format!("{path}/hidden"), 1)
            .write(format!("{path}/size"), size / 512)
            .link(format!("/sys/block/{hidden}"), path)
            .link(format!("{subsystem}/{}", self.name), self.folder())
            .link(format!("{subsystem}/serial"), format!("{}/serial", self.folder()));
        self.namespace_below(&subsystem, name, size)
    }

    /// Moves it to another driver, which hides its serial and its namespaces.
    pub fn bind(&self, driver: &str) -> &Self {
        let folder = function_folder(&self.address);
        self.host
            .pci_driver(driver)
            .remove(format!("{folder}/nvme"))
            .remove(format!("/sys/class/nvme/{}", self.name))
            .link(format!("{folder}/driver"), format!("/sys/bus/pci/drivers/{driver}"));
        self
    }

    /// Pulls it out.
    pub fn unplug(&self) {
        let link = format!("/sys/bus/pci/devices/{}", self.address);
        self.host.remove(link).remove(function_folder(&self.address));
    }

    /// Its group's node, such as `/dev/vfio/100`.
    pub fn vfio_node(&self) -> String {
        let link = self.host.path(format!("{}/iommu_group", function_folder(&self.address)));
        let group = link.read_link().expect("the controller has an IOMMU group");
        format!("/dev/vfio/{}", group.file_name().expect("a group has a name").display())
    }

    fn namespace_below(&self, parent: &str, name: &str, size: u64) -> FakeDisk {
        let disk = self.host.whole_disk(parent, &format!("{parent}/{name}"), name, size);
        disk.set("nsid", name.rsplit('n').next().unwrap_or("1"));
        disk
    }

    fn folder(&self) -> String {
        format!("{}/nvme/{}", function_folder(&self.address), self.name)
    }
}

impl FakeDisk {
    /// Writes one of its files in sysfs, such as `ro` or `wwid`.
    pub fn set(&self, attribute: &str, value: &str) -> &Self {
        self.host.write(format!("{}/{attribute}", self.folder), value);
        self
    }

    /// Adds a partition to the kernel's view. `start` and `size` are bytes.
    pub fn partition(&self, index: u32, start: u64, size: u64) -> Self {
        let infix = if self.name.ends_with(|last: char| last.is_ascii_digit()) { "p" } else { "" };
        let name = format!("{}{infix}{index}", self.name);
        let partition = self.host.volume(&format!("{}/{name}", self.folder), &name, size);
        partition.set("partition", &index.to_string()).set("start", &(start / 512).to_string());
        partition
    }

    /// Mounts it on the host.
    pub fn mount(&self, point: &str) -> &Self {
        let (number, name) = (self.host.read(format!("{}/dev", self.folder)), &self.name);
        let line = format!("30 1 {number} / {point} rw shared:1 - ext4 /dev/{name} rw");
        self.host.append("/proc/1/mountinfo", line);
        self
    }

    /// Makes the host swap to it.
    pub fn swap(&self) -> &Self {
        self.host.append("/proc/swaps", format!("/dev/{}\tpartition\t1024\t0\t-2", self.name));
        self
    }

    /// Builds a device such as `dm-0` on it, and returns that.
    pub fn holder(&self, name: &str) -> Self {
        let folder = format!("/sys/devices/virtual/block/{name}");
        self.host
            .link(format!("{}/holders/{name}", self.folder), &folder)
            .link(format!("/sys/block/{name}"), &folder);
        self.host.volume(&folder, name, 1 << 20)
    }

    /// Adds a link below `/dev/disk`, such as `by-id/wwn-0x1`.
    pub fn persistent_link(&self, link: &str) -> &Self {
        self.host.link(format!("/dev/disk/{link}"), format!("/dev/{}", self.name));
        self
    }

    /// Its node, which is made as a sparse file of its size.
    pub fn node(&self) -> PathBuf {
        let path = self.host.with_parent(format!("/dev/{}", self.name));
        let sectors: u64 = self.host.read(format!("{}/size", self.folder)).parse().expect("a size");
        if !path.exists() {
            File::create(&path).and_then(|file| file.set_len(sectors * 512)).expect("make a node");
        }
        path
    }

    /// Writes bytes to its node.
    pub fn content(&self, offset: u64, bytes: &[u8]) -> &Self {
        let file = File::options().write(true).open(self.node());
        file.and_then(|file| file.write_all_at(bytes, offset)).expect("write to a node");
        self
    }
}

fn function_folder(address: &str) -> String {
    format!("/sys/devices/pci0000:00/{address}")
}
