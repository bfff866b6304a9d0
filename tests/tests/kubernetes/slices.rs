//! The worker's DNS records.

use std::net::Ipv6Addr;

use serde_json::json;
use spdk_agent_tests::cluster::{Cluster, NODE_API_SERVICE, PROXY_SERVICE, paths};
use spdk_agent_tests::eventually;
use spdk_agent_tests::http::Request;

use crate::fixtures::*;

pub fn a_deleted_or_edited_slice_is_repaired(cluster: &Cluster) {
    let worker = cluster.worker("repair");
    let _agent = worker.launch().instance(spdk_of(cluster, &worker).socket()).spawn();
    let (first, path) = (await_record(cluster, &worker), slice_path(PROXY_SERVICE, "repair"));
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "repair", "uid": worker.node()["metadata"]["uid"]});
    assert_eq!(first["metadata"]["ownerReferences"], json!([owner]));
    let endpoint = json!({"addresses": [worker.address], "hostname": "repair", "nodeName": "repair", "conditions": {"ready": true}});
    assert_eq!(first["endpoints"], json!([endpoint]));
    let node_api = await_object(cluster, &slice_path(NODE_API_SERVICE, "repair"), |_| true);
    assert_eq!(node_api["ports"], json!([{"name": "api", "port": 5000, "protocol": "TCP"}]));

    let await_repair = || {
        await_object(cluster, &path, |slice| {
            let parts = ["/endpoints", "/ports", "/metadata/labels", "/metadata/ownerReferences"];
            parts.iter().all(|part| slice.pointer(part) == first.pointer(part))
        })
    };
    // With no read before the deletion and no list after it, only the watch can have told of it.
    let verbs = || {
        let requests = worker.requests().into_iter().filter(|it| it.resource == "endpointslices");
        Vec::from_iter(requests.map(|request| request.verb))
    };
    eventually("the agent leaves its slices alone", || {
        let before = verbs();
        await_renewal(cluster, &worker);
        await_renewal(cluster, &worker);
        verbs() == before
    });
    let before = verbs().len();
    cluster.admin.delete(&path);
    assert_ne!(await_repair()["metadata"]["uid"], first["metadata"]["uid"]);
    let repair = verbs().split_off(before);
    assert!(repair.iter().filter(|verb| *verb != "get").eq(["create"]), "{repair:?}");

    let bare = json!({"ownerReferences": null, "labels": null});
    for edit in [
        json!({"endpoints": [{"addresses": ["198.51.100.250"], "conditions": {"ready": false}}]}),
        json!({"endpoints": [], "ports": [{"name": "other", "port": 1}]}),
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"ownerReferences": null}}),
        json!({"metadata": {"ownerReferences": null}, "endpoints": []}),
        json!({"metadata": bare}),
        json!({"metadata": bare, "endpoints": [{"addresses": ["198.51.100.250"]}]}),
    ] {
        cluster.admin.patch(&path, edit);
        await_repair();
    }

    let theirs = json!([{"addresses": ["198.51.100.250"], "nodeName": "another"}]);
    let edited = cluster.admin.patch(&path, json!({"metadata": bare, "endpoints": theirs}));
    let condition = worker.await_condition(DNS_UNPUBLISHED, "True");
    assert!(condition["message"].as_str().unwrap().contains("delete it"), "{condition}");
    assert_eq!(cluster.admin.get(&path).unwrap(), edited);
    cluster.admin.delete(&path);
    await_repair();
    await_record(cluster, &worker);
}

pub fn the_record_follows_the_node(cluster: &Cluster) {
    let worker = cluster.worker("moves.example.com");
    let agent = worker.launch().spawn();
    cluster.await_addresses("moves", PROXY_SERVICE, &[&worker.address]);

    set_addresses(&worker, &["198.51.100.201", "198.51.100.202"]);
    cluster.await_addresses("moves", PROXY_SERVICE, &["198.51.100.201"]);
    cluster.await_addresses("moves", NODE_API_SERVICE, &["198.51.100.201"]);

    cluster.admin.delete(&worker.path());
    cluster.await_addresses("moves", PROXY_SERVICE, &[]);
    cluster.await_addresses("moves", NODE_API_SERVICE, &[]);
    eventually("the Lease goes", || cluster.admin.get(&worker.lease_path()).is_none());
    eventually("a metric tells", || {
        agent.metrics().values("spdk_agent_dns_unpublished", &[("reason", "NoNode")]) == [1.0]
    });

    let node = cluster.create_node(&worker.name, "198.51.100.203");
    cluster.await_addresses("moves", PROXY_SERVICE, &["198.51.100.203"]);
    for path in [slice_path(PROXY_SERVICE, "moves"), worker.lease_path()] {
        await_object(cluster, &path, |object| {
            object["metadata"]["ownerReferences"][0]["uid"] == node["metadata"]["uid"]
        });
    }
    worker.await_condition(DNS_UNPUBLISHED, "False");
}

