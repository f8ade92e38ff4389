//! `sinter inspect`.

use clap::ArgMatches;
use sinter::{Place, Resources};
use sinter_common::{Error, Result, table_name};
use sinter_proto::{EXIT_DONE, EXIT_FAILED, Inspection, Inspections};

use crate::args::{Global, InspectArgs, carried_flags, typed_flags};
use crate::output::{self, Bar};
use crate::stages::selection::client;

/// Returns the exit code.
pub async fn run(args: &InspectArgs, matches: &ArgMatches, global: &Global) -> Result<u8> {
    let config = global.config()?;
    let mut options = config.compact.clone();
    if let Some(size) = args.target_size {
        options.set(Place::CompactSection, "target-size", &size.to_string(), "--target-size")?;
    }
    let (pattern, table) = (args.table.pattern()?, args.table.options(global));
    let table =
        if pattern.is_some() { table } else { sinter::table_or_namespace(&args.table.table, &table)? };
    options.memory_limit = args.memory_limit.or(options.memory_limit);
    let resources = args.spill.resources(None);
    crate::process::allocator::watch(&Resources {
        memory: options.memory_limit.unwrap_or(resources.memory),
        ..resources.clone()
    });
    let client = client(&args.cluster, config, resources, matches, global)?;
    let queries = args.queries.as_ref().map(|file| sinter::read_queries(file, &table)).transpose()?;
    let bar = Bar::new("reading metadata", global.json);
    let (is_pattern, name) =
        (pattern.is_some(), pattern.clone().unwrap_or_else(|| table_name::argument(&table)));
    let mut found = match client.inspect((table, pattern), &options, queries).await {
        Ok(found) => found,
        Err(error) => return Err(client.with_suggestion(error, &name).await),
    };
    drop(bar);
    check_any_was_read(&found)?;
    let has_failed = found.tables.iter().any(|own| own.error.is_some());
    add_flags(&carried_flags("inspect", matches), &mut found);
    // The command that shows one table of a ranking must judge it by the same settings.
    let for_details = typed_flags("inspect", matches, |_| true);
    output::inspections(found, &for_details, global.json)?;
    Ok(if is_pattern && has_failed { EXIT_FAILED } else { EXIT_DONE })
}

/// A ranking puts the tables that failed last.
pub fn check_any_was_read(found: &Inspections) -> Result<()> {
    match &found.tables[..] {
        [Inspection { table, error: Some(error), .. }, ..] => {
            Err(Error::invalid(format!("no table could be read, starting with {table}: {error}")))
        }
        _ => Ok(()),
    }
}

fn add_flags(flags: &str, found: &mut Inspections) {
    for Inspection { queries, advice, warnings, .. } in &mut found.tables {
        let advised =
            advice.iter_mut().flat_map(|advice| advice.commands.iter_mut().chain(&mut advice.way_back));
        let in_warnings = warnings.iter_mut().filter(|warning| warning.contains(". See sinter "));
        for command in queries.iter_mut().flat_map(|own| &mut own.command).chain(advised).chain(in_warnings) {
            *command += flags;
        }
    }
}
