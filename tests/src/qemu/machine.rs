//! The hardware and kernel of a guest, and the command line that makes them.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::{Disk, Guest};
use crate::abilities::required;
use crate::{Sandbox, agent_binary, tool};

/// With a thread for each CPU, one may run stale code while the kernel patches itself, and panic.
const EMULATOR: &str = "tcg,thread=single";
/// Emulation copies strings byte by byte if the CPU claims to be good at that, and a fifth level
/// of page tables slows each look-up. QEMU 7.2 can leave `cmpxchg16b` with garbage in the flags.
const CPU: &str = "max,erms=off,fsrm=off,la57=off,cx16=off";

/// A series of Debian's kernels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kernel {
    /// It has `dm-vdo`.
    Linux6_12,
    /// It has no VDO.
    Linux6_1,
}

/// A machine to boot. It has no network device, unless it is given a [tap](Self::tap).
#[derive(Debug, Clone)]
pub struct Machine {
    kernel: Kernel,
    cpus: usize,
    memory_mib: usize,
    numa_nodes: usize,
    iommu: bool,
    pub(super) disks: Vec<Disk>,
    pub(super) spare_ports: usize,
    pub(super) systemd: bool,
    pub(super) root_disk: Option<PathBuf>,
    tap: Option<String>,
    lifetime_minutes: u32,
    has_own_clock: bool,
    kernel_arguments: Vec<String>,
}

impl Machine {
    /// One CPU, 1 GiB, one NUMA node, an IOMMU and no disk.
    pub fn new(kernel: Kernel) -> Self {
        Self {
            kernel,
            cpus: 1,
            memory_mib: 1024,
            numa_nodes: 1,
            iommu: true,
            disks: Vec::new(),
            spare_ports: 0,
            systemd: false,
            root_disk: None,
            tap: None,
            lifetime_minutes: 15,
            has_own_clock: false,
            kernel_arguments: Vec::new(),
        }
    }

    /// The number of CPUs.
    pub fn cpus(self, cpus: usize) -> Self {
        Self { cpus, ..self }
    }

    /// All its memory. This machine provides only what the guest touches.
    pub fn memory_mib(self, memory_mib: usize) -> Self {
        Self { memory_mib, ..self }
    }

    /// Two sockets, each a NUMA node with half of the CPUs and of the memory.
    pub fn two_numa_nodes(self) -> Self {
        Self { numa_nodes: 2, cpus: self.cpus.max(2), ..self }
    }

    /// Whether it has an IOMMU.
    pub fn iommu(self, iommu: bool) -> Self {
        Self { iommu, ..self }
    }

    /// Adds a disk, in a root port of its own. With any disk or spare port, `nvme` is loaded.
    pub fn disk(mut self, disk: Disk) -> Self {
        self.disks.push(disk);
        self
    }

    /// Empty root ports, for [`Guest::plug`].
    pub fn spare_ports(self, spare_ports: usize) -> Self {
        Self { spare_ports, ..self }
    }

    /// Makes systemd its first process, with the journal on the console and no other service.
    ///
    /// Packages can be installed: `/usr` is writable, in memory, and `spdk-agent` is not on the `PATH`.
    pub fn systemd(self) -> Self {
        Self { systemd: true, ..self }
    }

    /// Has its root on this ext4 image. No container can be started from a root in memory.
    pub fn root_disk(self, image: PathBuf) -> Self {
        Self { root_disk: Some(image), ..self }
    }

    /// Adds a device for `virtio_net`, whose other end is this tap of the sandbox.
    pub fn tap(self, name: &str) -> Self {
        Self { tap: Some(name.to_owned()), ..self }
    }

    /// It ends after this long, even if its test was killed. By default that is 15 minutes.
    pub fn lifetime_minutes(self, lifetime_minutes: u32) -> Self {
        Self { lifetime_minutes, ..self }
    }

    /// While it works, its clock counts a nanosecond for each instruction, and so falls behind.
    ///
    /// Timeouts and CPU limits inside it then mean what they do on a real machine, however slow
    /// the emulation is.
    pub fn own_clock(self) -> Self {
        Self { has_own_clock: true, ..self }
    }

    /// Adds to the kernel's command line.
    pub fn kernel_argument(mut self, argument: &str) -> Self {
        self.kernel_arguments.push(argument.to_owned());
        self
    }

    /// Whether the installer can provide QEMU. If not, it warns, or with `CI=true` fails.
    pub fn can_boot() -> bool {
        let system = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
        let is_supported =
            cfg!(target_arch = "x86_64") && system.contains("VERSION_CODENAME=bookworm");
        required(is_supported, "a QEMU test CANNOT RUN here: it needs Debian 12 on x86_64")
    }

    /// Boots it in a new sandbox, if it [can](Self::can_boot).
    pub fn boot(self) -> Option<Guest> {
        Self::can_boot().then(|| self.boot_in(&Sandbox::enter()))
    }

    /// Boots it in `sandbox`, which has room for one guest.
    pub fn boot_in(self, sandbox: &Sandbox) -> Guest {
        Guest::boot(&self, sandbox.clone())
    }

