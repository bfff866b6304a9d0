//! A port's open connections, and which of them makes room for a new one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::peer::{Peer, Phase};

/// The time that a real caller may need to show its credentials.
const NEWCOMER_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Peers(Mutex<HashMap<usize, Arc<Peer>>>);

impl Peers {
    /// Adds `peer`, unless `limit` connections are open and all are busy.
    pub fn admit(&self, peer: &Arc<Peer>, limit: usize) -> bool {
        let is_full = self.0.lock().len() >= limit;
        let has_room = !is_full || self.evict_one();
        if has_room {
            self.0.lock().insert(key(peer), Arc::clone(peer));
        }
        has_room
    }

    pub fn remove(&self, peer: &Arc<Peer>) {
        self.0.lock().remove(&key(peer));
    }

    /// Closes the connection that will be missed least, if any can be spared.
    ///
    /// That is the oldest stranger's. But a few strangers that have only just
    /// come are likely real callers, so a long-idle connection goes before them.
    pub fn evict_one(&self) -> bool {
        let mut peers = self.0.lock();
        let since = |peer: &&Arc<Peer>| peer.phase().1;
        let strangers =
            || peers.values().filter(|peer| !peer.is_trusted() && peer.phase().0 != Phase::Working);
        let idlers =
            peers.values().filter(|peer| matches!(peer.phase().0, Phase::Idle | Phase::Headers));

        let stranger = strangers().min_by_key(since);
        let is_flood = strangers().count() > peers.len() / 4;
        let victim = (stranger.filter(|peer| is_flood || since(peer).elapsed() > NEWCOMER_GRACE))
            .or_else(|| idlers.min_by_key(since))
            .or(stranger)
            .map(key);
        victim
            .and_then(|victim| peers.remove(&victim))
            .map(|peer| peer.eviction.notify_one())
            .is_some()
    }
}

fn key(peer: &Arc<Peer>) -> usize {
    Arc::as_ptr(peer).addr()
}
