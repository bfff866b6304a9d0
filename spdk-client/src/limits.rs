//! The sizes past which SPDK hangs up without a reply.

use crate::Request;
use crate::api::VersionFields;

/// The deepest nesting that any SPDK parses.
const MAX_DEPTH: usize = 64;

/// The largest request that an SPDK takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Bytes, whitespace included.
    pub bytes: usize,
    /// Member names, scalars, and opening and closing brackets.
    pub values: usize,
}

impl Limits {
    /// Unmodified SPDK before 26.05.
    pub const STOCK: Self = Self { bytes: 32 * 1024, values: 1024 };
    /// simplyblock's fork.
    pub const SIMPLYBLOCK: Self = Self { bytes: 32 * 1024, values: 4096 };
    /// SPDK from 26.05 on.
    pub const MODERN: Self = Self { bytes: 256 * 1024, values: 8192 };

    /// The limits to assume for an SPDK that reports `version`.
    ///
    /// The fork cannot be told from stock SPDK by its version, so an older
    /// SPDK gets the fork's. Stock SPDK then fails only the call concerned.
    pub fn for_version(version: Option<VersionFields>) -> Self {
        if version.is_some_and(VersionFields::is_modern) { Self::MODERN } else { Self::SIMPLYBLOCK }
    }

    /// Checks that an SPDK with these limits can read `request`.
    pub fn admit(&self, request: &Request) -> Result<(), TooLarge> {
        let shape = request.shape();
        if request.as_bytes().len() > self.bytes {
            Err(TooLarge::Bytes { limit: self.bytes })
        } else if shape.values > self.values {
            Err(TooLarge::Values { found: shape.values, limit: self.values })
        } else if shape.depth > MAX_DEPTH {
            Err(TooLarge::Depth { found: shape.depth })
        } else {
            Ok(())
        }
    }
}

/// The limit that a request exceeds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum TooLarge {
    /// Too many bytes.
    #[error("the request is larger than the limit of {limit} bytes")]
    Bytes { limit: usize },
    /// Too many JSON values.
    #[error("the request has {found} JSON values, more than the limit of {limit}")]
    Values { found: usize, limit: usize },
    /// Nested too deeply.
    #[error("the request's nesting depth is {found}, more than the limit of {MAX_DEPTH}")]
    Depth { found: usize },
}
