//! Asks one SPDK for its statistics.

use std::time::Duration;

use spdk_client::api::{ClientError, SpdkClient, WithOptions};
use spdk_client::{CallOptions, Class, Client, Error, NotSent, Stage};
use tokio::time::Instant;
use tracing::warn;

use super::figures::{Figures, Object};
use super::names::Names;
use super::translate;
use crate::base::tasks;

/// The codes of a method that this SPDK lacks, and of one that it takes only once initialised.
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_STATE: i32 = -1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Reactors,
    Threads,
    Iobuf,
    PollGroups,
    Lvstores,
    Subsystems,
    Volumes,
    Bdevs,
}

impl Method {
    /// The long listings come last, so they are what the timeout or the cap costs.
    pub const ALL: [Self; 8] = [
        Self::Reactors,
        Self::Threads,
        Self::Iobuf,
        Self::PollGroups,
        Self::Lvstores,
        Self::Subsystems,
        Self::Volumes,
        Self::Bdevs,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Reactors => "framework_get_reactors",
            Self::Threads => "thread_get_stats",
            Self::Iobuf => "iobuf_get_stats",
            Self::PollGroups => "nvmf_get_stats",
            Self::Lvstores => "bdev_lvol_get_lvstores",
            Self::Subsystems => "nvmf_get_subsystems",
            // Not `bdev_lvol_get_lvols`, which crashes SPDK 24.05 while a volume is being deleted.
            Self::Volumes => "bdev_get_bdevs",
            Self::Bdevs => "bdev_get_iostat",
        }
    }

    /// Nothing cancels a call in SPDK, so asking again would cost a connection each time.
    pub fn is_unfinished(self, client: &Client) -> bool {
        let calls = client.snapshot().calls;
        calls.iter().any(|call| call.stage == Stage::Abandoned && *call.method == *self.name())
    }

    async fn call(self, spdk: WithOptions<'_>, names: &mut Names) -> Result<Objects, ClientError> {
        Ok(match self {
            Self::Reactors => Box::new(translate::reactors(spdk.framework_get_reactors().await?)),
            Self::Threads => Box::new(translate::threads(spdk.thread_get_stats().await?)),
            Self::Iobuf => Box::new(translate::iobuf(spdk.iobuf_get_stats().await?)),
            Self::PollGroups => Box::new(translate::poll_groups(spdk.nvmf_get_stats().await?)),
            Self::Lvstores => Box::new(translate::lvstores(spdk.bdev_lvol_get_lvstores().await?)),
            Self::Subsystems => {
                let subsystems = spdk.nvmf_get_subsystems().await?;
                names.add_exports(&subsystems);
                Box::new(translate::subsystems(subsystems))
            }
            Self::Volumes => {
                names.add_volumes(spdk.bdev_get_bdevs(None).await?);
                Box::new(std::iter::empty())
            }
            Self::Bdevs => {
                Box::new(translate::bdevs(spdk.bdev_get_iostat().await?, std::mem::take(names)))
            }
        })
    }
}

type Objects = Box<dyn Iterator<Item = Object> + Send>;

/// Why a method gave no figures.
#[derive(Debug, thiserror::Error)]
pub enum Miss {
    #[error("this SPDK has no such method")]
    Unsupported,
    #[error("SPDK is not initialised")]
    NotInitialised,
    #[error("its turn did not come in time")]
    NoTurn,
    #[error("SPDK has not finished an earlier call of it")]
    Unfinished,
    #[error("{0}")]
    Failed(ClientError),
}

impl From<ClientError> for Miss {
    fn from(error: ClientError) -> Self {
        match &error {
            ClientError::Call(no) if no.code() == METHOD_NOT_FOUND => Self::Unsupported,
            ClientError::Call(no) if no.code() == INVALID_STATE => Self::NotInitialised,
            ClientError::Transport(cause) => match cause.downcast_ref() {
                Some(Error::NotSent(NotSent::TimedOut | NotSent::QueueFull(_))) => Self::NoTurn,
                _ => Self::Failed(error),
            },
            _ => Self::Failed(error),
        }
    }
}

pub struct Collection {
    pub figures: Figures,
    pub misses: Vec<(Method, Miss)>,
    pub took: Duration,
    pub ended: Instant,
}

impl Collection {
    /// One call at a time, which leaves the other bulk places to the control plane.
    pub async fn gather(client: &Client, timeout: Duration, max_series: usize) -> Self {
        let started = Instant::now();
        let (mut answers, mut misses, mut names) = (Vec::new(), Vec::new(), Names::default());
        for method in Method::ALL {
            match ask(client, method, timeout.saturating_sub(started.elapsed()), &mut names).await {
                Ok(objects) => answers.push(objects),
                Err(miss) => {
                    names.is_incomplete |= matches!(method, Method::Subsystems | Method::Volumes)
                        && !matches!(miss, Miss::Unsupported);
                    misses.push((method, miss));
                }
            }
        }
        let sort = move || Figures::new(answers.into_iter().flatten(), max_series);
        let figures = tasks::blocking(sort).await;
        Self { figures, misses, took: started.elapsed(), ended: Instant::now() }
    }

    /// A queue that was full of other listings says nothing against SPDK.
    pub fn found_spdk_up(&self) -> bool {
        self.misses.len() < Method::ALL.len()
            || self.misses.iter().all(|(_, miss)| matches!(miss, Miss::NoTurn))
    }

    pub fn miss(&self, method: Method) -> Option<&Miss> {
        self.misses.iter().find(|(missed, _)| *missed == method).map(|(_, miss)| miss)
    }

    /// Logs a trouble when it begins, and not at every scrape.
    pub fn log_news(&self, port: u16, previous: Option<&Self>) {
        let is_expected = |miss: &Miss| matches!(miss, Miss::NotInitialised | Miss::Unsupported);
        for (method, miss) in self.misses.iter().filter(|(_, miss)| !is_expected(miss)) {
            if previous.and_then(|it| it.miss(*method)).is_none_or(is_expected) {
                warn!(port, method = method.name(), "no statistics: {miss}");
            }
        }
        let dropped = self.figures.dropped;
        if dropped > 0 && previous.is_none_or(|it| it.figures.dropped == 0) {
            warn!(
                port,
                dropped, "some of SPDK's series are left out: see --spdk-metrics-max-series"
            );
        }
    }
}

async fn ask(
    client: &Client,
    method: Method,
    time_left: Duration,
    names: &mut Names,
) -> Result<Objects, Miss> {
    if method.is_unfinished(client) {
        return Err(Miss::Unfinished);
    }
    if time_left.is_zero() {
        return Err(Miss::NoTurn);
    }
    let mut options = CallOptions::within(time_left);
    options.class = Class { bulk: true, ..Class::default() };
    Ok(method.call(client.with_options(options), names).await?)
}
