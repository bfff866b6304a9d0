//! Responses, and what tests look for in them.

use serde::Deserialize;
use serde_json::Value;

/// A complete HTTP response.
#[derive(Debug, PartialEq, Eq)]
pub struct Response {
    /// The status code.
    pub status: u16,
    pub(super) headers: Vec<(String, String)>,
    /// The body.
    pub body: String,
}

/// The agent's account of a failure.
#[derive(Debug, Deserialize)]
pub struct Problem {
    /// The HTTP status, again.
    pub status: u16,
    /// The kind of failure, for people.
    pub title: String,
    /// The kind of failure, for programs.
    pub reason: String,
    /// The cause.
    pub detail: String,
    /// Whether SPDK may have run the call.
    pub sent: bool,
}

impl Problem {
    /// The status, the reason and whether the call was sent, to compare in one go.
    pub fn summary(&self) -> (u16, &str, bool) {
        (self.status, &self.reason, self.sent)
    }
}

impl Response {
    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        let header = self.headers.iter().find(|(other, _)| other.eq_ignore_ascii_case(name));
        header.map(|(_, value)| value.as_str())
    }

    /// The body of a 200, parsed.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The result of a JSON-RPC call that must have succeeded.
    #[track_caller]
    pub fn result(&self) -> Value {
        let Some(result) = self.json().get_mut("result").map(Value::take) else {
            panic!("no result: {self:?}");
        };
        result
    }

    /// The problem that this response must be.
    #[track_caller]
    pub fn problem(&self) -> Problem {
        assert_eq!(self.header("Content-Type"), Some("application/problem+json"), "{self:?}");
        let problem: Problem =
            serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"));
        assert_eq!(problem.status, self.status);
        problem
    }
}
