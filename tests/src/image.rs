//! Builds the Dockerfile around the binary under test, once for all tests of a tier.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use crate::kubelet::Kubelet;
use crate::{Finished, Sandbox, agent_binary, run, tool};

/// The image's name, without its tag.
pub const REPOSITORY: &str = "localhost/spdk-agent";
/// The image's tag.
pub const TAG: &str = "test";

/// Our image.
#[derive(Debug)]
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
        let context = folder().join("context");
        if folder().exists() {
            fs::remove_dir_all(folder()).expect("remove the last image");
        }
        fs::create_dir_all(&context).expect("create the image's folder");
        let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let sources = ["Dockerfile", ".dockerignore", "image"].map(|it| repository.join(it));
        run(sandbox.command("cp").arg("-a").args(sources).arg(&context)).success();
        run(sandbox.command("strip").arg("-o").arg(context.join("spdk-agent")).arg(agent_binary()))
            .success();

        let buildah = |arguments: &[&str]| buildah(sandbox, &context, arguments);
        let name = format!("{REPOSITORY}:{TAG}");
        buildah(&["pull", &format!("docker-archive:{}", tool("image/runtime.tar").display())])
            .success();
        let offline =
            ["--build-arg=BINARY=prebuilt", "--build-arg=RUNTIME_IMAGE=localhost/runtime"];
        let archive = pack(sandbox, &name, &context, &offline);

        let config = buildah(&["inspect", "--type=image", &name]).json()["OCIv1"]["config"].take();
        let container = buildah(&["from", "--pull-never", &name]).success();
        // With vfs, this only names a folder.
        let root = buildah(&["mount", container.trim()]).success().trim().into();
        Self { archive, root, config }
    }

    /// Builds the Dockerfile in `context`, which may start from this image. Returns the archive.
    pub fn build_another(&self, sandbox: &Sandbox, name: &str, context: &Path) -> PathBuf {
        pack(sandbox, name, context, &[])
    }

    /// Runs `command` as PID 1 among the image's files, in the sandbox's network.
    pub fn command(&self, sandbox: &Sandbox, command: &[&str]) -> Command {
        let variables = self.config["Env"].as_array().expect("the image's variables").iter();
        let mut unshare = sandbox.command("unshare");
        unshare.env_clear().envs(variables.filter_map(|it| it.as_str()?.split_once('=')));
        unshare.args(["--pid", "--kill-child", "--wd=/", "--root"]).arg(&self.root).args(command);
        unshare
    }
}

/// Beside the binary, since no sandbox lasts as long as the image does.
fn folder() -> PathBuf {
    agent_binary().with_file_name("test-image")
}

fn pack(sandbox: &Sandbox, name: &str, context: &Path, flags: &[&str]) -> PathBuf {
    let build = ["build", "--pull-never", "--isolation=chroot", "--tag", name];
    buildah(sandbox, context, &[&build[..], flags, &["."]].concat()).success();
    let archive = folder().join(name.replace(['/', ':'], "-") + ".tar");
    // buildah replaces no archive, and a guest that is booted once more packs its images again.
    let _ = fs::remove_file(&archive);
    let target = format!("docker-archive:{}:{name}", archive.display());
    buildah(sandbox, context, &["push", name, &target]).success();
    archive
}

fn buildah(sandbox: &Sandbox, context: &Path, arguments: &[&str]) -> Finished {
    let mut buildah = sandbox.command("unshare");
    buildah.args(["--mount", "buildah", "--storage-driver=vfs"]);
    buildah.arg("--root").arg(folder().join("storage"));
    buildah.arg("--runroot").arg(folder().join("run"));
    run(buildah.args(arguments).current_dir(context))
}
