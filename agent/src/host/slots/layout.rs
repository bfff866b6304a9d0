//! Which CPUs of a socket the system keeps, and how slots share the rest.
//!
//! The control plane recognises a slot by its mask, so this gives the very
//! layouts of simplyblock's own tool, which guesses siblings from their numbers.
//! Where cores differ or some are offline, that guess is wrong, and the real cores count.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use probes::cpu::Cpus;

use super::config::Socket;
use super::cpus::{Cpu, ranges};

/// The online CPUs of a host.
#[derive(Debug, Clone, Default)]
pub struct Topology {
    /// Each socket's CPUs, in order.
    pub sockets: BTreeMap<Socket, Vec<Cpu>>,
    /// Whether any core runs more than one of them.
    pub smt: bool,
    /// The threads of each core, where their numbers cannot tell. Otherwise it is empty.
    pub irregular_cores: Vec<Vec<Cpu>>,
}

impl From<&Cpus> for Topology {
    fn from(cpus: &Cpus) -> Self {
        let cores = BTreeSet::from_iter(cpus.siblings.values().cloned());
        let is_each_cpu_once = cores.iter().map(Vec::len).sum::<usize>() == cpus.online.len();
        let has_gaps = cpus.online.last().is_some_and(|last| *last as usize >= cpus.online.len());
        let is_irregular = cpus.has_smt() && is_each_cpu_once && (has_gaps || differ(&cores));
        let irregular_cores = cores.into_iter().filter(|_| is_irregular).collect();
        Self { sockets: cpus.nodes.clone(), smt: cpus.has_smt(), irregular_cores }
    }
}

impl Topology {
    pub fn cpus(&self) -> Vec<Cpu> {
        self.sockets.values().flatten().copied().collect()
    }

    /// The CPU that is taken to be the second thread of `cpu`'s core.
    pub fn assumed_sibling(&self, cpu: Cpu) -> Option<Cpu> {
        if let Some(core) = self.irregular_cores.iter().find(|core| core.contains(&cpu)) {
            return core.iter().copied().find(|thread| *thread > cpu);
        }
        let half = self.sockets.values().map(Vec::len).sum::<usize>() as Cpu / 2;
        (self.smt && cpu < half).then(|| cpu + half)
    }

    /// The online threads of cores that have lost one. A hybrid CPU's small cores never had it.
    pub fn left_out(&self) -> Vec<Cpu> {
        let cores = &self.irregular_cores;
        let full = cores.iter().max_by_key(|core| core.len()).map(Vec::as_slice);
        let Some(full @ [first, second, ..]) = full else { return Vec::new() };
        let (stride, online) = (second - first, self.cpus());
        let partner =
            |cpu: Cpu| if (cpu / stride).is_multiple_of(2) { cpu + stride } else { cpu - stride };
        let (partial, whole): (Vec<_>, Vec<_>) = cores.iter().partition(|core| match core[..] {
            [only] => !online.contains(&partner(only)),
            _ => core.len() < full.len(),
        });
        // Where most cores are like that, someone has turned their threads off on purpose.
        let is_exception = partial.len() < whole.len();
        partial.into_iter().flatten().copied().filter(|_| is_exception).collect()
    }

    /// The CPUs of each of the one or two slots of `socket`, which together may get a `percent`.
    pub fn share(
        &self,
        socket: Socket,
        slots: usize,
        percent: Option<u64>,
    ) -> anyhow::Result<Vec<Vec<Cpu>>> {
        let all = self.sockets.get(&socket).with_context(|| {
            format!("this host has no socket {socket}, only {}", ranges(self.sockets.keys()))
        })?;
        let cores = self.irregular_cores.iter();
        let cores = Vec::from_iter(cores.filter(|core| core.iter().all(|cpu| all.contains(cpu))));
        let for_system = system_count(all.len(), percent);
        let is_odd = self.smt && !all.len().is_multiple_of(2);
        let shares = if differ(cores.iter().copied()) || is_odd && !cores.is_empty() {
            let left_out = self.left_out();
            let whole =
                cores.into_iter().filter(|core| !core.iter().any(|it| left_out.contains(it)));
            share_cores(whole, for_system, slots)
        } else {
            let kept = system_positions(all.len(), for_system, self.smt);
            let free = all.iter().enumerate().filter(|(position, _)| !kept.contains(position));
            let free: Vec<_> = free.map(|(_, cpu)| *cpu).collect();
            if slots == 1 { vec![free] } else { halve(&free) }
        };
        ensure!(
            shares.iter().all(|share| !share.is_empty()),
            "socket {socket} has too few CPUs ({}) for the system and {slots} slot(s)",
            ranges(all)
        );
        Ok(shares)
    }
}

/// Whether some of `cores` have more threads than others.
fn differ<'a>(cores: impl IntoIterator<Item = &'a Vec<Cpu>>) -> bool {
    BTreeSet::from_iter(cores.into_iter().map(Vec::len)).len() > 1
}

/// The first cores give the system its CPUs. Each other goes whole to the slot that has the fewest.
fn share_cores<'a>(
    cores: impl Iterator<Item = &'a Vec<Cpu>>,
    for_system: usize,
    slots: usize,
) -> Vec<Vec<Cpu>> {
    let (mut kept, mut shares) = (0, vec![Vec::new(); slots]);
    for core in cores {
        if kept < for_system {
            kept += core.len();
        } else if let Some(share) = shares.iter_mut().min_by_key(|share| share.len()) {
            share.extend(core);
            share.sort();
        }
    }
    shares
}

/// How many of `count` CPUs the system keeps, if slots get `percent` of them.
fn system_count(count: usize, percent: Option<u64>) -> usize {
    if let Some(percent) = percent {
        return (count * 100_usize.saturating_sub(percent as usize)).div_ceil(100);
    }
    match count {
        0..=10 => 2,
        11..=20 => 3,
        21..=28 => 4,
        _ => (count as f64 * 0.15).ceil() as usize,
    }
}

/// The positions, among `count` sorted CPUs, of the `wanted` that the system keeps.
fn system_positions(count: usize, wanted: usize, smt: bool) -> BTreeSet<usize> {
    let positions = Vec::from_iter(0..count);
    let pools = positions.chunks(count.div_ceil(3).max(1));
    let mut kept = BTreeSet::new();
    for pool in pools.clone().cycle() {
        let untaken =
            |pool: &[usize]| pool.iter().copied().step_by(2).find(|at| !kept.contains(at));
        let next = if pools.clone().any(|pool| untaken(pool).is_some()) {
            let Some(next) = untaken(pool) else { continue };
            Some(next)
        } else {
            (0..count).find(|at| !kept.contains(at))
        };
        let Some(next) = next.filter(|_| kept.len() < wanted) else { break };
        kept.insert(next);
        if smt && kept.len() < wanted {
            kept.insert((next + count / 2) % count);
        }
    }
    kept
}

/// Alternate quarters, so that a core's two threads tend to stay together.
fn halve(cpus: &[Cpu]) -> Vec<Vec<Cpu>> {
    let size = cpus.len() / 4;
    let quarter = |number: usize| &cpus[number * size..][..size];
    let rest = &cpus[4 * size..];
    let extra = |slot: usize| if rest.len() >= 2 { &rest[slot..=slot] } else { &[] };
    (0..2).map(|slot| [quarter(slot), quarter(slot + 2), extra(slot)].concat()).collect()
}
