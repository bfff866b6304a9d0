//! Holds docs/openapi.json to what the routes take. `Snode` checks every reply against it.

use serde_json::{Map, Value, json};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::snode::{OPENAPI, Reply, Snode};
use spdk_agent_tests::two_slots::Rig;

/// An operation's example arguments, and the names of those that it requires.
fn arguments(operation: &Value) -> (Map<String, Value>, Vec<Value>) {
    let body = &operation["requestBody"]["content"]["application/json"];
    assert!(body.is_null() || jsonschema::is_valid(&body["schema"], &body["example"]), "{body}");
    let mut example = body["example"].as_object().cloned().unwrap_or_default();
    let mut required = list(&body["schema"]["required"]).to_vec();
    for parameter in list(&operation["parameters"]) {
        let name = parameter["name"].as_str().expect("a name");
        example.insert(name.into(), parameter["example"].clone());
        required.extend((parameter["required"] == true).then(|| name.into()));
    }
    (example, required)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn call(api: &Snode, method: &str, path: &str, arguments: Map<String, Value>) -> Reply {
    let pairs = arguments.iter().map(|(name, value)| format!("{name}={value}").replace('"', ""));
    let request = match method {
        "get" => Request::get(&format!("{path}?{}", Vec::from_iter(pairs).join("&"))),
        _ => Request::post(Value::Object(arguments).to_string()).path(path),
    };
    api.send(&request)
}

#[test]
fn every_operation_takes_its_example_needs_what_it_requires_and_answers_as_described() {
    let (_agent, api) = Rig::enter().serve();
    for (path, methods) in fields(&OPENAPI["paths"]) {
        for (method, operation) in fields(methods) {
            let (example, required) = arguments(operation);
            let reply = call(&api, method, path, example.clone());
            if operation["x-docker-only"] == true {
                reply.assert_failed(404, "no such route");
                continue;
            }
            assert!(matches!(reply.status, 200 | 500), "{path}: {reply:?}");

            for name in example.keys() {
                let mut fewer = example.clone();
                fewer.remove(name);
                let reply = call(&api, method, path, fewer);
                let is_required = required.iter().any(|it| it == name);
                assert_eq!(reply.status == 422, is_required, "{path} without {name}: {reply:?}");
            }
        }
    }
}

#[test]
#[should_panic(expected = "/results/0")]
fn a_reply_of_another_shape_fails_the_check() {
    let reply = Reply { status: 200, envelope: json!({"status": true, "results": ["1"]}) };
    reply.checked(&Request::get("/snode/read_allowed_list"));
}

#[test]
fn an_error_names_the_path_of_a_nested_field() {
    let (_agent, api) = Rig::enter().serve();
    let cores = json!({"cores": [1, "x"], "number_of_alceml_devices": 1});
    api.post("recalculate_cores_distribution", cores).assert_failed(422, "cores[1]: ");
    let edit = json!({"distribution": {"jm_cpu_core": [0, -1]}});
    api.post("persist_node_config", edit).assert_failed(422, "distribution.jm_cpu_core[1]: ");
}
