//! A Hive Metastore, over Thrift. The numbers of fields are those of `hive_metastore.thrift`.

mod client;
mod lock;
mod thrift;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use client::{Client, Fault};
use lock::{Lock, Locking};
use sinter_common::{Error, Properties, Result};
use thrift::Value;

use super::pointer::{
    LOCATION, MayHold, Name, PREVIOUS_LOCATION, Pointers, Swap, pointer_in, unless_all_closed,
};
use crate::cancellation::{cancellable, signal};
use crate::{CommitOutcome, Discovered};

const PARAMETERS: i16 = 9;
/// Of tables that are fetched in one call.
const BATCH: usize = 100;
const INSERT_ONLY_TABLES: [i32; 1] = [2];
const SENDINGS: u32 = 3;
const BETWEEN_SENDINGS: Duration = Duration::from_millis(250);
/// What the oldest schemas hold in a parameter.
const LONGEST_VALUE: usize = 4000;
/// How a metastore that checks the expected value says that it differs.
const MODIFIED: &str = "The table has been modified";

pub(super) struct Metastore {
    client: Client,
    locking: Locking,
}

fn parameters(table: &Value) -> Properties {
    table.field(PARAMETERS).map(Value::properties).unwrap_or_default()
}

fn pointer(table: &Value, name: &Name) -> Result<String> {
    let location = table.field(7).and_then(|storage| storage.field(2)?.text());
    pointer_in(&parameters(table), name, location)
}

/// The arguments that move the pointer, and leave all that is not a copy of the metadata.
fn alteration(mut table: Value, Swap { name, from, to, facts, .. }: &Swap) -> Value {
    for (key, old) in parameters(&table) {
        if let Some(new) = facts.get(&key) {
            table.put(
                PARAMETERS,
                &key,
                Some(&new[..]).filter(|new| new.len() <= LONGEST_VALUE.max(old.len())),
            );
        }
    }
    table.put(PARAMETERS, LOCATION, Some(to));
    table.put(PARAMETERS, PREVIOUS_LOCATION, Some(from));
    // The condition also guards a commit whose lock has lapsed, where the metastore knows it.
    let context = Value::map([
        ("DO_NOT_UPDATE_STATS", "true"),
        ("expected_parameter_key", LOCATION),
        ("expected_parameter_value", &from[..]),
    ]);
    Value::record([
        (1, name.namespace[..].into()),
        (2, name.table[..].into()),
        (3, table),
        (4, Value::record([(1, context)])),
    ])
}

impl Metastore {
    pub(super) fn new(uris: &str, properties: &Properties) -> Result<Self> {
        Ok(Self { client: Client::new(uris, properties)?, locking: Locking::new(properties)? })
    }

    /// Hive 2.3 added a form of each call that takes a request, and Hive 4 dropped the older one. The
    /// request has the older form's arguments, and its answer has the result as its first field.
    async fn fetch(&self, method: &str, database: &str, tables: Value) -> Result<Value, Fault> {
        // Without this, one insert-only table makes the metastore refuse its whole batch.
        let capabilities = Value::record([(1, Value::numbers(INSERT_ONLY_TABLES))]);
        let request = Value::record([(1, database.into()), (2, tables.clone()), (3, capabilities)]);
        match self.client.ask(&format!("{method}_req"), &Value::record([(1, request)])).await {
            Err(Fault::UnknownMethod) => {
                self.client.ask(method, &Value::record([(1, database.into()), (2, tables)])).await
            }
            answer => Ok(answer?.field(1).cloned().unwrap_or(Value::record([]))),
        }
    }

    async fn table(&self, name: &Name) -> Result<Value> {
        self.fetch("get_table", &name.namespace, name.table[..].into()).await.map_err(|fault| match fault {
            Fault::Thrown(2, _) => {
                Error::not_found(format!("the metastore has no table {name}; check the name"))
            }
            fault => fault.into_error(&format!("load {name}")),
        })
    }

