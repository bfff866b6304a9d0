//! The tenants of a worker: each has slots, and a node API port, of its own.

use std::collections::BTreeSet;

use super::config::Config;
use super::cpus::Cpu;
use crate::base::names::DnsLabel;
use crate::base::settings::{Parse, Port, Setting, Sources};
use crate::host::drives::Reach;

pub(super) const TENANTS: Setting = Setting::value(
    "tenants",
    "LIST",
    "Clusters that share this worker, each with its node API port, such as blue=5000,green=5001",
);

#[derive(Debug, Clone)]
pub struct Tenant {
    pub name: String,
    /// `configure` needs none.
    pub port: Option<u16>,
}

impl Tenant {
    /// In the order given. None means that one port serves the whole worker.
    pub fn read_all(sources: &mut Sources) -> Vec<Self> {
        let tenants: Vec<Self> = sources.optional(&TENANTS).unwrap_or_default();
        if BTreeSet::from_iter(tenants.iter().map(|it| &it.name)).len() < tenants.len() {
            sources.complain("--tenants has a name twice");
        }
        tenants
    }
}

impl Parse for Tenant {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, port) =
            text.split_once('=').map_or((text, None), |(name, port)| (name, Some(port)));
        let port = port.map(Port::parse).transpose()?.map(Port::get);
        Ok(Self { name: DnsLabel::parse(name)?.0, port })
    }
}

impl Config {
    /// The config as a tenant's control plane sees it.
    pub fn within(mut self, reach: &Reach) -> Self {
        if *reach != Reach::Everything {
            self.slots.retain(|slot| reach.includes(slot.tenant.as_deref()));
            self.sum_up_cpus();
        }
        self
    }

    /// In the order of their first slots.
    pub fn tenants(&self) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let all = self.slots.iter().flat_map(|slot| &slot.tenant);
        all.filter(|tenant| seen.insert(*tenant)).cloned().collect()
    }

    /// The CPUs of the other tenants.
    pub fn cpus_beyond(&self, reach: &Reach) -> BTreeSet<Cpu> {
        let others = self.slots.iter().filter(|slot| !reach.includes(slot.tenant.as_deref()));
        others.flat_map(|slot| slot.isolated.iter().copied()).collect()
    }
}
