//! Who holds how much of a budget, and who may have more.
//!
//! A reply's size is known only at its end, so replies that grew side by side could fill the
//! budget with none of them whole. Hence all but the oldest leave room for the largest reply.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::framing::MAX_REPLY;

/// Of an account or a reply. Ids rise, so the lowest is the oldest.
pub(super) type Id = u64;

/// Arriving replies leave this fraction of an account to the readers of whole ones, who make room.
const READERS_FRACTION: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Granted,
    Wait,
    Refused,
}

#[derive(Debug)]
pub(super) struct Ledger {
    limit: usize,
    next_id: Id,
    accounts: BTreeMap<Id, Account>,
}

#[derive(Debug)]
struct Account {
    at_most: usize,
    /// Only a share has one. The budget's own account neither waits nor has a part set aside.
    patience: Option<Duration>,
    /// By whole replies, their readers and other reservations.
    held: usize,
    arriving: BTreeMap<Id, usize>,
    /// When a reply last became whole, or something held was let go.
    moved: Instant,
}

impl Account {
    fn used(&self) -> usize {
        self.held + self.arriving.values().sum::<usize>()
    }

    fn oldest_reply(&self) -> Option<Id> {
        self.arriving.keys().next().copied()
    }
}

impl Ledger {
    pub fn new(limit: usize) -> Self {
        Self { limit, next_id: 0, accounts: BTreeMap::new() }
    }

    pub fn open_account(&mut self, at_most: usize, patience: Option<Duration>) -> Id {
        let (id, at_most, moved) = (self.new_id(), at_most.min(self.limit), Instant::now());
        let account = Account { at_most, patience, held: 0, arriving: BTreeMap::new(), moved };
        self.accounts.insert(id, account);
        id
    }

    pub fn close_account(&mut self, id: Id) {
        self.accounts.remove(&id);
    }

    pub fn used(&self) -> usize {
        self.accounts.values().map(Account::used).sum()
    }

    pub fn resize_held(&mut self, id: Id, from: usize, to: usize) -> bool {
        if to > from && to - from > self.room(id) {
            return false;
        }
        let account = self.account(id);
        account.held = account.held - from + to;
        if to < from {
            account.moved = Instant::now();
        }
        true
    }

    pub fn begin_reply(&mut self, id: Id) -> Id {
        let reply = self.new_id();
        self.account(id).arriving.insert(reply, 0);
        reply
    }

    pub fn grow_reply(&mut self, id: Id, reply: Id, size: usize) -> Verdict {
        let account = &self.accounts[&id];
        let (more, room) = (size.saturating_sub(account.arriving[&reply]), self.room(id));
        let is_share = account.patience.is_some();
        let is_oldest = |other: &Account| other.oldest_reply().is_none_or(|it| it >= reply);
        let goes_first = is_oldest(account)
            && (account.used() + more <= self.part() || self.accounts.values().all(is_oldest));
        let for_readers = account.at_most / READERS_FRACTION;
        let margin = match (is_share, goes_first) {
            (false, _) => 0,
            (true, true) => for_readers,
            (true, false) => for_readers + MAX_REPLY,
        };
        if more + margin <= room {
            self.account(id).arriving.insert(reply, size);
            Verdict::Granted
        } else if !is_share || (goes_first && self.is_stuck(id)) {
            Verdict::Refused
        } else {
            Verdict::Wait
        }
    }

    /// The reply goes on holding `held` bytes, which it has already.
    pub fn end_reply(&mut self, id: Id, reply: Id, held: usize) {
        let account = self.account(id);
        account.arriving.remove(&reply);
        account.held += held;
        if held > 0 {
            account.moved = Instant::now();
        }
    }

    /// Whether a share waits in vain: what it holds, or else what the others hold, does not move.
    pub fn is_stuck(&self, id: Id) -> bool {
        let own = &self.accounts[&id];
        let Some(patience) = own.patience else { return false };
        let is_still = |it: &Account| it.held == 0 || it.moved.elapsed() >= patience;
        if own.held > 0 { is_still(own) } else { self.accounts.values().all(is_still) }
    }

    /// What is set aside for each share.
    fn part(&self) -> usize {
        let shares = self.accounts.values().filter(|it| it.patience.is_some()).count();
        self.limit / 2 / shares.max(1)
    }

    fn room(&self, id: Id) -> usize {
        let part = self.part();
        let claim = |(other, account): (&Id, &Account)| {
            let is_set_aside = *other != id && account.patience.is_some();
            account.used().max(if is_set_aside { part } else { 0 })
        };
        let (own, claimed) = (&self.accounts[&id], self.accounts.iter().map(claim).sum());
        self.limit.saturating_sub(claimed).min(own.at_most.saturating_sub(own.used()))
    }

    fn account(&mut self, id: Id) -> &mut Account {
        self.accounts.get_mut(&id).expect("an account outlives what it counts")
    }

    fn new_id(&mut self) -> Id {
        self.next_id += 1;
        self.next_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn all_other_shares_together_leave_one_its_part() {
        let mut ledger = Ledger::new(120);
        let shares = [(); 3].map(|()| ledger.open_account(120, Some(Duration::MAX)));
        let fill = |id| (0..).take_while(|_| ledger.resize_held(id, 0, 1)).count();
        assert_eq!(shares.map(fill), [80, 20, 20]);
    }

    #[test]
    fn the_oldest_reply_can_always_reach_the_largest_size() {
        let mut ledger = Ledger::new(64 * MIB);
        let id = ledger.open_account(usize::MAX, Some(Duration::MAX));
        let replies = [(); 16].map(|()| ledger.begin_reply(id));
        for size in 1..=32 {
            for reply in &replies[1..] {
                assert_ne!(ledger.grow_reply(id, *reply, size * MIB), Verdict::Refused);
            }
        }
        assert!(ledger.used() > 16 * MIB, "the others grow too");
        assert_eq!(ledger.grow_reply(id, replies[0], MAX_REPLY), Verdict::Granted);
    }

    #[test]
    fn a_reply_waits_only_for_memory_that_may_come_free() {
        let verdict = |patience, held| {
            let mut ledger = Ledger::new(8 * MIB);
            let id = ledger.open_account(usize::MAX, Some(patience));
            assert!(ledger.resize_held(id, 0, held));
            let reply = ledger.begin_reply(id);
            ledger.grow_reply(id, reply, 9 * MIB - held)
        };
        assert_eq!(verdict(Duration::MAX, 4 * MIB), Verdict::Wait);
        assert_eq!(verdict(Duration::ZERO, 4 * MIB), Verdict::Refused);
        assert_eq!(verdict(Duration::MAX, 0), Verdict::Refused);
    }
}
