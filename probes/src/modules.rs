//! Kernel modules: which are active, and which could be.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::Host;

const RELEASE: &str = "/proc/sys/kernel/osrelease";
const LOADED: &str = "/proc/modules";
const SYSFS: &str = "/sys/module";
const PARENTS: [&str; 2] = ["/lib/modules", "/usr/lib/modules"];

/// What was read, or why it could not be.
type Reading<T> = Result<T, String>;

/// Where a module stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// In the running kernel.
    Loaded,
    /// Part of the kernel's image.
    BuiltIn,
    /// Installed, and not loaded.
    Loadable,
    /// Installed, and an attempt to load it failed.
    FailedToLoad,
    /// Not installed for this kernel.
    Absent,
    /// The host could not be read.
    Unknown,
}

impl State {
    /// Whether the module is at work, if that is known.
    pub fn is_active(self) -> Option<bool> {
        match self {
            Self::Loaded | Self::BuiltIn => Some(true),
            Self::Loadable | Self::FailedToLoad | Self::Absent => Some(false),
            Self::Unknown => None,
        }
    }
}

/// One module's state, and how we know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Module {
    /// Its name as the kernel spells it, with underscores.
    pub name: String,
    /// Where it stands.
    pub state: State,
    /// The file that says so, or the error.
    pub evidence: String,
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, state, evidence } = self;
        match state {
            State::Loaded => write!(f, "{name} is loaded"),
            State::BuiltIn => write!(f, "{name} is built in"),
            State::Loadable => write!(f, "{name} is loadable, but not loaded"),
            State::FailedToLoad => write!(f, "{name} is installed, but failed to load: {evidence}"),
            State::Absent => write!(f, "{name} is absent"),
            State::Unknown => write!(f, "{name} is unknown: {evidence}"),
        }
    }
}

/// Why each module that was tried did not load, by [`Module::name`].
pub type LoadFailures = BTreeMap<String, String>;

/// The running kernel's release, as `uname -r` prints it.
pub fn kernel_release(host: &Host) -> Result<String, String> {
    let release = host.read(RELEASE).map_err(|error| error.to_string())?;
    release.filter(|release| !release.is_empty()).ok_or_else(|| format!("{RELEASE} is missing"))
}

/// The folder of the running kernel's modules.
pub fn folder(host: &Host) -> Result<PathBuf, String> {
    if !host.exists(RELEASE).map_err(|error| error.to_string())? {
        return only_folder(host);
    }
    let release = kernel_release(host)?;
    for parent in PARENTS {
        let folder = Path::new(parent).join(&release);
        if host.exists(&folder).map_err(|error| error.to_string())? {
            return Ok(folder);
        }
    }
    Err(format!("/lib/modules/{release} is missing"))
}

/// A host that does not name its kernel may have only one.
fn only_folder(host: &Host) -> Reading<PathBuf> {
    for parent in PARENTS {
        let names = host.list(parent).map_err(|error| error.to_string())?.unwrap_or_default();
        let paths = names.iter().map(|name| Path::new(parent).join(name));
        match Vec::from_iter(paths.filter(|path| host.path(path).is_dir())).as_slice() {
            [] => {}
            [only] => return Ok(only.clone()),
            _ => return Err(format!("{RELEASE} is missing, and {parent} has several kernels")),
        }
    }
    Err(format!("{RELEASE} is missing"))
}

/// A host's lists of modules, read once.
#[derive(Debug)]
pub struct Modules<'a> {
    host: &'a Host,
    failures: &'a LoadFailures,
    /// Each line of `/proc/modules`, which a kernel without module support lacks.
    loaded: Reading<Option<BTreeMap<String, String>>>,
    in_sysfs: Reading<Option<BTreeSet<String>>>,
    built_in: Reading<Option<Index>>,
    installed: Reading<Option<Index>>,
}

