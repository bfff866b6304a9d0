//! Looks settings up, and gathers every error about them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use super::file::Section;
use super::{Form, Parse, Setting, Settings, hosted};

pub const CONFIG: Setting = Setting::value(
    "config",
    "FILE",
    "TOML file of settings. Each flag is also a key there, and a variable SPDK_AGENT_<FLAG>",
);

/// Everything that is wrong with the settings.
#[derive(Debug, thiserror::Error)]
#[error("bad settings:\n  {}", .0.join("\n  "))]
pub struct BadSettings(pub Vec<String>);

/// The file of settings, for a group that follows it.
#[derive(Clone)]
pub struct SettingsFile {
    path: PathBuf,
    known: Vec<&'static Setting>,
}

impl SettingsFile {
    pub fn content(&self) -> Result<Vec<u8>, String> {
        super::file::read(&self.path)
    }

    /// Reads a group from `content` alone.
    pub fn resolve<T>(
        &self,
        content: Vec<u8>,
        read: impl FnOnce(&mut Sources) -> T,
    ) -> Result<T, BadSettings> {
        let file = Section::parse(&self.path, content).map_err(|it| BadSettings(vec![it]))?;
        let problems = file.unknown_keys(&self.known);
        let mut sources = Sources { file, problems, ..Sources::default() };
        let group = read(&mut sources);
        sources.conclude(group)
    }
}

#[derive(Default)]
pub struct Sources {
    flags: HashMap<&'static str, String>,
    environment: Vec<(OsString, OsString)>,
    file: Section,
    origin: Option<SettingsFile>,
    /// In hosted mode, what replaces the usual defaults.
    hosted_defaults: Option<HashMap<&'static str, String>>,
    asked: Vec<&'static Setting>,
    problems: Vec<String>,
    is_rehearsal: bool,
    /// With a file that cannot be read, only a value that is bad by itself is sure to be wrong.
    is_file_unknown: bool,
    #[cfg(test)]
    pub(super) required: Vec<String>,
}

/// A setting's text, and where it came from.
pub struct Found {
    pub origin: String,
    pub text: Result<String, &'static str>,
}

impl Sources {
    pub fn new(
        flags: HashMap<&'static str, String>,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Self {
        Self { flags, environment: environment.into_iter().collect(), ..Self::default() }
    }

    pub(super) fn rehearsal() -> Self {
        Self { is_rehearsal: true, ..Self::default() }
    }

    /// Whether this reading only shows which settings there are, so that nothing may be opened.
    pub fn is_rehearsal(&self) -> bool {
        self.is_rehearsal
    }

    pub fn file(&self) -> Option<SettingsFile> {
        self.origin.clone()
    }

    /// Whether we run inside simplyblock's DaemonSet.
    pub fn is_hosted(&self) -> bool {
        self.hosted_defaults.is_some()
    }

    fn choose_mode(&mut self) {
        let text = |name| self.variable(name).and_then(|found| found.text.ok());
        let (stated, hostname) = (text(hosted::VARIABLE), text("HOSTNAME"));
        match stated.map_or_else(|| Ok(hosted::is_its_container()), |text| bool::parse(&text)) {
            Ok(is_hosted) => self.hosted_defaults = is_hosted.then(|| hosted::defaults(hostname)),
            Err(cause) => self.record(format!("{}: {cause}", hosted::VARIABLE)),
        }
    }

