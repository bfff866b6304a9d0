//! A storage node from its add to its removal.

use serde_json::{Value, json};
use spdk_agent_tests::cluster::Cluster;
use spdk_agent_tests::snode::Snode;
use spdk_agent_tests::{Agent, eventually};

use crate::evidence::{list, port};
use crate::plane::{ADD, REMOVAL, RESTART};
use crate::site::{ADDED, Mode, Shape, Site};

const REQUESTS: &str = "spdk_agent_node_api_requests_total";

pub fn one_slot_under_our_chart(cluster: &Cluster) {
    live(Site::new(cluster, "chart1", Mode::Chart, Shape::OneSlot));
}

pub fn two_slots_under_our_chart(cluster: &Cluster) {
    live(Site::new(cluster, "chart2", Mode::Chart, Shape::TwoSlots));
}

pub fn one_slot_in_the_daemon_set(cluster: &Cluster) {
    live(Site::new(cluster, "hoste1", Mode::Hosted, Shape::OneSlot));
}

pub fn two_slots_in_the_daemon_set(cluster: &Cluster) {
    live(Site::new(cluster, "hoste2", Mode::Hosted, Shape::TwoSlots));
}

pub fn two_slots_under_docker(cluster: &Cluster) {
    live(Site::new(cluster, "plain2", Mode::Docker, Shape::TwoSlots));
}

/// All happens to the first node. A second one keeps its SPDK throughout.
fn live(mut site: Site) {
    let agent = site.launch().spawn();
    let nodes = add_twice(&mut site);
    let (node, neighbours) = nodes.split_first().expect("a node");
    let untouched = pids(&site, neighbours);

    assert_nothing_failed(&agent, 0.0);
    let agent = miss_the_agent(&mut site, node, agent);
    shut_down_and_restart(&mut site, node);
    restart_after_a_crash(&mut site, node);
    remove(&mut site, node);
    assert_eq!(
        (site.workloads().len(), site.runtime.running()),
        (neighbours.len(), neighbours.len())
    );
    add_again(&mut site, node);
    assert_eq!(pids(&site, neighbours), untouched);
    let of_is_up = [("route", "spdk_process_is_up"), ("outcome", "refused")];
    assert_nothing_failed(&agent, agent.metrics().sum(REQUESTS, &of_is_up));
}

fn add_twice(site: &mut Site) -> Vec<Value> {
    site.queue_add();
    site.plane.complete(ADD, ADDED);
    let (nodes, slots) = (site.assert_all_online(), site.slots());
    for (node, slot) in nodes.iter().zip(&slots) {
        assert_eq!(node["spdk_mem"], slot["huge_page_memory"]);
        if site.shape == Shape::TwoSlots {
            assert_eq!(list(&slot["isolated"]).len(), 6, "the cluster's CPU count is stored");
            assert_eq!(list(&node["remote_devices"]).len(), 1, "it has its neighbour's device");
        }
    }

    let spdks = |site: &Site| Vec::from_iter(nodes.iter().map(|node| site.spdk(node)));
    let before = spdks(site);
    site.queue_add();
    site.plane.complete(ADD, ADDED);
    assert_eq!(site.assert_all_online(), nodes);
    assert_eq!((spdks(site), site.slots()), (before, slots));
    nodes
}

/// The monitor finds the node again without a restart.
fn miss_the_agent(site: &mut Site, node: &Value, agent: Agent) -> Agent {
    let pid = site.spdk(node)["pid"].take();
    drop(agent);
    assert_eq!(site.plane.check(node), "unreachable");
    site.configure();
    let agent = site.launch().spawn();
    site.assert_all_online();
    assert_eq!(site.spdk(node)["pid"], pid);
    agent
}

fn shut_down_and_restart(site: &mut Site, node: &Value) {
    assert_eq!(site.plane.operate("shutdown_storage_node", node), true);
    let kept = if site.shape == Shape::OneSlot { &[Some(2); 2][..] } else { &[None] };
    assert_eq!(site.assert_down(node, "offline"), kept);
    // With no SPDK running, this could forget the sizes that the control plane has stored.
    let slots = site.slots();
    site.configure();
    assert_eq!(site.slots(), slots);

    let restart = json!(["operate", "restart_storage_node", node["uuid"], 30]);
    assert_eq!(site.plane.call(restart), true);
    assert_back(site, node);
    assert_eq!(site.slots()[0]["max_lvol"], 30);
}

fn restart_after_a_crash(site: &mut Site, node: &Value) {
    let pid = site.spdk(node)["pid"].take();
    site.crash(node);
    let is_up = format!("spdk_process_is_up?rpc_port={}", port(node));
    eventually("the agent has noticed", || {
        Snode::at(site.worker.listen).get(&is_up).envelope["status"] == false
    });
    assert_eq!(site.plane.check(node), "offline");
    // The restart closes its own task, when it sets the status.
    site.plane.complete(RESTART, "canceled: node back online");
    assert_back(site, node);
    assert_ne!(site.spdk(node)["pid"], pid);
}

/// The node has the very devices that it had.
fn assert_back(site: &mut Site, node: &Value) {
    let ids = |node: &Value| {
        Vec::from_iter(list(&node["nvme_devices"]).iter().map(|it| it["uuid"].clone()))
    };
    assert_eq!(ids(&site.assert_all_online()[0]), ids(node));
}

pub fn remove(site: &mut Site, node: &Value) {
    assert!(site.plane.operate("remove_storage_node", node).is_string());
    site.plane.complete(REMOVAL, "Node removed");
    let partitions = site.assert_down(node, "removed");
    assert_eq!(partitions, vec![Some(0); list(&node["nvme_devices"]).len()]);
}

fn add_again(site: &mut Site, removed: &Value) {
    site.plane.operate("delete_storage_node", removed);
    site.queue_add();
    site.plane.complete(ADD, ADDED);
    assert_ne!(site.assert_all_online()[0]["uuid"], removed["uuid"]);
}

/// The control plane overlooks most failures, so the agent is asked. An `is_up` may have said no.
fn assert_nothing_failed(agent: &Agent, said_no: f64) {
    let metrics = agent.metrics();
    let fine = metrics.sum(REQUESTS, &[("outcome", "ok")]) + said_no;
    assert_eq!(metrics.sum(REQUESTS, &[]), fine, "{}", metrics.text);
}

fn pids(site: &Site, nodes: &[Value]) -> Vec<Value> {
    nodes.iter().map(|node| site.spdk(node)["pid"].take()).collect()
}
