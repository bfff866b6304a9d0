//! What differs between SPDK releases.

use std::fmt;
use std::str::FromStr;

/// The SPDK that a simulator behaves like.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Flavor {
    /// SPDK 24.05: requests of 32 KiB and 1,024 values.
    #[default]
    Stock,
    /// simplyblock's fork, which reports 25.01-pre: 4,096 values, and extra parameters.
    Simplyblock,
    /// SPDK 26.05: 256 KiB, 8,192 values and batches. A successful notification gets nothing,
    /// and a half-close drops the reply of a slow call.
    Modern,
}

/// The text names no [`Flavor`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("unknown simulator flavor {0:?}: expected stock, simplyblock or modern")]
pub struct UnknownFlavor(String);

impl Flavor {
    fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Simplyblock => "simplyblock",
            Self::Modern => "modern",
        }
    }

    /// Major, minor and suffix.
    pub(super) fn version(self) -> (u32, u32, &'static str) {
        match self {
            Self::Stock => (24, 5, ""),
            Self::Simplyblock => (25, 1, "-pre"),
            Self::Modern => (26, 5, ""),
        }
    }

    pub(super) fn max_request_bytes(self) -> usize {
        match self {
            Self::Stock | Self::Simplyblock => 32 * 1024,
            Self::Modern => 256 * 1024,
        }
    }

    pub(super) fn max_request_values(self) -> usize {
        match self {
            Self::Stock => 1024,
            Self::Simplyblock => 4096,
            Self::Modern => 8192,
        }
    }

    pub(super) fn takes_batches(self) -> bool {
        self == Self::Modern
    }

    pub(super) fn leaks_notification_results(self) -> bool {
        self != Self::Modern
    }

    pub(super) fn waits_after_half_close(self) -> bool {
        self != Self::Modern
    }
}

impl FromStr for Flavor {
    type Err = UnknownFlavor;

    fn from_str(text: &str) -> Result<Self, UnknownFlavor> {
        [Self::Stock, Self::Simplyblock, Self::Modern]
            .into_iter()
            .find(|flavor| flavor.name() == text)
            .ok_or_else(|| UnknownFlavor(text.to_owned()))
    }
}

impl fmt::Display for Flavor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