    /// Reads `T`. One file serves all commands, so it may hold any of the `known` settings.
    pub fn resolve<T: Settings>(mut self, known: &[&'static Setting]) -> Result<T, BadSettings> {
        self.choose_mode();
        if let Some(path) = self.optional::<PathBuf>(&CONFIG) {
            match Section::load(&path) {
                Ok(file) => self.file = file,
                Err(problem) => {
                    self.record(problem);
                    self.is_file_unknown = true;
                }
            }
            self.problems.extend(self.file.unknown_keys(known));
            self.origin = Some(SettingsFile { path, known: known.to_vec() });
        }
        let settings = T::read(&mut self);
        self.conclude(settings)
    }

    /// Gives `settings` back, unless reading them drew an error.
    pub fn conclude<T>(self, settings: T) -> Result<T, BadSettings> {
        if self.problems.is_empty() { Ok(settings) } else { Err(BadSettings(self.problems)) }
    }

    /// The value of a setting that has a default, which also stands in for a bad value.
    pub fn get<T: Parse>(&mut self, setting: &'static Setting) -> T {
        let default = || setting.default.and_then(|text| T::parse(text).ok());
        self.optional(setting).or_else(default).expect("the setting has a valid default")
    }

    /// The value that was given, if it is a good one.
    pub fn optional<T: Parse>(&mut self, setting: &'static Setting) -> Option<T> {
        #[cfg(test)]
        super::schema::note_type(setting, T::schema());
        let Found { origin, text } = self.find(setting)?;
        let problem = match text.as_deref().map(|text| (text, T::parse(text))) {
            Ok((_, Ok(value))) => return Some(value),
            // Before an @ there may be a password.
            Ok((text, Err(cause))) if setting.form == Form::Secret || text.contains('@') => cause,
            Ok((text, Err(cause))) => format!("{text:?}: {cause}"),
            Err(cause) => cause.to_string(),
        };
        self.record(format!("{origin}: {problem}"));
        None
    }

    /// Complains unless `setting` was given. A bad value has had its own error.
    pub fn require(&mut self, setting: &'static Setting) {
        #[cfg(test)]
        self.required.push(setting.key());
        if self.find(setting).is_some() {
            return;
        }
        let place = match (self.file.entry_name(), setting.aliases.first()) {
            (Some(entry), _) => format!("{entry}: {}", setting.key()),
            (None, Some(variable)) => variable.to_string(),
            (None, None) => format!("--{}", setting.name),
        };
        self.complain(format!("{place} is not set ({})", setting.help));
    }

    /// Reads each `[[table]]` of the file that `setting` names.
    pub fn entries<T: Settings>(&mut self, setting: &'static Setting) -> Vec<T> {
        self.note(setting);
        #[cfg(test)]
        super::schema::note_entries::<T>(setting);
        let sections = self.file.entries(&setting.key()).unwrap_or_else(|problem| {
            self.complain(problem);
            Vec::new()
        });
        let read = |file: Section| {
            self.problems.extend(file.unknown_keys(&T::declared()));
            let mut sources = Self { file, ..Self::default() };
            let entry = T::read(&mut sources);
            self.problems.append(&mut sources.problems);
            entry
        };
        sections.into_iter().map(read).collect()
    }

    /// For settings that are missing, or do not fit together.
    pub fn complain(&mut self, problem: impl fmt::Display) {
        if !self.is_file_unknown {
            self.record(problem.to_string());
        }
    }

    /// Like [`Self::complain`], of the `[[entry]]` that is being read.
    pub fn complain_of_entry(&mut self, problem: &str) {
        self.complain(format!("{}: {problem}", self.file.entry_name().unwrap_or_default()));
    }

    fn record(&mut self, problem: String) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// The strongest source's text. An empty variable counts as unset.
    pub fn find(&mut self, setting: &'static Setting) -> Option<Found> {
        self.note(setting);
        if let Some(text) = self.flags.get(setting.name) {
            return Some(Found { origin: format!("--{}", setting.name), text: Ok(text.clone()) });
        }
        setting
            .variables()
            .find_map(|name| self.variable(&name))
            .or_else(|| self.file.find(&setting.key()))
            .or_else(|| {
                let text = self.hosted_defaults.as_ref()?.get(setting.name)?.clone();
                let origin = format!("the DaemonSet's {}", setting.key());
                Some(Found { origin, text: Ok(text) })
            })
    }

    /// Whether a flag or a variable gives `setting`, whatever the file says.
    pub fn is_overridden(&self, setting: &Setting) -> bool {
        self.flags.contains_key(setting.name)
            || setting.variables().any(|name| self.variable(&name).is_some())
    }

    /// simplyblock's programs ignore the case of variable names, so we do too.
    fn variable(&self, name: &str) -> Option<Found> {
        let (name, value) = (self.environment.iter())
            .filter(|(candidate, value)| candidate.eq_ignore_ascii_case(name) && !value.is_empty())
            .min_by_key(|(candidate, _)| candidate != name)?;
        let text = value.to_str().map(str::to_owned).ok_or("not UTF-8");
        Some(Found { origin: name.to_string_lossy().into_owned(), text })
    }

    fn note(&mut self, setting: &'static Setting) {
        if self.asked.iter().all(|asked| asked.name != setting.name) {
            self.asked.push(setting);
        }
    }

    pub(super) fn into_asked(self) -> Vec<&'static Setting> {
        self.asked
    }
}