    /// QEMU works in the sandbox's folder, and connects to the sockets there.
    pub(super) fn command(&self, sandbox: &Sandbox) -> Command {
        let system = tool("qemu/system");
        let kernel = tool(match self.kernel {
            Kernel::Linux6_12 => "qemu/linux-6.12",
            Kernel::Linux6_1 => "qemu/linux-6.1",
        });
        let libraries =
            ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"].map(|it| system.join(it));

        let mut qemu = sandbox.command("timeout");
        qemu.args(["--foreground", "--signal=KILL", &format!("{}m", self.lifetime_minutes)]);
        // Killing `timeout` must kill QEMU too.
        qemu.args(["setpriv", "--pdeathsig=KILL"]).arg(system.join("usr/bin/qemu-system-x86_64"));
        qemu.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
        qemu.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).expect("paths with no colon"));
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(system.join(firmware));
        }
        qemu.args(["-machine", "q35,kernel-irqchip=split", "-accel", EMULATOR, "-cpu", CPU]);
        qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]);
        qemu.args(["-serial", "stdio", "-serial", "unix:shell.sock", "-qmp", "unix:qmp.sock"]);
        qemu.arg("-kernel").arg(kernel.join("vmlinuz")).arg("-initrd").arg(kernel.join("initrd"));
        qemu.arg("-append").arg(self.kernel_command_line());
        if self.has_own_clock {
            qemu.args(["-icount", "shift=0,sleep=on"]);
        }
        if self.iommu {
            qemu.args(["-device", "intel-iommu,intremap=on"]);
        }
        self.add_nodes(&mut qemu);
        self.add_disks(&mut qemu, &sandbox.path(""));
        if let Some(image) = &self.root_disk {
            let file = json!({"driver": "file", "filename": image, "locking": "off"});
            let cache = json!({"no-flush": true});
            let disk = json!({"driver": "raw", "node-name": "root", "cache": cache, "file": file});
            qemu.arg("-blockdev").arg(disk.to_string());
            qemu.args(["-device", "virtio-blk-pci,bus=pcie.0,drive=root"]);
        }
        if let Some(tap) = &self.tap {
            qemu.arg("-netdev").arg(format!("tap,id=tap,ifname={tap},script=no,downscript=no"));
            qemu.args(["-device", "virtio-net-pci,bus=pcie.0,netdev=tap,romfile="]);
        }

        let agent = agent_binary();
        share(&mut qemu, "share", &sandbox.path("share"), "off");
        share(&mut qemu, "usr", Path::new("/usr"), "on");
        share(&mut qemu, "build", agent.parent().expect("the binary's folder"), "on");
        share(&mut qemu, "modules", &kernel.join("lib/modules"), "on");
        share(&mut qemu, "boot", &kernel.join("boot"), "on");
        qemu
    }

    fn kernel_command_line(&self) -> String {
        // On a busy machine the check of the timer fails, and self-tests and mitigations are slow.
        let fixed = "console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests mitigations=off";
        let iommu = if self.iommu { "on" } else { "off" };
        format!("{fixed} intel_iommu={iommu} {}", self.kernel_arguments.join(" "))
    }

    fn add_nodes(&self, qemu: &mut Command) {
        let Self { cpus, memory_mib, numa_nodes, .. } = *self;
        assert!(cpus.is_multiple_of(numa_nodes), "{cpus} CPUs do not split over two nodes");
        qemu.args([
            "-smp",
            &format!("{cpus},sockets={numa_nodes}"),
            "-m",
            &format!("{memory_mib}M"),
        ]);
        if numa_nodes == 1 {
            return;
        }
        let (cpus, memory_mib) = (cpus / numa_nodes, memory_mib / numa_nodes);
        for node in 0..numa_nodes {
            let (first, last, bus) = (node * cpus, (node + 1) * cpus - 1, 64 * (node + 1));
            qemu.arg("-object").arg(format!("memory-backend-ram,id=ram{node},size={memory_mib}M"));
            qemu.arg("-numa")
                .arg(format!("node,nodeid={node},cpus={first}-{last},memdev=ram{node}"));
            qemu.arg("-device");
            qemu.arg(format!("pxb-pcie,id=node{node},bus_nr={bus},numa_node={node},bus=pcie.0"));
        }
    }

    /// Root port `portN` holds disk N, and the spare ports follow.
    fn add_disks(&self, qemu: &mut Command, folder: &Path) {
        for index in 0..self.disks.len() + self.spare_ports {
            let node = self.disks.get(index).and_then(|disk| disk.numa_node);
            assert!(node.is_none() || self.numa_nodes > 1, "a disk's node needs two_numa_nodes()");
            let bus = node.map_or("pcie.0".into(), |node| format!("node{node}"));
            qemu.arg("-device");
            qemu.arg(format!("pcie-root-port,id=port{index},bus={bus},chassis={}", index + 1));
        }
        for (index, disk) in self.disks.iter().enumerate() {
            let mut controller = disk.controller(&format!("port{index}"));
            if disk.multipath {
                qemu.arg("-device").arg(format!("nvme-subsys,id=subsystem{index}"));
                controller["subsys"] = format!("subsystem{index}").into();
            }
            qemu.arg("-device").arg(controller.to_string());
            for namespace in 1..=disk.namespaces {
                let node = format!("disk{index}-{namespace}");
                let device =
                    json!({"driver": "nvme-ns", "bus": controller["id"], "nsid": namespace});
                qemu.arg("-blockdev").arg(disk.backend(folder, namespace, &node).to_string());
                qemu.arg("-device").arg(disk.backed(device, &node).to_string());
            }
        }
    }
}

fn share(qemu: &mut Command, tag: &str, folder: &Path, read_only: &str) {
    let path = folder.display().to_string().replace(',', ",,");
    qemu.arg("-fsdev").arg(format!(
        "local,id={tag},path={path},security_model=none,multidevs=remap,readonly={read_only}"
    ));
    qemu.arg("-device").arg(format!("virtio-9p-pci,bus=pcie.0,fsdev={tag},mount_tag={tag}"));
}
