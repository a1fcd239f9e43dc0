//! The `tokenfeed` binary.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    let program = env::current_exe().unwrap_or_else(|_| "tokenfeed".into());
    tokenfeed_cli::run(&[program.into()], env::args_os().skip(1)).into()
}
