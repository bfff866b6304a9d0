//! Two clusters, each with a control plane of its own, on one worker.

use std::fs::File;
use std::mem::swap;
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::snode::NODE_API_PORT;

use crate::evidence::{list, port, text};
use crate::life::remove;
use crate::plane::{ADD, Plane};
use crate::site::{ADDED, Mode, Shape, Site, TENANTS};

const SECOND_BASE_PORT: u16 = 6420;

pub fn each_tenant_adds_restarts_and_removes_its_node(cluster: &Cluster) {
    let mut site = Site::new(cluster, "blue00", Mode::Chart, Shape::TwoTenants);
    let _agent = site.launch().flag("--tenants", TENANTS).spawn();
    let mut other = second_plane(&site, "green0", NODE_API_PORT + 1);

    let blue = add(&mut site);
    // The one that looks on is down, which is when its slot seems free.
    shut_down(&mut site, &blue);
    let footprint = Footprint::of(&site, &blue);
    swap(&mut site.plane, &mut other);
    // A folder cannot be given other sectors, so the format only wipes.
    set_sector_size(&site, 1, 4096);
    assert!(site.plane.call(json!(["queue_add", {"format_4k": true}])).is_string());
    let green = complete_add(&mut site);
    assert_eq!([&blue, &green].map(|it| it["ssd_pcie"].clone()), drives_of_slots(&site)[..]);
    assert_eq!(port(&green), SECOND_BASE_PORT);
    let [blues, greens] = [0, 1].map(|slot| list(&site.slots()[slot]["isolated"]).to_vec());
    assert_eq!((blues.len(), greens.len()), (4, 4), "each cluster's CPU count is stored");
    assert!(blues.iter().all(|cpu| !greens.contains(cpu)), "{blues:?} {greens:?}");
    shut_down(&mut site, &green);
    set_sector_size(&site, 1, 512);
    restart(&mut site, &green);
    assert_eq!(Footprint::of(&site, &blue), footprint);

    shut_down(&mut site, &green);
    let footprint = Footprint::of(&site, &green);
    swap(&mut site.plane, &mut other);
    restart(&mut site, &blue);
    remove(&mut site, &blue);
    assert_eq!(Footprint::of(&site, &green), footprint);
    assert_eq!(owners(&site), ["green0"]);

    let footprint = Footprint::of(&site, &blue);
    swap(&mut site.plane, &mut other);
    restart(&mut site, &green);
    remove(&mut site, &green);
    assert_eq!(Footprint::of(&site, &blue), footprint);
    assert_eq!(owners(&site), [""; 0]);
}

pub fn a_second_cluster_waits_until_the_first_has_left(cluster: &Cluster) {
    let mut site = Site::new(cluster, "first0", Mode::Hosted, Shape::OneSlot);
    let agent = site.launch().spawn();
    let mut other = second_plane(&site, "second", NODE_API_PORT);
    let first = add(&mut site);
    shut_down(&mut site, &first);
    drop(agent);
    site.configure();
    let agent = site.launch().spawn();

    let (slots, footprint) = (site.slots(), Footprint::of(&site, &first));
    let mut formatter = second_plane(&site, "third0", NODE_API_PORT);
    for (plane, formats, route) in
        [(&mut formatter, true, "format_device_with_4k"), (&mut other, false, "spdk_process_start")]
    {
        let options = json!({"num_partitions_per_dev": 1, "jm_percent": 3, "format_4k": formats});
        assert!(plane.call(json!(["queue_add", options])).is_string());
        assert_eq!(plane.call(json!(["attempt", ADD]))["status"], "suspended");
        let is_refusal = |line: &str| line.contains(route) && line.contains("to cluster first0");
        assert!(agent.process.log().lines().any(is_refusal), "{route}");
        assert_eq!((plane.nodes(), site.workloads().len(), &site.slots()), (Vec::new(), 0, &slots));
    }
    assert_eq!(Footprint::of(&site, &first), footprint);

    restart(&mut site, &first);
    assert_eq!(site.slots()[0]["isolated"], slots[0]["isolated"], "the second's edit is dropped");
    forget_kills(&site);
    remove(&mut site, &first);
    assert_eq!(owners(&site), [""; 0]);
    other.complete(ADD, ADDED);
    assert_eq!(owners(&site), ["second"]);
}

