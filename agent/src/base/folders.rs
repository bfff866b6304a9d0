//! Where the host's files and our own are.

use std::path::{Path, PathBuf};
use std::time::Duration;

use probes::Host;

use crate::base::settings::hosted::HOST_VIEW;
use crate::base::settings::{Parse, Setting, Settings, Sources};

/// `sun_path` has 108 bytes, and SPDK needs one for the terminator.
const MAX_SOCKET_PATH: usize = 107;
const VIEW_POLL: Duration = Duration::from_millis(100);
const DEFAULT_ROOT: &str = "/";
const DEFAULT_STATE_DIR: &str = "/etc/simplyblock";
const DEFAULT_RUN_DIR: &str = "/var/run/simplyblock";

/// Where simplyblock's SPDK containers have their sockets.
pub const RAMDISK: &str = "/mnt/ramdisk";

const HOST_ROOT: Setting = Setting::value(
    "host-root",
    "DIR",
    "Prefix of the host's /proc, /sys, /dev, /etc and /lib/modules",
)
.default(DEFAULT_ROOT);
pub const STATE_DIR: Setting =
    Setting::value("state-dir", "DIR", "Files that outlive a reboot").default(DEFAULT_STATE_DIR);
const RUN_DIR: Setting =
    Setting::value("run-dir", "DIR", "Files that a reboot removes").default(DEFAULT_RUN_DIR);

#[derive(Debug, Clone)]
pub struct HostSettings {
    pub host: Host,
    pub state_dir: PathBuf,
    pub run_dir: PathBuf,
}

impl HostSettings {
    /// The host's [`RAMDISK`], as we see it.
    pub fn ramdisk(&self) -> PathBuf {
        self.host.path(RAMDISK)
    }

    /// Where any runtime has its `spdk_<port>` folders. A command need not know which one is in use.
    pub fn socket_dirs(&self) -> [PathBuf; 2] {
        [self.run_dir.clone(), self.ramdisk()]
    }

    /// Whether the host is seen through hosted mode's link.
    pub fn is_borrowed(&self) -> bool {
        self.host.root() == Path::new(HOST_VIEW)
    }

    /// Whether that link has yet to lead to the host.
    pub fn is_out_of_view(&self) -> bool {
        self.is_borrowed() && !Path::new(HOST_VIEW).read_link().is_ok_and(|it| it != Path::new("/"))
    }

    /// Waits until the host's files are not mistaken for the container's.
    pub async fn await_view(&self) {
        while self.is_out_of_view() {
            tokio::time::sleep(VIEW_POLL).await;
        }
    }

    /// The command line that runs `arguments` on this very host, for a person to paste.
    pub fn command(&self, arguments: &str) -> String {
        let folders = [
            (HOST_ROOT.name, self.host.root(), DEFAULT_ROOT),
            (STATE_DIR.name, &self.state_dir, DEFAULT_STATE_DIR),
            (RUN_DIR.name, &self.run_dir, DEFAULT_RUN_DIR),
        ];
        let given =
            folders.into_iter().filter(|(_, folder, default)| *folder != Path::new(default));
        let flags =
            given.map(|(flag, folder, _)| format!(" --{flag} {}", shell_word(folder.display())));
        format!("spdk-agent {arguments}{}", String::from_iter(flags))
    }
}

/// `text` as one word of a shell's command line.
pub fn shell_word(text: impl ToString) -> String {
    let text = text.to_string();
    // A drive's serial must not reach the terminal as a command.
    if text.contains(char::is_control) {
        return format!("$'{}'", text.as_bytes().escape_ascii());
    }
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.,:/".contains(letter);
    if text.chars().all(is_plain) { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

impl Settings for HostSettings {
    fn read(sources: &mut Sources) -> Self {
        let mut root: PathBuf = sources.get(&HOST_ROOT);
        // That link is made later, and only the kernel can follow it.
        if root != Path::new(HOST_VIEW) {
            if !root.is_dir() {
                sources.complain(format!("--host-root: {} is not a folder", root.display()));
            }
            root = root.canonicalize().unwrap_or(root);
        }
        Self {
            host: Host::new(root),
            state_dir: sources.get(&STATE_DIR),
            run_dir: sources.get(&RUN_DIR),
        }
    }
}

/// A path that fits a socket address.
pub struct SocketPath(pub PathBuf);

impl Parse for SocketPath {
    fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_SOCKET_PATH {
            return Err(format!(
                "a socket's path may have {MAX_SOCKET_PATH} bytes, and this has {}",
                text.len()
            ));
        }
        PathBuf::parse(text).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_quoted_and_holds_no_control_character() {
        let words = ["S1", "it's", "it's\x1b[2J"].map(shell_word);
        assert_eq!(words, ["S1", r"'it'\''s'", r"$'it\'s\x1b[2J'"]);
    }
}
