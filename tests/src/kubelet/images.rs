//! Images for a [`Kubelet`]. There is no registry, so name them `localhost/NAME:TAG`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Kubelet;
use crate::run;

impl Kubelet<'_> {
    /// A new folder for [`Self::load_folder`], with `sh`, `sleep`, `ln`, `cat` and `kill`.
    ///
    /// busybox's shell runs its own applets whatever `PATH` says, and a privileged pod must find no
    /// `modprobe`. So the shell is the machine's, and only the other four are busybox.
    pub fn root_with_shell(&self, name: &str) -> PathBuf {
        let root = self.folder.join("roots").join(name);
        self.add_program(&root, Path::new("/bin/busybox"), "/bin/busybox");
        self.add_program(&root, Path::new("/bin/sh"), "/bin/sh");
        for applet in ["sleep", "ln", "cat", "kill"] {
            symlink("busybox", root.join("bin").join(applet)).expect("link an applet");
        }
        root
    }

    /// Copies `program` to `path` below `root`, along with the libraries that it needs.
    pub fn add_program(&self, root: &Path, program: &Path, path: &str) {
        let copy = |from: &Path, to: &str| {
            let to = root.join(to.trim_start_matches('/'));
            fs::create_dir_all(to.parent().expect("a folder")).expect("create an image's folder");
            fs::copy(from, to).unwrap_or_else(|error| panic!("{}: {error}", from.display()));
        };
        copy(program, path);
        // Symbols are most of a debug build, and an image is packed and unpacked several times.
        run(self.cluster.sandbox.command("strip").arg(root.join(path.trim_start_matches('/'))))
            .success();
        // It fails for a static program, which needs none.
        let libraries = run(self.cluster.sandbox.command("ldd").arg(program)).stdout;
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            copy(Path::new(library), library);
        }
    }

    /// Loads an image that has the files of `root`, and more `instructions` of a Dockerfile.
    pub fn load_folder(&self, image: &str, root: &Path, instructions: &str) {
        let dockerfile = self.folder.join("Dockerfile");
        fs::write(
            &dockerfile,
            format!("FROM scratch\nCOPY . /\nENV PATH=/bin:/usr/bin\n{instructions}\n"),
        )
        .expect("write a Dockerfile");
        self.load_dockerfile(image, &dockerfile, root, &[]);
    }

    /// Builds an image and loads it. It can build on those built before, and on no others.
    pub fn load_dockerfile(&self, image: &str, dockerfile: &Path, context: &Path, flags: &[&str]) {
        let mut build = self.buildah();
        build.args(["bud", "--pull-never", "--isolation", "chroot", "--tag", image]).args(flags);
        run(build.arg("--file").arg(dockerfile).arg(context)).success();
        let archive = self.folder.join("image.tar");
        let target = format!("docker-archive:{}:{image}", archive.display());
        run(self.buildah().args(["push", image, &target])).success();
        self.load_archive(&archive);
        fs::remove_file(archive).expect("remove an archive");
    }

    /// Loads the images of a `docker-archive` file.
    pub fn load_archive(&self, archive: &Path) {
        let mut ctr = self.command("ctr");
        ctr.arg("--address").arg(self.folder.join("containerd.sock"));
        run(ctr.args(["--namespace", "k8s.io", "images", "import"]).arg(archive)).success();
    }

    /// `buildah`, with a store that is lost with the node.
    pub fn buildah(&self) -> Command {
        let mut buildah = self.command("buildah");
        buildah.args(["--storage-driver", "overlay", "--root"]).arg(self.folder.join("buildah"));
        buildah
    }
}
