//! A booted guest: its shell and its hot-plug ports.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::channel::{Channel, GUEST_PATIENCE};
use super::{Disk, Machine};
use crate::http::Request;
use crate::snode::Reply;
use crate::{Finished, Process, Sandbox};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A running guest. Dropping it kills it, and shows its console if the test is failing.
///
/// It has this machine's `/usr`, read-only, `spdk-agent` on its `PATH`, and a loopback.
/// The rest of its root is in memory, or on its root disk. No udevd runs, so load a driver before
/// it is needed.
#[derive(Debug)]
pub struct Guest {
    // First, so that it ends before its folder goes.
    qemu: Process,
    shell: Channel,
    monitor: Channel,
    /// Numbers commands and block nodes.
    counter: usize,
    /// The serial of the disk in each root port.
    ports: Vec<Option<String>>,
    /// The ports before this one are not for hot-plugging.
    first_spare_port: usize,
    sandbox: Sandbox,
}

impl Guest {
    pub(super) fn boot(machine: &Machine, sandbox: Sandbox) -> Self {
        fs::create_dir_all(sandbox.path("share/.harness")).expect("create the shared folder");
        sandbox.write("share/.harness/init.sh", include_str!("init.sh"));
        if machine.systemd {
            sandbox.write("share/.harness/systemd.sh", include_str!("systemd.sh"));
        }
        if machine.root_disk.is_some() {
            sandbox.write("share/.harness/root.sh", include_str!("root.sh"));
        }
        let listeners = ["shell.sock", "qmp.sock"]
            .map(|name| UnixListener::bind(sandbox.path(name)).expect("listen for QEMU"));
        let mut qemu = Process::spawn(&mut machine.command(&sandbox));
        let [shell, monitor] = listeners.map(|listener| Channel::accept(&listener, &mut qemu));

        let mut ports: Vec<_> = machine.disks.iter().map(|it| Some(it.serial.clone())).collect();
        let first_spare_port = ports.len();
        ports.resize(first_spare_port + machine.spare_ports, None);
        let mut guest = Self { qemu, shell, monitor, counter: 0, ports, first_spare_port, sandbox };
        guest.qmp("qmp_capabilities", json!({}));
        assert_eq!(guest.shell.receive("the guest boots"), "ready");
        if machine.systemd {
            guest.eventually("test -S /run/systemd/private && systemctl is-system-running --wait");
        }
        if !guest.ports.is_empty() {
            guest.run("modprobe nvme").success();
        }
        machine.disks.iter().for_each(|disk| guest.await_disk(disk));
        guest
    }

    /// Fails the test if the guest has ended, which beats waiting for it in vain.
    #[track_caller]
    pub fn assert_running(&mut self) {
        self.qemu.assert_running();
        assert!(!self.qemu.stdout().contains("Kernel panic"), "the guest's kernel has panicked");
    }

