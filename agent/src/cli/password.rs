//! `spdk-agent password`

use anyhow::ensure;

use super::output::print;
use super::{BadUsage, hash_password};
use crate::base::folders::HostSettings;
use crate::base::settings::{Flags, Port, Setting, Settings, Sources};
use crate::instances::RPC_PORT;
use crate::lifecycle::{self, PasswordChange};

/// What a start takes, which will bring the same password.
const MAX_BYTES: usize = 512;
const PORT: Setting = Setting { default: None, help: "Port of the instance", ..RPC_PORT };

#[derive(clap::Subcommand)]
pub enum Password {
    /// Read a new password from the terminal or standard input. The present one goes on working
    Add(Flags<PasswordSettings>),
    /// Refuse the previous password from now on
    Retire {
        /// Do it although callers may still give that password
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        settings: Flags<PasswordSettings>,
    },
}

pub struct PasswordSettings {
    host: HostSettings,
    port: u16,
}

impl Settings for PasswordSettings {
    fn read(sources: &mut Sources) -> Self {
        sources.require(&PORT);
        let port = sources.optional(&PORT).map_or(0, Port::get);
        Self { host: HostSettings::read(sources), port }
    }
}

impl Password {
    pub async fn execute(self) -> anyhow::Result<()> {
        let (flags, force) = match self {
            Self::Add(flags) => (flags, None),
            Self::Retire { force, settings } => (settings, Some(force)),
        };
        let PasswordSettings { host, port } = flags.resolve(&super::all_settings())?;
        let change = match force {
            Some(force) => PasswordChange::Retire { force },
            None => {
                let password = hash_password::take(MAX_BYTES)?;
                let has_blanks = password.trim() != password;
                ensure!(!has_blanks, BadUsage("the password begins or ends with a blank".into()));
                PasswordChange::Add(lifecycle::Password(password.into()))
            }
        };
        let has_sidecar = change.request(&host.run_dir, port).await?;
        let when =
            if has_sidecar { ", once its sidecar has read them in a second or two" } else { "" };
        if force.is_some() {
            return print(format!("Instance {port} takes only its new credentials{when}."));
        }
        print(format!(
            "Instance {port} takes the new credentials{when}, and still the previous ones.\n\
             Next, in the control plane: sbctl --dev storage-node set NODE_ID rpc_password PASSWORD\n\
             A minute later, here: {}",
            host.command(&format!("password retire --rpc-port {port}"))
        ))
    }
}
