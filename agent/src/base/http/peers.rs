//! The open connections of all ports, and which of them makes room.
//!
//! Descriptors and memory belong to the process, so this spans its generations too.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::footprint;
use super::peer::{Peer, Phase};

/// The time that a real caller may need to show its credentials.
const NEWCOMER_GRACE: Duration = Duration::from_secs(1);
/// A port may have this many connections, however busy the others are.
const GUARANTEED: usize = 16;
/// Descriptors for files, the API server and a handover.
const RESERVE: usize = 64;
/// Descriptors for a port's listener, and for the connections to its SPDK.
const RESERVE_PER_PORT: usize = 64;

static PORTS: Mutex<Vec<Port>> = Mutex::new(Vec::new());

struct Port {
    id: usize,
    peers: HashMap<usize, Arc<Peer>>,
}

/// One port's entry in the table.
#[derive(Debug)]
pub(super) struct Peers {
    id: usize,
}

impl Peers {
    pub fn register() -> Self {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        PORTS.lock().push(Port { id, peers: HashMap::new() });
        make_room();
        Self { id }
    }

    /// Adds `peer`, unless the port has `limit` connections, or the process all that its file
    /// limit allows, and none can be spared.
    pub fn admit(&self, peer: &Arc<Peer>, limit: usize) -> bool {
        let mut ports = PORTS.lock();
        let own = ports.iter().position(|port| port.id == self.id).expect("we are registered");
        if ports[own].peers.len() >= limit && !ports[own].evict_one() {
            return false;
        }
        let quota = Quota::of(ports.len());
        let has_room = quota.enforce(&mut ports, 1)
            || ports[own].peers.len() < quota.guaranteed
            || ports[own].evict_one();
        if has_room {
            ports[own].peers.insert(key(peer), Arc::clone(peer));
        }
        has_room
    }

    pub fn remove(&self, peer: &Arc<Peer>) {
        let mut ports = PORTS.lock();
        ports.iter_mut().find(|port| port.id == self.id).map(|port| port.peers.remove(&key(peer)));
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        PORTS.lock().retain(|port| port.id != self.id);
    }
}

/// Closes connections until the rest are within the process's limits, or all busy.
pub(super) fn make_room() {
    let mut ports = PORTS.lock();
    Quota::of(ports.len()).enforce(&mut ports, 0);
}

/// Closes one connection of any port, for when something else has taken the descriptors.
pub(super) fn free_a_descriptor() {
    evict_among(&mut PORTS.lock(), 0, |_| true);
}

/// How many connections the limit on open files leaves room for.
#[derive(Debug)]
struct Quota {
    total: usize,
    guaranteed: usize,
}

impl Quota {
    fn of(ports: usize) -> Self {
        let files = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let (files, ports) = (usize::try_from(files).unwrap_or(usize::MAX), ports.max(1));
        let reserve = RESERVE + ports * (RESERVE_PER_PORT + GUARANTEED);
        // Where the whole reserve does not fit, callers get a third of what an idle agent leaves.
        let at_rest = 16 + 4 * ports;
        let total = files.saturating_sub(reserve).max(files.saturating_sub(at_rest) / 3);
        Self { total, guaranteed: (total / ports / 2).clamp(1, GUARANTEED) }
    }

    /// Evicts until there is room for `more` connections. Returns whether there are descriptors.
    ///
    /// Memory refuses nobody, since the next caller may be urgent: busy connections
    /// are bounded by the queues that they wait in.
    fn enforce(&self, ports: &mut [Port], more: usize) -> bool {
        let open = |ports: &[Port]| ports.iter().map(|port| port.peers.len()).sum::<usize>();
        let Self { total, guaranteed } = *self;
        while open(ports) + more > total
            && evict_among(ports, guaranteed, |port| port.peers.len() > guaranteed)
        {}
        while footprint::is_over_budget()
            && evict_among(ports, GUARANTEED, |port| port.spare().count() > GUARANTEED)
        {}
        open(ports) + more <= total
    }
}

/// Takes from the largest crowd. Up to `few` strangers on a port are no flood.
fn evict_among(ports: &mut [Port], few: usize, is_crowded: impl Fn(&Port) -> bool) -> bool {
    let crowded = ports.iter_mut().filter(|port| is_crowded(port));
    let victims = crowded.filter_map(|port| Some((port.victim(few)?, port)));
    let chosen = victims.max_by_key(|(victim, port)| {
        (victim.is_loitering, port.spare().map(|peer| peer.footprint.bytes()).sum::<usize>())
    });
    chosen.map(|(victim, port)| port.evict(&victim)).is_some()
}

struct Victim {
    key: usize,
    /// If not, it may well be a prompt caller.
    is_loitering: bool,
}

impl Port {
    /// All but the real callers who wait for us.
    fn spare(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.peers.values().filter(|peer| !peer.is_trusted() || peer.phase().0 != Phase::Working)
    }

    /// The connection that will be missed least, if any can be spared.
    ///
    /// That is the oldest stranger's. But a few strangers that have only just come
    /// are likely real callers, so an idle or stuck connection goes before them.
    fn victim(&self, few: usize) -> Option<Victim> {
        let strangers = self.spare().filter(|peer| !peer.is_trusted()).count();
        let is_flood = strangers > few.max(self.peers.len() / 4);
        let now = Instant::now();
        let ranked = self.spare().filter_map(|peer| {
            let (phase, since) = peer.phase();
            let (is_stranger, is_old) = (!peer.is_trusted(), now - since > NEWCOMER_GRACE);
            let is_idle = matches!(phase, Phase::Idle | Phase::Headers);
            let rank = match phase {
                Phase::Working if is_stranger => Rank::Active,
                Phase::Working => return None,
                _ if is_stranger && (is_old || is_flood) => Rank::Stranger,
                _ if is_old && is_idle => Rank::LongIdle,
                _ if is_old => Rank::Stuck,
                _ if is_idle || is_stranger => Rank::Recent,
                _ if footprint::is_over_budget() => Rank::Active,
                _ => return None,
            };
            Some((rank, since, key(peer)))
        });
        ranked.min().map(|(rank, _, key)| Victim { key, is_loitering: rank < Rank::Recent })
    }

    fn evict_one(&mut self) -> bool {
        self.victim(0).map(|victim| self.evict(&victim)).is_some()
    }

    fn evict(&mut self, victim: &Victim) {
        self.peers.remove(&victim.key).iter().for_each(|peer| peer.evict());
    }
}

/// In the order in which they go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Stranger,
    LongIdle,
    /// In its body or its reply.
    Stuck,
    Recent,
    Active,
}

fn key(peer: &Arc<Peer>) -> usize {
    Arc::as_ptr(peer).addr()
}
