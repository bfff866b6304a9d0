//! What the shipped RBAC and admission policy let an agent's token do.

use serde_json::{Value, json};
use spdk_agent_tests::cluster::{
    AGENT_ACCOUNT, Api, Cluster, NODE_API_SERVICE, PROXY_SERVICE, Worker, paths,
};
use spdk_agent_tests::eventually;

use crate::fixtures::*;

#[track_caller]
fn assert_denied(api: &Api, method: &str, path: &str, body: Value, why: &str) {
    let reply = api.send(method, path, &body);
    assert_eq!(reply.status, 403, "{method} {path} {body}: {reply:?}");
    assert!(reply.message().contains(why), "{method} {path} {body}: {reply:?}");
}

/// Each of these would keep the garbage collector from taking `object` with its Node.
fn assert_must_go_with_its_node(api: &Api, method: &str, path: &str, object: &Value) {
    let mut objects = [(); 2].map(|()| object.clone());
    objects[0]["metadata"]["finalizers"] = json!(["example.com/stay"]);
    objects[1]["metadata"]["ownerReferences"][0]["apiVersion"] = "example.com/v1".into();
    for object in objects {
        assert_denied(api, method, path, object, "must go with its Node");
    }
}

/// Two workers whose agents have published all and stopped, and the API as the first one's agent.
fn pair<'a>(cluster: &'a Cluster, name: &str) -> (Worker<'a>, Worker<'a>, Api) {
    let [own, other] = ["own", "other"].map(|role| {
        let worker = cluster.worker(&format!("{name}-{role}"));
        set_kernel(&worker, &["dm_vdo"]);
        let _agent = worker.launch().spawn();
        await_settled(cluster, &worker);
        worker
    });
    let api = cluster.admin.with_token(&own.token);
    (own, other, api)
}

pub fn the_policies_pass_the_type_check(cluster: &Cluster) {
    let collection = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    let policies = cluster.admin.list(collection);
    assert!(!policies.is_empty());
    for policy in policies {
        let path = format!("{collection}/{}", policy["metadata"]["name"].as_str().unwrap());
        let checked = await_object(cluster, &path, |it| it["status"]["observedGeneration"] == 1);
        assert_eq!(checked["status"]["typeChecking"], json!({}), "{path}");
    }
}

pub fn a_token_reaches_only_our_part_of_its_own_node(cluster: &Cluster) {
    let (own, other, api) = pair(cluster, "node");
    let label = |name: &str, value: Value| json!({"metadata": {"labels": {name: value}}});
    cluster.admin.patch(&own.path(), label("team", json!("a")));
    api.patch(&own.path(), label(VDO, json!("false")));
    let unbound = api.with_token(&cluster.token(AGENT_ACCOUNT, None));
    assert_denied(&unbound, "PATCH", &own.path(), label(VDO, json!("true")), "only the Node");

    for part in ["", "/status"] {
        let (own, other) = (own.path() + part, other.path() + part);
        assert_denied(&api, "PATCH", &other, label(VDO, json!("false")), "only the Node");
        for patch in [
            label("team", json!("b")),
            label("team", Value::Null),
            label("storage.simplyblock.io/kvm-capable", json!("true")),
        ] {
            assert_denied(&api, "PATCH", &own, patch, "only its capability labels");
        }
        let nqn =
            json!({"metadata": {"annotations": {"storage.simplyblock.io/nvme-host-nqn": "x"}}});
        assert_denied(&api, "PATCH", &own, nqn, "only the annotations");
    }
    for patch in
        [json!({"spec": {"unschedulable": true}}), json!({"metadata": {"finalizers": ["a.io/b"]}})]
    {
        assert_denied(&api, "PATCH", &own.path(), patch, "spec, owners or finalizers");
    }
    for status in [
        json!({"conditions": [{"type": "Ready", "status": "False"}]}),
        json!({"conditions": [{"type": "Ready", "$patch": "delete"}]}),
        json!({"conditions": [{"type": "StorageFenced", "status": "True"}]}),
        json!({"addresses": [{"type": "InternalIP", "address": other.address}]}),
    ] {
        let patch = json!({"status": status});
        assert_denied(&api, "PATCH", &(own.path() + "/status"), patch, "only its own conditions");
    }
    cluster.admin.patch(&own.path(), json!({"metadata": {"annotations": {VDO_MANAGED_BY: null}}}));
    assert_denied(&api, "PATCH", &own.path(), label(VDO, json!("true")), "an admin has taken over");
    assert_denied(&api, "DELETE", &own.path(), Value::Null, "cannot delete");
    let secrets = "/api/v1/namespaces/simplyblock/secrets";
    assert_denied(&api, "GET", secrets, Value::Null, "cannot list");
}

