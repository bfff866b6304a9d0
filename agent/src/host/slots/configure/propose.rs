//! Works out a new config, and what must be done to drives for it. It leaves them as they are.

use anyhow::{bail, ensure};
use probes::cpu::Cpus;
use probes::{Host, net};

use super::Run;
use super::apply::Step;
use crate::host::slots::amendments::Amendments;
use crate::host::slots::config::Config;
use crate::host::slots::cpus::{check_cores_allowed, ranges};
use crate::host::slots::layout::Topology;
use crate::host::slots::plan::{Near, Past, plan, share_cpus};
use crate::host::slots::select::{Selection, Selector};
use crate::host::slots::stamp::{DEFAULT_OWNER, Inputs};
use crate::host::slots::store::{Snapshot, Stored};
use crate::host::slots::survey::Survey;

pub struct Proposal {
    pub config: Config,
    pub selection: Selection,
    /// Each of these destroys data.
    pub steps: Vec<Step>,
    /// Whether it drops a slot, or takes a drive to another.
    pub disturbs_slots: bool,
    pub amendments: Amendments,
    pub past: Past,
    pub topology: Topology,
    pub interfaces: Vec<Near<String>>,
}

impl Run<'_> {
    pub(super) fn propose(&self, inputs: &Inputs, snapshot: &Snapshot) -> anyhow::Result<Proposal> {
        let set_aside = self.store().set_aside_files()?;
        let configs = [snapshot].into_iter().chain(&set_aside).filter_map(Snapshot::last_valid);
        let configs = Vec::from_iter(configs);
        // Copies that lost files had replaced are out of date, so their sizes are not kept.
        let is_lost = !snapshot.is_empty() && snapshot.last_valid().is_none();
        let reusable = configs.iter().filter(|stored| !is_lost && self.is_own(stored));
        let host = &self.request.settings.host;
        let survey = Survey::read(host, inputs.filters.lblk)?;
        let (topology, interfaces) = (survey.topology(), interfaces(host)?);
        // A socket that does not exist explains more than the drives that it rules out.
        share_cpus(inputs, &topology)?;

        let own = configs.first().filter(|stored| self.is_own(stored));
        let amendments =
            own.map(|it| Amendments::in_force(it, &inputs.filters)).unwrap_or_default();
        let selector = Selector { amendments, ..self.selector(&survey, configs.first())? };
        let mut selection = selector.select(inputs);
        selection.warnings.iter().for_each(|warning| self.console.warn(warning));
        let past = Past {
            places: selection.places(&selector.placements, inputs),
            slots: selector.placements.last_slots(),
            configs: reusable.cloned().collect(),
        };
        let planned = self.steps(inputs, &selector, &mut selection).and_then(|steps| {
            let config = plan(inputs, &topology, &interfaces, &selection.entries(), &past)?;
            check_cores_allowed(&config.isolated_cores, &survey.allowed_cpus)?;
            Ok((config, steps))
        });
        let (config, steps) =
            planned.inspect_err(|_| self.console.show_plan(None, &selection.skipped, &[]))?;

        self.console.show_plan(Some(&config), &selection.skipped, &steps);
        sibling_warning(&survey.cpus).inspect(|warning| self.console.warn(warning));
        let left_out = topology.left_out();
        if !left_out.is_empty() && left_out.iter().all(|it| !config.isolated_cores.contains(it)) {
            let cpus = ranges(&left_out);
            self.console.warn(&format!("no slot gets CPU {cpus}, whose core lacks a thread"));
        }
        let changes = selection.changes(&selector.placements, &config);
        changes.others.iter().chain(&changes.upheavals).for_each(|it| self.console.warn(it));
        let disturbs_slots = !changes.upheavals.is_empty();
        let amendments = selector.amendments;
        Ok(Proposal {
            config,
            selection,
            steps,
            disturbs_slots,
            amendments,
            past,
            topology,
            interfaces,
        })
    }

    /// Adding or dropping `--owner` makes no other deployment.
    fn is_own(&self, stored: &Stored) -> bool {
        let owners = stored.record.as_ref().map(|record| [record.owner.as_str(), self.owner()]);
        owners.is_none_or(|owners| owners[0] == owners[1] || owners.contains(&DEFAULT_OWNER))
    }

    pub(super) fn selector<'s>(
        &'s self,
        survey: &'s Survey,
        earlier: Option<&'s Stored>,
    ) -> anyhow::Result<Selector<'s>> {
        Ok(Selector {
            force: self.request.force,
            skips_named: self.request.replans,
            may_lend: !self.request.dry_run,
            ..Selector::new(&self.request.settings, survey, earlier, self.owner())?
        })
    }

    /// What `selection` takes. It then lists the drives as those steps will leave them.
    fn steps(
        &self,
        inputs: &Inputs,
        selector: &Selector<'_>,
        selection: &mut Selection,
    ) -> anyhow::Result<Vec<Step>> {
        if !selection.refusals.is_empty() {
            bail!(selection.refusals.join("; "));
        }
        ensure!(!selection.chosen.is_empty(), "this host has no drive that can be used");
        if let Some(percent) = inputs.filters.jm_percent {
            return Ok(Vec::from_iter(self.plan_split(&selector.history, selection, percent)?));
        }
        // An init container has --force at every start, and a changed setting must not wipe volumes.
        let mut steps = Vec::new();
        for chosen in selection.chosen.iter().filter(|_| self.request.force) {
            let address = chosen.entry.id();
            if selector.history.has_used(address, chosen.identity.serial.as_deref()) {
                let has =
                    String::from_iter(chosen.foreign.iter().map(|it| format!("; it has {it}")));
                self.console
                    .warn(&format!("{address} is not formatted: it was in the config before{has}"));
            } else {
                steps.push(Step::Format { drive: chosen.clone(), address: address.parse()? });
            }
        }
        Ok(steps)
    }
}

pub fn interfaces(host: &Host) -> anyhow::Result<Vec<Near<String>>> {
    let interfaces = net::interfaces(host)?.into_iter().filter(|it| !it.name.starts_with("lo"));
    Ok(interfaces.map(|interface| (interface.name, interface.numa_node)).collect())
}

fn sibling_warning(cpus: &Cpus) -> Option<String> {
    let topology = Topology::from(cpus);
    cpus.siblings.iter().find_map(|(cpu, threads)| {
        let assumed = topology.assumed_sibling(*cpu).filter(|it| !threads.contains(it))?;
        Some(format!(
            "the layout takes CPUs {cpu} and {assumed} for threads of one core, as simplyblock \
             does, but on this host they are not; some cores will be shared between roles"
        ))
    })
}
