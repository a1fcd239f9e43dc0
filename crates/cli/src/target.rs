//! The arguments that commands share: the data or config, a flag for each key, and a checkpoint.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueEnum};
use tokenfeed::{Checkpoint, Config, Stream};

#[derive(Args)]
pub struct Target {
    /// A .toml config, or one source: a file, folder, glob, Megatron prefix or URL
    #[arg(value_name = "TARGET")]
    pub target: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
}

impl Target {
    pub fn config(&self) -> Result<Config> {
        let is_config =
            self.target.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        let mut config =
            if is_config { Config::load(&self.target)? } else { Config::new(self.target.clone()) };
        for (key, value) in &self.overrides.0 {
            config.set(key, value)?;
        }
        Ok(config)
    }
}

/// A flag for each key of the config.
struct Overrides(Vec<(&'static str, String)>);

impl Args for Overrides {
    fn augment_args(command: Command) -> Command {
        command.args_override_self(true).args(Config::keys().map(|key| {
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
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given =
            |name| Some((name, matches.get_many::<String>(name)?.cloned().collect::<Vec<_>>().join(",")));
        Ok(Self(Config::keys().filter_map(|key| given(key.name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|overrides| *self = overrides)
    }
}

/// The run that a question is about.
#[derive(Args)]
pub struct Asked {
    /// Follow this checkpoint's history, and TARGET after it
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Accepted as in dump. A question changes nothing, so it is never needed
    #[arg(long, hide = true)]
    allow_change: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    target: Target,
}

impl Asked {
    pub fn stream(&self) -> Result<Stream> {
        let config = self.target.config()?;
        Ok(match &self.checkpoint {
            Some(path) => Stream::resume_with_change(&config, &Checkpoint::load(path)?)?,
            None => Stream::open(&config)?,
        })
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum OutputDtype {
    #[default]
    I64,
    I32,
    U32,
}

/// Evaluates `$body` with `$loader` as a loader of the chosen element type over `$stream`.
macro_rules! with_loader {
    ($dtype:expr, $stream:expr, |$loader:ident| $body:expr) => {
        with_loader!($dtype, $stream, $loader, $body, I64 i64, I32 i32, U32 u32)
    };
    ($dtype:expr, $stream:expr, $loader:ident, $body:expr, $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::target::OutputDtype::$variant => {
                let $loader = tokenfeed::Loader::from_stream($stream.cast::<$type>()?)?;
                $body
            })+
        }
    };
}
pub(crate) use with_loader;
