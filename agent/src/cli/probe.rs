//! `spdk-agent probe`

use anyhow::ensure;
use clap::builder::PossibleValuesParser;
use probes::capabilities::{self, Report};

use super::output::{print, print_json, table};
use crate::base::folders::HostSettings;
use crate::base::settings::{Flags, Setting, Settings};

#[derive(clap::Args)]
pub struct Probe {
    /// Print JSON, with each module's state and evidence
    #[arg(long)]
    json: bool,
    /// First load the kernel modules that a capability lacks
    #[arg(long)]
    load: bool,
    /// Exit with 1 unless the host is known to have these capabilities
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(capabilities::names()))]
    require: Vec<String>,
    #[command(flatten)]
    settings: Flags<HostSettings>,
}

impl Probe {
    pub fn settings() -> Vec<&'static Setting> {
        HostSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        let Self { json, load, require, settings } = self;
        let host = settings.resolve(&super::all_settings())?.host;
        if load && !host.is_live() {
            let root = host.root().display();
            eprintln!("spdk-agent: loading nothing, since {root} is a folder of plain files");
        }
        let probe = move || crate::host::capabilities::probe(&host, load);
        let report = tokio::task::spawn_blocking(probe).await?;
        if json { print_json(&report) } else { print(render(&report)) }?;

        let missing: Vec<_> = (report.capabilities.iter())
            .filter(|(name, _)| require.iter().any(|required| required == *name))
            .filter(|(_, verdict)| verdict.capable != Some(true))
            .map(|(name, verdict)| format!("{name} is {} ({})", verdict.word(), verdict.reason))
            .collect();
        ensure!(missing.is_empty(), "required, but missing:\n  {}", missing.join("\n  "));
        Ok(())
    }
}

fn render(report: &Report) -> String {
    let kernel = report.kernel_release.as_deref().unwrap_or("unknown");
    let nqn =
        report.host_nqn.clone().unwrap_or_else(|| format!("- ({})", report.has_host_nqn.reason));
    let rows = (report.capabilities.iter())
        .map(|(name, verdict)| [name.to_string(), verdict.word().into(), verdict.reason.clone()]);
    let table = table(["CAPABILITY", "CAPABLE", "EVIDENCE"], rows);
    format!("Kernel:    {kernel}\nHost NQN:  {nqn}\n\n{table}")
}
