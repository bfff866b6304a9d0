//! The names by which people know a bdev, gathered from the listings that come before its figures.

use std::collections::HashMap;

use spdk_client::api::{Bdev, Subsystem};

/// Each map is by the bdev's name.
#[derive(Default)]
pub struct Names {
    volumes: HashMap<String, String>,
    nqns: HashMap<String, String>,
    /// Whether a listing has failed. Half of the names would make another series for a while.
    pub is_incomplete: bool,
}

impl Names {
    /// A volume has the alias `store/name`.
    pub fn add_volumes(&mut self, bdevs: Vec<Bdev>) {
        self.volumes.extend(bdevs.into_iter().filter_map(|bdev| {
            Some((bdev.name, bdev.aliases.into_iter().find(|alias| alias.contains('/'))?))
        }));
    }

    pub fn add_exports(&mut self, subsystems: &[Subsystem]) {
        for subsystem in subsystems {
            let namespaces = subsystem.namespaces.iter().flatten();
            let bdevs = namespaces.filter_map(|namespace| namespace.bdev_name.clone());
            self.nqns.extend(bdevs.map(|bdev| (bdev, subsystem.nqn.clone())));
        }
    }

    /// The labels of a bdev that is a volume, is exported, or both.
    pub fn of(&self, bdev: &str) -> Option<[(&'static str, &str); 2]> {
        let [volume, nqn] = [&self.volumes, &self.nqns].map(|it| it.get(bdev).map(String::as_str));
        let labels = [("volume", volume.unwrap_or_default()), ("nqn", nqn.unwrap_or_default())];
        (volume.or(nqn).is_some() && !self.is_incomplete).then_some(labels)
    }
}