pub fn a_token_reaches_only_its_own_records(cluster: &Cluster) {
    let (own, other, api) = pair(cluster, "slice");
    let template = await_record(cluster, &own);
    let slice = |service: &str, host: &str, address: &str| {
        let mut slice = template.clone();
        slice["metadata"]["resourceVersion"].take();
        slice["metadata"]["name"] = format!("{service}.{host}").into();
        slice["metadata"]["labels"]["kubernetes.io/service-name"] = service.into();
        slice["endpoints"][0]["hostname"] = host.into();
        slice["endpoints"][0]["addresses"] = json!([address]);
        slice
    };
    let service = "sb-spare-spdk-proxy";
    let (mut ownerless, mut misnamed) =
        [(); 2].map(|()| slice(service, "spare", &own.address)).into();
    ownerless["metadata"]["ownerReferences"].take();
    misnamed["metadata"]["name"] = "spdk-proxy-endpoints-4420".into();
    for (slice, why) in [
        (slice("database", &own.name, &own.address), "only for the Services"),
        (slice(service, &own.name, &other.address), "only its Node's InternalIP"),
        (slice(service, &other.name, &own.address), "another Node's host name"),
        (slice(service, &format!("{}-c2", other.name), &own.address), "a cluster's suffix"),
        (ownerless, "must be owned by its Node"),
        (misnamed, "is named <service>.<host>"),
    ] {
        assert_denied(&api, "POST", paths::SLICES, slice, why);
    }
    let allowed = slice(service, &own.name, &own.address);
    assert_must_go_with_its_node(&api, "POST", paths::SLICES, &allowed);
    api.create(paths::SLICES, allowed);
    api.create(paths::SLICES, slice(service, "chosen-c2", &own.address));

    // One that has lost its owner is not for the taking, while it names another Node.
    let orphan = slice_path(NODE_API_SERVICE, &other.name);
    for edit in [
        json!({"metadata": {"ownerReferences": null}, "endpoints": []}),
        json!({"metadata": {"labels": null}}),
    ] {
        cluster.admin.patch(&orphan, edit);
        assert_denied(&api, "DELETE", &orphan, Value::Null, "only its own Node's");
    }
    let mut seized = slice(NODE_API_SERVICE, &other.name, &own.address);
    seized["metadata"]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| key == "labels" || key == "ownerReferences");
    assert_denied(&api, "PATCH", &orphan, seized, "another Node's host name");

    let moved = json!({"metadata": {"labels": {"kubernetes.io/service-name": "database"}}});
    assert_denied(
        &api,
        "PATCH",
        &slice_path(PROXY_SERVICE, &own.name),
        moved,
        "only for the Services",
    );
    let database =
        json!({"metadata": {"name": "database.1"}, "addressType": "IPv4", "endpoints": []});
    cluster.admin.create(paths::SLICES, database);
    for path in [slice_path(PROXY_SERVICE, &other.name), slice_path("database", "1")] {
        assert_denied(&api, "PATCH", &path, json!({"endpoints": []}), "only its own Node's");
        assert_denied(&api, "DELETE", &path, Value::Null, "only its own Node's");
    }
}

pub fn like_names_keep_their_own_suffixed_records(cluster: &Cluster) {
    let workers = ["like", "like-1", "like-10"].map(|name| cluster.worker(name));
    let is_allowed = |worker: &Worker, host: &str| {
        let service = "sb-two-spdk-proxy";
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": worker.name, "uid": "1"});
        let labels = json!({
            "kubernetes.io/service-name": service,
            "endpointslice.kubernetes.io/managed-by": "node-agent.storage.simplyblock.io",
        });
        let slice = json!({
            "metadata": {"name": format!("{service}.{host}"), "labels": labels, "ownerReferences": [owner]},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [worker.address], "hostname": host, "nodeName": worker.name}],
        });
        let api = cluster.admin.with_token(&worker.token);
        api.send("POST", &format!("{}?dryRun=All", paths::SLICES), &slice).status == 201
    };
    eventually("the policy knows the Nodes", || !is_allowed(&workers[0], "like-10"));
    for (worker, named) in workers.iter().flat_map(|one| workers.iter().map(move |it| (one, it))) {
        for host in [named.name.clone(), format!("{}-c2", named.name)] {
            let is_own = worker.name == named.name;
            assert_eq!(is_allowed(worker, &host), is_own, "{host} by {}", worker.name);
        }
    }
}

