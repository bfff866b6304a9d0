//! The .deb and the tarball, made of the binary under test.

use std::path::{Path, PathBuf};

use crate::{Sandbox, agent_binary, run};

/// What [`for_guest`] leaves in its sandbox.
pub const FOR_GUEST: &str = "plain.deb";

/// A path of this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Builds the packages, and returns their paths, one on each line.
pub fn pack(sandbox: &Sandbox) -> String {
    let mut dist = sandbox.command(repository("scripts/dist.sh"));
    run(dist.arg(agent_binary()).arg(sandbox.path("dist"))).success()
}

/// Makes the .deb without compression, which an emulated CPU takes long to undo.
pub fn for_guest() -> Sandbox {
    let sandbox = Sandbox::enter();
    let packages = pack(&sandbox);
    let package = packages.lines().find(|path| path.ends_with(".deb")).expect("a .deb");
    run(sandbox.command("dpkg-deb").args(["--raw-extract", package, "tree"])).success();
    run(sandbox.command("dpkg-deb").args(["-Znone", "--build", "tree", FOR_GUEST])).success();
    sandbox
}
