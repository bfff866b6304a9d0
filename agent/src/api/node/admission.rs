//! Bounds the calls in flight, and the memory that their arguments take.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::answer::Error;
use super::routes::{Effect, Route};

const BUDGET: usize = 16 << 20;
/// Each route has so many places for small calls, whatever the other routes are doing.
const PLACES: usize = 16;
const SMALL_CALL: usize = 32 << 10;

pub struct Admission {
    memory: Arc<Semaphore>,
    places: Mutex<HashMap<&'static str, Arc<Semaphore>>>,
}

/// To be kept until the call's work has ended, even if its caller has left.
pub struct Permit {
    _memory: Option<OwnedSemaphorePermit>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Default for Admission {
    fn default() -> Self {
        Self { memory: Semaphore::new(BUDGET).into(), places: Mutex::default() }
    }
}

impl Admission {
    /// Lets in a call that needs `bytes`.
    ///
    /// One that reads waits for a place, since each takes a thread. Changes have queues of their own.
    pub async fn admit(&self, route: &Route, bytes: usize) -> Result<Permit, Error> {
        let new = || Semaphore::new(PLACES).into();
        let places = Arc::clone(self.places.lock().entry(route.name).or_insert_with(new));
        let mut place = Arc::clone(&places).try_acquire_owned().ok();
        let mut memory = None;
        if place.is_none() || bytes > SMALL_CALL {
            let bytes = u32::try_from(bytes.max(SMALL_CALL)).unwrap_or(u32::MAX);
            let taken = Arc::clone(&self.memory).try_acquire_many_owned(bytes);
            memory = Some(taken.map_err(|_| Error::Busy)?);
        }
        if place.is_none() && route.effect != Effect::Changes {
            place = places.acquire_owned().await.ok();
        }
        Ok(Permit { _memory: memory, _place: place })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_crowd_on_one_route_is_bounded_and_leaves_the_others_their_places() {
        let (admission, route) = (Admission::default(), |path| Route::at(path, false).unwrap());
        let admit = |path, bytes| admission.admit(route(path), bytes).now_or_never();
        let running =
            Vec::from_iter((0..PLACES).map(|_| admit("/snode/info", 0).unwrap().unwrap()));
        assert!(admit("/snode/info", 0).is_none(), "it waits");

        let large = admit("/snode/write_key_file", BUDGET).unwrap().unwrap();
        assert!(matches!(admit("/snode/info", 0), Some(Err(Error::Busy))));
        assert!(matches!(admit("/snode/check", SMALL_CALL + 1), Some(Err(Error::Busy))));
        assert!(matches!(admit("/snode/spdk_process_kill", SMALL_CALL), Some(Ok(_))));
        drop((running, large));
        assert!(matches!(admit("/snode/info", BUDGET), Some(Ok(_))));
    }
}
