//! Standard error. In a daemon every write to it goes through a queue.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::panic::PanicHookInfo;
use std::sync::OnceLock;

use super::LineWriter;

/// Some 20,000 lines.
const QUEUE_BYTES: usize = 4 << 20;

static QUEUE: OnceLock<LineWriter> = OnceLock::new();

/// Takes each write as whole lines.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        match QUEUE.get() {
            Some(queue) => queue.send(lines),
            None => io::stderr().write_all(lines)?,
        }
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes the queue's last lines when it is dropped, also after a panic.
pub struct FlushAtExit;

impl Drop for FlushAtExit {
    fn drop(&mut self) {
        QUEUE.get().into_iter().for_each(LineWriter::flush);
    }
}

/// From here on neither the log nor a panic waits for the reader of standard error.
pub fn never_block() -> io::Result<()> {
    let output = io::stderr().as_fd().try_clone_to_owned()?.into();
    let queue = LineWriter::start("log", output, QUEUE_BYTES, super::gap_notice)?;
    QUEUE.get_or_init(|| queue);
    std::panic::set_hook(Box::new(log_panic));
    Ok(())
}

pub fn lost_lines() -> u64 {
    QUEUE.get().map_or(0, LineWriter::lost)
}

/// Writes a line that is not in the log's format.
pub fn print_error(text: &str) {
    let _ = Stderr.write_all(format!("{text}\n").as_bytes());
}

fn log_panic(panic: &PanicHookInfo<'_>) {
    if !tracing::dispatcher::has_been_set() {
        return print_error(&panic.to_string());
    }
    let backtrace =
        Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
    tracing::error!(
        thread = std::thread::current().name(),
        location = panic.location().map(ToString::to_string),
        cause = panic.payload_as_str(),
        backtrace = backtrace.map(|it| it.to_string()),
        "panicked"
    );
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;
    use crate::base::logging::LogSettings;
    use crate::base::settings::{Settings, Sources};

    const IN_CHILD: &str = "SPDK_AGENT_TEST_PANICS";

    /// It runs itself again, since the hook and the queue belong to the process.
    #[test]
    fn panics_wait_for_no_reader_and_the_last_is_written_at_exit() {
        if std::env::var_os(IN_CHILD).is_some() {
            let _flush = FlushAtExit;
            never_block().unwrap();
            LogSettings::read(&mut Sources::default()).install();
            for _ in 0..100 {
                std::panic::catch_unwind(|| panic!("{}", "x".repeat(10_000))).unwrap_err();
            }
            panic!("the last");
        }
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["panics_wait_for_no_reader", "--nocapture"]).env_clear().env(IN_CHILD, "1");
        let mut unread = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        assert_eq!(unread.wait().unwrap().code(), Some(101));

        let log = String::from_utf8(command.output().unwrap().stderr).unwrap();
        assert_eq!(log.matches("ERROR panicked").count(), 101);
        assert!(log.trim_end().ends_with(r#"cause="the last""#));
    }
}
