//! The kubelet's CPU policy: what it is, and what would make it right.

mod change;
mod config;
mod edit;
mod journal;
mod policy;
mod recovery;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub use change::Operator;
pub use journal::Journal;
pub use policy::{Policy, quote};
use probes::kubelet::Kubelet;
use probes::{Host, distribution};
pub use recovery::{Heartbeat, NodeStatus};

use self::config::{Config, File, Origin};
use self::journal::{FileChange, Process};
use self::policy::{CPU_POLICY, RESERVED, STATIC, TOPOLOGY_POLICY, Wish};
use super::Obstacle;

const OR_SKIP: &str = "or set SKIP_KUBELET_CONFIGURATION";

/// How a kubelet differs from the policy, and the change that mends it.
pub struct Drift {
    pub summary: String,
    /// SPDK gets whole CPUs as it is.
    pub is_static: bool,
    /// And those on one NUMA node.
    pub is_aligned: bool,
    pub change: Result<Journal, Obstacle>,
}

/// `None` if the kubelet has `policy`, and an error if we cannot tell.
///
/// Only one that runs in one of `units` is ours to change.
pub fn observe(
    host: &Host,
    policy: &Policy,
    units: &[String],
    k3s_arguments: &[String],
) -> Result<Option<Drift>, Obstacle> {
    let unknown = |cause: &dyn ToString| {
        let problem = format!("cannot tell the kubelet's CPU policy: {}", cause.to_string());
        let fix = format!("it needs {}; let the agent see that, {OR_SKIP}", quote(&policy.0));
        Obstacle::unknown(problem, fix)
    };
    let kubelet = Kubelet::find(host).map_err(|error| unknown(&error))?;
    let kubelet = kubelet.ok_or_else(|| unknown(&"no kubelet is among the host's processes"))?;
    let config = Config::read(&kubelet, k3s_arguments).map_err(|error| unknown(&error))?;
    let unmet = Vec::from_iter(policy.0.iter().filter(|wish| !config.meets(wish)).cloned());
    // Its files may have changed since it started.
    let in_effect = config::policy_in(&kubelet.files, &config.checkpoint)?;
    let other_policy = in_effect.filter(|name| name != STATIC);
    let summary = match &other_policy {
        _ if !unmet.is_empty() => format!("the kubelet lacks {}", quote(&unmet)),
        Some(name) => format!("the kubelet still runs with the CPU policy {name:?}"),
        None => return Ok(None),
    };
    let lacks = |key| unmet.iter().any(|wish| wish.key == key);
    let is_static = other_policy.is_none() && !lacks(CPU_POLICY);
    let (is_aligned, resets_checkpoint) =
        (is_static && !lacks(TOPOLOGY_POLICY), !is_static || lacks(RESERVED));
    let survey = Survey { whole: host.whole()?, kubelet, config, unmet, summary };
    let change = survey.plan(units).map(|(unit, files)| Journal {
        unit,
        files,
        checkpoint: survey.config.checkpoint.clone(),
        resets_checkpoint,
        health_address: survey.config.health_address(host),
        replaced: Process::from(&survey.kubelet),
        heartbeat: None,
    });
    Ok(Some(Drift { summary: survey.summary, is_static, is_aligned, change }))
}

/// A kubelet that is not right.
struct Survey {
    whole: Host,
    kubelet: Kubelet,
    config: Config,
    unmet: Vec<Wish>,
    summary: String,
}

impl Survey {
    /// The unit to restart, and the files to change.
    fn plan(&self, units: &[String]) -> Result<(String, Vec<FileChange>), Obstacle> {
        let settings = quote(&self.unmet);
        if distribution::id(&self.whole)?.as_deref() == Some("talos") {
            let step = format!("set {settings} under machine.kubelet.extraConfig");
            return Err(self.by_hand("Talos has it from the machine config", &step));
        }
        if self.kubelet.is_k3s {
            let flags = quote(self.unmet.iter().map(|it| format!("{}={}", it.flag, it.value)));
            let step = format!("list {flags} under kubelet-arg in /etc/rancher/k3s/config.yaml");
            return Err(self.by_hand("k3s writes its config anew at each start", &step));
        }
        let step = format!("set {settings} in its config");
        let Some(unit) = self.kubelet.unit.clone().filter(|unit| units.contains(unit)) else {
            return Err(self.by_hand("it runs in none of --kubelet-units", &step));
        };
        let Some(main) = &self.config.main else {
            return Err(self.by_hand("it has no --config", &step));
        };
        self.check_reservable()?;
        let mut edits = BTreeMap::<_, (&File, Vec<Wish>)>::new();
        for wish in &self.unmet {
            let file = match self.config.get(wish.key, wish.flag) {
                Some((_, Origin::Flag)) => return Err(self.overridden(wish)),
                Some((_, Origin::File(file))) => file,
                None => main,
            };
            edits.entry(&file.path).or_insert((file, Vec::new())).1.push(wish.clone());
        }
        let files = edits.into_values().map(|(file, wishes)| self.edit(file, &wishes));
        Ok((unit, files.collect::<Result<_, _>>()?))
    }

    fn edit(&self, file: &File, wishes: &[Wish]) -> Result<FileChange, Obstacle> {
        let shown = file.path.display();
        let step = format!("set {} in its config", quote(&self.unmet));
        let path = self.whole.resolve(&file.path)?.filter(|_| self.is_the_hosts(&file.path));
        let path =
            path.ok_or_else(|| self.by_hand(&format!("its {shown} is not the host's"), &step))?;
        let new = edit::set(&file.text, wishes)
            .ok_or_else(|| self.by_hand(&format!("{shown} cannot be edited safely"), &step))?;
        Ok(FileChange { path, old: file.text.clone(), new })
    }

    fn is_the_hosts(&self, path: &Path) -> bool {
        let id = |host: &Host| host.path(path).metadata().map(|it| (it.dev(), it.ino())).ok();
        id(&self.whole) == id(&self.kubelet.files)
    }

    /// A kubelet does not start with both reserved CPUs and a reserved cgroup.
    fn check_reservable(&self) -> Result<(), Obstacle> {
        for (key, flag) in [
            ("kubeReservedCgroup", "kube-reserved-cgroup"),
            ("systemReservedCgroup", "system-reserved-cgroup"),
        ] {
            if self.config.text(key, flag).is_some() {
                let step = format!("drop {key}, and set {} in its config", quote(&self.unmet));
                return Err(self.by_hand(&format!("its {key} rules {RESERVED} out"), &step));
            }
        }
        Ok(())
    }

    fn overridden(&self, wish: &Wish) -> Obstacle {
        let flags = quote(self.unmet.iter().map(|it| format!("--{}={}", it.flag, it.value)));
        let cause = format!("its flag --{} overrides its config file", wish.flag);
        self.by_hand(&cause, &format!("give it the flags {flags}"))
    }

    fn by_hand(&self, cause: &str, step: &str) -> Obstacle {
        let step = if self.unmet.is_empty() { String::new() } else { format!("{step}, ") };
        let checkpoint = self.config.checkpoint.display();
        Obstacle::new(
            format!("{}, and the agent cannot change that, since {cause}", self.summary),
            format!("{step}remove {checkpoint}, and restart the kubelet; {OR_SKIP}"),
        )
    }
}