pub fn a_token_reaches_only_its_own_lease_and_events(cluster: &Cluster) {
    let (own, other, api) = pair(cluster, "lease");
    let seize = json!({"spec": {"holderIdentity": own.name}});
    assert_denied(&api, "PATCH", &other.lease_path(), seize, "only its own Node's Lease");
    assert_denied(&api, "DELETE", &other.lease_path(), Value::Null, "only its own Node's Lease");
    let owners =
        cluster.admin.get(&own.lease_path()).unwrap()["metadata"]["ownerReferences"].take();
    let leader = json!({"metadata": {"name": "leader", "ownerReferences": owners}});
    assert_denied(&api, "POST", paths::LEASES, leader, "named after its Node");
    let patch = json!({"metadata": {"ownerReferences": owners}});
    assert_must_go_with_its_node(&api, "PATCH", &own.lease_path(), &patch);

    let event = |node: &str, component: &str| {
        json!({
            "metadata": {"generateName": "trial-"},
            "involvedObject": {"kind": "Node", "name": node},
            "source": {"component": component, "host": own.name},
        })
    };
    api.create(paths::NODE_EVENTS, event(&own.name, "spdk-agent"));
    for event in [event(&other.name, "spdk-agent"), event(&own.name, "kubelet")] {
        assert_denied(&api, "POST", paths::NODE_EVENTS, event, "only about its own Node");
    }
}

pub fn a_token_reaches_only_its_own_part_of_its_own_storage_agent(cluster: &Cluster) {
    let (own, other, api) = pair(cluster, "report");
    let (path, others) = (own.storage_agent_path(), other.storage_agent_path());
    let (status, report) = (format!("{path}/status"), json!({"status": {"agent": {"slots": 9}}}));
    let (address, not_its_own) = (json!({"spec": {"opsAddress": "a"}}), "only its own Node's");
    assert_denied(&api, "PATCH", &others, address.clone(), not_its_own);
    assert_denied(&api, "PATCH", &format!("{others}/status"), report.clone(), not_its_own);
    assert_denied(&api, "DELETE", &others, Value::Null, not_its_own);
    let unbound = api.with_token(&cluster.token(AGENT_ACCOUNT, None));
    assert_denied(&unbound, "PATCH", &status, report.clone(), not_its_own);

    let forge = |part: Value| {
        assert_denied(&api, "PATCH", &status, json!({"status": part}), "only status.agent");
    };
    let reachable = |status: &str| {
        json!([{
            "type": "Reachable", "status": status, "reason": "Trial", "message": "a trial",
            "lastTransitionTime": "2020-01-01T00:00:00Z",
        }])
    };
    forge(json!({"connection": {"state": "Connected"}}));
    let verdict = json!({"connection": {"state": "Failed"}, "conditions": reachable("False")});
    cluster.admin.patch(&status, json!({"status": verdict}));
    forge(json!({"connection": {"state": "Connected"}}));
    forge(json!({"conditions": reachable("True")}));
    forge(json!({"connection": null}));
    forge(Value::Null);
    api.patch(&status, report.clone());

    let owners = api.patch(&path, address)["metadata"]["ownerReferences"].take();
    let patch = json!({"metadata": {"ownerReferences": owners}});
    assert_must_go_with_its_node(&api, "PATCH", &path, &patch);
    let object = |name: &str, owners: &Value| {
        json!({
            "apiVersion": "node-agent.storage.simplyblock.io/v1alpha1", "kind": "StorageAgent",
            "metadata": {"name": name, "ownerReferences": owners}, "spec": {"nodeName": name},
        })
    };
    api.delete(&path);
    for object in [object("spare", &owners), object(&own.name, &Value::Null)] {
        assert_denied(&api, "POST", paths::STORAGE_AGENTS, object, "named after its Node, and be");
    }

    let probe = cluster.worker_as("report-probe", "spdk-agent-probe");
    let (api, object) = (api.with_token(&probe.token), object(&probe.name, &Value::Null));
    assert_denied(&api, "POST", paths::STORAGE_AGENTS, object, "cannot create");
    assert_denied(&api, "GET", paths::STORAGE_AGENTS, Value::Null, "cannot list");
    assert_denied(&api, "PATCH", &(probe.storage_agent_path() + "/status"), report, "cannot patch");
}
