//! The simulated SPDK application: its state, and the methods that act on it.

mod aio;
mod bdev;
mod bdev_listing;
mod config;
mod framework;
mod iostat;
mod listener;
mod lvol;
mod lvstore;
mod methods;
mod namespace;
mod registry;
mod startup;
mod subsystem;
mod threads;
mod transport;

use std::time::{Duration, Instant};

use nix::errno::Errno;

use self::bdev::Bdev;
use self::lvstore::Store;
use self::registry::Registry;
use self::subsystem::Subsystem;
use self::transport::Transport;
use super::Flavor;
use super::journal::Journal;
use super::reply::{Answer, Error, encode};

/// Ticks of the simulated CPU per second.
const TICK_RATE: u64 = 2_450_000_000;

pub struct Target {
    pub flavor: Flavor,
    pub journal: Journal,
    started: Instant,
    initialized: bool,
    bdevs: Registry<Bdev>,
    unnamed_mallocs: u64,
    stores: Registry<Store>,
    transports: Vec<Transport>,
    subsystems: Registry<Subsystem>,
    /// Can be set once, at start-up.
    max_subsystems: Option<usize>,
    /// The parameters of the start-up calls that have succeeded, for `framework_get_config`.
    options: Vec<(&'static str, serde_json::Value)>,
}

/// A request whose envelope is valid.
pub struct Request<'a> {
    pub text: &'a str,
    pub method: String,
    pub params: Option<&'a str>,
}

pub enum Progress {
    Ended(Answer),
    Waiting(Wait),
}

/// What a slow call is waiting for.
pub enum Wait {
    Initialization,
    Bdev { name: String, since: Instant, timeout: Duration },
}

impl Target {
    pub fn new(flavor: Flavor, wait_for_rpc: bool, journal: Journal) -> Self {
        Self {
            flavor,
            journal,
            started: Instant::now(),
            initialized: !wait_for_rpc,
            bdevs: Registry::default(),
            unnamed_mallocs: 0,
            stores: Registry::default(),
            transports: Vec::new(),
            subsystems: subsystem::discovery_only(),
            max_subsystems: None,
            options: Vec::new(),
        }
    }

    pub fn run(&mut self, request: &Request) -> Progress {
        // Tests take the journal as proof that a call did not run, so none runs unrecorded.
        self.journal
            .record(&request.method, request.text)
            .map_err(|error| Error::internal(format!("Simulator journal failed: {error}")))
            .and_then(|()| methods::dispatch(self, request))
            .unwrap_or_else(|error| Progress::Ended(Err(error)))
    }

    /// Ends a slow call if its wait is over.
    pub fn advance(&self, progress: &mut Progress) {
        let Progress::Waiting(wait) = progress else {
            return;
        };
        let answer = match wait {
            Wait::Initialization if self.initialized => encode(true),
            Wait::Bdev { name, .. } if self.bdevs.contains(name) => {
                bdev_listing::describe(self, Some(name))
            }
            Wait::Bdev { since, timeout, .. } if since.elapsed() >= *timeout => {
                Err(Errno::ETIMEDOUT.into())
            }
            Wait::Initialization | Wait::Bdev { .. } => return,
        };
        *progress = Progress::Ended(answer);
    }

    fn ticks(&self) -> u64 {
        (self.started.elapsed().as_secs_f64() * TICK_RATE as f64) as u64
    }
}
