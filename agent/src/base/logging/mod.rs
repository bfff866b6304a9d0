//! Logs go to standard error, as text or JSON.

mod stderr;
mod throttle;
mod writer;

use std::io::IsTerminal;
use std::sync::OnceLock;
use std::time::SystemTime;

use serde_json::json;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::stderr::Stderr;
pub use self::stderr::{FlushAtExit, lost_lines, never_block, print_error};
pub use self::throttle::Throttle;
pub use self::writer::LineWriter;
use crate::base::settings::{Setting, Settings, Sources};
use crate::parse_words;

const LEVEL: Setting =
    Setting::value("log-level", "LEVEL", "error, warn, info, debug (a line per call) or trace")
        .default("info");
const FORMAT: Setting = Setting::value("log-format", "FORMAT", "text or json").default("text");

static INSTALLED_FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Debug, Clone, Copy)]
pub struct LogSettings {
    level: LevelFilter,
    format: Format,
}

#[derive(Debug, Clone, Copy)]
enum Format {
    Text,
    Json,
}

parse_words!(Format { "text" => Self::Text, "json" => Self::Json });
parse_words!(LevelFilter {
    "error" => Self::ERROR,
    "warn" => Self::WARN,
    "warning" => Self::WARN,
    "info" => Self::INFO,
    "debug" => Self::DEBUG,
    "trace" => Self::TRACE,
});

impl Settings for LogSettings {
    fn read(sources: &mut Sources) -> Self {
        Self { level: sources.get(&LEVEL), format: sources.get(&FORMAT) }
    }
}

impl LogSettings {
    pub fn install(self) {
        // Libraries trace headers and bodies, so only our own code may say more than a warning.
        let targets = Targets::new()
            .with_default(self.level.min(LevelFilter::WARN))
            .with_target(env!("CARGO_CRATE_NAME"), self.level)
            .with_target(concat!(env!("CARGO_CRATE_NAME"), "::daemon::signals"), LevelFilter::INFO)
            .with_target(
                concat!(env!("CARGO_CRATE_NAME"), "::api::node::audit"),
                LevelFilter::INFO,
            );
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(|| Stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.format {
            Format::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(targets).init();
        INSTALLED_FORMAT.get_or_init(|| self.format);
    }
}

/// Made by hand, since it must stand where the lines are missing, and not at the queue's end.
fn gap_notice(lost: u64) -> String {
    const MESSAGE: &str = "log lines were lost, because standard error did not take them";
    let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
    match INSTALLED_FORMAT.get() {
        Some(Format::Json) => {
            let line =
                json!({"timestamp": time, "level": "WARN", "message": MESSAGE, "lost": lost});
            format!("{line}\n")
        }
        _ => format!("{time}  WARN {MESSAGE} lost={lost}\n"),
    }
}
