//! One operation per key at a time, in the order of arrival.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Default)]
pub struct KeyedLocks(parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>);

impl KeyedLocks {
    pub async fn lock(&self, key: impl ToString) -> OwnedMutexGuard<()> {
        self.queue_of(key.to_string()).lock_owned().await
    }

    fn queue_of(&self, key: String) -> Arc<Mutex<()>> {
        let mut queues = self.0.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(key, Arc::downgrade(&queue));
        queue
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_key_waits_only_for_itself() {
        let locks = KeyedLocks::default();
        let first = locks.lock("a").now_or_never().unwrap();
        assert!(locks.lock("a").now_or_never().is_none());
        assert!(locks.lock("b").now_or_never().is_some());
        drop(first);
        assert!(locks.lock("a").now_or_never().is_some());
        assert_eq!(locks.0.lock().len(), 1);
    }
}
