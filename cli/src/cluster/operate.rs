//! `sinter jobs`, `tables`, `pause`, `resume` and `workers`.

use sinter::{Cluster, Result};
use sinter_common::{Error, ErrorKind, table_name};
use sinter_proto::{Drain, TableName};

use crate::args::{Global, JobsCommand, PauseArgs, TablesCommand, WorkersCommand};
use crate::output;

pub async fn jobs(cluster: &Cluster, command: &JobsCommand, json: bool) -> Result<()> {
    match command {
        JobsCommand::List => output::jobs(&cluster.jobs().await?, json),
        JobsCommand::Show { id } => output::job(&cluster.show(id).await?, json),
        JobsCommand::Cancel { id } => output::job(&cluster.cancel_and_wait(id).await?, json),
    }
}

fn named(table: &str, global: &Global) -> Result<TableName> {
    sinter::table_name(table, &global.overrides().declarations)
}

/// If a table was not found, suggests the watched one whose name is nearly the same.
async fn with_suggestion<T>(result: Result<T>, cluster: &Cluster, table: Option<&TableName>) -> Result<T> {
    if let (Err(error), Some(table)) = (&result, table)
        && error.kind() == ErrorKind::NotFound
    {
        let (name, watched) = (table_name::argument(table), cluster.tables().await?.tables);
        if let Some(close) = table_name::similar(&name, watched.into_iter().map(|own| own.argument)) {
            return Err(Error::not_found(format!("{error}. Or did you mean `{close}`?")));
        }
    }
    result
}

pub async fn tables(cluster: &Cluster, command: &TablesCommand, global: &Global) -> Result<()> {
    match command {
        TablesCommand::List => output::tables(cluster.tables().await?, global.json),
        TablesCommand::Show { table } if let Some(pattern) = sinter::pattern(table)? => {
            output::tables(cluster.tables_matching(&pattern).await?, global.json)
        }
        TablesCommand::Show { table } => {
            let table = named(table, global)?;
            output::table(
                &with_suggestion(cluster.table(&table).await, cluster, Some(&table)).await?,
                global.json,
            )
        }
    }
}

pub async fn pause(args: &PauseArgs, is_pause: bool, global: &Global) -> Result<()> {
    let cluster = args.cluster.connect()?;
    if let Some(pattern) = args.table.as_deref().map(sinter::pattern).transpose()?.flatten() {
        for table in cluster.tables_matching(&pattern).await?.tables {
            cluster.set_paused(Some(&table_name::parse(&table.argument)?), is_pause).await?;
        }
        return output::tables(cluster.tables_matching(&pattern).await?, global.json);
    }
    let table = args.table.as_deref().map(|table| named(table, global)).transpose()?;
    let answer = cluster.set_paused(table.as_ref(), is_pause).await;
    let list = with_suggestion(answer, &cluster, table.as_ref()).await?;
    let status = if table.is_some() { list.tables.first() } else { None };
    match status {
        Some(table) => output::table_state(table, global.json),
        None => output::tables(list, global.json),
    }
}

pub async fn workers(cluster: &Cluster, command: &WorkersCommand, json: bool) -> Result<()> {
    let list = match command {
        WorkersCommand::List => cluster.workers().await?,
        WorkersCommand::Drain { workers, now: true } => cluster.drain(workers, Drain::HandBack).await?,
        WorkersCommand::Drain { workers, now: false } => cluster.drain(workers, Drain::Finish).await?,
    };
    output::workers(list, json)
}
