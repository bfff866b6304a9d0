//! What the watches have told us of each worker.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use k8s_openapi::jiff::Timestamp;
use tokio::sync::Notify;
use tokio::sync::watch::Sender;

use super::mirror::Shown;
use super::silence::{Heard, Heartbeat, Step};
use crate::k8s::client::watch::Change;

/// The watches without which no step is taken.
const NEEDED_WATCHES: [&str; 2] = ["nodes", "leases"];

#[derive(Clone, PartialEq)]
pub struct NodeFacts {
    pub uid: Option<String>,
    /// Whether it matches `--storage-selector`.
    pub is_selected: bool,
    pub nqn: Option<String>,
}

/// The Node, the Lease and the StorageAgent of one name.
#[derive(Clone, Default, PartialEq)]
pub struct Facts {
    pub node: Option<NodeFacts>,
    pub lease: Option<Heartbeat>,
    pub shown: Option<Shown>,
    lease_nqn: Option<String>,
    heard: Option<Heard>,
}

impl Facts {
    pub fn set_lease(&mut self, lease: Option<(Heartbeat, Option<String>)>) {
        let (lease, nqn) = lease.unzip();
        // A new list repeats a Lease that we know, and that is no sign of life.
        if lease != self.lease {
            self.heard = lease.as_ref().map(|lease| self.heard_with(lease));
        }
        (self.lease, self.lease_nqn) = (lease, nqn.flatten());
    }

    fn heard_with(&self, lease: &Heartbeat) -> Heard {
        let is_same = self.lease.as_ref().is_some_and(|known| known.uid == lease.uid);
        Heard::update(self.heard.filter(|_| is_same), lease, Timestamp::now())
    }

    /// `None` without a Lease. The garbage collector sees to one whose Node is gone.
    pub fn step(&self, retry_delay: Duration) -> Option<Step> {
        self.node.as_ref()?;
        Some(Step::decide(self.lease.as_ref()?, self.heard?, retry_delay, Timestamp::now()))
    }

    pub fn nqns(&self) -> [Option<&String>; 2] {
        [self.node.as_ref().and_then(|node| node.nqn.as_ref()), self.lease_nqn.as_ref()]
    }

    pub fn is_empty(&self) -> bool {
        self.node.is_none() && self.lease.is_none() && self.shown.is_none()
    }
}

/// One worker, for the future that attends to it.
pub struct Member {
    pub name: String,
    pub facts: Sender<Facts>,
}

impl Member {
    /// Takes in a Lease that was read afresh.
    pub fn hear(&self, lease: &Heartbeat) -> Heard {
        let heard = self.facts.borrow().heard_with(lease);
        self.facts.send_if_modified(|facts| facts.heard.replace(heard) != Some(heard));
        heard
    }

    pub fn note_answer(&self) {
        let now = Timestamp::now();
        self.facts.send_modify(|facts| facts.heard.iter_mut().for_each(|it| it.answered(now)));
    }
}

pub struct Fleet {
    members: RefCell<HashMap<String, Sender<Facts>>>,
    newcomers: UnboundedSender<Member>,
    watches_up: Sender<BTreeMap<&'static str, bool>>,
    nqn_changes: Notify,
}

impl Fleet {
    /// The stream gives each new name once. It stays until it is [forgotten](Self::forget).
    pub fn new() -> (Self, UnboundedReceiver<Member>) {
        let (newcomers, stream) = unbounded();
        let watches_up = Sender::new(NEEDED_WATCHES.map(|what| (what, false)).into());
        let (members, nqn_changes) = Default::default();
        (Self { members, newcomers, watches_up, nqn_changes }, stream)
    }

    /// Has `set` put each object's news into the facts of its name.
    pub fn apply<T>(&self, change: Change<String, T>, set: impl Fn(&mut Facts, Option<T>)) {
        match change {
            Change::Applied(name, new) => self.update(name, |facts| set(facts, Some(new))),
            Change::Deleted(name) => self.update(name, |facts| set(facts, None)),
            Change::Listed(mut all) => {
                for (name, facts) in self.members.borrow().iter() {
                    self.edit(facts, |facts| set(facts, all.remove(name)));
                }
                for (name, new) in all {
                    self.update(name, |facts| set(facts, Some(new)));
                }
            }
        }
    }

    fn update(&self, name: String, edit: impl FnOnce(&mut Facts)) {
        let mut members = self.members.borrow_mut();
        let facts = members.entry(name).or_insert_with_key(|name| {
            let facts = Sender::default();
            // Nobody listens only once the term has ended.
            let _ =
                self.newcomers.unbounded_send(Member { name: name.clone(), facts: facts.clone() });
            facts
        });
        self.edit(facts, edit);
    }

    fn edit(&self, facts: &Sender<Facts>, edit: impl FnOnce(&mut Facts)) {
        facts.send_if_modified(|facts| {
            let before = facts.clone();
            edit(facts);
            if facts.nqns() != before.nqns() || facts.node != before.node {
                self.nqn_changes.notify_one();
            }
            *facts != before
        });
    }

    pub fn forget(&self, name: &str) {
        self.members.borrow_mut().remove(name);
    }

    pub fn node(&self, name: &str) -> Option<NodeFacts> {
        self.members.borrow().get(name)?.borrow().node.clone()
    }

    pub fn for_each(&self, mut visit: impl FnMut(&str, &Facts)) {
        self.members.borrow().iter().for_each(|(name, facts)| visit(name, &facts.borrow()));
    }

    pub fn set_watch(&self, what: &'static str, is_up: bool) {
        self.watches_up.send_if_modified(|all| all.insert(what, is_up) != Some(is_up));
    }

    /// Waits while a watch is down. Every Lease would seem to expire then.
    pub async fn until_known(&self) {
        let _ = self.watches_up.subscribe().wait_for(|all| all.values().all(|is_up| *is_up)).await;
    }

    /// Waits until an NQN, or a Node that may have one, has changed.
    pub async fn nqn_changed(&self) {
        self.nqn_changes.notified().await;
    }
}
