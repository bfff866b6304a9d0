//! A simulator of SPDK's JSON-RPC server, for tests, demos and benchmarks.
//!
//! It keeps real state (bdevs, logical volumes, NVMe-oF subsystems) and has the server's 4 ms
//! round, its limits, its start-up states and its faults. It stores no data and does no I/O.
//!
//! ```
//! use std::io::{BufRead, BufReader, Write};
//! use std::os::unix::net::UnixStream;
//!
//! use spdk_client::sim::{Options, Simulator};
//!
//! let dir = tempfile::tempdir()?;
//! let socket = dir.path().join("spdk.sock");
//! let simulator = Simulator::start(&socket, Options::default())?;
//!
//! let mut stream = UnixStream::connect(&socket)?;
//! stream.write_all(br#"{"id":1,"method":"bdev_get_bdevs"}"#)?;
//! let mut reply = String::new();
//! BufReader::new(stream).read_line(&mut reply)?;
//!
//! assert_eq!(reply, "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":[]}\n");
//! assert_eq!(simulator.executed(), ["bdev_get_bdevs"]);
//! # Ok::<(), std::io::Error>(())
//! ```

mod connection;
mod endpoint;
mod exchange;
mod flavor;
mod journal;
mod members;
mod reply;
mod scanner;
mod server;
mod target;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::{Mutex, MutexGuard};

use self::endpoint::Endpoint;
pub use self::flavor::{Flavor, UnknownFlavor};
use self::journal::Journal;
use self::server::Server;
use self::target::Target;

/// How often SPDK looks at its RPC socket.
const ROUND: Duration = Duration::from_millis(4);

/// How a simulator starts.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Stay in the start-up state until `framework_start_init`, like SPDK's `--wait-for-rpc`.
    pub wait_for_rpc: bool,
    /// Which SPDK to behave like.
    pub flavor: Flavor,
    /// A file that gets the line `{"method": …, "request": …}` before each request runs.
    /// `request` is its exact text, parameters included.
    pub journal: Option<PathBuf>,
}

/// The use of the server's 64 connection slots.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stats {
    /// Slots taken now: by a client, by an abandoned call, or lost.
    pub open_connections: usize,
    /// The most slots that were ever taken at once.
    pub peak_connections: usize,
    /// Connections accepted so far. Those still in the listen queue do not count.
    pub accepted: u64,
    /// Slots that only a restart would free.
    pub lost_slots: usize,
}

/// A running simulator. It has a thread of its own and needs no async runtime.
///
/// Dropping it is the same as [`stop`](Self::stop).
pub struct Simulator {
    process: Arc<Mutex<Process>>,
    thread: Option<JoinHandle<()>>,
}

/// Locked for the length of a round, so a change of state falls between two rounds.
struct Process {
    server: Server,
    state: State,
}

enum State {
    Running,
    Frozen,
    Ended,
}

impl Simulator {
    /// Starts a simulator that is listening on `socket` when this returns.
    ///
    /// # Errors
    ///
    /// [`io::ErrorKind::AddrInUse`] if `<socket>.lock` is held, and any failure to create the
    /// socket or open the journal.
    pub fn start(socket: impl AsRef<Path>, options: Options) -> io::Result<Self> {
        let journal = Journal::open(options.journal.as_deref())?;
        let target = Target::new(options.flavor, options.wait_for_rpc, journal);
        let process = Arc::new(Mutex::new(Process {
            server: Server::new(Endpoint::open(socket.as_ref())?, target),
            state: State::Running,
        }));
        let thread = thread::Builder::new().name("spdk-simulator".into()).spawn({
            let process = Arc::clone(&process);
            move || run(&process)
        })?;
        Ok(Self { process, thread: Some(thread) })
    }

    /// Like SIGSTOP: connecting and writing still succeed, and nothing runs once this returns.
    pub fn freeze(&self) {
        self.process.lock().state = State::Frozen;
    }

    /// Like SIGCONT: whatever was written meanwhile now runs.
    pub fn thaw(&self) {
        self.process.lock().state = State::Running;
    }

    /// Like SIGTERM: closes every connection, and removes the socket and its lock file.
    pub fn stop(self) {
        drop(self);
    }

    /// Like SIGKILL: closes every connection and releases the lock, but leaves both files.
    pub fn kill(self) {
        self.process.lock().server.leave_files();
    }

    /// Has the statistics of `bdev` grow as if it did `iops` operations a second, for a demo.
    ///
    /// # Errors
    ///
    /// If there is no such bdev.
    pub fn pretend_load(&self, bdev: &str, iops: u32) -> io::Result<()> {
        Ok(self.process.lock().server.target().pretend_load(bdev, iops)?)
    }

    /// How the connection slots are used.
    pub fn stats(&self) -> Stats {
        self.process.lock().server.stats()
    }

    /// The methods of the latest 65,536 requests that ran, oldest first.
    ///
    /// Every well-formed request counts, even if its method is unknown or it fails.
    pub fn executed(&self) -> Vec<String> {
        self.process.lock().server.executed()
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.process.lock().state = State::Ended;
        if let Some(thread) = self.thread.take() {
            // A panic there has been printed, and a second one here could abort.
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").finish_non_exhaustive()
    }
}

fn run(process: &Mutex<Process>) {
    let mut due = Instant::now();
    loop {
        let mut process = process.lock();
        match process.state {
            State::Running => process.server.round(),
            State::Frozen => {}
            State::Ended => return,
        }
        MutexGuard::unlock_fair(process);

        // Counting from the last deadline avoids drift. Missed rounds are not made up for.
        let now = Instant::now();
        due = now.max(due + ROUND);
        thread::sleep(due - now);
    }
}
