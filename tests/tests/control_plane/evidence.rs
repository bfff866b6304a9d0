//! Whether the pods or containers, SPDK and the drives are as the control plane's records say.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use spdk_agent_tests::http::Endpoint;

use crate::site::{Mode, Shape, Site, serial};

impl Site<'_> {
    /// Each slot has one node, which is online, and no other SPDK runs. Returns their records.
    #[track_caller]
    pub fn assert_all_online(&mut self) -> Vec<Value> {
        let (nodes, slots) = (self.plane.nodes(), self.slots());
        assert_eq!((nodes.len(), slots.len()), (self.shape.slots(), self.shape.slots()));
        for (node, slot) in nodes.iter().zip(&slots) {
            assert_eq!(node["ssd_pcie"], slot["ssd_pcis"]);
            assert_eq!(node["l_cores"], slot["l-cores"]);
            assert_eq!(node["iobuf_small_pool_count"], slot["small_pool_count"]);
            self.assert_online(node);
        }
        assert_eq!(
            self.workloads(),
            BTreeSet::from_iter(nodes.iter().map(|node| self.workload_name(node)))
        );
        assert_eq!(self.runtime.running(), nodes.len());
        nodes
    }

    #[track_caller]
    pub fn assert_online(&mut self, node: &Value) {
        assert_eq!(self.plane.check(node), "online");
        let node = &self.plane.reread(node);
        if self.mode != Mode::Docker {
            let pod = self.pod(node).expect("the node's pod");
            assert_eq!(pod["status"]["phase"], "Running");
            let sidecar = (self.mode == Mode::Hosted).then_some("spdk-proxy-container");
            assert_eq!(pod["spec"]["containers"][1]["name"].as_str(), sidecar);
        }
        let spdk = self.spdk(node);
        let has_bdev = |name: &Value| spdk["bdevs"][text(name)].is_object();

        let devices = list(&node["nvme_devices"]);
        assert_eq!(devices.len(), if self.shape == Shape::OneSlot { 2 } else { 1 });
        for device in devices {
            assert_eq!(device["status"], "online");
            assert_eq!(device["serial_number"], serial(text(&device["pcie_address"])));
            assert_eq!(device["is_partition"], self.shape == Shape::OneSlot);
            assert!(has_bdev(&device["nvme_bdev"]), "{spdk}");
            let namespaces = list(&spdk["subsystems"][text(&device["nvmf_nqn"])]["namespaces"]);
            assert_eq!(namespaces[0]["bdev_name"], device["pt_bdev"]);
        }
        assert_eq!(node["jm_device"]["status"], "online");
        assert!(has_bdev(&node["jm_device"]["jm_bdev"]), "{spdk}");
        assert_eq!(spdk["exports"], json!({}));
        assert_eq!(spdk["unknown_methods"], json!([]), "fake_spdk_target.py lacks them");
        for address in list(&node["ssd_pcie"]) {
            assert_eq!(self.driver(text(address)), "vfio-pci");
        }
    }

    /// Its SPDK is gone, and the kernel has its data drives. Returns how many partitions each has.
    #[track_caller]
    pub fn assert_down(&mut self, node: &Value, status: &str) -> Vec<Option<usize>> {
        assert_eq!(self.plane.check(node), status);
        assert!(!self.workloads().contains(&self.workload_name(node)));
        assert!(UnixStream::connect(self.socket(node)).is_err());
        assert!(!Endpoint::at((self.worker.listen, port(node))).is_open());
        let drives = list(&node["nvme_devices"]).iter().map(|it| text(&it["pcie_address"]));
        let partitions = drives.map(|address| {
            assert_eq!(self.driver(address), "nvme");
            self.partitions(address)
        });
        partitions.collect()
    }

    /// What its SPDK has, and its `pid`. The agent has no part in this.
    #[track_caller]
    pub fn spdk(&self, node: &Value) -> Value {
        let mut stream = UnixStream::connect(self.socket(node)).expect("SPDK listens");
        write!(stream, r#"{{"id":1,"method":"test_get_state"}}"#).expect("ask SPDK");
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line).expect("SPDK answers");
        serde_json::from_str::<Value>(&line).expect("a reply")["result"].take()
    }

    /// Empty if the drive has none.
    pub fn driver(&self, address: &str) -> String {
        let link = fs::read_link(self.host.path(format!("/sys/bus/pci/devices/{address}/driver")));
        link.unwrap_or_default().file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// The used entries of its GPT, if it has one. The kernel must have the drive.
    fn partitions(&self, address: &str) -> Option<usize> {
        let mut table = [0; 512 + 128 * 128];
        let drive = File::open(self.host.path(format!("/dev/nvme{}n1", &address[6..7])));
        drive.and_then(|it| it.read_exact_at(&mut table, 512)).expect("read a drive");
        let used = table[512..].chunks(128).filter(|entry| entry[..16] != [0; 16]);
        table.starts_with(b"EFI PART").then(|| used.count())
    }
}

pub fn port(node: &Value) -> u16 {
    serde_json::from_value(node["rpc_port"].clone()).expect("a port")
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}
