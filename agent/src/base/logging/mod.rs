//! Logs go to standard error, as text or JSON.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::parse_words;
use crate::settings::{Setting, Settings, Sources};

const LEVEL: Setting =
    Setting::value("log-level", "LEVEL", "error, warn, info, debug (a line per call) or trace")
        .default("info");
const FORMAT: Setting = Setting::value("log-format", "FORMAT", "text or json").default("text");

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
            .with_target(concat!(env!("CARGO_CRATE_NAME"), "::node_api::audit"), LevelFilter::INFO);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.format {
            Format::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(targets).init();
    }
}
