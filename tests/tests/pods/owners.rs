//! A slot stays its cluster's while SPDK is down, and tenants keep to their own.

use std::fs;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{Cluster, poll};
use spdk_agent_tests::http::Endpoint;
use spdk_agent_tests::kubelet::{Pace, StandIn};
use spdk_agent_tests::snode::{Reply, Snode};
use spdk_agent_tests::{Agent, Finished, agent_binary, release_binary, run};

use crate::rig::{PORT, Rig, drive};

const PLAN: &str = "configure --max-lvol 10 --sockets-to-use 0,1 --nodes-per-socket 2";
const OTHER_PORT: u16 = 6420;
const OWNED: &str = "belongs to cluster c";
const DUMMY: &str = "0000:00:00.0";

impl<'a> Rig<'a> {
    /// With four slots, which `flags` may shape.
    fn planned(cluster: &'a Cluster, name: &str, flags: &str) -> (Self, StandIn) {
        let rig = Self::new(cluster, name);
        rig.add_four_drives();
        rig.cli(&format!("{PLAN}{flags}")).success();
        let kubelet = StandIn::start(cluster, &rig.worker);
        (rig, kubelet)
    }

    fn serve(&self) -> Agent {
        self.launch().flag("--pod-hugepages", "0").spawn()
    }

    fn cli(&self, arguments: &str) -> Finished {
        run(&mut self.command(&agent_binary(), arguments))
    }

    #[track_caller]
    fn assert_cli_fails(&self, arguments: &str, cause: &str) {
        let Finished { code, stderr, .. } = self.cli(arguments);
        assert!(code == Some(1) && stderr.contains(cause), "{arguments}: {code:?} {stderr}");
    }

    fn slots(&self) -> Value {
        let text = fs::read(self.path("state/sn_config_file")).unwrap();
        serde_json::from_slice::<Value>(&text).unwrap()["nodes"].take()
    }

    fn owners(&self) -> Value {
        self.cli("slots --json").json()["slot_owners"].take()
    }

    /// The first slot's instance has run, and is down.
    fn start_and_kill(&self, changes: Value) {
        self.start_with(PORT, changes).results();
        self.await_stored(PORT, "has_answered", true);
        self.kill(PORT);
    }

    fn stranger(&self) -> String {
        self.cluster_id.replacen('c', "x", 1)
    }

    /// A second cluster's start with the first slot's drive.
    fn intrude(&self, mut changes: Value) -> Reply {
        (changes["cluster_id"], changes["rpc_port"]) = (self.stranger().into(), OTHER_PORT.into());
        self.start_with(PORT, changes)
    }

    /// Makes the kills of other clusters long ago.
    fn age_strangers_kills(&self) {
        let path = self.path("state/slot_owners");
        let mut file: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        file["holdings"][0]["kills"]["by_stranger"]["secs_since_epoch"] = 1.into();
        fs::write(path, file.to_string()).unwrap();
    }

    fn on_drive(&self, route: &str) -> Reply {
        self.snode.post(route, json!({"device_pci": drive(PORT)}))
    }
}

