//! What all requests to the API server share: a deadline, a readable failure, and backoff.

use std::error::Error;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use kube::api::{PatchParams, PostParams};
use kube::core::Status;
use kube::runtime::watcher;

use super::names::COMPONENT;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_SLOW_DELAY: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The HTTP status, if the API server answered.
    pub code: Option<u16>,
    pub message: String,
}

impl Failure {
    pub const FORBIDDEN: Option<u16> = Some(403);
    pub const NOT_FOUND: Option<u16> = Some(404);
    /// The object has changed since we saw it, or exists already.
    pub const CONFLICT: Option<u16> = Some(409);
    /// The API server no longer has the versions that a watch asked for.
    pub const GONE: Option<u16> = Some(410);

    pub fn new(message: impl Into<String>) -> Self {
        Self { code: None, message: message.into() }
    }

    pub fn timeout(waited: Duration) -> Self {
        Self::new(format!("the API server did not answer within {waited:?}"))
    }

    /// Whether the API server is away or in trouble, so that asking again soon only adds to it.
    pub fn is_overload(&self) -> bool {
        self.code.is_none_or(|code| code == 429 || code >= 500)
    }

    fn refusal(status: &Status) -> Self {
        Self { code: Some(status.code), message: format!("{} ({})", status.message, status.code) }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = &error {
            return Self::refusal(status);
        }
        let mut cause: &dyn Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Self::new(format!("no answer from the API server: {cause}"))
    }
}

impl From<watcher::Error> for Failure {
    fn from(error: watcher::Error) -> Self {
        match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error.into(),
            watcher::Error::WatchError(status) => Self::refusal(&status),
            watcher::Error::NoResourceVersion => Self::new(error.to_string()),
        }
    }
}

/// Gives a request its deadline.
pub async fn send<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    Ok(tokio::time::timeout(REQUEST_TIMEOUT, request)
        .await
        .map_err(|_| Failure::timeout(REQUEST_TIMEOUT))??)
}

pub fn post_params() -> PostParams {
    PostParams { field_manager: Some(COMPONENT.into()), ..PostParams::default() }
}

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(COMPONENT.into()), ..PatchParams::default() }
}

/// Paces the attempts at something that keeps failing, and logs each new cause once.
pub struct Retry {
    delays: ExponentialBackoff,
    slow_delays: ExponentialBackoff,
    is_slow: bool,
    last: Option<Failure>,
}

impl Default for Retry {
    fn default() -> Self {
        // With jitter, or all agents would come back to a restarted API server at once.
        let delays =
            ExponentialBuilder::new().with_min_delay(FIRST_DELAY).without_max_times().with_jitter();
        Self {
            delays: delays.with_max_delay(LONGEST_DELAY).build(),
            slow_delays: delays.with_max_delay(LONGEST_SLOW_DELAY).build(),
            is_slow: false,
            last: None,
        }
    }
}

impl Retry {
    /// Takes the next delay from a series that starts as short, but grows to minutes.
    pub fn slow_down(&mut self) {
        self.is_slow = true;
    }

    /// Notes that we could not do `what`, and says how long to wait.
    pub fn failed(&mut self, what: &str, failure: Failure) -> Duration {
        if failure.code == Failure::CONFLICT || self.last.as_ref() == Some(&failure) {
            tracing::debug!("cannot {what}: {failure}");
        } else {
            tracing::warn!("cannot {what}, and will keep trying: {failure}");
            self.last = Some(failure);
        }
        let is_slow = std::mem::take(&mut self.is_slow);
        let delays = if is_slow { &mut self.slow_delays } else { &mut self.delays };
        delays.next().unwrap_or(LONGEST_DELAY)
    }

    pub fn succeeded(&mut self, what: &str) {
        if std::mem::take(self).last.is_some() {
            tracing::info!("can {what} again");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agents_that_fail_together_come_back_apart() {
        let longest_delay = |_| {
            let mut retry = Retry::default();
            (0..10).map(|_| retry.failed("x", Failure::new("no"))).last().unwrap()
        };
        let delays = std::collections::BTreeSet::from_iter((0..20).map(longest_delay));
        assert!(delays.len() > 10, "{delays:?}");
        assert!(delays.iter().all(|it| (LONGEST_DELAY..=2 * LONGEST_DELAY).contains(it)));
    }
}