impl<'a> Modules<'a> {
    /// Reads the lists. One that is unreadable matters only where no other has the answer.
    pub fn read(host: &'a Host, failures: &'a LoadFailures) -> Self {
        // procfs's `KernelModules` needs five columns, and a folder host may list only the names.
        let by_name = |text: String| {
            let first_word = |line: &str| line.split_whitespace().next().map(canonical);
            text.lines().filter_map(|line| Some((first_word(line)?, line.to_owned()))).collect()
        };
        let names = |names: Vec<String>| names.iter().map(|name| canonical(name)).collect();
        let folder = folder(host);
        let index = |name| Index::read(host, folder.clone()?.join(name));
        Self {
            host,
            failures,
            loaded: host.read(LOADED).map(|text| text.map(by_name)).map_err(|e| e.to_string()),
            in_sysfs: host.list(SYSFS).map(|list| list.map(names)).map_err(|e| e.to_string()),
            built_in: index("modules.builtin"),
            installed: index("modules.dep"),
        }
    }

    /// The module called `name`, in which `-` and `_` are alike.
    pub fn get(&self, name: &str) -> Module {
        let name = canonical(name);
        let found = self.active(&name).map_or_else(|| self.inactive(&name), Ok);
        let (state, evidence) = found.unwrap_or_else(|cause| (State::Unknown, cause));
        Module { name, state, evidence }
    }

    fn active(&self, name: &str) -> Option<(State, String)> {
        if let Some(line) = known(&self.loaded).and_then(|loaded| loaded.get(name)) {
            return Some(match line.split_whitespace().nth(4) {
                // Its initialisation may yet fail.
                Some(stage @ ("Loading" | "Unloading")) => {
                    (State::Unknown, format!("{LOADED} shows it as {stage}"))
                }
                _ => (State::Loaded, format!("{LOADED} lists it")),
            });
        }
        if let Some(evidence) = known(&self.built_in).and_then(|index| index.entry(name)) {
            return Some((State::BuiltIn, evidence));
        }
        known(&self.in_sysfs)?.contains(name).then(|| self.as_sysfs_shows(name))
    }

    /// Only a module that was loaded has an `initstate`.
    fn as_sysfs_shows(&self, name: &str) -> (State, String) {
        let path = format!("{SYSFS}/{name}/initstate");
        match self.host.read(&path) {
            Ok(Some(stage)) if stage == "live" => (State::Loaded, format!("{path} is live")),
            Ok(Some(stage)) => (State::Unknown, format!("{path} is {stage}")),
            Ok(None) => (State::BuiltIn, format!("{SYSFS}/{name} exists, with no initstate")),
            Err(error) => (State::Unknown, error.to_string()),
        }
    }

    /// To say that a module is not active takes every list that could have held it.
    fn inactive(&self, name: &str) -> Reading<(State, String)> {
        if let (None, None) = (self.loaded.as_ref()?, self.in_sysfs.as_ref()?) {
            return Err(format!("{LOADED} and {SYSFS} are missing"));
        }
        let indexes = [self.built_in.as_ref()?, self.installed.as_ref()?];
        if let Some(evidence) = known(&self.installed).and_then(|index| index.entry(name)) {
            return Ok(match self.failures.get(name) {
                Some(cause) => (State::FailedToLoad, cause.clone()),
                None => (State::Loadable, evidence),
            });
        }
        let searched: Vec<_> =
            indexes.into_iter().flatten().map(|index| index.path.display().to_string()).collect();
        if searched.is_empty() {
            return Err("modules.builtin and modules.dep are missing".into());
        }
        Ok((State::Absent, format!("not loaded, and not in {}", searched.join(" or "))))
    }
}

/// `modules.builtin` or `modules.dep`. Each line starts with a module's file.
#[derive(Debug)]
struct Index {
    path: PathBuf,
    files: BTreeMap<String, String>,
}

impl Index {
    fn read(host: &Host, path: PathBuf) -> Reading<Option<Self>> {
        let text = host.read(&path).map_err(|error| error.to_string())?;
        let entry = |line: &str| {
            let file = line.split(':').next()?.trim();
            let (name, _compression) = file.rsplit('/').next()?.rsplit_once(".ko")?;
            Some((canonical(name), file.to_owned()))
        };
        Ok(text.map(|text| Self { path, files: text.lines().filter_map(entry).collect() }))
    }

    fn entry(&self, name: &str) -> Option<String> {
        self.files.get(name).map(|file| format!("{} lists {file}", self.path.display()))
    }
}

fn known<T>(reading: &Reading<Option<T>>) -> Option<&T> {
    reading.as_ref().ok()?.as_ref()
}

fn canonical(name: &str) -> String {
    name.replace('-', "_")
}