pub fn a_slot_is_its_clusters_until_that_leaves_or_is_released(cluster: &Cluster) {
    let (rig, _kubelet) = Rig::planned(cluster, "owned", "");
    let node = rig.host.folder("/dev").path("/dev/nvme0n1");
    fs::File::create(&node).and_then(|it| it.set_len(1 << 30)).unwrap();
    let agent = rig.serve();
    assert_eq!(rig.owners(), json!([]));
    rig.start(PORT);
    rig.await_stored(PORT, "has_answered", true);
    let owner = json!({"slot": 0, "cluster": &rig.cluster_id[..6], "rpc_port": PORT, "drives": [drive(PORT)]});
    assert_eq!(rig.owners(), json!([owner]));
    assert!(rig.cli("slots").success().contains(&rig.cluster_id[..6]));
    let shown = json!([{"slot": 0, "cluster": &rig.cluster_id[..6], "port": PORT}]);
    poll("the StorageAgent shows the owner", || {
        let object = cluster.admin.get(&rig.worker.storage_agent_path())?;
        (object["status"]["agent"]["slotOwners"] == shown).then_some(())
    });
    rig.assert_cli_fails("slots release 0", "its SPDK runs");
    rig.assert_cli_fails("slots release 4", "neither a slot");
    rig.kill(PORT);
    drop(agent);
    fs::remove_dir_all(rig.path("run")).unwrap();

    let _agent = rig.serve();
    let written = || node.metadata().and_then(|it| it.modified()).unwrap();
    let before = written();
    let kill = format!("spdk_process_kill?rpc_port={OTHER_PORT}&cluster_id={}", rig.stranger());
    assert!(!rig.is_up(PORT));
    rig.intrude(json!({})).assert_failed(200, OWNED);
    let on_its_port = json!({"cluster_id": rig.stranger(), "ssd_pcie": [drive(PORT + 2)]});
    rig.start_with(PORT, on_its_port).assert_failed(200, "choose another base port");
    rig.on_drive("format_device_with_4k").assert_failed(500, OWNED);
    // With the right sectors an add may go on, since it may be the owner's second try.
    rig.host.write("/sys/block/nvme0n1/queue/logical_block_size", 4096);
    rig.on_drive("format_device_with_4k").assert_failed(200, OWNED);
    fs::remove_file(rig.host.path("/sys/block/nvme0n1/queue/logical_block_size")).unwrap();
    rig.on_drive("format_device_with_4k").assert_failed(500, OWNED);
    rig.host.write("/sys/block/nvme0n1/queue/logical_block_size", 4096);
    let host = rig.host.snapshot();
    rig.on_drive("bind_device_to_spdk").results();
    assert_eq!(rig.host.snapshot(), host);
    rig.snode.get(&kill).results();
    rig.on_drive("delete_dev_gpt_partitions").assert_failed(200, OWNED);
    assert_eq!(written(), before);

    // Its own second try at an add comes on a new port.
    rig.start_with(PORT + 2, json!({"ssd_pcie": [drive(PORT)]})).results();
    rig.kill(PORT + 2);
    rig.on_drive("delete_dev_gpt_partitions").assert_failed(200, OWNED);
    rig.age_strangers_kills();
    rig.on_drive("delete_dev_gpt_partitions").results();
    assert_eq!(rig.owners(), json!([]));
    rig.intrude(json!({})).results();
    rig.await_stored(OTHER_PORT, "has_answered", true);
    rig.snode.get(&kill).results();
    rig.start_with(PORT, json!({})).assert_failed(200, "belongs to cluster x");
    assert!(rig.cli(&format!("slots release {}", drive(PORT))).success().contains("Released"));
    assert!(rig.cli("slots release 0").success().contains("has no owner"));

    // A removal ends the ownership although it cannot clear the drive.
    rig.start_and_kill(json!({}));
    fs::remove_file(&node).unwrap();
    assert_eq!(rig.on_drive("delete_dev_gpt_partitions").envelope["status"], false);
    assert_eq!(rig.owners(), json!([]));
}

pub fn a_first_spdk_that_never_answers_leaves_the_slot_free(cluster: &Cluster) {
    let (rig, kubelet) = Rig::planned(cluster, "stillborn", "");
    let _agent = rig.serve();
    let owners_after_a_failed_start = || {
        kubelet.set_pace(Pace::Pull);
        rig.start(PORT);
        assert_eq!(rig.owners()[0]["slot"], 0);
        rig.kill(PORT);
        kubelet.set_pace(Pace::Run);
        rig.owners()
    };
    assert_eq!(owners_after_a_failed_start(), json!([]));
    rig.start_and_kill(json!({}));
    assert_eq!(owners_after_a_failed_start()[0]["slot"], 0);
}

pub fn an_edit_counts_once_the_owners_start_bears_it_out(cluster: &Cluster) {
    let (rig, _kubelet) = Rig::planned(cluster, "edited", "");
    let _agent = rig.serve();
    rig.start_and_kill(json!({}));
    let (before, own) = (rig.slots(), [drive(PORT)]);
    let persist = |edit| rig.snode.post("persist_node_config", edit);
    // No control plane sends this one.
    persist(json!({"ssd_list": own, "max_lvol": 5})).results();
    assert_eq!(rig.slots()[0]["max_lvol"], 5);
    persist(json!({"ssd_list": own, "max_lvol": 10})).results();
    persist(json!({"ssd_list": own, "max_lvol": 30, "huge_page_memory": 2_u64 << 30})).results();
    persist(json!({"ssd_list": own, "max_lvol": 7, "huge_page_memory": 3_u64 << 30})).results();
    persist(json!({"ssd_list": own, "isolated": [2], "l_cores": "0@2"})).results();
    assert_eq!(rig.slots(), before);

    rig.start_and_kill(json!({"spdk_mem": 2_u64 << 30}));
    let mut expected = before;
    (expected[0]["max_lvol"], expected[0]["huge_page_memory"]) = (30.into(), (2_u64 << 30).into());
    assert_eq!(rig.slots(), expected);
    rig.start_and_kill(json!({"spdk_mem": 3_u64 << 30}));
    assert_eq!(rig.slots(), expected);

    // Slots are resized one by one, so one may get the CPUs of its owner's next.
    rig.start(PORT + 2);
    rig.intrude(json!({"ssd_pcie": [drive(PORT + 4)]})).results();
    let resize = |port, like: usize| {
        let (cpus, l_cores) = (&expected[like]["isolated"], &expected[like]["l-cores"]);
        persist(json!({"ssd_list": [drive(port)], "isolated": cpus, "l_cores": l_cores}))
    };
    resize(PORT, 1).results();
    resize(PORT + 4, 0).assert_failed(200, OWNED);
}

