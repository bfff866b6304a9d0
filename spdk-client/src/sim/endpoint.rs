//! The listening socket and the lock file beside it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::sys::socket::{Backlog, listen};

const BACKLOG: i32 = 512;

/// Fields drop in order: whoever finds the lock free also finds the socket dead.
pub struct Endpoint {
    listener: UnixListener,
    files: Files,
    _lock: Flock<File>,
}

/// Paths that are removed on drop.
struct Files(Vec<PathBuf>);

impl Endpoint {
    pub fn open(socket: &Path) -> io::Result<Self> {
        let address = SocketAddr::from_pathname(socket)?;
        let lock_path = socket.with_added_extension("lock");
        let lock = take_lock(&lock_path)?;
        let mut files = Files(vec![lock_path]);

        // With the lock in hand, a socket at this path can only be a dead process's.
        if fs::symlink_metadata(socket).is_ok_and(|found| found.file_type().is_socket()) {
            fs::remove_file(socket)?;
        }
        let listener = UnixListener::bind_addr(&address)?;
        files.0.insert(0, socket.to_owned());
        // The standard library has no say in the backlog, but listening again changes it.
        listen(&listener, Backlog::new(BACKLOG)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, files, _lock: lock })
    }

    /// The next connection in the listen queue. After a failure the next round tries again.
    pub fn accept(&self) -> Option<UnixStream> {
        let (stream, _) = self.listener.accept().ok()?;
        stream.set_nonblocking(true).ok()?;
        Some(stream)
    }

    pub fn leave_files(&mut self) {
        self.files.0.clear();
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        for path in &self.0 {
            // The directory may be gone already, and a leftover does no harm.
            let _ = fs::remove_file(path);
        }
    }
}

fn take_lock(path: &Path) -> io::Result<Flock<File>> {
    let file = File::options().create(true).append(true).mode(0o600).open(path)?;
    Flock::lock(file, FlockArg::LockExclusiveNonblock).map_err(|(_, errno)| match errno {
        Errno::EWOULDBLOCK => io::Error::new(
            ErrorKind::AddrInUse,
            format!("another SPDK or simulator holds {}", path.display()),
        ),
        other => other.into(),
    })
}
