//! What a start asks of a host, and how the host stands.

use std::num::NonZeroU32;

use super::openshift::Pool;
use crate::host::prepare::Obstacle;
use crate::host::prepare::isolation::BootChange;
use crate::host::prepare::kubelet::Journal;
use crate::host::prepare::ubuntu::Installation;
use crate::host::slots::{Config, cpus};

/// What a preparation needs to know of a start.
#[derive(Debug, Clone, Default)]
pub struct Order {
    /// Without one, any cluster's machine pool will do.
    pub cluster: Option<String>,
    pub parallel_adds: Option<NonZeroU32>,
    /// The port of another instance that is live.
    pub neighbour: Option<u16>,
    pub(super) isolated_cores: Vec<cpus::Cpu>,
}

impl Order {
    pub fn new(config: Option<&Config>) -> Self {
        let isolated_cores = config.map(|it| it.isolated_cores.clone()).unwrap_or_default();
        Self { isolated_cores, ..Self::default() }
    }

    /// A kubelet with other settings admits its pods anew, and a pool reboots the node.
    pub(super) fn hindrance(&self, drift: &str) -> Option<Obstacle> {
        let port = self.neighbour?;
        Some(Obstacle::new(
            format!("{drift}, and changing that could end the SPDK on port {port}"),
            "shut all of the worker's storage nodes down, and then start them",
        ))
    }

    pub(super) fn has_goal_of(&self, other: &Self) -> bool {
        (&self.cluster, &self.isolated_cores) == (&other.cluster, &other.isolated_cores)
    }
}

pub enum Standing {
    Right(String),
    /// It is not right, but there is no more that we can do, and a start goes on.
    Tolerated {
        summary: String,
        fix: String,
    },
    Drifted {
        summary: String,
        change: Change,
    },
}

impl Standing {
    /// An obstacle refuses a start, unless SPDK `can_do` without the change.
    pub(super) fn despite(obstacle: Obstacle, can_do: bool) -> Result<Self, Obstacle> {
        if !can_do {
            return Err(obstacle);
        }
        Ok(Self::Tolerated { summary: obstacle.problem, fix: obstacle.fix })
    }
}

pub enum Change {
    Modules(Installation),
    Kubelet {
        change: Journal,
        /// SPDK can do with the kubelet as it is.
        is_optional: bool,
    },
    /// An earlier agent's change of the kubelet.
    Unfinished(Journal),
    Boot(BootChange),
    Pool(Pool),
}

impl Change {
    /// Whether a start goes on if it fails.
    pub(super) fn is_optional(&self) -> bool {
        match self {
            Self::Modules(Installation { is_optional, .. }) | Self::Kubelet { is_optional, .. } => {
                *is_optional
            }
            Self::Boot(_) => true,
            Self::Unfinished(_) | Self::Pool(_) => false,
        }
    }

    /// What it does, after "the next start".
    pub fn describe(&self) -> String {
        match self {
            Self::Modules(installation) => format!("installs {}", installation.package),
            Self::Kubelet { .. } => "changes the kubelet's config, and restarts the kubelet".into(),
            Self::Unfinished(_) => "keeps that change if the kubelet is well, or undoes it".into(),
            Self::Boot(_) => "sets the kernel's arguments for the next boot".into(),
            Self::Pool(_) => "waits until OpenShift has it right, which may reboot the node".into(),
        }
    }
}