pub fn each_address_family_has_its_slice(cluster: &Cluster) {
    let worker = cluster.worker("dual");
    set_addresses(&worker, &[]);
    let spdk = spdk_of(cluster, &worker).started();
    let agent = worker.launch().instance(spdk.socket()).listen(Ipv6Addr::LOCALHOST.into()).start();
    agent.send(&Request::call("spdk_get_version", json!(null))).result();
    assert_eq!(worker.await_condition(DNS_UNPUBLISHED, "True")["reason"], "NoAddress");
    await_object(cluster, &worker.lease_path(), |lease| {
        lease["metadata"]["annotations"]["storage.simplyblock.io/ops-address"] == "[::1]:9422"
    });

    set_addresses(&worker, &["2001:db8::11"]);
    cluster.await_addresses("dual", PROXY_SERVICE, &["2001:db8::11"]);
    worker.await_condition(DNS_UNPUBLISHED, "False");
    let slice = cluster.admin.get(&slice_path(PROXY_SERVICE, "dual.ipv6")).unwrap();
    assert_eq!(slice["addressType"], "IPv6");
    assert_eq!(cluster.admin.get(&slice_path(PROXY_SERVICE, "dual")), None);

    set_addresses(&worker, &["2001:db8::11", &worker.address]);
    cluster.await_addresses("dual", PROXY_SERVICE, &[&worker.address, "2001:db8::11"]);

    set_addresses(&worker, &[&worker.address]);
    let condition = worker.await_condition(DNS_UNPUBLISHED, "True");
    assert!(condition["message"].as_str().unwrap().contains("no IPv6 InternalIP"), "{condition}");
    assert_eq!(agent.metrics().sum("spdk_agent_dns_unpublished", &[("reason", "NoAddress")]), 1.0);
    for service in [PROXY_SERVICE, NODE_API_SERVICE] {
        cluster.admin.delete(&slice_path(service, "dual.ipv6"));
    }
    worker.await_condition(DNS_UNPUBLISHED, "False");
}

pub fn a_collision_is_reported_and_overwrites_nothing(cluster: &Cluster) {
    let [first, second] =
        ["a", "b"].map(|end| cluster.worker(&format!("twin.{}.{end}", "x".repeat(63))));
    assert_eq!(first.name.len(), 70);
    let _first_agent = first.launch().spawn();
    first.await_condition(DNS_UNPUBLISHED, "False");
    let path = slice_path(PROXY_SERVICE, "twin");
    let slice = cluster.admin.get(&path).unwrap();

    let agent = second.launch().spawn();
    let condition = second.await_condition(DNS_UNPUBLISHED, "True");
    assert!(condition["message"].as_str().unwrap().contains(&first.name), "{condition}");
    let collision = [("reason", "HostnameCollision")];
    assert_eq!(agent.metrics().sum("spdk_agent_dns_unpublished", &collision), 1.0);
    eventually("the log tells", || agent.process.log().contains("another --hostname"));
    assert_eq!(writes(&second, "endpointslices"), 0);
    drop(agent);

    let _renamed = second.launch().flag("--hostname", "twin-b").spawn();
    cluster.await_addresses("twin-b", PROXY_SERVICE, &[&second.address]);
    second.await_condition(DNS_UNPUBLISHED, "False");
    cluster.await_addresses("twin", PROXY_SERVICE, &[&first.address]);
    assert_eq!(cluster.admin.get(&path).unwrap(), slice);
    let labels = [&first, &second].map(|worker| {
        let mut lease = await_object(cluster, &worker.lease_path(), |_| true);
        lease["metadata"]["labels"]["storage.simplyblock.io/agent-node"].take()
    });
    assert_ne!(labels[0], labels[1]);
}

pub fn a_name_too_long_for_dns_is_reported(cluster: &Cluster) {
    let worker = cluster.worker(&"long".repeat(17));
    set_kernel(&worker, &["dm_vdo"]);
    let _agent = worker.launch().spawn();
    assert_eq!(worker.await_condition(DNS_UNPUBLISHED, "True")["reason"], "InvalidHostname");
    await_label(&worker, VDO, "true");
    assert_eq!(writes(&worker, "endpointslices"), 0);
}

pub fn the_operators_slices_are_left_alone(cluster: &Cluster) {
    let worker = cluster.worker("beside");
    let theirs = cluster.admin.create(
        paths::SLICES,
        json!({
            "metadata": {"name": "spdk-proxy-endpoints-4422", "labels": {"kubernetes.io/service-name": PROXY_SERVICE}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": ["198.51.100.240"], "hostname": "beside"}],
        }),
    );
    let agent = worker.launch().switch("--no-node-api-slice").spawn();
    worker.await_condition(DNS_UNPUBLISHED, "False");
    eventually("the other address is pointed out", || {
        agent.process.log().contains("also maps beside.simplyblock-spdk-proxy to 198.51.100.240")
    });
    let path = format!("{}/spdk-proxy-endpoints-4422", paths::SLICES);
    assert_eq!(cluster.admin.get(&path).unwrap(), theirs);
    assert_eq!(cluster.admin.get(&slice_path(NODE_API_SERVICE, "beside")), None);
    cluster.admin.delete(&path);
    await_record(cluster, &worker);
}

pub fn the_node_apis_record_has_each_tenants_port(cluster: &Cluster) {
    let worker = cluster.worker("tenants");
    let _agent = worker.launch().flag("--tenants", "blue=5001,green=5000").spawn();
    let node_api = await_object(cluster, &slice_path(NODE_API_SERVICE, "tenants"), |_| true);
    let port = |name, port| json!({"name": name, "port": port, "protocol": "TCP"});
    assert_eq!(node_api["ports"], json!([port("api", 5001), port("api-5000", 5000)]));
}
