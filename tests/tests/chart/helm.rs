//! Renders the chart.

use std::path::{Path, PathBuf};
use std::process::Command;

use spdk_agent_tests::{Finished, Sandbox, run, tool};

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn chart() -> PathBuf {
    in_repository("manifests/chart")
}

/// A file of `values/`.
pub fn variant(name: &str) -> PathBuf {
    in_repository(&format!("tests/tests/chart/values/{name}.yaml"))
}

/// `helm`, with no cluster.
pub fn helm(sandbox: &Sandbox) -> Command {
    sandbox.command(tool("kubernetes/bin/helm"))
}

/// The manifests and notes of a variant, with the changes of `--set`.
pub fn render(sandbox: &Sandbox, name: &str, changes: &str) -> Finished {
    let mut helm = helm(sandbox);
    helm.args(["install", "trial", "--dry-run=client", "--namespace=storage"]).arg(chart());
    run(helm.arg("--values").arg(variant(name)).args(["--set", changes]))
}
