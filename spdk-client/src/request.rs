//! Checks a request body without rebuilding it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// One JSON object with a method, which SPDK's parser is known to accept.
///
/// The bytes stay as they came. Faults that SPDK answers properly, such as an
/// unknown member or a wrong `jsonrpc`, are left for it to report.
#[derive(Clone)]
pub struct Request {
    bytes: Bytes,
    method: Arc<str>,
    has_id: bool,
    shape: Shape,
}

/// Why a body is not a request. No message quotes the body: it may hold keys.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidRequest {
    /// Nothing but whitespace.
    #[error("the request is empty")]
    Empty,
    /// Not UTF-8, from this offset.
    #[error("the request is not UTF-8 (at byte {0})")]
    NotUtf8(usize),
    /// Not JSON, or followed by more text.
    #[error("the request is not valid JSON: {0}")]
    NotJson(serde_json::Error),
    /// A `\u` escape names half of a surrogate pair.
    #[error("the request is not valid JSON: a \\u escape is a lone surrogate")]
    LoneSurrogate,
    /// An array.
    #[error("batch requests are not supported: send one JSON object at a time")]
    Batch,
    /// A scalar.
    #[error("the request is not a JSON object")]
    NotAnObject,
    /// The `method` member is missing or no string.
    #[error("the request needs a \"method\" member that is a string")]
    NoMethod,
}

impl Request {
    /// Checks `body`. A leading byte order mark is dropped.
    pub fn parse(body: impl Into<Bytes>) -> Result<Self, InvalidRequest> {
        let mut bytes: Bytes = body.into();
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes = bytes.slice(BYTE_ORDER_MARK.len()..);
        }
        let text = str::from_utf8(&bytes).map_err(|e| InvalidRequest::NotUtf8(e.valid_up_to()))?;
        let Some(&first) = bytes.trim_ascii_start().first() else {
            return Err(InvalidRequest::Empty);
        };
        // Syntax errors alone: a type error's message would quote the value.
        serde_json::from_str::<IgnoredAny>(text).map_err(InvalidRequest::NotJson)?;
        match first {
            b'{' => {}
            b'[' => return Err(InvalidRequest::Batch),
            _ => return Err(InvalidRequest::NotAnObject),
        }
        let shape = Shape::measure(text)?;
        let Envelope { method, has_id } =
            serde_json::from_str(text).map_err(|_| InvalidRequest::NoMethod)?;
        let method = method.ok_or(InvalidRequest::NoMethod)?.into();
        Ok(Self { bytes, method, has_id, shape })
    }

    /// Builds a call with id 1. Ids need not differ: a connection carries one call at a time.
    pub fn new(method: &str, params: Option<&RawValue>) -> Result<Self, InvalidRequest> {
        Self::build(Some(1), method, params)
    }

    /// Builds a notification, which gets no reply.
    pub fn notification(method: &str, params: Option<&RawValue>) -> Result<Self, InvalidRequest> {
        Self::build(None, method, params)
    }

    fn build(
        id: Option<u8>,
        method: &str,
        params: Option<&RawValue>,
    ) -> Result<Self, InvalidRequest> {
        #[derive(Serialize)]
        struct Wire<'a> {
            jsonrpc: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            id: Option<u8>,
            method: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            params: Option<&'a RawValue>,
        }
        let wire = Wire { jsonrpc: "2.0", id, method, params };
        Self::parse(serde_json::to_vec(&wire).map_err(InvalidRequest::NotJson)?)
    }

    /// The same call with an id, so that SPDK answers it. All other bytes stay.
    pub(crate) fn with_id(&self) -> Self {
        #[derive(Deserialize)]
        struct Id<'a> {
            #[serde(borrow)]
            id: &'a RawValue,
        }
        let mut bytes = self.bytes.to_vec();
        let mut shape = self.shape;
        if let Ok(Id { id }) = serde_json::from_slice(&self.bytes) {
            let start = id.get().as_ptr().addr() - self.bytes.as_ptr().addr();
            bytes.splice(start..start + id.get().len(), *b"0");
        } else {
            let inside = bytes.len() - bytes.trim_ascii_start().len() + 1;
            bytes.splice(inside..inside, *br#""id":0,"#);
            shape.values += 2;
        }
        Self { bytes: bytes.into(), method: Arc::clone(&self.method), has_id: true, shape }
    }

    /// The method, with its escapes decoded as SPDK decodes them.
    pub fn method(&self) -> &Arc<str> {
        &self.method
    }

    /// Whether the id is missing or null, so that no proper reply will come.
    pub fn is_notification(&self) -> bool {
        !self.has_id
    }

    /// The names of the parameters, or `None` if they are given by position.
    pub fn parameter_names(&self) -> Option<Vec<String>> {
        #[derive(Deserialize)]
        struct Envelope {
            params: Option<BTreeMap<String, IgnoredAny>>,
        }
        let envelope: Envelope = serde_json::from_slice(&self.bytes).ok()?;
        Some(envelope.params.unwrap_or_default().into_keys().collect())
    }

    /// The bytes that SPDK gets.
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }
}

