//! The audit trail: one JSON line for each call that is not read-only, and each refusal.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use anyhow::Context;
use prometheus_client::metrics::counter::ConstCounter;
use serde_json::json;
use spdk_client::{Reply, Request};

use super::objects;
use crate::base::logging::LineWriter;
use crate::base::metrics::{Scrape, Source};
use crate::base::settings::{Setting, Settings, Sources};
use crate::base::tasks;
use crate::instances::Outcome;

const AUDIT_LOG: Setting = Setting::value(
    "audit-log",
    "FILE",
    "Record each call that is not read-only, and each refusal; - is standard output",
);
const STANDARD_OUTPUT: &str = "-";
/// Some 15,000 lines.
const QUEUE_BYTES: usize = 4 << 20;
const MAX_METHOD_BYTES: usize = 128;
const ROTATION_INTERVAL: Duration = Duration::from_secs(1);

/// The process's, so that it lasts through a handover and back.
static WRITER: OnceLock<LineWriter> = OnceLock::new();

#[derive(Clone)]
pub struct AuditSettings(Option<PathBuf>);

impl Settings for AuditSettings {
    fn read(sources: &mut Sources) -> Self {
        Self(sources.optional(&AUDIT_LOG))
    }
}

/// One request.
pub struct Entry<'a> {
    pub user: Option<&'a str>,
    pub peer: SocketAddr,
    /// `None` on the ops port.
    pub instance: Option<u16>,
    /// `None` if it was refused before that was known.
    pub call: Option<&'a Request>,
    pub reply: Option<&'a Reply>,
    pub outcome: Outcome,
    /// Whether it reached SPDK, and so may have run.
    pub sent: bool,
    pub duration: Duration,
}

#[derive(Clone, Copy)]
pub struct Audit(Option<&'static LineWriter>);

impl Audit {
    pub fn start(AuditSettings(path): AuditSettings) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self(None)) };
        let writer = match WRITER.get() {
            Some(writer) => writer,
            None => {
                let file = open(&path)
                    .with_context(|| format!("cannot open the audit log {}", path.display()))?;
                let notice = |lost| format!("{}\n", json!({"time": now(), "lost_lines": lost}));
                let writer = LineWriter::start("audit", file, QUEUE_BYTES, notice)?;
                WRITER.get_or_init(|| writer)
            }
        };
        if path != Path::new(STANDARD_OUTPUT) {
            tasks::spawn("audit log rotation", follow_rotation(path, writer));
        }
        Ok(Self(Some(writer)))
    }

    pub fn is_on(self) -> bool {
        self.0.is_some()
    }

    /// It never waits for the disk or the reader.
    pub fn record(self, entry: &Entry<'_>) {
        let Some(writer) = self.0 else { return };
        let method = entry.call.map(|call| {
            let method = call.changing_method().unwrap_or_else(|| call.method().to_string());
            method[..method.floor_char_boundary(MAX_METHOD_BYTES)].to_owned()
        });
        let line = json!({
            "time": now(),
            "user": entry.user,
            "peer": entry.peer,
            "instance": entry.instance,
            "method": method,
            "objects": entry.call.map(|call| objects::names(call, entry.reply)).unwrap_or_default(),
            "outcome": entry.outcome,
            "sent": entry.sent,
            "duration_ms": entry.duration.as_micros() as f64 / 1000.0,
        });
        writer.send(format!("{line}\n").as_bytes());
    }
}

impl Source for Audit {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        scrape.family(
            "spdk_agent_audit_lines_lost",
            "Audit lines that the disk or the reader did not take.",
            [(Vec::new(), ConstCounter::new(self.0.map_or(0, LineWriter::lost)))],
        )
    }
}

/// Writes the last lines when it is dropped.
pub struct FlushAtExit;

impl Drop for FlushAtExit {
    fn drop(&mut self) {
        WRITER.get().into_iter().for_each(LineWriter::flush);
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

fn open(path: &Path) -> io::Result<File> {
    if path == Path::new(STANDARD_OUTPUT) {
        return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    path.parent().map(fs::create_dir_all).transpose()?;
    // Or a named pipe without a reader would hold up the start.
    let mut options = File::options();
    options.append(true).create(true).mode(0o600).custom_flags(nix::libc::O_NONBLOCK).open(path)
}

/// Opens the file anew when it has been moved or deleted. Until that works, lines go to the old one.
async fn follow_rotation(path: PathBuf, writer: &'static LineWriter) {
    let mut is_failing = false;
    loop {
        tokio::time::sleep(ROTATION_INTERVAL).await;
        let path = path.clone();
        let reopen = move || {
            let identity =
                |file: io::Result<fs::Metadata>| file.ok().map(|it| (it.dev(), it.ino()));
            if identity(fs::metadata(&path)) != identity(writer.output().metadata()) {
                writer.redirect(open(&path)?);
            }
            io::Result::Ok(())
        };
        let failure = tasks::blocking(reopen).await.err();
        let was_failing = std::mem::replace(&mut is_failing, failure.is_some());
        if let Some(error) = failure.filter(|_| !was_failing) {
            tracing::warn!(%error, "cannot open the audit log anew");
        }
    }
}
