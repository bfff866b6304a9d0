//! Proof that no SPDK is behind a socket.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};
use tokio::net::UnixStream;

/// Whether the socket refuses or is missing, and nobody holds SPDK's lock.
/// Whatever cannot be checked is no proof.
///
/// Do not poll this. The only test of a `flock` that works across containers
/// is to take it, and an SPDK that starts within those microseconds exits.
pub async fn is_provably_dead(socket: &Path) -> bool {
    let refusal = UnixStream::connect(socket).await.err().map(|error| error.kind());
    matches!(refusal, Some(ErrorKind::ConnectionRefused | ErrorKind::NotFound))
        && is_unlocked(socket)
}

fn is_unlocked(socket: &Path) -> bool {
    let Some(socket) = as_spdk_names_it(socket) else { return false };
    match File::open(socket.with_added_extension("lock")) {
        Ok(file) => Flock::lock(file, FlockArg::LockSharedNonblock).is_ok(),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

/// The lock is beside the real socket, not beside a link to it, whose target may be gone.
fn as_spdk_names_it(socket: &Path) -> Option<PathBuf> {
    const MAX_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(socket.to_owned()), follow)
        .take(MAX_LINKS)
        .find(|path| !path.is_symlink())
}
