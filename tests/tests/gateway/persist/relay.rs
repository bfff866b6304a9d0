//! A socket in front of SPDK's, which can stop the agent at a chosen call.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use spdk_agent_tests::{Sandbox, Spdk, eventually};

#[derive(Default)]
struct State {
    stop_at: Option<&'static str>,
    /// How many such calls pass first.
    passes: usize,
    swap: Option<(&'static str, &'static str)>,
    has_stopped: bool,
    is_dropped: bool,
}

/// To the agent, each relay is another SPDK process.
pub struct Relay {
    pub socket: PathBuf,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn new(sandbox: &Sandbox, spdk: &Spdk, stop_at: Option<&'static str>) -> Self {
        let (socket, target) = (sandbox.path("relay.sock"), spdk.socket().to_owned());
        let _ = std::fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).unwrap();
        let state = Arc::new(Mutex::new(State { stop_at, ..State::default() }));
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            let is_wanted = |_: &UnixStream| !shared.lock().unwrap().is_dropped;
            for agent in listener.incoming().flatten().take_while(is_wanted) {
                let Ok(spdk) = UnixStream::connect(&target) else { continue };
                let (replies, back) = (spdk.try_clone().unwrap(), agent.try_clone().unwrap());
                let state = Arc::clone(&shared);
                thread::spawn(move || pass_requests(agent, spdk, &state));
                thread::spawn(move || {
                    let _ = io::copy(&mut &replies, &mut &back);
                    back.shutdown(Shutdown::Both)
                });
            }
        });
        Self { socket, state }
    }

    pub fn stop_at(&self, method: &'static str) {
        self.stop_after(0, method);
    }

    /// A call that is being held counts among the `passes`.
    pub fn stop_after(&self, passes: usize, method: &'static str) {
        *self.state.lock().unwrap() = State { stop_at: Some(method), passes, ..State::default() };
    }

    /// SPDK gets another method in the place of `method`.
    pub fn swap(&self, method: &'static str, other: &'static str) {
        self.state.lock().unwrap().swap = Some((method, other));
    }

    #[track_caller]
    pub fn await_stop(&self) {
        eventually("the relay holds a call", || self.state.lock().unwrap().has_stopped);
    }

    pub fn go_on(&self) {
        self.state.lock().unwrap().stop_at = None;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        *self.state.lock().unwrap() = State { is_dropped: true, ..State::default() };
        // Wakes the accepting thread, which then ends.
        let _ = UnixStream::connect(&self.socket);
    }
}

fn pass_requests(mut agent: UnixStream, mut spdk: UnixStream, state: &Mutex<State>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = agent.read(&mut buffer) {
        let text = String::from_utf8_lossy(&buffer[..length]);
        eventually("the relay goes on", || {
            let mut state = state.lock().unwrap();
            let stops = state.stop_at.is_some_and(|method| text.contains(method));
            if stops && state.passes > 0 {
                state.passes -= 1;
                return true;
            }
            state.has_stopped |= stops;
            !stops
        });
        let swapped = state.lock().unwrap().swap.map(|(method, other)| text.replace(method, other));
        if spdk.write_all(swapped.as_ref().map_or(&buffer[..length], String::as_bytes)).is_err() {
            break;
        }
    }
    let _ = spdk.shutdown(Shutdown::Both);
}
