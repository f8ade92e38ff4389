//! The commands that run jobs.

mod terminal;

use clap::ArgMatches;
use clap::parser::ValueSource;
use sinter::{Client, Command, Config, Error, Maintained, Outcome, Resolver, Resources, Result};
pub use terminal::Terminal;

use crate::args::{ClusterArgs, Global, JobArgs, read_flags};
use crate::output::{self, MaintainReport};
use crate::process::{EXIT_DONE, EXIT_FAILED, EXIT_PARTIAL, allocator};

/// The flags that are about this machine, and mean nothing to a cluster.
const LOCAL_FLAGS: [&str; 5] =
    ["catalog-uri", "catalog-property", "storage-property", "memory-limit", "spill-dir"];

/// Returns the client for the cluster that the flags name, or else one for this process.
pub fn client(
    cluster: &ClusterArgs,
    config: Config,
    resources: Resources,
    matches: &ArgMatches,
    global: &Global,
) -> Result<Client> {
    if !cluster.client.is_given() {
        return Ok(Client::local(Resolver::new(config, &global.overrides())?, resources));
    }
    let typed =
        matches.ids().filter(|id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine));
    match typed.map(|id| id.as_str().replace('_', "-")).find(|flag| LOCAL_FLAGS.contains(&&flag[..])) {
        Some(flag) => Err(Error::usage(format!(
            "--{flag} has no effect with --coordinator, because the cluster uses its own settings; leave it out"
        ))),
        None => cluster.connect().map(Client::cluster),
    }
}

/// Runs the command, prints its result, and returns the exit code.
pub async fn run(command: Command, args: &JobArgs, matches: &ArgMatches, global: &Global) -> Result<u8> {
    let config = global.config()?;
    let options = read_flags(matches, command, config.compact.clone())?;
    let (table, resources) = (args.table.name(global)?, args.spill.resources(None));
    if !args.cluster.client.is_given() {
        let memory = options.memory_limit.unwrap_or(resources.memory);
        allocator::watch(&Resources { memory, ..resources.clone() });
    }
    let client = client(&args.cluster, config, resources, matches, global)?;
    let terminal = || Terminal::new(options.dry_run && command != Command::Repair, global.json);
    if command != Command::Maintain {
        let outcome = match args.detach {
            true => client.detach(command, table, &options, &terminal()).await?,
            false => client.run(command, table, &options, &terminal()).await?,
        };
        return print_outcome(&outcome, global.json);
    }
    if args.detach || options.job_id.is_some() {
        return Err(Error::usage(
            "--detach and --job-id are for one job, and maintain runs several; leave them out",
        ));
    }
    let mut report = MaintainReport::new(&table, global.json);
    let maintained =
        client.maintain(&table, &options, terminal, |stage, result| report.add(stage, result)).await?;
    report.finish(maintained == Maintained::Failed, options.dry_run)?;
    Ok(match maintained {
        Maintained::Done => EXIT_DONE,
        Maintained::Partial => EXIT_PARTIAL,
        Maintained::Failed => EXIT_FAILED,
    })
}

pub fn print_outcome(outcome: &Outcome, json: bool) -> Result<u8> {
    output::outcome(outcome, json)?;
    Ok(match (outcome.has_damage(), outcome.is_partial()) {
        (true, _) => EXIT_FAILED,
        (_, true) => EXIT_PARTIAL,
        _ => EXIT_DONE,
    })
}
