//! Which CPUs of a socket the system keeps, and how slots share the rest.
//!
//! The control plane recognises a slot by its mask, so this gives the very
//! layouts of simplyblock's own tool, which guesses siblings from their numbers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};

use super::config::Socket;
use super::cpus::{Cpu, ranges};

/// The online CPUs of a host.
#[derive(Debug, Clone, Default)]
pub struct Topology {
    /// Each socket's CPUs, in order.
    pub sockets: BTreeMap<Socket, Vec<Cpu>>,
    /// Whether any core runs more than one of them.
    pub smt: bool,
}

impl Topology {
    pub fn cpus(&self) -> Vec<Cpu> {
        self.sockets.values().flatten().copied().collect()
    }

    /// The CPU that is taken to be the second thread of `cpu`'s core.
    pub fn assumed_sibling(&self, cpu: Cpu) -> Option<Cpu> {
        let half = self.sockets.values().map(Vec::len).sum::<usize>() as Cpu / 2;
        (self.smt && cpu < half).then(|| cpu + half)
    }

    /// The CPUs of each of the one or two slots of `socket`.
    pub fn share(&self, socket: Socket, slots: usize) -> anyhow::Result<Vec<Vec<Cpu>>> {
        let all = self.sockets.get(&socket).with_context(|| {
            format!("this host has no socket {socket}, only {}", ranges(self.sockets.keys()))
        })?;
        ensure!(
            !self.smt || all.len().is_multiple_of(2),
            "socket {socket} has SMT and an odd number of CPUs online ({})",
            ranges(all)
        );
        let kept = system_positions(all.len(), self.smt);
        let free = all.iter().enumerate().filter(|(position, _)| !kept.contains(position));
        let free: Vec<_> = free.map(|(_, cpu)| *cpu).collect();
        let shares = if slots == 1 { vec![free] } else { halve(&free) };
        ensure!(
            shares.iter().all(|share| !share.is_empty()),
            "socket {socket} has too few CPUs ({}) for the system and {slots} slot(s)",
            ranges(all)
        );
        Ok(shares)
    }
}

/// The positions, among `count` sorted CPUs, of those that the system keeps.
fn system_positions(count: usize, smt: bool) -> BTreeSet<usize> {
    let wanted = match count {
        0..=10 => 2,
        11..=20 => 3,
        21..=28 => 4,
        _ => (count as f64 * 0.15).ceil() as usize,
    };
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