fn second_plane(site: &Site, name: &str, node_api_port: u16) -> Plane {
    let mut plane = Plane::start(site.cluster, &site.worker, name, node_api_port);
    let settings =
        json!({"spdk_vcpu_count": 4, "max_subsys": 15, "nvmf_base_port": SECOND_BASE_PORT});
    plane.call(json!(["create_cluster", format!("{name}00-4d0b"), settings]));
    plane
}

fn add(site: &mut Site) -> Value {
    site.queue_add();
    complete_add(site)
}

fn complete_add(site: &mut Site) -> Value {
    site.plane.complete(ADD, ADDED);
    let [node] = &site.plane.nodes()[..] else { panic!("the cluster must have one node") };
    site.assert_online(node);
    node.clone()
}

fn shut_down(site: &mut Site, node: &Value) {
    assert_eq!(site.plane.operate("shutdown_storage_node", node), true);
    site.assert_down(node, "offline");
}

/// With a new limit, which the control plane stores before the start.
fn restart(site: &mut Site, node: &Value) {
    assert_eq!(site.plane.call(json!(["operate", "restart_storage_node", node["uuid"], 30])), true);
    site.assert_online(node);
    assert_eq!(Footprint::of(site, node).slot["max_lvol"], 30);
}

/// Of the drives of `slot` that the kernel has.
fn set_sector_size(site: &Site, slot: usize, size: u32) {
    for address in list(&drives_of_slots(site)[slot]).iter().map(text) {
        let path = format!("/sys/block/nvme{}n1/queue/logical_block_size", &address[6..7]);
        if site.driver(address) == "nvme" {
            site.host.write(&path, size);
        }
    }
}

/// As if the other clusters had given up long ago.
fn forget_kills(site: &Site) {
    let path = site.path("state/slot_owners");
    let stored = std::fs::read(&path).expect("the owners are stored");
    let mut stored: Value = serde_json::from_slice(&stored).expect("it is JSON");
    stored["holdings"][0]["kills"] = json!({});
    std::fs::write(path, stored.to_string()).expect("write the owners");
}

fn drives_of_slots(site: &Site) -> Vec<Value> {
    site.slots().iter().map(|slot| slot["ssd_pcis"].clone()).collect()
}

fn owners(site: &Site) -> Vec<String> {
    let stored = std::fs::read(site.path("state/slot_owners")).expect("the owners are stored");
    let stored: Value = serde_json::from_slice(&stored).expect("it is JSON");
    list(&stored["holdings"]).iter().map(|it| text(&it["cluster"]).to_owned()).collect()
}

/// All that a node has of the worker.
#[derive(Debug, PartialEq)]
struct Footprint {
    slot: Value,
    pod: Option<Value>,
    drivers: Vec<String>,
    /// The start of each drive, and when it was last written.
    contents: Vec<(Vec<u8>, std::time::SystemTime)>,
}

impl Footprint {
    fn of(site: &Site, node: &Value) -> Self {
        let drives = || list(&node["ssd_pcie"]).iter().map(text);
        let content = |address: &str| {
            let name = format!("nvme{}n1", &address[6..7]);
            let drive = File::open(site.host.path(format!("/dev/{name}")))
                .or_else(|_| File::open(site.path(&format!("hidden/{address}/dev+{name}"))))
                .expect("open a drive");
            let mut start = vec![0; 1024];
            drive.read_exact_at(&mut start, 0).expect("read a drive");
            (start, drive.metadata().and_then(|it| it.modified()).expect("its time"))
        };
        let slot = site.slots().into_iter().find(|slot| slot["ssd_pcis"] == node["ssd_pcie"]);
        Self {
            slot: slot.expect("the node's slot"),
            pod: site.pod(node).map(|mut pod| pod["metadata"]["uid"].take()),
            drivers: drives().map(|address| site.driver(address)).collect(),
            contents: drives().map(content).collect(),
        }
    }
}