pub fn no_plan_and_no_command_takes_an_owned_slot(cluster: &Cluster) {
    let (rig, _kubelet) = Rig::planned(cluster, "replanned", " --owner one");
    let _agent = rig.serve();
    rig.start_and_kill(json!({}));
    let (slots, host) = (rig.slots(), rig.host.snapshot());
    let kept = rig.cli("configure --max-lvol 10 --owner one --sockets-to-use 1");
    assert!(kept.stderr.contains("drop its slot"), "{}", kept.stderr);
    kept.success();
    rig.assert_cli_fails("configure --max-lvol 10 --sockets-to-use 1 --replan", "drop its slot");
    rig.assert_cli_fails(&format!("{PLAN} --owner two --force --yes"), "may have a storage node");
    rig.assert_cli_fails(
        "configure --max-lvol 10 --owner one --sockets-to-use 7",
        "stays as it was",
    );
    assert_eq!(rig.cli("configure --max-lvol 0 --owner two").code, Some(2));
    rig.assert_cli_fails(&format!("devices format {} --yes", drive(PORT)), OWNED);
    rig.assert_cli_fails("devices wipe nvme0n1 --yes", OWNED);
    assert_eq!((rig.slots(), rig.host.snapshot()), (slots, host));

    rig.cli("configure --max-lvol 10 --sockets-to-use 0,1 --replan").success();
    assert_eq!(rig.slots()[0]["ssd_pcis"], json!([drive(PORT), drive(PORT + 2)]));
    rig.intrude(json!({"ssd_pcie": [drive(PORT + 2)]})).assert_failed(200, OWNED);
}

pub fn a_deployment_replans_its_owned_slot_as_its_settings_change(cluster: &Cluster) {
    let rig = Rig::new(cluster, "resettled");
    rig.add_four_drives();
    let spare = rig.host.nvme("0000:45:00.0", "nvme4", "S4").numa_node(0);
    spare.namespace("nvme4n1", 1 << 30);
    let configure = |flags: &str| {
        rig.cli(&format!("configure --max-lvol 10{flags}")).success();
        rig.slots()[0].take()
    };
    let before = configure("");
    let (_kubelet, _agent) = (StandIn::start(cluster, &rig.worker), rig.serve());
    rig.start_and_kill(json!({}));

    let resized = configure(" --owner one --cores-percentage 50");
    assert_ne!(resized["isolated"], before["isolated"]);
    assert_eq!(configure(&format!(" --pci-blocked {}", drive(PORT + 2))), resized);
    spare.unplug();
    let drives = configure("")["ssd_pcis"].take();
    assert!(!drives.to_string().contains("45:00"), "{drives}");
    rig.intrude(json!({})).assert_failed(200, OWNED);
}

pub fn a_node_keeps_its_cpus_and_its_tenant_when_tenants_come(cluster: &Cluster) {
    let (rig, _kubelet) = Rig::planned(cluster, "joined", "");
    let _agent = rig.serve();
    let (slots, plan) = (rig.slots(), format!("{PLAN} --replan --tenants"));
    rig.start_and_kill(json!({"l_cores": slots[1]["l-cores"]}));
    rig.assert_cli_fails(&format!("{plan} blue,green"), "with which it restarts, to tenant green");
    rig.start_and_kill(json!({"l_cores": slots[0]["l-cores"]}));
    rig.cli(&format!("{plan} blue,green")).success();
    rig.assert_cli_fails(&format!("{plan} green,blue"), "give its slot to tenant green");
}