    /// Sends the alteration once, if the pointer is still at its base. After an error, nothing was sent.
    async fn alter(&self, swap: &Swap, lock: Option<&Lock<'_>>) -> Result<CommitOutcome> {
        let table = self.table(&swap.name).await?;
        match pointer(&table, &swap.name)? {
            now if now == swap.to => return Ok(CommitOutcome::Committed),
            now if now != swap.from => return Ok(CommitOutcome::Lost),
            _ => {}
        }
        if let Some(lock) = lock {
            match lock.beat().await {
                Err(Fault::Thrown(..)) => return Ok(CommitOutcome::Lost),
                beat => beat.map_err(|fault| fault.into_error("renew the lock"))?,
            }
        }
        let doing = format!("commit to {}", swap.name);
        match self.client.send("alter_table_with_environment_context", &alteration(table, swap)).await {
            // Had the lock lapsed meanwhile, another writer could have committed on the same base.
            Ok(_)
                if let Some(lock) = lock
                    && let Err(fault) = lock.beat().await =>
            {
                Ok(CommitOutcome::Unknown(fault.into_error("renew the lock")))
            }
            Ok(_) => Ok(CommitOutcome::Committed),
            Err(Fault::Thrown(_, said)) if said.contains(MODIFIED) => Ok(CommitOutcome::Lost),
            // A `MetaException` may come from a listener, after the change, or from a database that gave no answer.
            Err(fault @ (Fault::MaybeSent(_) | Fault::Thrown(2, _))) => match fault.into_error(&doing) {
                error if error.is_retryable() => Ok(CommitOutcome::Unknown(error)),
                error => Ok(CommitOutcome::Rejected(error)),
            },
            Err(fault) => Ok(CommitOutcome::Rejected(fault.into_error(&doing))),
        }
    }

    /// The lock is kept for a while after a lost answer, since an old metastore would apply a late
    /// alteration over the next writer's commit. That narrows the danger, and cannot end it.
    async fn insist(&self, swap: &Swap, lock: Option<&Lock<'_>>) -> CommitOutcome {
        let mut outcome = self.alter(swap, lock).await.unwrap_or_else(CommitOutcome::Rejected);
        for _ in 1..SENDINGS {
            if matches!(outcome, CommitOutcome::Unknown(_)) {
                tokio::time::sleep(BETWEEN_SENDINGS).await;
                // A later refusal says nothing of the first sending.
                if let Ok(CommitOutcome::Committed) = self.alter(swap, lock).await {
                    outcome = CommitOutcome::Committed;
                }
            }
        }
        outcome
    }

    async fn locked_swap(&self, swap: Swap) -> CommitOutcome {
        match self.locking.take(&self.client, &swap.name, &swap.properties).await {
            Ok(Some(lock)) => {
                let outcome = lock.beating(self.insist(&swap, Some(&lock))).await;
                lock.release().await;
                outcome
            }
            Ok(None) => self.insist(&swap, None).await,
            Err(error) => CommitOutcome::Rejected(error),
        }
    }

    async fn tables_in(&self, database: &str) -> Result<Vec<Discovered>, Fault> {
        let (names, mut tables) =
            (self.client.ask("get_all_tables", &Value::record([(1, database.into())])).await?, Vec::new());
        for batch in names.items().chunks(BATCH) {
            let names = Value::texts(batch.iter().filter_map(Value::text));
            let found = |table: &Value| {
                let name = Name { namespace: database.to_owned(), table: table.field(1)?.text()?.to_owned() };
                let version = Some(pointer(table, &name).ok()?);
                Some(Discovered { namespace: vec![name.namespace], table: name.table, version })
            };
            tables.extend(
                self.fetch("get_table_objects_by_name", database, names)
                    .await?
                    .items()
                    .iter()
                    .filter_map(found),
            );
        }
        Ok(tables)
    }
}

#[async_trait]
impl Pointers for Metastore {
    async fn find(&self, name: &Name) -> Result<String> {
        pointer(&self.table(name).await?, name)
    }

    async fn swap(self: Arc<Self>, swap: Swap) -> CommitOutcome {
        // In a task of its own, so that the lock is released even if the caller stops waiting.
        let swapped = tokio::spawn(cancellable(signal(), async move { self.locked_swap(swap).await })).await;
        swapped.unwrap_or_else(|cause| CommitOutcome::Unknown(Error::unavailable(cause)))
    }

    async fn rehearse(&self, name: &Name, properties: &Properties) -> Result<String> {
        let Some(lock) = self.locking.take(&self.client, name, properties).await? else {
            return Ok(
                "locks are off, which is safe from Hive 2.3.10 and 4.0 on; an alteration cannot be rehearsed"
                    .to_owned(),
            );
        };
        lock.release().await;
        Ok("the metastore gave its lock on the table; an alteration cannot be rehearsed".to_owned())
    }

    async fn list(&self, may_hold: MayHold<'_>) -> Result<Vec<Discovered>> {
        let databases = self.client.ask("get_all_databases", &Value::record([])).await;
        let (databases, mut tables) =
            (databases.map_err(|fault| fault.into_error("list its databases"))?, Vec::new());
        let mut closed = None;
        for database in databases.items().iter().filter_map(Value::text) {
            if may_hold(&[database.to_owned()]) {
                match self.tables_in(database).await {
                    Ok(found) => tables.extend(found),
                    // It has been dropped meanwhile.
                    Err(Fault::Thrown(3, _)) => {}
                    Err(fault) => match fault.into_error(&format!("list {database}")) {
                        error if error.is_retryable() => return Err(error),
                        error => closed = Some(error),
                    },
                }
            }
        }
        unless_all_closed(tables, closed)
    }
}
