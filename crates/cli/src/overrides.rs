//! A flag for each key of the config, generated from the library's table of keys.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use tokenfeed::{Config, Key};

/// The keys that were given as flags, each with its value as text.
pub struct Overrides(Vec<(&'static str, String)>);

impl Overrides {
    pub fn apply(&self, config: &mut Config) -> tokenfeed::Result<()> {
        self.0.iter().try_for_each(|(key, value)| config.set(key, value))
    }
}

fn flag(key: Key) -> Arg {
    // Trying the value on an empty config makes a wrong one a usage error, reported before any file is read.
    let check = move |value: &str| Config::default().set(key.name, value).map(|()| value.to_owned());
    let heading = if key.is_of_source { "Settings of every source" } else { "Settings" };
    let arg = Arg::new(key.name)
        .long(key.name.replace('_', "-"))
        .help(key.help)
        .help_heading(heading)
        .value_parser(check);
    match key.name {
        "mask_across_documents" => {
            arg.num_args(0..=1).require_equals(true).default_missing_value("true").value_name("BOOL")
        }
        _ if key.is_list => arg.value_name("LIST").action(ArgAction::Append),
        _ => arg.value_name("VALUE").allow_negative_numbers(true),
    }
}

impl Args for Overrides {
    fn augment_args(command: Command) -> Command {
        command.args_override_self(true).args(Config::keys().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |key: Key| {
            // A list's flag may be repeated.
            let values: Vec<_> = matches.get_many::<String>(key.name)?.cloned().collect();
            Some((key.name, values.join(",")))
        };
        Ok(Self(Config::keys().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|overrides| *self = overrides)
    }
}
