//! Restarts a kubelet with new settings, and gives it the old ones back unless it returns.
//!
//! Without a kubelet nobody restarts the agent's container. So before the first write, systemd gets
//! a unit that undoes the change after a while, which the agent stops once it knows the outcome.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use probes::Host;

use super::journal::FileChange;
use super::{Journal, NodeStatus};
use crate::base::files;
use crate::base::folders::HostSettings;
use crate::base::tasks::blocking;
use crate::host::prepare::systemd::{Command, Systemd};

const ROLLBACK_UNIT: &str = "spdk-agent-kubelet-rollback.service";

type FileStep = fn(&FileChange, &Host) -> anyhow::Result<()>;

pub struct Operator<'a> {
    pub(super) host: &'a HostSettings,
    pub(super) whole: Host,
    pub(super) systemd: Systemd,
    pub(super) node: &'a dyn NodeStatus,
    /// How long a kubelet has to come back.
    pub(super) patience: Duration,
}

impl<'a> Operator<'a> {
    pub async fn new(
        host: &'a HostSettings,
        node: &'a dyn NodeStatus,
        patience: Duration,
    ) -> anyhow::Result<Self> {
        let (whole, systemd) = (host.host.whole()?, Systemd::connect(&host.host).await?);
        Ok(Self { host, whole, systemd, node, patience })
    }

    pub async fn apply(&self, mut change: Journal) -> anyhow::Result<()> {
        self.record(&mut change).await?;
        if let Err(error) = self.arm(&change).await {
            // Where systemd has refused the unit, it refuses this too.
            let _ = self.systemd.discard(ROLLBACK_UNIT).await;
            self.close(&change).await?;
            return Err(error.context("the kubelet was left as it is"));
        }
        let restarted = self.restart(&mut change, FileChange::apply).await;
        self.conclude(change, restarted).await
    }

    /// Ends a change that an earlier agent has left. Returns whether it has waited for a new kubelet.
    pub async fn resume(&self, change: Journal) -> anyhow::Result<bool> {
        tracing::warn!("ending a change of the kubelet that was cut off");
        let process = self.process().await?;
        let applied = self.count_applied(&change)?;
        if process != Some(change.replaced) && applied == change.files.len() {
            let started = self.systemd.start(&change.unit).await;
            return self.conclude(change, started).await.map(|()| true);
        }
        if process.is_none() || applied > 0 {
            return self.roll_back(change).await.map(|()| true);
        }
        self.disarm(&change).await.map(|()| false)
    }

    async fn conclude(&self, change: Journal, started: anyhow::Result<()>) -> anyhow::Result<()> {
        let proving = async {
            started?;
            self.await_return(&change, true).await?;
            self.systemd.discard(ROLLBACK_UNIT).await?;
            let is_applied = self.count_applied(&change)? == change.files.len();
            ensure!(is_applied, "its config has changed meanwhile");
            Ok(())
        };
        let Err(cause) = proving.await else {
            tracing::info!("the kubelet is back, with the static CPU policy");
            self.for_each_file(&change, FileChange::keep_original).await?;
            return self.close(&change).await;
        };
        let unit = change.unit.clone();
        let failure = format!("the kubelet did not come back with the new CPU policy ({cause:#})");
        tracing::error!("{failure}; it gets its old settings back");
        let advice = format!("see `journalctl -u {unit}` on the host");
        match self.roll_back(change).await {
            Ok(()) => bail!("{failure}, and runs with its old settings again: {advice}"),
            Err(error) => bail!("{failure}, nor with its old settings ({error:#}): {advice}"),
        }
    }

    /// Until the kubelet is started, a failure leaves the rest to the unit and the journal.
    async fn roll_back(&self, mut change: Journal) -> anyhow::Result<()> {
        // The first unit may be gone, or about to act. Without one we still have to go on.
        if let Err(error) = self.arm(&change).await {
            tracing::warn!("{error:#}");
        }
        self.restart(&mut change, FileChange::undo).await?;
        self.disarm(&change).await?;
        self.await_return(&change, false).await
    }

    async fn arm(&self, change: &Journal) -> anyhow::Result<()> {
        let rollback = self.rollback_commands(change)?;
        self.for_each_file(change, FileChange::back_up).await?;
        let what = "Give the kubelet its old settings back, unless spdk-agent stops this";
        self.systemd.launch(ROLLBACK_UNIT, what, &rollback).await
    }

    async fn disarm(&self, change: &Journal) -> anyhow::Result<()> {
        self.systemd.discard(ROLLBACK_UNIT).await?;
        // The unit may have stopped the kubelet just before it was stopped itself.
        self.systemd.start(&change.unit).await?;
        self.close(change).await
    }

    /// A kubelet does not start with files and a checkpoint that disagree, and one that runs may
    /// write its checkpoint again. In this order, a power loss at any point leaves no such pair.
    async fn restart(&self, change: &mut Journal, step: FileStep) -> anyhow::Result<()> {
        let writing = async {
            self.systemd.stop(&change.unit).await?;
            if change.resets_checkpoint {
                files::remove(&self.whole.path(&change.checkpoint))?;
            }
            self.for_each_file(change, step).await
        };
        // Neither a late stop nor a full disk may keep the kubelet down.
        let written = writing.await;
        if let Err(error) = self.record(change).await {
            tracing::warn!("{error:#}");
        }
        written.and(self.systemd.start(&change.unit).await)
    }

    async fn record(&self, change: &mut Journal) -> anyhow::Result<()> {
        change.heartbeat = self.node.heartbeat().await;
        let (change, state_dir) = (change.clone(), self.host.state_dir.clone());
        blocking(move || change.write(&state_dir)).await
    }

    async fn close(&self, change: &Journal) -> anyhow::Result<()> {
        self.for_each_file(change, FileChange::drop_backup).await?;
        files::remove(&Journal::path(&self.host.state_dir))
    }

    fn count_applied(&self, change: &Journal) -> anyhow::Result<usize> {
        change.files.iter().map(|it| it.holds(&self.whole, &it.new).map(usize::from)).sum()
    }

    async fn for_each_file(&self, change: &Journal, step: FileStep) -> anyhow::Result<()> {
        let (files, host) = (change.files.clone(), self.whole.clone());
        blocking(move || files.iter().try_for_each(|file| step(file, &host))).await
    }

    /// It waits half as long again as we do, so that it acts only if we cannot.
    fn rollback_commands(&self, change: &Journal) -> anyhow::Result<Vec<Command>> {
        let [sleep, mv, rm, systemctl] = ["sleep", "mv", "rm", "systemctl"].map(|name| {
            Command::find(&self.whole, name)?
                .with_context(|| format!("the host has no {name}, which a rollback would need"))
        });
        let (sleep, mv, rm, systemctl) = (sleep?, mv?, rm?, systemctl?);
        let (unit, word) = (&change.unit, |path: &Path| path.display().to_string());
        let delay = (self.patience * 3 / 2).as_secs() + 1;
        let mut commands = vec![sleep.with(&[&delay.to_string()]), systemctl.with(&["stop", unit])];
        commands
            .extend(change.resets_checkpoint.then(|| rm.with(&["-f", &word(&change.checkpoint)])));
        let restore = |it: &FileChange| mv.with(&["-f", &word(&it.backup()), &word(&it.path)]);
        commands.extend(change.files.iter().map(restore));
        commands.extend(["reset-failed", "start"].map(|verb| systemctl.with(&[verb, unit])));
        Ok(commands)
    }
}
