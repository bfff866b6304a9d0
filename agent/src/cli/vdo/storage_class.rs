//! `spdk-agent vdo storage-class`

use clap::builder::NonEmptyStringValueParser;
use uuid::Uuid;

use super::Switches;
use crate::base::names::NodeName;
use crate::base::settings::Parse;
use crate::cli::output::print;
use crate::controller::keys::Key;
use crate::host::vdo::storage_class::{Class, POOL_LABEL_PREFIX};

#[derive(clap::Args)]
pub struct Choices {
    /// The class's name
    #[arg(long, default_value = "simplyblock-vdo", value_parser = object_name)]
    name: String,
    /// The storage cluster's id
    #[arg(long, value_name = "UUID")]
    cluster_id: Uuid,
    /// The storage pool's name
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pool: String,
    /// The volumes' file system
    #[arg(long, default_value = "xfs", value_parser = ["xfs", "ext4"], ignore_case = true)]
    fstype: String,
    #[command(flatten)]
    switches: Switches,
    /// For a pool with DH-CHAP: its uuid. Volumes then go only to the nodes that it allows
    #[arg(long, value_name = "UUID")]
    dhchap_pool: Option<Uuid>,
    /// The same by the nodes' label, as for an older pool's simplyblock.io/pool.NS.CLUSTER.POOL
    #[arg(long, value_name = "KEY", value_parser = Key::parse, conflicts_with = "dhchap_pool")]
    dhchap_node_selector: Option<Key>,
}

fn object_name(text: &str) -> Result<String, &'static str> {
    NodeName::parse(text)
        .map(|NodeName(name)| name)
        .map_err(|_| "expected a name such as simplyblock-vdo")
}

impl Choices {
    pub fn execute(self) -> anyhow::Result<()> {
        let of_pool = self.dhchap_pool.map(|pool| format!("{POOL_LABEL_PREFIX}{pool}"));
        let class = Class {
            name: self.name,
            cluster_id: self.cluster_id.to_string(),
            pool: self.pool,
            file_system: self.fstype.to_lowercase(),
            features: self.switches.features(),
            dhchap_label: of_pool.or(self.dhchap_node_selector.map(|Key(key)| key)),
        };
        print(serde_saphyr::to_string(&class.manifest())?.trim_end())
    }
}
