//! Turns a group of settings into command-line flags.

use std::collections::HashMap;
use std::marker::PhantomData;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::sources::CONFIG;
use super::{BadSettings, Form, Setting, Settings, Sources};

/// The flags of `T`, still as text: clap would stop at the first bad value.
#[derive(Debug)]
pub struct Flags<T> {
    given: HashMap<&'static str, String>,
    group: PhantomData<T>,
}

impl<T: Settings> Flags<T> {
    /// Reads `T` from these flags, the environment and the file, which may hold any `known` setting.
    pub fn resolve(self, known: &[&'static Setting]) -> Result<T, BadSettings> {
        Sources::new(self.given, std::env::vars_os()).resolve(known)
    }

    fn flags() -> impl Iterator<Item = &'static Setting> {
        let own = T::declared().into_iter().filter(|setting| setting.name != CONFIG.name);
        [&CONFIG].into_iter().chain(own).filter(|setting| setting.form != Form::Secret)
    }
}

impl<T: Settings> Args for Flags<T> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::flags().map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: Settings> FromArgMatches for Flags<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = Self::flags()
            .filter_map(|setting| {
                Some((setting.name, matches.get_one::<String>(setting.name)?.clone()))
            })
            .collect();
        Ok(Self { given, group: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.given.extend(Self::from_arg_matches(matches)?.given);
        Ok(())
    }
}

fn argument(setting: &'static Setting) -> Arg {
    let mut help = setting.help.to_owned();
    if let Some(default) = setting.default {
        help += &format!(" [default: {default}]");
    }
    if !setting.aliases.is_empty() {
        help += &format!(" [env: {}]", setting.aliases.join(", "));
    }
    let argument =
        Arg::new(setting.name).long(setting.name).help(help).overrides_with(setting.name);
    match setting.form {
        Form::Value(name) => argument.value_name(name).allow_negative_numbers(true),
        _ => argument
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
    }
}
