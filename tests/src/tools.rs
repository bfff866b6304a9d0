//! Where the programs that tests run are found.

use std::env;
use std::path::{Path, PathBuf};

/// The binary under test, from the same build as the running test.
pub fn agent_binary() -> PathBuf {
    let test = env::current_exe().expect("the test has a path");
    let profile = test.ancestors().nth(2).expect("the test lies in <profile>/deps");
    let binary = profile.join("spdk-agent");
    assert!(binary.exists(), "{} is missing: run `cargo build --workspace`", binary.display());
    binary
}

/// The binary of the present release.
pub fn release_binary() -> PathBuf {
    tool("release/spdk-agent")
}

/// A file that one of `scripts/setup/*.sh` has installed in the tools folder.
pub fn tool(path: impl AsRef<Path>) -> PathBuf {
    let folder = env::var_os("TEST_TOOLS_DIR").map_or_else(
        || Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools"),
        PathBuf::from,
    );
    let tool = folder.join(path);
    assert!(tool.exists(), "{} is missing: run `make setup`", tool.display());
    tool
}
