//! Where the drive routes and the starts of instances meet.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;

use serde_json::json;
use spdk_agent_tests::cluster::{Cluster, Worker};
use spdk_agent_tests::fake_host::{FakeDisk, FakeNvme};
use spdk_agent_tests::kubelet::{Pace, StandIn};
use spdk_agent_tests::snode::{Reply, Snode};
use spdk_agent_tests::two_slots::{DRIVE_SIZE, FIRST, Rig, SECOND, XFS, waits_for_a_lock};
use spdk_agent_tests::{Agent, PASSWORD, USERNAME, eventually, wait_for};

/// Of each slot's instance.
const PORTS: [u16; 2] = [4420, 4422];
/// What a start names in lblk mode.
const DUMMY: &str = "0000:00:00.0";
/// An address that the config lacks.
const ADDED: &str = "0000:08:00.0";

struct Site<'a> {
    cluster: &'a Cluster,
    worker: Worker<'a>,
    rig: Rig,
    api: Snode,
    _kubelet: StandIn,
}

impl<'a> Site<'a> {
    /// `name` has six characters, and is also the cluster's id. Pods stay pending, so that only
    /// the agent's own knowledge protects their drives.
    fn new(cluster: &'a Cluster, name: &str) -> Self {
        let worker = cluster.worker(name);
        let rig = Rig::within(&cluster.sandbox, &worker.folder);
        let kubelet = StandIn::start(cluster, &worker);
        kubelet.set_pace(Pace::Pull);
        Self { cluster, api: Snode::at(worker.listen), worker, rig, _kubelet: kubelet }
    }

    /// Until its first list of pods, an agent may refuse any drive operation.
    fn serve(&self) -> Agent {
        let agent = self.worker.launch().flag("--pod-hugepages", "0").spawn();
        self.ask("is_up", 1);
        agent
    }

    fn start(&self, slot: usize, drives: &[&str]) -> Reply {
        let body = json!({
            "l_cores": self.rig.config()["nodes"][slot]["l-cores"], "ssd_pcie": drives,
            "server_ip": self.worker.listen, "rpc_port": PORTS[slot], "spdk_image": "spdk",
            "rpc_username": USERNAME, "rpc_password": PASSWORD,
            "cluster_id": self.worker.name, "cluster_mode": "kubernetes",
        });
        self.api.post("spdk_process_start", body)
    }

    /// On a busy machine the agent may have to say 500 first.
    fn ask(&self, route: &str, slot: usize) -> Reply {
        let route = format!("spdk_process_{route}?rpc_port={}", PORTS[slot]);
        wait_for(&route, || Some(self.api.get(&route)).filter(|reply| reply.status == 200))
    }

    fn kill(&self, slot: usize) {
        self.ask("kill", slot).results();
    }

    /// While `operation` waits for the drive with `folder`, slot 1 starts and slot 0 does not.
    fn assert_holds_back_slot_0(
        &self,
        agent: &Agent,
        folder: &str,
        operation: impl Fn() -> Reply + Sync,
        drives: [&str; 2],
    ) {
        thread::scope(|scope| {
            let _lock = self.rig.lock(folder);
            scope.spawn(|| operation().results());
            eventually("the operation is under way", || waits_for_a_lock(agent));
            let start = scope.spawn(|| self.start(0, &drives[..1]).results());
            eventually("the start waits or ends", || {
                agent.process.log().contains("waits for an operation") || start.is_finished()
            });
            self.start(1, &drives[1..]).results();
            assert!(!start.is_finished(), "the start has not waited");
        });
    }

    /// Does `check` while a start of slot 0 waits for a cordon to end.
    fn during_a_start(&self, agent: &Agent, drive: &str, check: impl FnOnce()) {
        let cordon = |is_on: bool| {
            self.cluster.admin.patch(&self.worker.path(), json!({"spec": {"unschedulable": is_on}}))
        };
        cordon(true);
        thread::scope(|scope| {
            scope.spawn(|| self.start(0, &[drive]).results());
            eventually("the start waits", || agent.process.log().contains("uncordoned"));
            check();
            cordon(false);
        });
    }

    fn plug(&self, address: &str, name: &str, serial: &str) -> (FakeNvme, FakeDisk) {
        let controller = self.rig.host.nvme(address, name, serial);
        let disk = controller.namespace(&format!("{name}n1"), DRIVE_SIZE);
        disk.node();
        (controller, disk)
    }
}

/// As far as the signature of a GPT.
fn head(disk: &FakeDisk) -> [u8; 520] {
    let mut head = [0; 520];
    File::open(disk.node()).and_then(|it| it.read_exact_at(&mut head, 0)).expect("read a drive");
    head
}

