//! A removal is a kill, which names its cluster, and then a clearing of drives, which does not.
//! A restart and a shutdown kill too, so only the times tell whose removal a clearing may be.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Holding, Owners};
use crate::host::drives::Caller;

/// How long after its kill a removal may clear its first drive.
const REMOVAL_TIME: Duration = Duration::from_secs(5 * 60);
/// How long after its kill another cluster may still be clearing drives.
const STRANGER_TIME: Duration = Duration::from_secs(10 * 60);

/// The latest kills that concern a holding.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Kills {
    /// Of its SPDK, since that was last started.
    pub by_owner: Option<SystemTime>,
    /// By another cluster, of a node that owns nothing here and so may think these drives its own.
    pub by_stranger: Option<SystemTime>,
}

impl Kills {
    /// Whether a clearing can only be the owner's. A clock that went back permits none.
    pub fn announce_removal(&self, now: SystemTime) -> bool {
        let age = |time| now.duration_since(time);
        self.by_owner.is_some_and(|time| age(time).is_ok_and(|it| it <= REMOVAL_TIME))
            && self.by_stranger.is_none_or(|time| age(time).is_ok_and(|it| it > STRANGER_TIME))
    }
}

impl Owners {
    pub fn note_kill(&mut self, port: u16, caller: Caller<'_>, now: SystemTime) {
        let is_callers = |it: &Holding| caller.cluster.is_none_or(|cluster| cluster == it.cluster);
        let has_holding = self.holdings.iter().any(|it| is_callers(it) && it.rpc_port == port);
        let reached = |it: &&mut Holding| caller.reach.includes(it.tenant.as_deref());
        for holding in self.holdings.iter_mut().filter(reached) {
            match is_callers(holding) {
                true if holding.rpc_port == port => holding.kills.by_owner = Some(now),
                false if !has_holding => holding.kills.by_stranger = Some(now),
                _ => {}
            }
        }
    }
}