    /// Runs `script` as root in a new `bash -e -o pipefail`. What it starts with `&` lives on.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Finished {
        let number = self.next_number();
        let path = self.sandbox.write(format!("share/.harness/{number}.sh"), script);
        self.shell.send(number);
        let code = self.shell.receive(script).parse().expect("an exit code");
        let [stdout, stderr] = ["out", "err"].map(|stream| {
            let bytes = fs::read(path.with_extension(stream)).expect("read a command's output");
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Finished { code: Some(code), stdout, stderr }
    }

    /// The trimmed output of a `script` that must succeed.
    #[track_caller]
    pub fn output(&mut self, script: &str) -> String {
        self.run(script).success().trim().to_owned()
    }

    /// Runs `script` until it succeeds, and returns its trimmed output.
    #[track_caller]
    pub fn eventually(&mut self, script: &str) -> String {
        let deadline = Instant::now() + GUEST_PATIENCE;
        loop {
            let finished = self.run(script);
            if finished.code == Some(0) {
                return finished.stdout.trim().to_owned();
            }
            assert!(Instant::now() < deadline, "never succeeded: {script}\n{finished:#?}");
            sleep(POLL_INTERVAL);
        }
    }

    /// The JSON reply of a port on its loopback. Bash asks, since curl takes seconds to start.
    #[track_caller]
    pub fn send(&mut self, port: u16, request: Request) -> Reply {
        let file = self.share_request(request);
        let output =
            self.output(&format!("exec 4<>/dev/tcp/127.0.0.1/{port}; cat {file} >&4; cat <&4"));
        let (head, body) = output.split_once("\r\n\r\n").expect("a head and a body");
        let status = head.split(' ').nth(1).and_then(|status| status.parse().ok());
        let envelope = serde_json::from_str(body).expect("a JSON body");
        Reply { status: status.expect("a status"), envelope }
    }

    /// The guest's path of a file that holds `request`, as the last one of its connection.
    pub fn share_request(&mut self, request: Request) -> String {
        let request = request.header("Connection", "close");
        let path = format!("share/.harness/{}.http", self.next_number());
        self.sandbox.write(&path, [&request.head(), request.body()].concat());
        format!("/{path}")
    }

    /// Where this machine has the guest's `/share/<name>`. Both sides may write there.
    pub fn shared(&self, name: impl AsRef<Path>) -> PathBuf {
        self.sandbox.path("share").join(name)
    }

    /// The file behind a namespace, of which the first is 1.
    pub fn image(&self, serial: &str, namespace: usize) -> PathBuf {
        Disk::image(&self.sandbox.path(""), serial, namespace)
    }

    /// The PCI address of a disk, once it is bound to `nvme`.
    #[track_caller]
    pub fn pci_address(&mut self, serial: &str) -> String {
        self.eventually(&format!(
            "file=$(grep -lx '{serial} *' /sys/class/nvme/*/serial); cat ${{file%/*}}/address"
        ))
    }

    /// A namespace's block device, such as `/dev/nvme1n1`, once it is there.
    #[track_caller]
    pub fn block_device(&mut self, serial: &str, namespace: usize) -> String {
        self.eventually(&format!(
            r#"for disk in /sys/block/nvme*; do
                 read -r serial <$disk/device/serial && read -r id <$disk/nsid || continue
                 node=/dev/${{disk##*/}}
                 [[ $serial == {serial} && $id == {namespace} && -b $node ]] && echo $node && exit
               done
               false"#
        ))
    }

    /// The driver that a drive is bound to.
    #[track_caller]
    pub fn driver(&mut self, address: &str) -> String {
        self.output(&format!("cd -P /sys/bus/pci/devices/{address}/driver; echo ${{PWD##*/}}"))
    }

    /// Whether a process has a drive's vfio group, which the kernel lets one at a time open.
    #[track_caller]
    pub fn is_held(&mut self, address: &str) -> bool {
        let opened = self.run(&format!(
            "cd -P /sys/bus/pci/devices/{address}/iommu_group; : </dev/vfio/${{PWD##*/}}"
        ));
        assert!(opened.code == Some(0) || opened.stderr.contains("busy"), "{opened:?}");
        opened.code != Some(0)
    }

    /// Plugs `disk` into a spare port, and waits for its block device. A known serial keeps its data.
    #[track_caller]
    pub fn plug(&mut self, disk: &Disk) {
        assert!(
            disk.namespaces == 1 && !disk.multipath && disk.numa_node.is_none(),
            "QEMU hot-plugs only a plain disk with one namespace and no NUMA node"
        );
        let port = (self.first_spare_port..self.ports.len()).find(|&it| self.ports[it].is_none());
        let port = port.expect("a spare port");
        let node = format!("plugged{}", self.next_number());
        self.qmp("blockdev-add", disk.backend(&self.sandbox.path(""), 1, &node));
        self.qmp("device_add", disk.backed(disk.controller(&format!("port{port}")), &node));
        self.ports[port] = Some(disk.serial.clone());
        self.await_disk(disk);
    }

    /// Unplugs a disk that has no NUMA node, and waits until the guest has let go of it.
    #[track_caller]
    pub fn unplug(&mut self, serial: &str) {
        let port = self.ports.iter_mut().find(|port| port.as_deref() == Some(serial));
        *port.expect("a disk with that serial") = None;
        let id = Disk::id(serial);
        self.qmp("device_del", json!({"id": id}));
        let deadline = Instant::now() + GUEST_PATIENCE;
        loop {
            let devices = self.qmp("qom-list", json!({"path": "/machine/peripheral"}));
            if devices.as_array().expect("a list of devices").iter().all(|it| it["name"] != id) {
                return;
            }
            assert!(Instant::now() < deadline, "the guest never let go of {serial}");
            sleep(POLL_INTERVAL);
        }
    }

    /// Gives QEMU's monitor a command that must succeed, and returns its result.
    #[track_caller]
    pub fn qmp(&mut self, command: &str, arguments: Value) -> Value {
        self.monitor.send(json!({"execute": command, "arguments": arguments}));
        loop {
            let line = self.monitor.receive(command);
            let mut message: Value = serde_json::from_str(&line).expect("QMP speaks JSON");
            assert!(message.get("error").is_none(), "{command}: {line}");
            if let Some(result) = message.get_mut("return") {
                return result.take();
            }
        }
    }

    #[track_caller]
    fn await_disk(&mut self, disk: &Disk) {
        for namespace in 1..=disk.namespaces {
            self.block_device(&disk.serial, namespace);
        }
    }

    fn next_number(&mut self) -> usize {
        self.counter += 1;
        self.counter
    }
}
