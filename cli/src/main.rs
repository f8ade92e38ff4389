//! The `sinter` command: parse, wire, print.

mod args;
mod compact;
mod config;
mod demo;
mod output;
mod target;

use std::process::ExitCode;

use args::{Cli, Command};
use clap::{CommandFactory, FromArgMatches};
use config::Config;
use sinter_common::{ErrorKind, Result};
use target::Target;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXIT_FAILED: u8 = 1;
const EXIT_USAGE: u8 = 2;
/// The commit landed without some groups.
const EXIT_PARTIAL: u8 = 3;

#[tokio::main]
async fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    sinter_common::telemetry::init(cli.global.verbose);
    run(&cli, &matches).await.unwrap_or_else(|error| {
        output::failure(&error, cli.global.json);
        ExitCode::from(if error.kind() == ErrorKind::Usage { EXIT_USAGE } else { EXIT_FAILED })
    })
}

async fn run(cli: &Cli, matches: &clap::ArgMatches) -> Result<ExitCode> {
    let json = cli.global.json;
    match &cli.command {
        Command::Demo { dir } => demo::run(dir.as_deref(), json).await,
        Command::Files { table, branch } => {
            let target = Target::resolve(table, &cli.global, &Config::load(cli.global.config.as_deref())?)?;
            let head = target.open(branch.as_deref()).await?.head().await?;
            output::files(&head.data_files(), json).map(|()| ExitCode::SUCCESS)
        }
        Command::Compact(args) => {
            let config = Config::load(cli.global.config.as_deref())?;
            let request = args.request(matches.subcommand_matches("compact").unwrap_or(matches), &config)?;
            compact::run(&Target::resolve(&args.table, &cli.global, &config)?, &request, json).await
        }
    }
}