pub fn a_wipe_and_a_start_of_its_slot_exclude_each_other(cluster: &Cluster) {
    const HELD: &str = "the instance on port 4420 has it";
    let site = Site::new(cluster, "wiping");
    site.plug("0000:03:00.0", "nvme3", "S3");
    site.plug("0000:04:00.0", "nvme4", "S4");
    site.rig.configure("--nodes-per-socket 2 --lblk");
    let device = |slot: usize| site.rig.config()["nodes"][slot]["lblk_devices"][0]["name"].take();
    assert_eq!([device(0), device(1)], ["nvme1n1", "nvme2n1"]);
    let [first, _] = site.rig.drives.each_ref().map(|(_, disk)| disk.content(0, XFS));
    let wipe = |slot| site.api.post("wipe_block_device", json!({"device_name": device(slot)}));
    let agent = site.serve();

    site.during_a_start(&agent, DUMMY, || wipe(0).assert_failed(200, HELD));
    wipe(0).assert_failed(200, HELD);
    // The control plane adds one slot after the other.
    wipe(1).results();
    site.kill(0);
    assert!(head(first).starts_with(XFS));

    let folder = format!("/sys/bus/pci/devices/{FIRST}");
    site.assert_holds_back_slot_0(&agent, &folder, || wipe(0), [DUMMY; 2]);
    assert!(!head(first).starts_with(XFS));

    // An instance that names the device's controller has it too, whatever its slot.
    (0..2).for_each(|slot| site.kill(slot));
    site.start(1, &[FIRST]).results();
    wipe(0).assert_failed(200, "the instance on port 4422 has it");
}

pub fn partitioning_and_a_restart_of_the_exporter_exclude_each_other(cluster: &Cluster) {
    let site = Site::new(cluster, "export");
    let (host, agent) = (&site.rig.host, site.serve());
    let nbd = host.disk("nbd0", "", DRIVE_SIZE);
    nbd.set("pid", "70").node();
    let partition = || site.api.post("make_gpt_partitions", json!({"num_partitions": 1}));
    site.start(0, &[FIRST]).results();
    host.write("/proc/70/cmdline", "bdts\0-r\0/mnt/ramdisk/spdk_4420/spdk.sock\0");
    // A start that is the same as the pending one makes no new pod, so this process may stay.
    site.during_a_start(&agent, FIRST, || {
        partition().assert_failed(200, "the instance on port 4420 has it");
    });
    assert_eq!(head(&nbd), [0; 520]);
    site.assert_holds_back_slot_0(&agent, "/sys/block/nbd0", partition, [FIRST, SECOND]);
    assert!(head(&nbd).ends_with(b"EFI PART"));
}

pub fn an_added_drive_is_cleared_unless_it_has_become_anothers(cluster: &Cluster) {
    let site = Site::new(cluster, "adding");
    let (agent, drive) = (site.serve(), json!({"device_pci": ADDED}));
    let clear = || site.api.post("delete_dev_gpt_partitions", drive.clone());
    let (controller, disk) = site.plug(ADDED, "nvme8", "NEW");
    clear().assert_failed(200, "in no slot");
    site.start(0, &[FIRST, ADDED]).results();
    clear().assert_failed(200, "the instance on port 4420 has it");
    site.kill(0);

    // Neither a start that cannot see the serial nor a new agent forgets it.
    controller.bind("vfio-pci");
    site.start(0, &[FIRST, ADDED]).results();
    site.kill(0);
    drop(agent);
    let _agent = site.serve();
    controller.unplug();
    let (stranger, _) = site.plug(ADDED, "nvme8", "OTHER");
    clear().assert_failed(200, "in no slot");

    stranger.unplug();
    site.plug(ADDED, "nvme8", "NEW");
    disk.content(0, XFS);
    clear().assert_failed(200, "someone else's data");
    site.api.post("format_device_with_4k", drive.clone()).assert_failed(500, "in no slot");
    assert!(head(&disk).starts_with(XFS));
    disk.content(0, &[0; 4]);
    clear().results();
    assert!(head(&disk).ends_with(b"EFI PART"));
}

pub fn a_start_takes_no_new_drive_with_someone_elses_data(cluster: &Cluster) {
    let site = Site::new(cluster, "taking");
    let _agent = site.serve();
    let assert_refused = |slot, drives: &[&str]| {
        site.start(slot, drives).assert_failed(200, "someone else's data");
    };
    let (controller, disk) = site.plug(ADDED, "nvme8", "NEW");
    disk.content(0, XFS);
    assert_refused(0, &[FIRST, ADDED]);
    site.rig.drives[1].0.unplug();
    site.plug(SECOND, "nvme2", "OTHER").1.content(0, XFS);
    assert_refused(1, &[SECOND]);

    // What its volumes have left on an instance's own drives keeps it from no restart.
    disk.content(0, &[0; 4]);
    site.start(0, &[FIRST, ADDED]).results();
    site.kill(0);
    for disk in [&disk, &site.rig.drives[0].1] {
        disk.content(0, XFS);
    }
    assert_refused(1, &[ADDED]);
    site.start(0, &[FIRST, ADDED]).results();

    controller.unplug();
    site.plug(ADDED, "nvme8", "SWAPPED");
    assert_refused(0, &[ADDED, FIRST]);
    site.kill(0);
    assert_refused(0, &[FIRST, ADDED]);
}
