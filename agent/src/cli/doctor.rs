//! `spdk-agent doctor`

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::json;

use super::output::{print, print_json};
use crate::base::settings::{Flags, Setting, Settings};
use crate::doctor::bundle::{Recording, STATE_FOLDER};
use crate::doctor::{self, DoctorSettings, Finding, Level};

#[derive(clap::Args)]
#[command(
    after_help = "Give it the settings that the agent runs with. It exits with 1 if a check fails."
)]
pub struct Doctor {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Also save the host's files that were read, without secrets, in this new folder
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    settings: Flags<DoctorSettings>,
}

impl Doctor {
    pub fn settings() -> Vec<&'static Setting> {
        DoctorSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        let mut settings = self.settings.resolve(&super::all_settings())?;
        let recording =
            self.bundle.map(|folder| Recording::start(folder, &mut settings.host)).transpose()?;
        let findings = doctor::examine(&settings).await;
        if self.json {
            print_json(&json!({"findings": findings}))
        } else {
            print(render(&findings))
        }?;

        if let Some(recording) = recording {
            let folder = recording.save(&findings)?;
            let state = folder.join(STATE_FOLDER);
            eprintln!(
                "Saved. To replay it: spdk-agent doctor --host-root {} --state-dir {}",
                folder.display(),
                state.display()
            );
        }
        let failures = findings.iter().filter(|finding| finding.level == Level::Failure).count();
        ensure!(failures == 0, "{failures} of {} checks failed", findings.len());
        Ok(())
    }
}

fn render(findings: &[Finding]) -> String {
    let lines = findings.iter().map(|Finding { check, level, summary, fix }| {
        let level = match level {
            Level::Ok => "ok",
            Level::Unknown => "?",
            Level::Warning => "WARN",
            Level::Failure => "FAIL",
        };
        let fix = fix.as_ref().map(|fix| format!("\n{:20}Fix: {fix}", "")).unwrap_or_default();
        format!("{level:6}{check:14}{summary}{fix}")
    });
    lines.collect::<Vec<_>>().join("\n")
}
