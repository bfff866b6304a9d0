//! `spdk-agent configure`

mod settings;

use std::fmt::Display;
use std::io::IsTerminal;

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};

use self::settings::{ConfigureFlags, ConfigureSettings};
use super::output::{print, print_json, table};
use super::slots::slot_table;
use crate::base::folders::HostSettings;
use crate::base::formats;
use crate::base::settings::{Setting, Settings, hosted};
use crate::doctor;
use crate::host::slots::configure::{Activity, Console, Run, Step, Task, of_sockets};
use crate::host::slots::{Config, Skipped, Store};
use crate::k8s::client::Worker;
use crate::runtimes::pod::host_view;
use crate::runtimes::pod::running::spdk_pods;

#[derive(clap::Args)]
pub struct Configure {
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the file's content, and everything else on standard error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: ConfigureFlags,
}

impl Configure {
    pub fn settings() -> Vec<&'static Setting> {
        ConfigureSettings::declared()
    }

    pub async fn execute(self) -> anyhow::Result<()> {
        let Self { dry_run, json, settings: ConfigureFlags { all, deployment } } = self;
        let mut settings = match all.resolve(&crate::cli::all_settings()) {
            Ok(settings) => settings,
            Err(bad) => {
                if let Some(settings) =
                    deployment.resolve(&crate::cli::all_settings()).ok().and_then(|it| it.0)
                    && !dry_run
                    && let Err(failure) = with_run(settings, json, |run| run.abandon()).await
                {
                    bail!("{bad}\n{failure:#}");
                }
                return Err(bad.into());
            }
        };
        settings.request.dry_run = dry_run;
        let execute = |run: &Run<'_>| {
            let config = run.execute()?;
            config.iter().for_each(|config| warn_of_outlook(run, config));
            if run.request.dry_run {
                run.console.say("This was a dry run: nothing was changed.");
            }
            Ok(config)
        };
        match with_run(settings, json, execute).await? {
            _ if !json => Ok(()),
            Some(config) => print_json(&config),
            None => print("{}"),
        }
    }
}

/// Says now what `doctor` would, and what a bind, a reservation or a start would refuse later.
fn warn_of_outlook(run: &Run<'_>, config: &Config) {
    let request = run.request;
    if request.settings.is_out_of_view() {
        return;
    }
    let inputs = if let Task::Plan(inputs) = &request.task { Some(&**inputs) } else { None };
    let would_load = request.dry_run && request.loads_drivers && request.settings.host.is_live();
    for finding in doctor::foresee(&request.settings, config, inputs) {
        if let Some(fix) = finding.fix.as_ref().filter(|_| !(would_load && finding.is_of_modules()))
        {
            run.console.warn(&format!("{}. Fix: {fix}", finding.summary));
        }
    }
}

async fn with_run<T: Send + 'static>(
    ConfigureSettings { request, worker, yes }: ConfigureSettings,
    json: bool,
    work: fn(&Run<'_>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    formats::require_known(&request.settings.state_dir)?;
    let console = Terminal { json, yes, bar: ProgressBar::no_length() };
    // Beside a running agent, the view is that agent's to make.
    let must_borrow = request.settings.is_borrowed() && !hosted::is_its_container();
    if let Some(worker) = worker.as_ref().filter(|_| must_borrow) {
        borrow_host(worker, &request.settings, &console).await?;
    }
    let runtime = tokio::runtime::Handle::current();
    let run = move || {
        let instances = || runtime.block_on(instances(&request.settings, worker.as_ref()));
        work(&Run { request: &request, console: &console, instances: &instances })
    };
    tokio::task::spawn_blocking(run).await?
}

/// A config that is in order needs no view, and the node API should start. So no view is no failure.
async fn borrow_host(
    worker: &Worker,
    settings: &HostSettings,
    console: &Terminal,
) -> anyhow::Result<()> {
    host_view::open()?;
    // Nothing can change then, and the control plane misses the node API for every moment.
    let is_recorded = Store::new(&settings.state_dir).read().is_ok_and(|it| it.record.is_some());
    if is_recorded && spdk_pods(worker).await.is_ok_and(|pods| !pods.is_empty()) {
        return Ok(());
    }
    if let Err(error) = host_view::borrow(worker).await {
        console.warn(&format!("cannot see the host, so no drive can be chosen: {error:#}"));
    }
    Ok(())
}

async fn instances(settings: &HostSettings, worker: Option<&Worker>) -> Activity {
    let [of_pods, of_containers] = settings.socket_dirs();
    let of_sockets = of_sockets(&of_pods).await.max(of_sockets(&of_containers).await);
    let Some(worker) = worker.filter(|_| !matches!(of_sockets, Activity::Live(_))) else {
        return of_sockets;
    };
    match spdk_pods(worker).await {
        Ok(pods) if pods.is_empty() => of_sockets,
        Ok(pods) => Activity::Live(format!("in pod {}", pods.join(", "))),
        Err(error) => Activity::Unknown(format!("cannot list this node's pods: {error}")),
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
        ask()?.context("the plan destroys data, and nobody confirmed it: give --yes")
    }

    fn allows_slot_changes(&self) -> bool {
        self.yes || !std::io::stdin().is_terminal() || matches!(ask(), Ok(Some(true)))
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

/// Whether the answer is yes, if there is one.
fn ask() -> std::io::Result<Option<bool>> {
    eprint!("Type yes to go on: ");
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer)? == 0 {
        eprintln!();
        return Ok(None);
    }
    Ok(Some(matches!(answer.trim().to_lowercase().as_str(), "yes" | "y")))
}
