//! Each stack with its figures, within a deadline.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use probes::{Host, Unreadable};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::stack::Stack;
use super::statistics::Statistics;
use super::{Backing, VolumeId};
use crate::base::tasks;

const PATIENCE: Duration = Duration::from_secs(2);
const THREAD_STACK: usize = 256 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StackReport {
    pub volume: VolumeId,
    /// What a file system goes on. `None` for a stack that is only partly up.
    pub path: Option<String>,
    pub device: Option<String>,
    pub backing: Backing,
    /// Whether its device is gone for good.
    pub orphaned: bool,
    #[serde(flatten)]
    pub statistics: Option<Statistics>,
    /// Why there are no statistics.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counts {
    pub stacks: usize,
    pub orphaned: usize,
}

pub struct Monitor {
    host: Host,
    /// The stacks that have not answered within an earlier deadline. They get no second thread.
    stuck: Arc<Mutex<HashSet<VolumeId>>>,
    /// One look at a time, so that a stack in `stuck` really is.
    turn: Mutex<()>,
}

impl Monitor {
    pub fn new(host: Host) -> Self {
        Self { host, stuck: Arc::default(), turn: Mutex::default() }
    }

    /// It blocks, for [`PATIENCE`] at most.
    pub fn report(&self) -> Result<Vec<StackReport>, Unreadable> {
        let _turn = self.turn.lock();
        let stacks = Stack::all(&self.host)?;
        let mut answers = self.ask(&stacks);
        let describe = |stack: Stack| {
            let answer = answers.remove(&stack.volume);
            let answer = answer.unwrap_or_else(|| Err("device-mapper does not answer".into()));
            StackReport {
                volume: stack.volume,
                path: stack.top().map(|_| stack.volume.path()),
                device: stack.device.map(|name| format!("/dev/{name}")),
                backing: stack.backing,
                orphaned: stack.backing == Backing::Gone,
                error: answer.as_ref().err().cloned(),
                statistics: answer.ok(),
            }
        };
        Ok(stacks.into_iter().map(describe).collect())
    }

    /// Each on a thread of its own, since nothing interrupts a call that waits in the kernel.
    fn ask(&self, stacks: &[Stack]) -> HashMap<VolumeId, Result<Statistics, String>> {
        let ((sender, answers), deadline) = (mpsc::channel(), Instant::now() + PATIENCE);
        for volume in stacks.iter().map(|it| it.volume).filter(|it| self.stuck.lock().insert(*it)) {
            let (host, stuck, sender) =
                (self.host.clone(), Arc::clone(&self.stuck), sender.clone());
            let read = move || {
                let answer = Statistics::read(&host, volume).map_err(|error| format!("{error:#}"));
                stuck.lock().remove(&volume);
                let _ = sender.send((volume, answer));
            };
            if std::thread::Builder::new().stack_size(THREAD_STACK).spawn(read).is_err() {
                self.stuck.lock().remove(&volume);
            }
        }
        drop(sender);
        let next = || answers.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
        std::iter::from_fn(next).collect()
    }

    /// Counts the stacks now and at every `interval`. The channel holds `None` until that has worked.
    pub fn follow_counts(&self, interval: Duration) -> watch::Receiver<Option<Counts>> {
        let ((publisher, counts), host) = (watch::channel(None), self.host.clone());
        tasks::spawn("VDO count", async move {
            loop {
                let host = host.clone();
                if let Ok(stacks) = tasks::blocking(move || Stack::all(&host)).await {
                    let orphaned = stacks.iter().filter(|it| it.backing == Backing::Gone).count();
                    publisher.send_replace(Some(Counts { stacks: stacks.len(), orphaned }));
                }
                tokio::time::sleep(interval).await;
            }
        });
        counts
    }
}
