//! A plain client of the API server: far cheaper than a `kubectl` for each look.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;

use super::API_PORT;
use crate::PATIENCE;
use crate::http::Request;

/// The API server, as the holder of one token.
#[derive(Debug, Clone)]
pub struct Api {
    tls: Arc<ClientConfig>,
    token: String,
}

/// What the API server said.
#[derive(Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The body, as a string if it is no JSON.
    pub body: Value,
}

impl Reply {
    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn success(self) -> Value {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.body);
        self.body
    }

    /// Why the request was refused.
    pub fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or_default()
    }
}

impl Api {
    pub(super) fn new(tls: ClientConfig, token: &str) -> Self {
        Self { tls: Arc::new(tls), token: token.to_owned() }
    }

    /// The same server, as someone else.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    /// Sends a request. A PATCH is a merge patch, and a strategic one on a Node's status.
    pub fn try_send(&self, method: &str, path: &str, body: &Value) -> io::Result<Reply> {
        let content_type = match method {
            "PATCH" if path.starts_with(super::paths::NODES) && path.contains("/status") => {
                "application/strategic-merge-patch+json"
            }
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        // HTTP/1.0 gets a reply that is not chunked, and that ends with the connection.
        let request = Request::new(method, path)
            .http_1_0()
            .header("Authorization", format!("Bearer {}", self.token))
            .header("Content-Type", content_type)
            .header("Content-Length", body.len());

        let tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, API_PORT))?;
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(Some(PATIENCE))?;
        let tls = ClientConnection::new(self.tls.clone(), Ipv4Addr::LOCALHOST.into());
        let mut stream = StreamOwned::new(tls.map_err(io::Error::other)?, tcp);
        stream.write_all(&[request.head(), body.into_bytes()].concat())?;
        let mut text = String::new();
        stream.read_to_string(&mut text)?;

        let (head, body) = text.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        let status = head.split(' ').nth(1).and_then(|status| status.parse().ok());
        let body = serde_json::from_str(body).unwrap_or_else(|_| body.into());
        Ok(Reply { status: status.ok_or(io::ErrorKind::InvalidData)?, body })
    }

    /// Like [`try_send`](Self::try_send), to a server that must answer.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Reply {
        self.try_send(method, path, body).expect("a reply from the API server")
    }

    /// An object, if it exists.
    #[track_caller]
    pub fn get(&self, path: &str) -> Option<Value> {
        let reply = self.send("GET", path, &Value::Null);
        if reply.status == 404 { None } else { Some(reply.success()) }
    }

    /// The items of a collection.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        let list = self.send("GET", path, &Value::Null).success();
        list["items"].as_array().cloned().unwrap_or_default()
    }

    /// Creates an object in a collection.
    #[track_caller]
    pub fn create(&self, collection: &str, object: Value) -> Value {
        self.send("POST", collection, &object).success()
    }

    /// Patches an object.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.send("PATCH", path, &patch).success()
    }

    /// Deletes an object.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.send("DELETE", path, &Value::Null).success();
    }
}
