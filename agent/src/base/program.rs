//! Runs another program: with an argument list and a timeout, and never through a shell.

use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const SYSTEM_FOLDERS: [&str; 3] = ["/usr/sbin", "/sbin", "/usr/bin"];

/// Returns the program's output, or an error with what it complained of. It blocks.
pub fn run(
    program: &str,
    arguments: &[impl AsRef<OsStr>],
    timeout: Duration,
) -> anyhow::Result<String> {
    finish(Command::new(program).stdin(Stdio::null()).args(arguments), timeout)
}

/// A system tool with no input. It is found also where the `PATH` lacks it, as cron's does.
pub fn command(program: &str) -> Command {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(SYSTEM_FOLDERS.map(Into::into));
    let found = folders.map(|folder| folder.join(program)).find(|it| it.is_file());
    let mut command = Command::new(found.unwrap_or_else(|| program.into()));
    command.stdin(Stdio::null());
    command
}

/// Like [`run`], for a command that its caller has set up.
pub fn finish(command: &mut Command, timeout: Duration) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    // Files in memory: unlike pipes they never fill up, and they need no writable folder.
    let capture = || {
        nix::sys::memfd::memfd_create(c"output", nix::sys::memfd::MFdFlags::MFD_CLOEXEC)
            .map(std::fs::File::from)
    };
    let (output, complaints) = (capture()?, capture()?);
    let mut child = command
        .stdout(output.try_clone()?)
        .stderr(complaints.try_clone()?)
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;

    let started = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if started.elapsed() > timeout {
            child.kill()?;
            // A process that is stuck in the kernel may take for ever to die.
            std::thread::spawn(move || child.wait());
            bail!("{program} did not finish within {}", humantime::format_duration(timeout));
        }
        std::thread::sleep(POLL_INTERVAL);
    };
    if !status.success() {
        bail!("{program} failed ({status}): {}", text_of(complaints)?.trim());
    }
    text_of(output)
}

fn text_of(mut file: std::fs::File) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_complaints_and_timeouts_are_reported() {
        let long = Duration::from_secs(60);
        assert_eq!(run("echo", &["$HOME;"], long).unwrap(), "$HOME;\n");
        let failure = run("cat", &["/nonexistent"], long).unwrap_err().to_string();
        assert!(
            failure.starts_with("cat failed (exit status: 1): ")
                && failure.contains("/nonexistent"),
            "{failure}"
        );
        let timeout = run("sleep", &["60"], Duration::from_millis(10)).unwrap_err().to_string();
        assert_eq!(timeout, "sleep did not finish within 10ms");
    }
}
