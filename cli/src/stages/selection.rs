//! Runs a command on one table, or on each that a pattern matches, in this process or through a cluster.

use clap::ArgMatches;
use clap::parser::ValueSource;
use futures::{StreamExt, future, stream};
use sinter::{Client, Config, Error, Resolver, Resources, Result};
use sinter_common::table_name::argument;
use sinter_proto::TableName;

use crate::args::{ClusterArgs, Global, TableArgs};
use crate::output::{Content, PatternReport, TableReport};
use crate::process::interrupts;

/// The flags that are about this machine, and mean nothing to a cluster.
const LOCAL_FLAGS: [&str; 5] =
    ["catalog-uri", "catalog-property", "storage-property", "memory-limit", "spill-dir"];
/// A job in this process has all its cores and memory, so only a cluster works on several tables at once.
const TABLES_AT_ONCE_IN_CLUSTER: usize = 16;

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

/// `check` and `files` tell what this machine can reach, so the variable alone does not send them to a cluster.
pub fn client_if_typed(cluster: &ClusterArgs, matches: &ArgMatches, global: &Global) -> Result<Client> {
    match matches.value_source("coordinator") == Some(ValueSource::CommandLine) {
        true => client(cluster, global.config()?, Resources::for_threads(None), matches, global),
        false => Ok(Client::local(global.resolver()?, Resources::for_threads(None))),
    }
}

/// Prints each table's report, and returns the exit code. `command` is told whether the table is one of many, and a
/// failure on one of those does not stop the others.
pub async fn run(
    client: &Client,
    args: &TableArgs,
    (global, content): (&Global, Content),
    command: impl AsyncFn(TableName, bool) -> Result<TableReport>,
) -> Result<u8> {
    let Some(pattern) = args.pattern()? else {
        let table = args.name(global)?;
        return match command(table.clone(), false).await {
            Ok(report) => report.print(global.json),
            Err(error) => Err(client.with_suggestion(error, &argument(&table)).await),
        };
    };
    let tables = client.find_tables(&pattern, &args.options(global)).await?;
    let mut all = PatternReport::new(pattern, tables.len(), content, global.json);
    let one = async |table: TableName| (argument(&table), command(table, true).await);
    let at_once = if client.is_in_cluster() { TABLES_AT_ONCE_IN_CLUSTER } else { 1 };
    let tables = stream::iter(tables).take_while(|_| future::ready(!interrupts::was_received()));
    let mut reports = tables.map(&one).buffered(at_once);
    while let Some((table, report)) = reports.next().await {
        all.add(&table, report)?;
    }
    all.finish()
}
