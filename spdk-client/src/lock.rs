//! Proof that no SPDK is behind a socket.
//!
//! Trying SPDK's `flock` would make an SPDK that starts at that moment exit, and `F_GETLK` does
//! not see that kind of lock. So the kernel is asked who has the file open, or who has it locked.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc;
use parking_lot::Mutex;
use tokio::net::UnixStream;

/// The kernel gives the host's PID namespace this fixed inode number.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
/// Each read of `/proc/locks` is one moment's view, of a page at most. A line can slip between two
/// reads when other locks are released, so each pass has its seams in other places.
const PIECES: [usize; 3] = [64 * 1024, 3301, 2503];

/// Whether the socket refuses or is missing, and nobody holds SPDK's lock.
/// Whatever cannot be checked is no proof.
///
/// It never takes the lock, so it cannot keep an SPDK from starting. Outside the host's PID
/// namespace the caller must own the lock file or have `CAP_LEASE`, and nobody may have that file open.
pub async fn is_provably_dead(socket: &Path) -> bool {
    let refusal = UnixStream::connect(socket).await.err().map(|error| error.kind());
    matches!(refusal, Some(ErrorKind::ConnectionRefused | ErrorKind::NotFound))
        && is_unlocked(socket)
}

fn is_unlocked(socket: &Path) -> bool {
    // Two checks at once would each find the file open.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let Some(socket) = as_spdk_names_it(socket) else { return false };
    let lock = socket.with_added_extension("lock");
    match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(lock) {
        Ok(file) => is_open_only_here(&file) || is_missing_from_proc_locks(&file),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

/// A `flock` needs an open file, and the kernel grants a write lease only on a file that nobody
/// else has open, in any namespace. Whoever opens it meanwhile waits these microseconds, and goes on.
#[expect(unsafe_code, reason = "leases have no safe wrapper")]
fn is_open_only_here(file: &File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: the descriptor is open, and these commands take a plain number.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) == 0 };
    // The kernel signals such an opener to us, by default with SIGIO, which kills. SIGURG is ignored.
    set(F_SETSIG, libc::SIGURG)
        && set(libc::F_SETLEASE, libc::F_WRLCK)
        && set(libc::F_SETLEASE, libc::F_UNLCK)
}

/// Only the host's list is whole: that of a container leaves out the holders that it cannot see.
fn is_missing_from_proc_locks(file: &File) -> bool {
    let sees_all = fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == HOST_PID_NAMESPACE);
    // By inode alone: on btrfs and overlayfs, `stat` names another device than the list does.
    let Ok(inode) = file.metadata().map(|file| format!(":{} ", file.ino())) else { return false };
    let is_missing = |piece| {
        File::open("/proc/locks").is_ok_and(|list| {
            let mut locks = BufReader::with_capacity(piece, list).lines();
            locks.all(|lock| lock.is_ok_and(|it| !(it.contains("FLOCK") && it.contains(&inode))))
        })
    };
    sees_all && PIECES.into_iter().all(is_missing)
}

/// The lock is beside the real socket, not beside a link to it, whose target may be gone.
fn as_spdk_names_it(socket: &Path) -> Option<PathBuf> {
    const MAX_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(socket.to_owned()), follow)
        .take(MAX_LINKS)
        .find(|path| !path.is_symlink())
}
