//! `spdk-agent configure`

use std::fmt::Display;

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};

use super::output::{print, print_json, table};
use super::slots::slot_table;
use crate::host::HostSettings;
use crate::k8s::Worker;
use crate::k8s::pods::spdk_pods;
use crate::settings::{Flags, Setting, Settings, Sources};
use crate::slots::configure::{Console, Liveness, Request, Run, Step, Task, of_sockets};
use crate::slots::{Config, Inputs, Skipped};

const OWNER: Setting = Setting::value(
    "owner",
    "NAME",
    "The deployment that the config is for; another owner's config is not kept",
);
// These three have no short variable, which something else might have set.
const FORCE: Setting = Setting::switch(
    "force",
    "Admit named drives that hold foreign data, and wipe and format new NVMe drives to 4K",
);
const YES: Setting = Setting::switch("yes", "Do not ask before destroying data");
const UPGRADE: Setting = Setting::switch(
    "upgrade",
    "Adopt a hand edit of masks, drives or interfaces, and reserve hugepages",
);

#[derive(clap::Args)]
pub struct Configure {
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the file's content, and everything else on standard error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Flags<ConfigureSettings>,
}

struct ConfigureSettings {
    request: Request,
    worker: Option<Worker>,
    yes: bool,
}

impl Settings for ConfigureSettings {
    fn read(sources: &mut Sources) -> Self {
        let (inputs, upgrade) = (Option::<Inputs>::read(sources), sources.get::<bool>(&UPGRADE));
        if !upgrade {
            Inputs::require(sources);
        }
        let task = inputs.filter(|_| !upgrade).map_or(Task::Upgrade, |it| Task::Plan(Box::new(it)));
        let (owner, force, yes) =
            (sources.optional(&OWNER), sources.get(&FORCE), sources.get(&YES));
        let settings = HostSettings::read(sources);
        let request = Request { settings, owner, task, force, dry_run: false };
        Self { request, worker: Worker::read(sources), yes }
    }
}

impl Configure {
    pub fn settings() -> Vec<&'static Setting> {
        ConfigureSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        let ConfigureSettings { request, worker, yes } = self.settings.resolve()?;
        let request = Request { dry_run: self.dry_run, ..request };
        let console = Terminal { json: self.json, yes, bar: ProgressBar::no_length() };
        let runtime = tokio::runtime::Handle::current();
        let run = move || {
            let instances = || runtime.block_on(instances(&request.settings, worker.as_ref()));
            let config =
                Run { request: &request, console: &console, instances: &instances }.execute()?;
            if request.dry_run {
                console.say("This was a dry run: nothing was changed.");
            }
            anyhow::Ok(config)
        };
        match tokio::task::spawn_blocking(run).await?? {
            _ if !self.json => Ok(()),
            Some(config) => print_json(&config),
            None => print("{}"),
        }
    }
}

async fn instances(settings: &HostSettings, worker: Option<&Worker>) -> Liveness {
    let of_sockets = of_sockets(&settings.run_dir).await;
    let Some(worker) = worker.filter(|_| !matches!(of_sockets, Liveness::Live(_))) else {
        return of_sockets;
    };
    match spdk_pods(worker).await {
        Ok(pods) if pods.is_empty() => of_sockets,
        Ok(pods) => Liveness::Live(format!("in pod {}", pods.join(", "))),
        Err(error) => Liveness::Unknown(format!("cannot list this node's pods: {error}")),
    }
}

struct Terminal {
    json: bool,
    yes: bool,
    /// It shows only on a terminal.
    bar: ProgressBar,
}

impl Console for Terminal {
    fn say(&self, text: &str) {
        if self.json {
            eprintln!("{text}");
        } else if let Err(error) = print(text) {
            self.warn(&format!("{error:#}"));
        }
    }

    fn warn(&self, text: &str) {
        eprintln!("warning: {text}");
    }

    fn show_plan(&self, config: Option<&Config>, skipped: &[Skipped], steps: &[Step]) {
        let section = |text: &dyn Display| self.say(&format!("{text}\n"));
        config.inspect(|config| section(&slot_table(config)));
        if !skipped.is_empty() {
            let rows = skipped.iter().map(|it| [it.drive.clone(), it.reason.clone()]);
            section(&table(["SKIPPED", "REASON"], rows));
        }
        if !steps.is_empty() {
            section(&table(["THIS DESTROYS DATA"], steps.iter().map(|step| [step.to_string()])));
        }
    }

    fn confirm(&self) -> anyhow::Result<bool> {
        if self.yes {
            return Ok(true);
        }
        eprint!("Type yes to go on: ");
        let mut answer = String::new();
        let is_answered = std::io::stdin().read_line(&mut answer)? > 0;
        if !is_answered {
            eprintln!();
        }
        ensure!(is_answered, "the plan destroys data, and nobody confirmed it: give --yes");
        Ok(matches!(answer.trim().to_lowercase().as_str(), "yes" | "y"))
    }

    fn progress(&self, number: usize, count: usize, step: Option<&Step>) {
        let Some(step) = step else { return self.bar.finish_and_clear() };
        if self.bar.is_hidden() {
            return self.say(&format!("Step {} of {count}: {step}", number + 1));
        }
        let style = ProgressStyle::with_template("{bar:20} {pos}/{len} {elapsed} {wide_msg}");
        self.bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        self.bar.set_length(count as u64);
        self.bar.set_position(number as u64);
        self.bar.set_message(step.to_string());
        self.bar.enable_steady_tick(std::time::Duration::from_millis(250));
    }
}