/// Leaves the parameters out, since they may hold keys.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("method", &self.method).finish_non_exhaustive()
    }
}

/// The top-level members that matter here. Not derived, since a derive would refuse repeats.
#[derive(Default)]
struct Envelope {
    method: Option<String>,
    has_id: bool,
}

impl<'de> Deserialize<'de> for Envelope {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Envelope {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(name) = members.next_key::<String>()? {
            match name.as_str() {
                "method" => self.method = Some(members.next_value()?),
                "id" => self.has_id |= members.next_value::<Option<IgnoredAny>>()?.is_some(),
                _ => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        Ok(self)
    }
}

/// A request's size, as SPDK's parser counts it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Shape {
    pub values: usize,
    pub depth: usize,
}

impl Shape {
    /// Measures text that is known to be JSON.
    ///
    /// A serde visitor cannot do this: it refuses numbers such as `1e999`,
    /// which SPDK takes, and skipping values overlooks lone surrogates.
    fn measure(json: &str) -> Result<Self, InvalidRequest> {
        let mut shape = Self::default();
        let mut depth = 0;
        let mut rest = json;
        while let Some(first) = rest.bytes().next() {
            let length = match first {
                b',' | b':' | b' ' | b'\t' | b'\r' | b'\n' => {
                    rest = &rest[1..];
                    continue;
                }
                b'{' | b'[' => {
                    depth += 1;
                    shape.depth = shape.depth.max(depth);
                    1
                }
                b'}' | b']' => {
                    depth -= 1;
                    1
                }
                b'"' => string_length(rest)?,
                _ => rest.find([',', '}', ']']).unwrap_or(rest.len()),
            };
            shape.values += 1;
            rest = &rest[length..];
        }
        Ok(shape)
    }
}

/// The length of the JSON string that `text` starts with.
fn string_length(text: &str) -> Result<usize, InvalidRequest> {
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    match strings.next() {
        Some(Ok(_)) => Ok(strings.byte_offset()),
        _ => Err(InvalidRequest::LoneSurrogate),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(body: &'static [u8]) -> String {
        Request::parse(body).unwrap_err().to_string()
    }

    #[test]
    fn keeps_the_bytes_and_decodes_the_method() {
        let body = " {\"id\":18446744073709551615,\"\\u006dethod\":\"a\\u005fb\",\"params\":[1e999,\"é\"]}\r\n";
        let request = Request::parse(format!("\u{feff}{body}")).unwrap();
        assert_eq!(request.as_bytes(), body);
        assert_eq!(&**request.method(), "a_b");
        assert!(!request.is_notification());
    }

    #[test]
    fn a_missing_or_null_id_makes_a_notification() {
        for body in [r#"{"method":"m"}"#, r#"{"id":null,"method":"m","params":{"id":1}}"#] {
            assert!(Request::parse(body).unwrap().is_notification(), "{body}");
        }
    }

    #[test]
    fn a_notification_can_be_given_an_id() {
        let with_id = |body: &'static str| Request::parse(body).unwrap().with_id().bytes;
        assert_eq!(with_id(r#" {"method":"m"}"#), r#" {"id":0,"method":"m"}"#);
        assert_eq!(with_id(r#"{"method":"null","id": null}"#), r#"{"method":"null","id": 0}"#);
    }

    #[test]
    fn counts_names_scalars_and_brackets() {
        let body = r#"{"method":"m","params":[ -1.5 ,true,"]\",",{"a":null}]}"#;
        let shape = Request::parse(body).unwrap().shape();
        assert_eq!((shape.values, shape.depth), (14, 3));
    }

    #[test]
    fn names_the_cause_without_quoting_the_body() {
        for (body, cause) in [
            (&b" \n"[..], "empty"),
            (b"{\"method\":\"SECRET\xff\"}", "UTF-8"),
            (br#"{"method":"m"} SECRET"#, "trailing characters"),
            (br#"{"method":"m","params":["SECRET",]}"#, "not valid JSON"),
            (br#"{"method":"m","params":["SECRET\ud800"]}"#, "surrogate"),
            (br#"{"method":"m","params":{"\udc00SECRET":1}}"#, "surrogate"),
            (br#"[{"method":"SECRET"}]"#, "batch"),
            (br#""SECRET""#, "not a JSON object"),
            (br#"{"id":"SECRET"}"#, "method"),
            (br#"{"method":["SECRET"]}"#, "method"),
        ] {
            let message = refusal(body);
            assert!(message.contains(cause) && !message.contains("SECRET"), "{message}");
        }
    }
}
