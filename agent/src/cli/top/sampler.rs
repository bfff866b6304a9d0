//! What `top` asks for. All of it is open to a read-only user.

use std::collections::{HashMap, HashSet};

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spdk_client::Request;
use spdk_client::api::{BdevIo, Reactor, Reactors, TickRate};

use crate::cli::output::describe;
use crate::cli::remote::{Failure, Remote, Session};
use crate::cli::target::{Caller, Target};
use crate::instances::persistence::VolumeListing;

/// A volume can be renamed while the bdevs stay the same.
const SAMPLES_PER_LISTING: usize = 30;

/// SPDK's counters at one moment of its own clock.
#[derive(Deserialize)]
pub struct Sample {
    pub tick_rate: TickRate,
    pub ticks: u64,
    pub bdevs: Vec<BdevIo>,
    #[serde(skip)]
    pub reactors: Vec<Reactor>,
    /// `store/volume`, by the UUID that is a volume's name as a bdev.
    #[serde(skip)]
    pub aliases: HashMap<String, String>,
}

pub struct Sampler {
    caller: Caller,
    /// They are not tried again, since each try is a line in the audit trail.
    forbidden: HashSet<&'static str>,
    /// The bdevs that there were when the volumes were listed.
    listed: HashSet<String>,
    aliases: HashMap<String, String>,
    taken: usize,
}

impl Sampler {
    pub fn new(caller: Caller) -> Self {
        let (forbidden, listed, aliases, taken) = Default::default();
        Self { caller, forbidden, listed, aliases, taken }
    }

    pub async fn sample(&mut self) -> anyhow::Result<Sample> {
        let method = "bdev_get_iostat";
        let mut sample: Sample = self.ask(method).await.context(method)?;
        let reactors = self.ask_optional::<Reactors>("framework_get_reactors").await;
        sample.reactors = reactors.map(|it| it.reactors).unwrap_or_default();

        self.taken += 1;
        if self.taken.is_multiple_of(SAMPLES_PER_LISTING)
            || sample.bdevs.iter().any(|bdev| !self.listed.contains(&bdev.name))
        {
            self.listed = sample.bdevs.iter().map(|bdev| bdev.name.clone()).collect();
            if let Some(listing) = self.ask_optional::<VolumeListing>(VolumeListing::METHOD).await {
                self.aliases = listing.volumes().map(|it| (it.uuid, it.alias)).collect();
            }
        }
        sample.aliases = self.aliases.clone();
        Ok(sample)
    }

    async fn ask<T: DeserializeOwned>(&mut self, method: &str) -> anyhow::Result<T> {
        Ok(self.caller.call(&Request::new(method, None)?).await?.result()?)
    }

    async fn ask_optional<T: DeserializeOwned>(&mut self, method: &'static str) -> Option<T> {
        if self.forbidden.contains(method) {
            return None;
        }
        let result = self.ask(method).await;
        if result.as_ref().is_err_and(|error| Failure::is(error, "forbidden")) {
            self.forbidden.insert(method);
        }
        result.ok()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Call {
    pub method: String,
    pub stage: String,
    pub lane: String,
    pub age_seconds: f64,
}

/// The calls in flight, oldest first, or why they are unknown.
pub type Calls = Result<Vec<Call>, String>;

/// It has a connection of its own, since the calls matter most while SPDK answers none.
pub struct CallWatcher(Option<Session>);

impl CallWatcher {
    pub fn new(target: &Target) -> Self {
        Self(target.remote().map(Remote::session))
    }

    pub async fn look(&mut self) -> Calls {
        #[derive(Deserialize)]
        struct Page {
            calls: Vec<Call>,
        }
        let session = self.0.as_mut().ok_or("only an agent sees them")?;
        let page =
            async { anyhow::Ok(serde_json::from_slice(&session.get("_meta/calls").await?)?) };
        page.await.map(|Page { calls }| calls).map_err(|error| describe(&error))
    }
}
