//! Works out a new config, and what must be done to drives for it. It leaves them as they are.

use anyhow::{Context, bail, ensure};
use indicatif::HumanBytes;
use probes::cpu::Cpus;
use probes::memory::Memory;
use probes::usage::Usage;
use probes::{Host, net};

use super::Run;
use super::apply::Step;
use crate::slots::config::Config;
use crate::slots::cpus::check_cores_allowed;
use crate::slots::layout::Topology;
use crate::slots::ownership::History;
use crate::slots::plan::{Near, plan, share_cpus};
use crate::slots::record::Inputs;
use crate::slots::select::{Selection, Selector};
use crate::slots::store::Stored;
use crate::slots::survey::Survey;

pub struct Proposal {
    pub config: Config,
    pub selection: Selection,
    /// Each of these destroys data.
    pub steps: Vec<Step>,
    pub topology: Topology,
    pub interfaces: Vec<Near<String>>,
}

impl Run<'_> {
    pub(super) fn propose(
        &self,
        inputs: &Inputs,
        earlier: Option<&Stored>,
    ) -> anyhow::Result<Proposal> {
        let host = &self.request.settings.host;
        let survey = Survey::read(host, inputs.filters.lblk)?;
        let (topology, interfaces) = (survey.topology(), interfaces(host)?);
        // A socket that does not exist explains more than the drives that it rules out.
        share_cpus(inputs, &topology)?;

        let selector = self.selector(&survey, earlier)?;
        let mut selection = selector.select(inputs);
        selection.warnings.iter().for_each(|warning| self.console.warn(warning));
        let planned = self.steps(inputs, &selector, &mut selection).and_then(|steps| {
            let config = plan(inputs, &topology, &interfaces, &selection.entries())?;
            check_cores_allowed(&config.isolated_cores, &survey.allowed_cpus)?;
            Ok((config, steps))
        });
        let (config, steps) =
            planned.inspect_err(|_| self.console.show_plan(None, &selection.skipped, &[]))?;

        self.console.show_plan(Some(&config), &selection.skipped, &steps);
        sibling_warning(&survey.cpus).inspect(|warning| self.console.warn(warning));
        self.warn_of_size(&config);
        Ok(Proposal { config, selection, steps, topology, interfaces })
    }

    pub(super) fn selector<'s>(
        &'s self,
        survey: &'s Survey,
        earlier: Option<&'s Stored>,
    ) -> anyhow::Result<Selector<'s>> {
        let (host, force) = (&self.request.settings.host, self.request.force);
        let usage = Usage::read(host).context("cannot tell which drives are in use")?;
        let inspector = (!self.request.dry_run).then(|| self.drives());
        let files = [self.store().peek()?].into_iter().chain(self.store().set_aside_files()?);
        let history = History::new(self.owner(), files);
        Ok(Selector { host, survey, usage, earlier, history, force, inspector })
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

    pub(super) fn warn_of_size(&self, config: &Config) {
        const CONTROL_PLANE_CPU_LIMIT: usize = 64;
        if config.slots.iter().any(|slot| slot.isolated.len() >= CONTROL_PLANE_CPU_LIMIT) {
            self.console.warn(&format!(
                "the control plane refuses a slot of {CONTROL_PLANE_CPU_LIMIT} or more CPUs: use \
                 --nodes-per-socket 2, or set a vCPU count for the cluster"
            ));
        }
        let sizes = config.slots.iter().flat_map(|slot| [slot.hugepage_bytes(), slot.sys_memory]);
        let needed = sizes.fold(0, u64::saturating_add);
        match Memory::read(&self.request.settings.host).map(|it| it.available + it.huge_total) {
            Ok(available) if available >= needed => {}
            Ok(available) => self.console.warn(&format!(
                "the slots need {} of memory, and only {} is available",
                HumanBytes(needed),
                HumanBytes(available)
            )),
            Err(error) => self.console.warn(&format!("cannot check the memory: {error}")),
        }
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
