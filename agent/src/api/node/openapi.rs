//! Generates docs/openapi.json from the table of routes and their types.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::answer::Answer;
use super::routes::{DOCKER_ROUTES, Effect, PREFIX, ROOT, ROUTES, Route};
use super::state::RouteState;
use crate::base::generated::assert_current;

/// The failures on which the client raises: status, name and meaning.
const FAILURES: [(&str, &str, &str); 4] = [
    ("413", "TooLarge", "The body is over 1 MiB or 16,384 values."),
    ("422", "BadArguments", "Bad arguments. The error names the field."),
    ("503", "Busy", "Too many calls are under way, and this one was not begun."),
    (
        "default",
        "Raised",
        "307: a new agent has taken over. 403: the caller's network is not allowed. 500: a fault.",
    ),
];

pub struct Description {
    pub summary: &'static str,
    /// What the result means. Empty if it only says that the work is done.
    pub result: &'static str,
    pub may_refuse: bool,
    pub schemas: fn(&mut SchemaGenerator) -> (Value, Value),
}

/// The schemas of a route's arguments, which stand alone, and of its result.
pub fn schemas_of<A: JsonSchema, R: JsonSchema, F: Future<Output = Answer<R>>>(
    _serve: impl Fn(&'static RouteState, A) -> F,
    results: &mut SchemaGenerator,
) -> (Value, Value) {
    let inline = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
    (inline.into_generator().subschema_for::<A>().into(), results.subschema_for::<R>().into())
}

fn component(kind: &str, name: &str) -> Value {
    json!({"$ref": format!("#/components/{kind}/{name}")})
}

fn response(description: &str, schema: Value) -> Value {
    json!({"description": description, "content": {"application/json": {"schema": schema}}})
}

fn object(properties: Value) -> Value {
    let required = Vec::from_iter(properties.as_object().unwrap().keys());
    json!({"type": "object", "required": required, "properties": properties})
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let Description { summary, result, may_refuse, schemas } = route.description;
    let (mut arguments, results) = schemas(generator);
    let id = if route.name == ROOT.name { "root" } else { route.name };
    let mut operation = json!({"operationId": id, "summary": summary});
    if route.effect == Effect::Changes {
        operation["x-audited"] = true.into();
    }

    if DOCKER_ROUTES.iter().any(|it| it.name == route.name) {
        operation["x-docker-only"] = true.into();
    }

    let examples = arguments.as_object_mut().unwrap().shift_remove("examples");
    if let Some(fields) = arguments["properties"].as_object() {
        let example = &examples.expect("a type of arguments has an example")[0];
        let required = arguments["required"].as_array().cloned().unwrap_or_default();
        if route.method == "GET" {
            let parameter = |(name, schema): (&String, &Value)| {
                let mut schema = schema.clone();
                // A query has no null.
                if let Some(types) = schema["type"].as_array() {
                    schema["type"] = types[0].clone();
                }
                json!({
                    "name": name, "in": "query", "required": required.contains(&json!(name)),
                    "schema": schema, "example": example[name],
                })
            };
            operation["parameters"] = fields.iter().map(parameter).collect();
        } else {
            let content = json!({"application/json": {"schema": arguments, "example": example}});
            operation["requestBody"] =
                json!({"required": !required.is_empty(), "content": content});
        }
    }

    let mut envelope = object(json!({"status": {"const": true}, "results": results}));
    if may_refuse {
        envelope = json!({"oneOf": [envelope, component("schemas", "Failure")]});
    }
    let meaning = match result {
        "" if may_refuse => "Done, or refused with the cause",
        "" => "Done",
        meaning => meaning,
    };
    operation["responses"]["200"] = response(meaning, envelope);
    for (status, name, _) in FAILURES {
        operation["responses"][status] = component("responses", name);
    }
    operation
}

fn document() -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut generator =
        settings.with(|it| it.definitions_path = "/components/schemas".into()).into_generator();
    let mut paths = json!({"/": {"get": operation(&ROOT, &mut generator)}});
    for route in ROUTES.iter().chain(DOCKER_ROUTES) {
        paths[format!("{PREFIX}{}", route.name)][route.method.to_lowercase()] =
            operation(route, &mut generator);
    }
    let mut schemas = generator.take_definitions(true);
    let failure =
        json!({"status": {"const": false}, "results": {"const": []}, "error": {"type": "string"}});
    schemas.insert("Failure".into(), object(failure));
    let responses = FAILURES.map(|(_, name, meaning)| {
        (name.into(), response(meaning, component("schemas", "Failure")))
    });
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "The node API of spdk-agent",
            "version": "1",
            "description": "What simplyblock's control plane calls on a storage worker. \
                Unknown fields and trailing slashes are ignored. \
                Each call of an operation with x-audited leaves a line in the log.",
        },
        "servers": [{"url": "http://127.0.0.1:5000"}],
        "security": [{}, {"certificate": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"certificate": {"type": "mutualTLS"}},
            "responses": Map::from_iter(responses),
            "schemas": schemas,
        },
    })
}

#[test]
fn the_generated_openapi_description_is_current() {
    assert_current("openapi.json", &format!("{:#}\n", document()));
}
