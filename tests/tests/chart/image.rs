//! Builds the Dockerfile around the binary under test, once for all tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;
use spdk_agent_tests::kubelet::Kubelet;
use spdk_agent_tests::{Sandbox, agent_binary, run, tool};

use crate::helm::in_repository;

pub const REPOSITORY: &str = "localhost/spdk-agent";
pub const TAG: &str = "test";

pub struct Image {
    /// In Docker's format.
    pub archive: PathBuf,
    /// Its files.
    pub root: PathBuf,
    /// Its `Env`, `Entrypoint` and so on.
    pub config: Value,
}

impl Image {
    /// `None`, with a warning, for a user who cannot build it.
    pub fn get(sandbox: &Sandbox) -> Option<&'static Self> {
        static IMAGE: OnceLock<Image> = OnceLock::new();
        Kubelet::can_run().then(|| IMAGE.get_or_init(|| Self::build(sandbox)))
    }

    fn build(sandbox: &Sandbox) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("image");
        let context = folder.join("context");
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        fs::create_dir_all(&context).unwrap();
        let sources = ["Dockerfile", ".dockerignore", "image"].map(in_repository);
        run(sandbox.command("cp").arg("-a").args(sources).arg(&context)).success();
        run(sandbox.command("strip").arg("-o").arg(context.join("spdk-agent")).arg(agent_binary()))
            .success();

        let buildah = |arguments: &[&str]| {
            let mut buildah = sandbox.command("unshare");
            buildah.args(["--mount", "buildah", "--storage-driver=vfs"]);
            buildah.arg("--root").arg(folder.join("storage"));
            buildah.arg("--runroot").arg(folder.join("run"));
            run(buildah.args(arguments).current_dir(&context))
        };
        let (name, archive) = (format!("{REPOSITORY}:{TAG}"), folder.join("image.tar"));
        buildah(&["pull", &format!("docker-archive:{}", tool("image/runtime.tar").display())])
            .success();
        let offline =
            ["--build-arg=BINARY=prebuilt", "--build-arg=RUNTIME_IMAGE=localhost/runtime"];
        let build = ["build", "--pull-never", "--isolation=chroot", "--tag", &name];
        buildah(&[&build[..], &offline, &["."]].concat()).success();
        buildah(&["push", &name, &format!("docker-archive:{}:{name}", archive.display())])
            .success();

        let config = buildah(&["inspect", "--type=image", &name]).json()["OCIv1"]["config"].take();
        let container = buildah(&["from", "--pull-never", &name]).success();
        // With vfs, this only names a folder.
        let root = buildah(&["mount", container.trim()]).success().trim().into();
        Self { archive, root, config }
    }

    /// Runs `command` as PID 1 among the image's files, in the sandbox's network.
    pub fn command(&self, sandbox: &Sandbox, command: &[&str]) -> Command {
        let variables = self.config["Env"].as_array().unwrap().iter();
        let mut unshare = sandbox.command("unshare");
        unshare.env_clear().envs(variables.filter_map(|it| it.as_str()?.split_once('=')));
        unshare.args(["--pid", "--kill-child", "--wd=/", "--root"]).arg(&self.root).args(command);
        unshare
    }
}
