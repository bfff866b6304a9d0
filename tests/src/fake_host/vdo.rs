//! A VDO stack, and what device-mapper says of it.

use super::FakeHost;

/// The nodes of one volume.
#[derive(Debug)]
pub struct FakeStack {
    host: FakeHost,
    /// Its volume's uuid.
    pub volume: String,
    /// The kernel's name of its device.
    pub device: String,
}

impl FakeHost {
    /// A healthy stack of 6 GiB that saves three quarters, on a namespace of its own.
    pub fn vdo_stack(&self, number: u32) -> FakeStack {
        let volume = format!("00000000-0000-4000-8000-{number:012}");
        let stack =
            FakeStack { host: self.clone(), volume, device: format!("nvme{}n1", 100 + number) };
        self.write(format!("/sys/class/block/{}/device/state", stack.device), "live");
        let top = format!("lv--{}", stack.volume.replace('-', "--"));
        let mut below = stack.device.clone();
        for (layer, name) in (0..).zip(["vdopool_vdata", "vdopool-vpool", &top]) {
            let node = format!("dm-{}", 3 * number + layer);
            let folder = format!("/sys/class/block/{node}");
            self.write(format!("{folder}/dm/name"), stack.node(name))
                .write(format!("{folder}/dm/uuid"), "LVM-x")
                .link(format!("{folder}/slaves/{below}"), format!("/sys/class/block/{below}"))
                .link(format!("/sys/class/block/{below}/holders/{node}"), &folder)
                .write(stack.answer(name, "open"), u8::from(name != top));
            below = node;
        }
        let stats = "{ version : 36, dataBlocksUsed : 1000, overheadBlocksUsed : 786432, logicalBlocksUsed : 4000, }";
        self.write(stack.answer("vdopool-vpool", "stats"), stats);
        stack.set_status("normal", 787_432);
        stack
    }
}

impl FakeStack {
    /// The name of the node of one of its logical volumes.
    pub fn node(&self, name: &str) -> String {
        format!("vol--{}-{name}", self.volume.replace('-', "--"))
    }

    /// The host's path of what device-mapper answers.
    pub fn answer(&self, name: &str, question: &str) -> String {
        format!("/dev/mapper/control/{}.{question}", self.node(name))
    }

    /// Of its 1,572,864 blocks, `used` are.
    pub fn set_status(&self, mode: &str, used: u64) {
        let status = format!("/dev/dm-0 {mode} - closed online {used} 1572864");
        self.host.write(self.answer("vdopool-vpool", "status"), status);
    }

    /// Its controller tries to reconnect.
    pub fn lose_its_path(&self) {
        self.host.write(format!("/sys/class/block/{}/device/state", self.device), "connecting");
    }

    /// The kernel has given its device up.
    pub fn lose_its_device(&self) {
        self.host.remove(format!("/sys/class/block/{}", self.device));
    }
}
