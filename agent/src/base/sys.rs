//! The calls that need `unsafe`.

#![expect(unsafe_code, reason = "they have no safe wrapper")]

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// Takes a descriptor that the kernel or systemd has just given us, and that nothing else knows.
pub fn adopt(descriptor: RawFd) -> OwnedFd {
    // SAFETY: it is open, and this is its only owner.
    unsafe { OwnedFd::from_raw_fd(descriptor) }
}

/// Makes glibc map each large buffer by itself, so that it grows without a copy and is given back
/// when freed. Left alone glibc learns to keep them, up to 32 MiB each, in a heap for each thread.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set numbers in the allocator, under its own lock.
    unsafe {
        use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
        mallopt(M_ARENA_MAX, 1);
        mallopt(M_MMAP_THRESHOLD, 128 << 10);
        mallopt(M_TRIM_THRESHOLD, 1 << 20);
    }
}

/// Gives the heap's free pages back to the kernel.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches no memory that is in use.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