#[cfg(test)]
pub mod testing {
    use super::*;

    /// Reads `T` from the given flags, variables and file text alone.
    pub fn resolve<T: Settings>(
        flags: &[(&'static str, &str)],
        variables: &[(&str, &str)],
        file: &str,
    ) -> Result<T, BadSettings> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("agent.toml");
        std::fs::write(&path, file).unwrap();
        let mut flags: HashMap<_, _> =
            flags.iter().map(|(name, text)| (*name, text.to_string())).collect();
        flags.insert(CONFIG.name, path.display().to_string());
        let environment = variables.iter().map(|(name, text)| (name.into(), text.into()));
        Sources::new(flags, environment).resolve(&T::declared())
    }
}

#[cfg(test)]
mod tests {
    use super::testing::resolve;
    use super::*;

    const SIZE: Setting = Setting::value("pool-size", "N", "size").default("1").env(&["SIZE"]);
    const FAST: Setting = Setting::switch("fast", "speed");

    #[derive(Debug, PartialEq)]
    struct Sample(usize, bool);

    impl Settings for Sample {
        fn read(sources: &mut Sources) -> Self {
            Self(sources.get(&SIZE), sources.get(&FAST))
        }
    }

    #[test]
    fn a_flag_beats_a_variable_beats_the_file_beats_the_default() {
        let size = |flags, variables, file| resolve::<Sample>(flags, variables, file).unwrap().0;
        let both = [("SIZE", "3"), ("SPDK_AGENT_POOL_SIZE", "4")];
        assert_eq!(size(&[("pool-size", "5")], &both, "pool_size = 2"), 5);
        assert_eq!(size(&[], &both, "pool_size = 2"), 4);
        assert_eq!(size(&[], &[("size", "3")], "pool_size = 2"), 3);
        assert_eq!(size(&[], &[("SIZE", "")], "pool_size = 2"), 2);
        assert_eq!(size(&[], &[], ""), 1);
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let file = "\u{feff}pool-size = \"2\"\r\nfast = true\r\n";
        assert_eq!(resolve::<Sample>(&[], &[], file).unwrap(), Sample(2, true));
    }

    #[test]
    fn all_problems_are_reported_together() {
        let BadSettings(problems) =
            resolve::<Sample>(&[("fast", "maybe")], &[("SIZE", "x")], "pool_siz = 2").unwrap_err();
        assert_eq!(problems.len(), 3, "{problems:?}");
        assert!(
            problems[0].ends_with("unknown key pool_siz; did you mean pool_size?"),
            "{problems:?}"
        );
        assert!(problems[1].starts_with("SIZE: \"x\""), "{problems:?}");
        assert!(problems[2].starts_with("--fast: \"maybe\""), "{problems:?}");
    }

    #[test]
    fn a_syntax_error_gives_the_line_but_not_its_text() {
        let message = resolve::<Sample>(&[], &[], "fast = true\npassword = \"SECRET")
            .unwrap_err()
            .to_string();
        assert!(message.contains("line 2") && !message.contains("SECRET"), "{message}");
    }
}
