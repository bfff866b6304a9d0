//! The config, held against the host: what `spdk-agent slots`, the condition and the gauges show.

use std::fmt;

use probes::memory::Hugepages;
use probes::{Host, Unreadable};
use serde::Serialize;

use super::config::{Config, Socket};
use super::cpus::{self, Cpu};
use super::sizing::hugepage_need;
use super::stamp::Inputs;
use super::store::{ReadError, Store};
use super::survey::{DriveReport, DriveState, Problem, Survey};
use crate::base::health::Finding;
use crate::base::metrics::Scrape;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    pub problems: Vec<Problem>,
    pub owner: Option<String>,
    /// What the config was planned with.
    #[serde(skip)]
    pub inputs: Option<Inputs>,
    /// The file's content, if that is valid.
    pub config: Option<Config>,
    pub drives: Vec<DriveReport>,
    pub hugepages: Vec<Pool>,
    pub online_cpus: Vec<Cpu>,
    pub online_cpu_mask: String,
    /// Why the host could not be looked at.
    pub unknown: Option<String>,
}

/// A socket's 2 MiB pages.
#[derive(Debug, Clone, Serialize)]
pub struct Pool {
    pub socket: Socket,
    pub needed: u64,
    pub total: u64,
    pub free: u64,
}

impl Report {
    /// It blocks.
    pub fn read(host: &Host, store: &Store) -> Self {
        let mut report = Self::default();
        if let Err(error) = report.fill(host, store) {
            report.unknown = Some(error.to_string());
        }
        report
    }

    fn fill(&mut self, host: &Host, store: &Store) -> Result<(), Unreadable> {
        match store.read() {
            Ok(stored) => {
                self.owner = stored.record.as_ref().map(|record| record.owner.clone());
                self.inputs = stored.record.as_ref().map(|record| record.inputs.clone());
                self.config = Some(stored.config.clone());
                let survey = Survey::for_config(host, &stored.config)?;
                (self.problems, self.drives) = (survey.problems(&stored), survey.drives(&stored));
                self.online_cpu_mask = cpus::mask(&survey.cpus.online);
                self.online_cpus = survey.cpus.online;
            }
            // A worker that fronts a plain SPDK never has a config.
            Err(ReadError::Absent(_)) => {}
            Err(error) => self.problems.push(Problem::from(&error)),
        }
        for (socket, needed) in self.config.as_ref().map(hugepage_need).unwrap_or_default() {
            let pool = Hugepages::of_node(host, socket)?;
            let (total, free) = pool.map_or((0, 0), |pool| (pool.total, pool.free));
            self.hugepages.push(Pool { socket, needed, total, free });
        }
        Ok(())
    }

    pub fn finding(&self) -> Finding {
        let messages = Vec::from_iter(self.problems.iter().map(|it| it.message.as_str()));
        match self.problems.first() {
            Some(first) => Finding::Trouble { reason: first.reason, message: messages.join("; ") },
            None if self.unknown.is_some() => Finding::Unknown,
            None => Finding::Fine,
        }
    }

    pub fn export(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        let slots = self.config.as_ref().map_or(&[][..], |config| &config.slots);
        let trouble = Some(self.finding()).filter(|finding| *finding != Finding::Unknown);
        scrape.gauges(
            "spdk_agent_config_invalid",
            "1 if the config is corrupt or edited, or the host no longer fits it.",
            trouble.map(|finding| (Vec::new(), f64::from(finding != Finding::Fine))),
        )?;
        let count = [(Vec::new(), slots.len() as f64)];
        scrape.gauges("spdk_agent_slots", "Slots in the valid config.", count)?;

        let of_slot = |number: usize| ("slot", number.to_string());
        let cpus = slots.iter().enumerate();
        let cpus = cpus.map(|(number, slot)| (vec![of_slot(number)], slot.isolated.len() as f64));
        scrape.gauges("spdk_agent_slot_cpus", "CPUs of a slot.", cpus)?;
        let states = self.drives.iter().flat_map(|drive| {
            DriveState::ALL.map(|state| {
                let labels = vec![
                    of_slot(drive.slot),
                    ("drive", drive.id.clone()),
                    ("state", state.name().into()),
                ];
                (labels, f64::from(state == drive.state))
            })
        });
        scrape.gauges(
            "spdk_agent_drive_state",
            "1 for the state that a slot's drive is in.",
            states,
        )?;

        let mut pages = |name, help, read: fn(&Pool) -> u64| {
            let series =
                |pool: &Pool| (vec![("socket", pool.socket.to_string())], read(pool) as f64);
            scrape.gauges(name, help, self.hugepages.iter().map(series))
        };
        pages("spdk_agent_hugepages_needed", "2 MiB pages that a socket's slots need.", |it| {
            it.needed
        })?;
        pages("spdk_agent_hugepages_reserved", "2 MiB pages in a socket's pool.", |it| it.total)?;
        pages("spdk_agent_hugepages_free", "2 MiB pages of a socket that nobody has.", |it| it.free)
    }
}
