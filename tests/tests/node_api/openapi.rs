//! Holds docs/openapi.json to what the routes take and give. A unit test compares their lists.

use serde_json::{Map, Value};
use spdk_agent_tests::http::Request;
use spdk_agent_tests::snode::{Reply, Snode};

use crate::rig::Rig;

const JSON: &str = "application/json";

struct Description(Value);

impl Description {
    fn resolve<'a>(&'a self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().map_or(value, |to| self.0.pointer(&to[1..]).expect("a sound $ref"))
    }

    /// Knows the few keywords that the description has for results.
    fn fits(&self, value: &Value, schema: &Value) -> bool {
        let mut rules = self.resolve(schema).as_object().expect("a schema is an object").iter();
        rules.all(|(keyword, rule)| match keyword.as_str() {
            "const" => value == rule,
            "enum" => list(rule).contains(value),
            "oneOf" => list(rule).iter().filter(|it| self.fits(value, it)).count() == 1,
            "allOf" => list(rule).iter().all(|it| self.fits(value, it)),
            "required" => {
                list(rule).iter().all(|name| value.get(name.as_str().expect("a name")).is_some())
            }
            "items" => list(value).iter().all(|item| self.fits(item, rule)),
            "additionalProperties" => fields(value).all(|(_, field)| self.fits(field, rule)),
            "properties" => fields(rule)
                .all(|(name, schema)| value.get(name).is_none_or(|field| self.fits(field, schema))),
            "type" => rule == type_of(value),
            "description" => true,
            other => panic!("this test does not know the keyword {other}"),
        })
    }

    /// An operation's example arguments, and the names of those that it requires.
    fn arguments(&self, operation: &Value) -> (Map<String, Value>, Vec<Value>) {
        let body = &operation["requestBody"]["content"][JSON];
        let mut example = body["example"].as_object().cloned().unwrap_or_default();
        let mut required = list(&self.resolve(&body["schema"])["required"]).to_vec();
        for parameter in list(&operation["parameters"]).iter().map(|it| self.resolve(it)) {
            example.insert(
                parameter["name"].as_str().expect("a name").into(),
                parameter["example"].clone(),
            );
            required.extend((parameter["required"] == true).then(|| parameter["name"].clone()));
        }
        (example, required)
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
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
    let description =
        Description(serde_json::from_str(include_str!("../../../docs/openapi.json")).unwrap());
    let (_agent, api) = Rig::new().serve();
    for (path, methods) in fields(&description.0["paths"]) {
        for (method, operation) in fields(methods) {
            let (example, required) = description.arguments(operation);
            let reply = call(&api, method, path, example.clone());
            assert!(matches!(reply.status, 200 | 500), "{path}: {reply:?}");
            let responses = &operation["responses"];
            let response = responses.get(reply.status.to_string()).unwrap_or(&responses["default"]);
            let schema = &description.resolve(response)["content"][JSON]["schema"];
            assert!(description.fits(&reply.envelope, schema), "{path}: {reply:?}");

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
