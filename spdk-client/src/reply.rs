//! A whole reply, as SPDK wrote it.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::{Error, OutcomeUnknown, RpcError};

/// One JSON-RPC reply: a result, or SPDK's refusal. Clones share the buffer.
#[derive(Clone)]
pub struct Reply {
    bytes: Bytes,
    refusal: Option<RpcError>,
    pub(crate) queue_time: Duration,
    pub(crate) response_time: Duration,
    pub(crate) was_shared: bool,
}

impl Reply {
    /// Checks that `bytes` are one JSON object with a result or an error.
    pub fn parse(bytes: Bytes) -> Result<Self, OutcomeUnknown> {
        #[derive(Deserialize)]
        struct Envelope {
            #[serde(default, rename = "result", deserialize_with = "is_present")]
            has_result: bool,
            error: Option<RpcError>,
        }
        fn is_present<'de, D: Deserializer<'de>>(value: D) -> Result<bool, D::Error> {
            IgnoredAny::deserialize(value).map(|_| true)
        }

        match serde_json::from_slice(&bytes) {
            Ok(Envelope { has_result, error })
                if bytes.starts_with(b"{") && (has_result || error.is_some()) =>
            {
                let (queue_time, response_time, was_shared) = Default::default();
                Ok(Self { bytes, refusal: error, queue_time, response_time, was_shared })
            }
            _ => Err(OutcomeUnknown::Malformed),
        }
    }

    /// Decodes the result, or gives SPDK's refusal as [`Error::Rejected`].
    pub fn result<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        #[derive(Deserialize)]
        struct Envelope<T> {
            result: T,
        }
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone().into());
        }
        let envelope: Envelope<T> = serde_json::from_slice(&self.bytes)
            .map_err(|error| OutcomeUnknown::UnexpectedResult(error.to_string()))?;
        Ok(envelope.result)
    }

    /// The error that SPDK answered with, if it did.
    pub fn refusal(&self) -> Option<&RpcError> {
        self.refusal.as_ref()
    }

    /// How long the call waited before it was sent.
    pub fn queue_time(&self) -> Duration {
        self.queue_time
    }

    /// How long SPDK took from then on.
    pub fn response_time(&self) -> Duration {
        self.response_time
    }

    /// Whether the call was never sent itself, but got the reply to an identical one.
    pub fn was_shared(&self) -> bool {
        self.was_shared
    }

    /// SPDK's bytes, with their final newline.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }
}

/// Leaves the result out, since it may hold keys.
impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("length", &self.bytes.len())
            .field("refusal", &self.refusal)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_result_is_a_result() {
        let reply = Reply::parse("{\"id\":1,\"result\":null}\n".into()).unwrap();
        assert_eq!(reply.result::<Option<u8>>().unwrap(), None);
    }

    #[test]
    fn anything_but_one_reply_is_malformed() {
        for text in [
            "\n",
            "{}\n",
            "[1,null]\n",
            "{\"result\":{\"a\":1}\n",
            "{\"result\":1}\n{\"result\":2}\n",
        ] {
            assert!(matches!(Reply::parse(text.into()), Err(OutcomeUnknown::Malformed)), "{text}");
        }
    }
}
