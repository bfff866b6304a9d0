//! What this machine lets a test do.

use std::fs;
use std::io::Write;

/// Passes `holds` on. If it is false it warns of `problem`, or with `CI=true` fails.
pub fn required(holds: bool, problem: &str) -> bool {
    if !holds {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{problem}");
        // Unlike eprintln!, this shows for a test that passes.
        writeln!(std::io::stderr(), "warning: {problem}").expect("write a warning");
    }
    holds
}

/// Whether we are the machine's root, and not just that of a user namespace.
pub fn is_root() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    nix::unistd::geteuid().is_root() && map.split_whitespace().eq(["0", "0", "4294967295"])
}
