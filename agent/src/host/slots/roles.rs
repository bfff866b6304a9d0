//! Gives each of a slot's CPUs its role.

use std::collections::BTreeSet;

use anyhow::ensure;

use super::config::Roles;
use super::cpus::Cpu;
use super::layout::Topology;

/// The roles of `cpus`, as positions in that list.
pub fn assign(topology: &Topology, cpus: &[Cpu], alcemls: usize) -> Roles {
    let free = Free { topology, cpus: cpus.iter().copied().collect() };
    let shares = if free.cpus.len() < 6 { free.double_up() } else { free.deal(alcemls) };
    let [app, jm, jc, alceml, distrib, poller] = shares.map(|share| {
        Vec::from_iter(share.iter().filter_map(|cpu| cpus.iter().position(|it| it == cpu)))
    });
    Roles {
        lvol_poller_core: Some(if poller.is_empty() { jc.clone() } else { poller.clone() }),
        app_thread_core: app,
        jm_cpu_core: jm,
        jc_singleton_core: jc,
        alceml_cpu_cores: alceml,
        distrib_cpu_cores: distrib,
        poller_cpu_cores: poller,
        alceml_worker_cpu_cores: Some(Vec::new()),
        compression_core: Some(Vec::new()),
        ..Roles::default()
    }
}

/// The roles for the cores that the kubelet really gave an instance.
pub fn recalculate_cores_distribution(
    topology: &Topology,
    cores: &[Cpu],
    alcemls: usize,
) -> anyhow::Result<Roles> {
    ensure!(!cores.is_empty(), "the list of cores is empty");
    ensure!(BTreeSet::from_iter(cores).len() == cores.len(), "a core is listed twice: {cores:?}");
    Ok(Roles { compression_core: None, ..assign(topology, cores, alcemls) })
}

/// The CPUs of app, jm, jc, alceml, distrib and poller.
type Shares = [Vec<Cpu>; 6];

/// The CPUs that have no role yet.
struct Free<'a> {
    topology: &'a Topology,
    cpus: BTreeSet<Cpu>,
}

impl Free<'_> {
    /// With fewer CPUs than roles, some have several.
    fn double_up(self) -> Shares {
        let positions: [&[usize]; 6] = match self.cpus.len() {
            0 | 1 => [&[0]; 6],
            2 => [&[0], &[0], &[0], &[0, 1], &[1], &[]],
            3 => [&[0], &[0], &[0], &[0], &[2], &[1]],
            4 => [&[0], &[1], &[0], &[1], &[3], &[2]],
            _ => [&[0], &[1], &[0], &[4], &[3], &[2]],
        };
        let cpu_at = |position: &usize| self.cpus.iter().nth(*position).copied();
        positions.map(|positions| positions.iter().filter_map(cpu_at).collect())
    }

    fn deal(mut self, alcemls: usize) -> Shares {
        let count = self.cpus.len();
        let head = self.take(match count {
            ..12 => 4,
            12..22 => 5,
            _ => 3,
        });
        let half = self.cpus.len() / 2;
        let distrib = self.take(match half {
            ..12 => half,
            12..17 => 12,
            _ => 24,
        });
        let (alceml, poller) = if count < 22 {
            (head[3..].to_vec(), [self.take(half), self.take(1)].concat())
        } else {
            (self.take(alcemls), self.take(count))
        };
        [vec![head[0]], vec![head[1]], vec![head[2]], alceml, distrib, poller]
    }

    /// Takes up to `count` of the lowest CPUs, each with its sibling while there is room.
    fn take(&mut self, count: usize) -> Vec<Cpu> {
        let mut taken = Vec::new();
        while taken.len() < count
            && let Some(cpu) = self.cpus.pop_first()
        {
            taken.push(cpu);
            if taken.len() < count {
                let sibling = self.topology.assumed_sibling(cpu);
                taken.extend(sibling.and_then(|sibling| self.cpus.take(&sibling)));
            }
        }
        taken
    }
}
