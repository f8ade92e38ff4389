//! The `sinter` command, which parses its arguments, calls the library and prints the result.

mod args;
mod cluster;
mod demo;
mod init;
mod inspect;
mod output;
mod process;
#[cfg(test)]
mod reference;
mod stages;

use args::{Cli, Command, LogFormat};
use clap::FromArgMatches;
use cluster::operate;
use output::Content;
use process::{allocator, interrupts};
use sinter::{Error, Result};
use sinter_proto::EXIT_DONE;
use stages::selection;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    allocator::tune_allocator();
    let matches = args::command().try_get_matches().unwrap_or_else(|error| args::with_hint(error).exit());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_service = matches!(cli.command, Command::Coordinator(_) | Command::Worker(_));
    let verbosity = cli.global.verbose.saturating_add(is_service.into());
    sinter_common::telemetry::init(verbosity, cli.global.log_format == LogFormat::Json);
    match interrupts::install(cli.global.json).and_then(|()| sinter_common::threads::runtime("sinter")) {
        // Dropping the runtime would wait for a request that is stuck, so the process exits before that.
        Ok(runtime) => exit(runtime.block_on(run(&cli, &matches)), cli.global.json),
        Err(error) => exit(Err(error), cli.global.json),
    }
}

fn exit(outcome: Result<u8>, json: bool) {
    let code = outcome.unwrap_or_else(|error| {
        output::failure(&error, json);
        output::exit_code(&error)
    });
    std::process::exit(code.into());
}

async fn run(Cli { command, global }: &Cli, matches: &clap::ArgMatches) -> Result<u8> {
    let json = global.json;
    let (name, matches) = matches.subcommand().unwrap_or(("", matches));
    match command {
        Command::Demo { dir } => return demo::run(dir.as_deref(), global).await,
        Command::Compact(args)
        | Command::CompactDeletes(args)
        | Command::Maintain(args)
        | Command::RewriteManifests(args)
        | Command::Analyze(args)
        | Command::Expire(args)
        | Command::RemoveOrphans(args)
        | Command::Verify(args)
        | Command::Repair(args)
        | Command::ExpireData(args)
        | Command::Purge(args)
        | Command::Rollback(args) => {
            let command =
                args::job_command(name).ok_or_else(|| Error::internal("the command runs no job"))?;
            return stages::run(command, args, matches, global).await;
        }
        Command::Inspect(args) => return inspect::run(args, matches, global).await,
        Command::Init(args) => init::run(args, global).await,
        Command::Check(args) => {
            let client = selection::client_if_typed(&args.cluster, matches, global)?;
            let check = async |table, _| {
                client.check(&table, &args.stage).await.map(|report| output::checks(&report))
            };
            return selection::run(&client, &args.table, (global, Content::Reports), check).await;
        }
        Command::Files(args) => {
            let client = selection::client_if_typed(&args.cluster, matches, global)?;
            let list = async |table, _| client.files(&table).await.map(|list| output::files(&list));
            return selection::run(&client, &args.table, (global, Content::Paths), list).await;
        }
        Command::Coordinator(args) => cluster::coordinator::run(args, global).await,
        Command::Worker(args) => cluster::worker::run(args, global).await,
        Command::Jobs { command, cluster } => operate::jobs(&cluster.connect()?, command, json).await,
        Command::Tables { command, cluster } => operate::tables(&cluster.connect()?, command, global).await,
        Command::Pause(args) => operate::pause(args, true, global).await,
        Command::Resume(args) => operate::pause(args, false, global).await,
        Command::Workers { command, cluster } => operate::workers(&cluster.connect()?, command, json).await,
        Command::Probe { url } => cluster::probe(url).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut args::command(), "sinter", &mut script);
            output::line(String::from_utf8_lossy(&script).trim_end())
        }
    }
    .map(|()| EXIT_DONE)
}
