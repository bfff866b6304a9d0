//! The answer of one probe.

use serde::Serialize;

use crate::Unreadable;
use crate::modules::Module;

/// Whether the host can do something, and how we know.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Verdict {
    /// `None` if the host could not be read, which is not the same as false.
    pub capable: Option<bool>,
    /// The evidence, in a sentence.
    pub reason: String,
    /// The modules that it rests on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<Module>,
}

impl Verdict {
    /// `true`, `false` or `unknown`.
    pub fn word(&self) -> &'static str {
        match self.capable {
            Some(true) => "true",
            Some(false) => "false",
            None => "unknown",
        }
    }

    pub(super) fn known(capable: bool, reason: impl Into<String>) -> Self {
        Self { capable: Some(capable), reason: reason.into(), modules: Vec::new() }
    }

    pub(super) fn unknown(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..Self::default() }
    }

    /// True if one of `modules` is active.
    pub(super) fn any_of(modules: impl Into<Vec<Module>>) -> Self {
        Self::settled_by(true, modules.into())
    }

    /// False if one of `modules` is not.
    pub(super) fn all_of(modules: impl Into<Vec<Module>>) -> Self {
        Self::settled_by(false, modules.into())
    }

    /// Three-valued logic: one `decisive` module outweighs any that are unknown.
    fn settled_by(decisive: bool, modules: Vec<Module>) -> Self {
        let those = |answer| modules.iter().filter(move |it| it.state.is_active() == answer);
        let capable = [Some(decisive), None, Some(!decisive)]
            .into_iter()
            .find(|&answer| those(answer).next().is_some())
            .flatten();
        let reasons: Vec<_> = those(capable).map(ToString::to_string).collect();
        Self { capable, reason: reasons.join("; "), modules }
    }
}

impl From<Result<Self, Unreadable>> for Verdict {
    fn from(probed: Result<Self, Unreadable>) -> Self {
        probed.unwrap_or_else(|error| Self::unknown(error.to_string()))
    }
}
