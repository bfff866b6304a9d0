//! The settings of `spdk-agent configure`.

use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::base::folders::HostSettings;
use crate::base::settings::{Flags, Setting, Settings, Sources, hosted};
use crate::host::slots::Inputs;
use crate::host::slots::configure::{Request, Task};
use crate::k8s::client::Worker;
use crate::lifecycle::owner_file;

const OWNER: Setting = Setting::value(
    "owner",
    "NAME",
    "The deployment that the config is for; another owner's config is not kept",
);
// These four have no short variable, which something else might have set.
const FORCE: Setting = Setting::switch(
    "force",
    "Admit named drives that hold foreign data, and wipe and format new NVMe drives to 4K",
);
const YES: Setting = Setting::switch("yes", "Do not ask before destroying data or dropping a slot");
const UPGRADE: Setting = Setting::switch(
    "upgrade",
    "Adopt a hand edit of masks, drives or interfaces, and reserve hugepages",
);
const REPLAN: Setting = Setting::switch(
    "replan",
    "Plan anew for the drives and CPUs of today; without --max-lvol, with the recorded settings",
);
const NO_LOAD_DRIVERS: Setting = Setting::switch(
    "no-load-drivers",
    "Neither load vfio_pci and uio_pci_generic, nor have the host load them at boot",
);

pub struct ConfigureSettings {
    pub request: Request,
    pub worker: Option<Worker>,
    pub yes: bool,
}

/// Whose run it is and where, if it names an owner and is to plan. Bad inputs do not spoil this.
pub struct Deployment(pub Option<ConfigureSettings>);

/// One command line, read in two ways.
pub struct ConfigureFlags {
    pub all: Flags<ConfigureSettings>,
    pub deployment: Flags<Deployment>,
}

impl ConfigureSettings {
    fn with_task(task: Task, sources: &mut Sources) -> Self {
        let (owner, force, yes) =
            (sources.optional(&OWNER), sources.get(&FORCE), sources.optional::<bool>(&YES));
        // The DaemonSet cannot pass --yes, and simplyblock splits a named partition unasked.
        let is_lblk = matches!(&task, Task::Plan(inputs) if inputs.filters.lblk);
        let is_init_container = sources.is_hosted() && !hosted::is_its_container();
        let yes = yes.unwrap_or(is_init_container && is_lblk);
        let settings = HostSettings::read(sources);
        let loads_drivers = !sources.get::<bool>(&NO_LOAD_DRIVERS);
        let replans = sources.get(&REPLAN);
        let owners = owner_file(&settings.state_dir);
        let request = Request {
            settings,
            owner,
            owners,
            task,
            replans,
            force,
            loads_drivers,
            dry_run: false,
        };
        Self { request, worker: Worker::read(sources), yes }
    }
}

impl Settings for ConfigureSettings {
    fn read(sources: &mut Sources) -> Self {
        let (inputs, upgrade) = (Option::<Inputs>::read(sources), sources.get::<bool>(&UPGRADE));
        let replan = sources.get::<bool>(&REPLAN);
        if upgrade && replan {
            sources.complain("--upgrade and --replan exclude each other");
        }
        // Some settings cannot be mixed with the recorded rest.
        let has_some =
            Option::<Inputs>::declared().into_iter().any(|it| sources.find(it).is_some());
        if !upgrade && (has_some || !replan) {
            Inputs::require(sources);
        }
        let task = match inputs {
            _ if upgrade => Task::Upgrade,
            Some(inputs) => Task::Plan(Box::new(inputs)),
            None => Task::PlanAsRecorded,
        };
        Self::with_task(task, sources)
    }
}

impl Settings for Deployment {
    fn read(sources: &mut Sources) -> Self {
        let upgrade = sources.get::<bool>(&UPGRADE);
        // With no inputs there is nothing to plan, and the task is never carried out.
        let settings = ConfigureSettings::with_task(Task::Upgrade, sources);
        Self(Some(settings).filter(|it| it.request.owner.is_some() && !upgrade))
    }
}

impl Args for ConfigureFlags {
    fn augment_args(command: Command) -> Command {
        Flags::<ConfigureSettings>::augment_args(command)
            .mut_arg("device-model", |it| it.alias("model"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ConfigureFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        // A template fills flags from empty variables. An empty folder's name stays an error.
        let mut matches = matches.clone();
        for Setting { name, .. } in Option::<Inputs>::declared().into_iter().chain([&OWNER]) {
            if matches.get_one::<String>(name).is_some_and(|text| text.trim().is_empty()) {
                matches.remove_one::<String>(name);
            }
        }
        let (all, deployment) =
            (Flags::from_arg_matches(&matches)?, Flags::from_arg_matches(&matches)?);
        Ok(Self { all, deployment })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
