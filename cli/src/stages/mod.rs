//! The commands that run jobs.

pub mod selection;
mod terminal;

use clap::ArgMatches;
use sinter::{Command, Error, Options, Resources, Result};
pub use terminal::{Progress, Terminal};

use crate::args::{Global, JobArgs, carried_flags, read_flags};
use crate::output::{self, Content, MaintainReport};
use crate::process::allocator;

/// Runs the command, prints its result, and returns the exit code.
pub async fn run(command: Command, args: &JobArgs, matches: &ArgMatches, global: &Global) -> Result<u8> {
    let config = global.config()?;
    let (options, resources) =
        (read_flags(matches, command, config.compact.clone())?, args.spill.resources(None));
    if !args.cluster.client.is_given() {
        let memory = options.memory_limit.unwrap_or(resources.memory);
        allocator::watch(&Resources { memory, ..resources.clone() });
    }
    if command == Command::Maintain && (args.detach || options.job_id.is_some()) {
        return Err(Error::usage(
            "--detach and --job-id are for one job, and maintain runs several; leave them out",
        ));
    }
    let (client, flags) = (
        selection::client(&args.cluster, config, resources, matches, global)?,
        carried_flags(command.name(), matches),
    );
    let run = async |table, is_one_of_many: bool| {
        let progress = Progress::of(global, is_one_of_many && client.is_in_cluster());
        let terminal = || Terminal::new(options.dry_run && command != Command::Repair, progress);
        if command == Command::Maintain {
            let mut report = MaintainReport::new(&table, !global.json && !is_one_of_many);
            let add = |stage: &str, result: Result<&_>| report.add(stage, result, &flags);
            let maintained = client.maintain(&table, &options, terminal, add).await?;
            return Ok(report.finish(maintained, options.dry_run));
        }
        let job_id = if is_one_of_many { options.job_id_for(&table, 0) } else { options.job_id };
        let mut options = Options::clone(&options);
        options.job_id = job_id;
        let outcome = match args.detach {
            true => client.detach(command, table, &options, &terminal()).await?,
            false => client.run(command, table, &options, &terminal()).await?,
        };
        output::outcome(&outcome, &flags)
    };
    let content = if options.dry_run { Content::DryRuns } else { Content::Reports };
    selection::run(&client, &args.table, (global, content), run).await
}