pub fn an_lblk_slot_is_owned_whatever_cpus_a_start_names(cluster: &Cluster) {
    let rig = Rig::new(cluster, "ownedlblk");
    rig.add_four_drives();
    rig.cli("configure --max-lvol 10 --lblk --sockets-to-use 0,1").success();
    let (_kubelet, _agent) = (StandIn::start(cluster, &rig.worker), rig.serve());
    let with = |l_cores: &Value| json!({"ssd_pcie": [DUMMY], "l_cores": l_cores});
    let slots = rig.slots();
    rig.start_and_kill(with(&slots[0]["l-cores"]));
    // The system keeps CPU 0, so it is in no slot.
    for l_cores in [&slots[0]["l-cores"], &json!("0@0")] {
        rig.intrude(with(l_cores)).assert_failed(200, OWNED);
    }
    rig.snode
        .post("wipe_block_device", json!({"device_name": "nvme0n1"}))
        .assert_failed(200, OWNED);
    rig.intrude(with(&slots[1]["l-cores"])).results();
    assert_eq!(rig.owners()[1]["drives"], json!(["S2", "S3"]));
}

pub fn what_the_release_has_started_is_owned_and_a_corrupt_file_frees_nothing(cluster: &Cluster) {
    let rig = Rig::new(cluster, "bequeathed");
    rig.add_four_drives();
    rig.configure(&release_binary());
    let _kubelet = StandIn::start(cluster, &rig.worker);
    let release = rig.launch().program(release_binary()).flag("--pod-hugepages", "0").spawn();
    rig.start_and_kill(json!({}));
    drop(release);

    let (agent, file) = (rig.serve(), rig.path("state/slot_owners"));
    poll("the owner is logged", || agent.process.log().contains("slots release").then_some(()));
    let (record, unknown) =
        (rig.path(&format!("state/instances/{PORT}.json")), "cannot tell who owns");
    let sound = fs::read(&record).unwrap();
    fs::write(&record, "{").unwrap();
    rig.intrude(json!({})).assert_failed(200, unknown);
    rig.on_drive("format_device_with_4k").assert_failed(500, unknown);
    rig.on_drive("delete_dev_gpt_partitions").assert_failed(200, unknown);
    fs::write(&record, sound).unwrap();
    rig.intrude(json!({})).assert_failed(200, OWNED);
    assert!(!file.exists());
    rig.start_and_kill(json!({}));
    assert!(fs::read_to_string(&file).unwrap().contains(&rig.cluster_id[..6]));

    fs::write(&file, "{").unwrap();
    rig.intrude(json!({"ssd_pcie": [drive(PORT + 2)]})).assert_failed(200, unknown);
    rig.on_drive("format_device_with_4k").assert_failed(500, unknown);
    rig.assert_cli_fails("slots", unknown);
    rig.assert_cli_fails("slots release 0", unknown);
    rig.start_and_kill(json!({}));
    assert_eq!(fs::read_to_string(&file).unwrap(), "{");

    fs::remove_file(&file).unwrap();
    rig.intrude(json!({})).assert_failed(200, OWNED);
    rig.cli("slots release 0").success();
    rig.intrude(json!({})).results();
}

pub fn a_tenant_reaches_only_its_own(cluster: &Cluster) {
    let (rig, _kubelet) = Rig::planned(cluster, "tenants", " --tenants blue,green");
    let launch = rig.launch().flag("--tenants", "blue=5000,green=5001");
    let _agent = launch.flag("--pod-hugepages", "0").spawn();
    let (green, slots) = (Snode(Endpoint::at((rig.worker.listen, 5001))), rig.slots());
    let start = |slot: usize, drive: String| {
        let changes = json!({"l_cores": slots[slot]["l-cores"], "ssd_pcie": [drive]});
        green.post("spdk_process_start", rig.body(PORT + 2, changes))
    };
    start(1, drive(PORT)).assert_failed(200, "another tenant's");
    start(0, drive(PORT + 2)).assert_failed(200, "is another tenant's");
    start(1, drive(PORT + 2)).results();
    rig.await_stored(PORT + 2, "has_answered", true);

    for route in ["process_kill", "process_is_up", "thread_state"] {
        let route = format!("spdk_{route}?rpc_port={}", PORT + 2);
        rig.snode.get(&route).assert_failed(500, "not this tenant's");
    }
    rig.ask("kill", PORT + 2).assert_failed(500, "not this tenant's");
    rig.assert_answers(PORT + 2);
    green.get(&format!("spdk_process_kill?rpc_port={}", PORT + 2)).results();

    let swapped = rig.cli(&format!("{PLAN} --tenants green,blue"));
    assert!(swapped.stderr.contains("give its slot to tenant blue"), "{}", swapped.stderr);
    assert_eq!(rig.slots(), slots);
}
