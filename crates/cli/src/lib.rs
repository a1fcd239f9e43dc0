//! The `tokenfeed` command, as a function, so that the Python package can offer it too.
//!
//! Data goes to stdout; progress, logs and errors go to stderr. Each command has its own module.

mod bench;
mod build;
mod cache;
mod cat;
mod checkpoint;
mod demo;
mod dump;
mod explain;
mod find;
mod flags;
mod inspect;
mod log;
mod output;
mod overrides;
mod plan;
mod saver;
mod target;
mod verify;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{CommandFactory, Parser, Subcommand};

/// An exact, fast, resumable data loader for training language models.
#[derive(Parser)]
#[command(
    name = "tokenfeed",
    version,
    after_help = "Start with `tokenfeed demo`. RUST_LOG=debug shows what the loader does."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make shards from text, stream them, kill the reader, and resume it exactly
    Demo,
    /// Turn text, chats or ids into shards
    Build(Box<build::Args>),
    /// Describe data, a config or a checkpoint
    Inspect(inspect::Args),
    /// Read everything, and name each bad file
    Verify(verify::Args),
    /// Print a source's stored tokens, or one document
    Cat(cat::Args),
    /// Print batches, one JSON line a step
    Dump(dump::Args),
    /// Measure the loader's speed and memory
    Bench(bench::Args),
    /// Show how many tokens and epochs each source will give
    Plan(plan::Args),
    /// Show the files, documents and text of a step or an update
    Explain(explain::Args),
    /// Show the steps that train on a token, a document or a passage
    Find(find::Args),
    /// List what the cache holds, or prune it
    Cache(cache::Args),
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command line `args`, which leaves out the program's name, and returns the exit status.
///
/// `program` is the command that starts this program again. `demo` uses it to start a process that it can
/// kill.
pub fn run(program: &[OsString], args: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = match Cli::try_parse_from([OsString::from("tokenfeed")].into_iter().chain(args)) {
        Ok(cli) => cli,
        Err(usage) => {
            print_usage(&usage);
            return usage.exit_code() as u8;
        }
    };
    log::to_stderr();
    let result = match cli.command {
        Command::Demo => demo::run(program),
        Command::Build(args) => args.run(),
        Command::Inspect(args) => args.run(),
        Command::Verify(args) => args.run(),
        Command::Cat(args) => args.run(),
        Command::Dump(args) => args.run(),
        Command::Bench(args) => args.run(),
        Command::Plan(args) => args.run(),
        Command::Explain(args) => args.run(),
        Command::Find(args) => args.run(),
        Command::Cache(args) => args.run(),
        Command::Completions { shell } => completions(shell),
    };
    match result.and_then(|()| Ok(io::stdout().flush()?)) {
        Ok(()) => 0,
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) => {
            output::complain("error", output::describe_error(&error));
            1
        }
    }
}

/// A usage error quotes the wrong argument, which may be a URL with secrets.
fn print_usage(usage: &clap::Error) {
    let text = usage.render().to_string();
    let redacted = tokenfeed::redact_urls(&text);
    let _ = if usage.use_stderr() && redacted != text {
        write!(io::stderr(), "{redacted}")
    } else {
        usage.print()
    };
}

/// A reader such as `head` closes the pipe once it has enough. That is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The script goes into memory first, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tokenfeed", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
