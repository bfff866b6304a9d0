//! The commands of `spdk-agent devices` that change the host.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::value_parser;
use indicatif::{DecimalBytes, ProgressBar};
use probes::{PciAddress, block, nvme};

use super::locate::Locate;
use super::ownership::Ownership;
use crate::base::folders::HostSettings;
use crate::base::settings::Parse;
use crate::cli::BadUsage;
use crate::cli::output::{describe, print};
use crate::host::drives::{
    BindOptions, Caller, Change, Claim, Drives, Layout, Owner, Progress, Reach, SpdkDriver, Target,
};
use crate::host::prepare::HugepagePools;
use crate::host::slots::{KnownDrive, Store, hugepage_need};
use crate::lifecycle::owner_file;

const SPINNER_TICK: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Operation {
    /// Hand NVMe drives to SPDK
    Bind {
        #[arg(value_name = "PCI", required = true)]
        addresses: Vec<PciAddress>,
        /// vfio-pci or uio_pci_generic; by default the first that is loaded and can work
        #[arg(long, value_parser = SpdkDriver::parse)]
        driver: Option<SpdkDriver>,
        /// Without an IOMMU, turn vfio's unsafe no-IOMMU mode on
        #[arg(long)]
        allow_no_iommu: bool,
        /// Take a drive that holds someone else's data, though never one in use
        #[arg(long)]
        force: bool,
    },
    /// Give NVMe drives back to the kernel
    Unbind {
        #[arg(value_name = "PCI", required = true)]
        addresses: Vec<PciAddress>,
    },
    /// Wipe an NVMe drive's first namespace, and format it to 4 KiB sectors
    Format {
        #[arg(value_name = "PCI")]
        address: PciAddress,
        #[command(flatten)]
        consent: Consent,
    },
    /// Write simplyblock's GPT layout to a disk: a journal, then data partitions
    Partition {
        /// A kernel name, or a path in /dev
        device: String,
        /// The journal's share of the disk
        #[arg(long, value_name = "PERCENT", default_value_t = 3)]
        #[arg(value_parser = value_parser!(u32).range(..=100))]
        jm_percent: u32,
        /// How many data partitions follow it
        #[arg(long, value_name = "COUNT", default_value_t = 1)]
        partitions: u32,
        /// The share of each; 0 divides the rest
        #[arg(long, value_name = "PERCENT", default_value_t = 0)]
        #[arg(value_parser = value_parser!(u32).range(..=100))]
        partition_percent: u32,
        #[command(flatten)]
        consent: Consent,
    },
    /// Write an empty GPT to a drive
    DeletePartitions {
        /// A PCI address, a kernel name, or a path in /dev
        drive: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove the signatures of a partition, or of a disk and its partitions
    Wipe {
        /// A kernel name, or a path in /dev
        device: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Light the LED of a drive's bay
    Locate(Locate),
    /// Reserve the hugepages that the configured slots need
    ReserveHugepages {
        /// Reserve for this many 2 MiB pages instead
        #[arg(long, value_name = "COUNT")]
        pages: Option<u32>,
        /// The NUMA node of --pages [default: 0]
        #[arg(long, value_name = "ID", requires = "pages")]
        node: Option<u32>,
    },
}

/// These are flags only, so that no variable or file can give consent.
#[derive(clap::Args)]
pub struct Consent {
    /// Take a drive that holds someone else's data, though never one in use
    #[arg(long)]
    force: bool,
    /// Do not ask before destroying data
    #[arg(long, short)]
    yes: bool,
}

impl Operation {
    pub fn execute(self, settings: &HostSettings) -> anyhow::Result<()> {
        let run = Executor { settings, drives: Drives::new(settings) };
        let drives = &run.drives;
        match self {
            Self::Bind { addresses, driver, allow_no_iommu, force } => {
                run.bind(force, &BindOptions { driver, allow_no_iommu, companions: addresses })
            }
            Self::Unbind { addresses } => for_each(&addresses, |address| {
                drives.bind_to_kernel(address).map(|()| nvme::KERNEL_DRIVER.into())
            }),
            Self::Format { address, consent } => {
                let target = Target::Controller(address);
                run.destroy(
                    &target,
                    &consent,
                    "is wiped, and has 4 KiB sectors",
                    |claim, progress| drives.format_4k(address, claim, progress),
                )
            }
            Self::Partition { device, jm_percent, partitions, partition_percent, consent } => {
                let layout = Layout { journal_percent: jm_percent, partitions, partition_percent };
                layout.validate().map_err(|error| BadUsage(error.to_string()))?;
                let name = run.kernel_name(&device)?;
                run.destroy(&Target::Block(name.clone()), &consent, "is partitioned", |claim, _| {
                    drives.partition(&name, claim, layout)
                })
            }
            Self::DeletePartitions { drive, consent } => {
                let target = match drive.parse() {
                    Ok(address) => Target::Controller(address),
                    Err(_) => Target::Block(run.kernel_name(&drive)?),
                };
                run.destroy(&target, &consent, "has an empty GPT", |claim, _| {
                    drives.delete_partitions(&target, claim)
                })
            }
            Self::Wipe { device, consent } => {
                let name = run.kernel_name(&device)?;
                run.destroy(
                    &Target::Block(name.clone()),
                    &consent,
                    "is wiped",
                    |claim, progress| drives.wipe(&name, claim, progress),
                )
            }
            Self::Locate(locate) => locate.execute(settings),
            Self::ReserveHugepages { pages, node } => run.reserve_hugepages(match pages {
                Some(pages) => BTreeMap::from([(node.unwrap_or(0), pages.into())]),
                None => hugepage_need(&Store::new(&settings.state_dir).read()?.config),
            }),
        }
    }
}

struct Executor<'a> {
    settings: &'a HostSettings,
    drives: Drives,
}

impl Executor<'_> {
    /// Binds the drives that `options` lists. One that is refused stops all, before any is moved.
    fn bind(&self, force: bool, options: &BindOptions) -> anyhow::Result<()> {
        let claim = |address| {
            anyhow::Ok(self.look_at(&Target::Controller(address), Change::Bind { force })?.0)
        };
        for &address in &options.companions {
            self.drives.reveal_serial(address)?;
            let claim = claim(address)?;
            self.drives.check_bind(address, claim, options)?;
            self.warn(&Target::Controller(address), claim);
        }
        for_each(&options.companions, |it| self.drives.bind_to_spdk(it, claim(it)?, options))
    }

    /// Asks about a drive that the guard would let pass, and then does `work`.
    fn destroy(
        &self,
        target: &Target,
        consent: &Consent,
        outcome: &str,
        work: impl FnOnce(Claim, Progress) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if let Target::Controller(address) = *target {
            // Its serial may be hidden, and only that tells our drive from another in its place.
            self.drives.inspect(address, Claim::Forced)?;
        }
        let change = Change::Destroy { force: consent.force };
        let (claim, description) = self.look_at(target, change)?;
        self.drives.check(target, claim)?;
        self.warn(target, claim);
        if !consent.yes {
            confirm(&description)?;
            let is_same = self.look_at(target, change)? == (claim, description);
            ensure!(is_same, "{target} is no longer what it was: nothing was changed");
        }
        let spinner = ProgressBar::new_spinner();
        spinner.enable_steady_tick(SPINNER_TICK);
        let worked = work(claim, &|step| spinner.set_message(step.to_owned()));
        spinner.finish_and_clear();
        worked.and_then(|()| print(format!("{target} {outcome}")))
    }

    fn warn(&self, target: &Target, claim: Claim) {
        if let Some(warning) = self.drives.warning(target, claim) {
            eprintln!("warning: {warning}");
        }
    }

    fn reserve_hugepages(&self, needs: BTreeMap<u32, u64>) -> anyhow::Result<()> {
        let pools = HugepagePools::new(self.settings);
        if let Some(mismatch) = pools.mismatch() {
            eprintln!("warning: {mismatch}; `spdk-agent doctor` has the fix");
        }
        all_of(needs.into_iter().map(|(node, need)| {
            let pool = pools.reserve(node, need)?;
            print(format!(
                "NUMA node {node} has {} hugepages, {} of them free",
                pool.total, pool.free
            ))
        }))
    }

    /// Our claim on `target`, and words by which a person would know it.
    fn look_at(&self, target: &Target, change: Change) -> anyhow::Result<(Claim, String)> {
        let (host, ownership) = (&self.settings.host, Ownership::read(&self.settings.state_dir));
        let controllers = nvme::controllers(host)?;
        let found = match target {
            Target::Controller(address) => {
                controllers.iter().find(|it| it.pci == *address).map(|it| {
                    let identity = self.drives.identity(it);
                    (
                        ownership.of_controller(&self.drives, it, &controllers),
                        identity.serial,
                        identity.size,
                    )
                })
            }
            Target::Block(name) => {
                let all = block::devices(host)?;
                all.iter().find(|it| it.name == *name).map(|it| {
                    let owner = ownership.of_block_device(&self.drives, it, &all, &controllers);
                    (owner, Some(it.serial.clone()), Some(it.size))
                })
            }
        };
        let (owner, serial, size) = found.unwrap_or((Owner::Nobody, None, None));
        let claim = self.drives.claim(target, owner, change)?;
        if change == (Change::Destroy { force: false }) {
            self.spare_owned(target, change)?;
        }
        let facts = [
            Some(target.to_string()),
            serial.map(|serial| format!("serial {}", serial.escape_debug())),
            size.map(|size| DecimalBytes(size).to_string()),
            owner.is_a_slot().then(|| "which is in the config".into()),
        ];
        Ok((claim, facts.into_iter().flatten().collect::<Vec<_>>().join(", ")))
    }

    /// Refuses a drive on which a cluster has a storage node, be it down.
    fn spare_owned(&self, target: &Target, change: Change) -> anyhow::Result<()> {
        let owners = owner_file(&self.settings.state_dir).read()?;
        let drive = match target {
            Target::Controller(address) => {
                Some(KnownDrive::new(address, self.drives.identity_at(*address).serial))
            }
            Target::Block(name) => (block::devices(&self.settings.host)?.iter())
                .find(|device| device.name == *name)
                .map(|device| owners.known_device(device)),
        };
        let person = Caller { reach: &Reach::Everything, cluster: None };
        let permitted = drive.iter().try_for_each(|drive| owners.permit(drive, person, change));
        permitted.with_context(|| format!("only --force destroys the data on {target}"))
    }

    /// The kernel name for `sdb`, `/dev/sdb` or a link to it.
    fn kernel_name(&self, device: &str) -> anyhow::Result<String> {
        let path = Path::new("/dev").join(device);
        let node = self.settings.host.resolve(&path)?.unwrap_or(path);
        let name = node.strip_prefix("/dev").ok();
        let name = name.with_context(|| BadUsage(format!("{device:?} is not in /dev")))?;
        Ok(name.to_string_lossy().replace('/', "!"))
    }
}

fn for_each(
    addresses: &[PciAddress],
    bind: impl Fn(PciAddress) -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    all_of(
        addresses.iter().map(|&address| print(format!("{address} is bound to {}", bind(address)?))),
    )
}

/// Goes through all the work, and then fails for each part that did.
fn all_of(work: impl Iterator<Item = anyhow::Result<()>>) -> anyhow::Result<()> {
    let failures: Vec<_> = work.filter_map(Result::err).map(|error| describe(&error)).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n  "));
    Ok(())
}

fn confirm(drive: &str) -> anyhow::Result<()> {
    eprint!("This destroys the data on {drive}. Type yes to go on: ");
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer)? == 0 {
        eprintln!();
        bail!("nobody confirmed it, and nothing was changed: give --yes");
    }
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "yes" | "y"), "nothing was changed");
    Ok(())
}
