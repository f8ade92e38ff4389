//! The `sinter` command, which parses its arguments, calls the library and prints the result.

mod args;
mod cluster;
mod demo;
mod inspect;
mod output;
mod process;
mod stages;

use args::{Cli, Command, LogFormat};
use clap::FromArgMatches;
use cluster::operate;
use process::{EXIT_DONE, EXIT_FAILED, EXIT_USAGE, allocator, interrupts};
use sinter::{Error, ErrorKind, Result};
use sinter_formats::check::Verdict;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    allocator::tune_allocator();
    let matches = args::command().get_matches();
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
        if error.kind() == ErrorKind::Usage { EXIT_USAGE } else { EXIT_FAILED }
    });
    std::process::exit(code.into());
}

async fn run(Cli { command, global }: &Cli, matches: &clap::ArgMatches) -> Result<u8> {
    let json = global.json;
    let (name, matches) = matches.subcommand().unwrap_or(("", matches));
    match command {
        Command::Demo { dir } => return demo::run(dir.as_deref(), json).await,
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
        Command::Inspect(args) => inspect::run(args, matches, global).await,
        Command::Check(args) => {
            let (table, findings) = global.resolver()?.check(&args.table.name(global)?, &args.stage).await?;
            let is_ok = findings.iter().all(|finding| finding.result != Verdict::Failed);
            output::checks(&table, &findings, is_ok, json)?;
            return Ok(if is_ok { EXIT_DONE } else { EXIT_FAILED });
        }
        Command::Files { table } => {
            output::files(&global.resolver()?.data_files(&table.name(global)?).await?, json)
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
