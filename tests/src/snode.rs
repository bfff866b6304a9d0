//! Callers of the node API: plain HTTP, and simplyblock's own clients.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use jsonschema::Validator;
use serde_json::{Value, json};

use crate::http::{Endpoint, Request, Response};
use crate::sbctl::{Outcome, Release};
use crate::{PASSWORD, Sandbox, USERNAME, tool};

/// The node API's port.
pub const NODE_API_PORT: u16 = 5000;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python");

/// docs/openapi.json.
pub static OPENAPI: LazyLock<Value> =
    LazyLock::new(|| include_str!("../../docs/openapi.json").parse().expect("it is JSON"));

/// The node API of one agent. A route is given without `/snode/`, and with its query.
#[derive(Debug, Clone)]
pub struct Snode(pub Endpoint);

impl Snode {
    /// In plain HTTP, on the usual port of `address`.
    pub fn at(address: impl Into<IpAddr>) -> Self {
        Self(Endpoint::at((address.into(), NODE_API_PORT)))
    }

    /// A POST to `route`, for a test that sends it by itself.
    pub fn posting(route: &str, body: impl Into<Vec<u8>>) -> Request {
        Request::post(body).without("Authorization").path(&format!("/snode/{route}"))
    }

    /// Sends a GET.
    #[track_caller]
    pub fn get(&self, route: &str) -> Reply {
        self.send(&Request::get(&format!("/snode/{route}")))
    }

    /// Sends a POST.
    #[track_caller]
    pub fn post(&self, route: &str, body: Value) -> Reply {
        self.send(&Self::posting(route, body.to_string()))
    }

    /// Sends any request, and checks the reply against [`OPENAPI`].
    #[track_caller]
    pub fn send(&self, request: &Request) -> Reply {
        Reply::from(self.0.send(request).expect("a reply from the node API")).checked(request)
    }
}

/// What the node API answered.
#[derive(Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The body.
    pub envelope: Value,
}

impl From<Response> for Reply {
    fn from(response: Response) -> Self {
        Self {
            status: response.status,
            envelope: serde_json::from_str(&response.body).expect("a JSON body"),
        }
    }
}

impl Reply {
    /// Fails unless [`OPENAPI`] allows this reply to `request`.
    #[track_caller]
    pub fn checked(self, request: &Request) -> Self {
        static VALIDATORS: LazyLock<Mutex<HashMap<String, Validator>>> =
            LazyLock::new(Mutex::default);
        let bytes = request.head();
        let line = String::from_utf8_lossy(&bytes);
        let mut words = line.split([' ', '?']);
        let method = words.next().unwrap_or_default().to_lowercase();
        let path = words.next().unwrap_or_default().trim_end_matches('/');
        let operation = &OPENAPI["paths"][if path.is_empty() { "/" } else { path }][method];
        let schema = match self.status {
            200 => operation["responses"]["200"]["content"]["application/json"]["schema"].clone(),
            _ => json!({"$ref": "#/components/schemas/Failure"}),
        };
        assert!(schema.is_object(), "openapi.json does not have {path}");
        let mut validators = VALIDATORS.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let validator = validators.entry(schema.to_string()).or_insert_with(|| {
            let root = json!({"allOf": [schema], "components": OPENAPI["components"]});
            jsonschema::validator_for(&root).expect("a valid schema")
        });
        if let Err(error) = validator.validate(&self.envelope) {
            panic!("{path} is not as openapi.json says, at {}: {error}", error.instance_path());
        }
        self
    }

    /// The result of a call that must have succeeded.
    #[track_caller]
    pub fn results(&self) -> Value {
        let results = self.envelope["results"].clone();
        assert_eq!(
            (self.status, &self.envelope),
            (200, &json!({"status": true, "results": results}))
        );
        assert!(!results.is_null(), "the client takes a null for true");
        results
    }

    /// Fails unless the call failed, with `status` and an error that has `cause` in it.
    #[track_caller]
    pub fn assert_failed(&self, status: u16, cause: &str) {
        let error = self.envelope["error"].as_str().unwrap_or_default();
        let envelope = json!({"status": false, "results": [], "error": error});
        assert_eq!((self.status, &self.envelope), (status, &envelope));
        assert!(error.contains(cause), "{error:?} lacks {cause:?}");
    }
}

/// One of the scripts in `tests/python`, with the packages of `release`.
pub fn script(sandbox: &Sandbox, release: Release, name: &str) -> Command {
    let mut python = sandbox.command(tool(format!("sbctl-{}/bin/python", release.version())));
    python.arg("-B").arg(format!("{SCRIPTS}/{name}"));
    python
}

/// A Python process that holds sbctl's clients, as the control plane does.
#[derive(Debug)]
pub struct ControlPlane {
    process: Child,
    outcomes: BufReader<ChildStdout>,
}

impl ControlPlane {
    /// Starts it for the node API at `address`, with the `SB_TLS_*` variables in `tls`.
    pub fn start(
        sandbox: &Sandbox,
        release: Release,
        address: SocketAddr,
        tls: &[(&str, std::ffi::OsString)],
    ) -> Self {
        let mut python = script(sandbox, release, "drive_control_plane.py");
        python.args([&address.ip().to_string(), &address.port().to_string(), USERNAME, PASSWORD]);
        python.envs(tls.iter().cloned()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = python.spawn().expect("start Python");
        let outcomes = BufReader::new(process.stdout.take().expect("its output is a pipe"));
        Self { process, outcomes }
    }

    /// Calls a method of `SNodeClient`, which returns `[result, error]`.
    pub fn try_snode(&mut self, method: &str, keywords: Value) -> Outcome {
        self.order(json!({"on": "snode", "method": method, "keywords": keywords}))
    }

    /// The result of a method of `SNodeClient` that must give no error.
    #[track_caller]
    pub fn snode(&mut self, method: &str, keywords: Value) -> Value {
        let mut pair = self.try_snode(method, keywords).value();
        assert!(pair[1].is_null(), "{method}: {pair}");
        pair[0].take()
    }

    /// Calls a method of `RPCClient`, for the instance on `port`.
    pub fn rpc(&mut self, port: u16, retry: u32, method: &str, keywords: Value) -> Outcome {
        let order = json!({"on": "rpc", "port": port, "retry": retry, "method": method, "keywords": keywords});
        self.order(order)
    }

    /// Whether sbctl's own check takes a slot of the config.
    pub fn validates(&mut self, slot: &Value) -> bool {
        let order =
            json!({"on": "utils", "method": "validate_node_config", "keywords": {"node": slot}});
        self.order(order).value() == true
    }

    fn order(&mut self, order: Value) -> Outcome {
        let orders = self.process.stdin.as_mut().expect("its input is a pipe");
        writeln!(orders, "{order}").expect("write to the driver");
        let mut line = String::new();
        self.outcomes.read_line(&mut line).expect("read from the driver");
        serde_json::from_str(&line).expect("the driver reports an outcome")
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
