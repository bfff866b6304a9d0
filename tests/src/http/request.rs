//! Requests, well-formed or not.

use std::fmt::Display;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{PASSWORD, USERNAME};

/// A call as simplyblock's control plane writes it: id 1, no `jsonrpc`, no null `params`.
pub fn envelope(method: &str, params: Value) -> String {
    let mut envelope = json!({"id": 1, "method": method});
    if !params.is_null() {
        envelope["params"] = params;
    }
    envelope.to_string()
}

/// The value of an `Authorization` header.
pub fn basic_auth(username: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")))
}

/// An HTTP request.
#[derive(Debug, Clone)]
pub struct Request {
    pub(super) method: String,
    path: String,
    version: &'static str,
    headers: Vec<(String, String)>,
    pub(super) body: Vec<u8>,
}

impl Request {
    /// A request with no body and no credentials.
    pub fn new(method: &str, path: &str) -> Self {
        Self {
            method: method.to_owned(),
            path: path.to_owned(),
            version: "HTTP/1.1",
            headers: vec![("Host".to_owned(), "localhost".to_owned())],
            body: Vec::new(),
        }
    }

    /// A GET without credentials.
    pub fn get(path: &str) -> Self {
        Self::new("GET", path)
    }

    /// A POST of `body` with the right credentials.
    pub fn post(body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let length = body.len();
        Self { body, ..Self::new("POST", "/") }
            .header("Authorization", basic_auth(USERNAME, PASSWORD))
            .header("Content-Length", length)
    }

    /// A POST of a JSON-RPC call.
    pub fn call(method: &str, params: Value) -> Self {
        Self::post(envelope(method, params))
    }

    /// Sets or replaces a header.
    pub fn header(self, name: &str, value: impl Display) -> Self {
        let mut request = self.without(name);
        request.headers.push((name.to_owned(), value.to_string()));
        request
    }

    /// Removes a header.
    pub fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self
    }

    /// States the caller's own timeout, in seconds.
    pub fn timeout(self, seconds: impl Display) -> Self {
        self.header("X-RPC-Timeout", seconds)
    }

    /// Asks for a [`Problem`](super::Problem) in place of a dropped connection.
    pub fn explained(self) -> Self {
        self.header("Accept", "application/problem+json")
    }

    /// Changes the path.
    pub fn path(self, path: &str) -> Self {
        Self { path: path.to_owned(), ..self }
    }

    /// Speaks HTTP/1.0.
    pub fn http_1_0(self) -> Self {
        Self { version: "HTTP/1.0", ..self }
    }

    /// Sends the body in chunks of `size` bytes.
    pub fn chunked(self, size: usize) -> Self {
        let mut body = Vec::new();
        for chunk in self.body.chunks(size).chain([&[][..]]) {
            body.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        Self { body, ..self }.without("Content-Length").header("Transfer-Encoding", "chunked")
    }

    /// The request line and the headers, with the empty line that ends them.
    pub fn head(&self) -> Vec<u8> {
        let mut head = format!("{} {} {}\r\n", self.method, self.path, self.version);
        for (name, value) in &self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        (head + "\r\n").into_bytes()
    }

    /// The body, as it goes on the wire.
    pub fn body(&self) -> &[u8] {
        &self.body
    }
}
