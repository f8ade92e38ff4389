//! Asks a table's catalog whether another table uses the same files or folders.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use futures::{StreamExt, TryStreamExt, stream};
use sinter_common::storage::Location;
use sinter_common::{Error, ErrorKind, Result, now_ms};

use crate::iceberg::model::Metadata;
use crate::iceberg::properties::{data_path, metadata_folder};
use crate::iceberg::{IcebergTable, Lister};
use crate::upkeep::Sweep;
use crate::{Address, Discovered};

const LOADS_IN_FLIGHT: usize = 16;
const KNOWN_FOR_MS: i64 = 3_600_000;

#[derive(Clone)]
struct Neighbour {
    name: String,
    uuid: Option<String>,
    folders: [String; 3],
    loaded_ms: i64,
}

/// By catalog and name. Without it, a round of a catalog's tables would load each once for every other.
static KNOWN: Mutex<BTreeMap<String, Neighbour>> = Mutex::new(BTreeMap::new());

/// Those that can be loaded. An outage is an error, since it hides them all.
async fn neighbours(table: &IcebergTable, warnings: &mut Vec<String>) -> Result<Vec<Neighbour>> {
    let Address::Catalog { catalog, properties, namespace, table: own } = &table.0.address else {
        return Ok(Vec::new());
    };
    let lister = Lister::connect(catalog, properties, &table.0.storage).await?;
    let mut tables = match lister.list(&|_| true).await {
        Err(cause) if cause.kind() != ErrorKind::Unavailable => {
            warnings.push(format!("the catalog's other tables were not checked for shared files: {cause}"));
            Vec::new()
        }
        tables => tables?,
    };
    // Some catalogs take names in any case.
    let full_name = |namespace: &[String], table: &str| format!("{catalog}.{}.{table}", namespace.join("."));
    let is_listed = tables.iter().any(|other| (&other.namespace, &other.table) == (namespace, own));
    let own = full_name(namespace, own);
    tables.retain(|other| match full_name(&other.namespace, &other.table) {
        name if is_listed => name != own,
        name => !name.eq_ignore_ascii_case(&own),
    });
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known().retain(|_, neighbour| neighbour.loaded_ms > now_ms() - KNOWN_FOR_MS);
    let (lister, full_name) = (&lister, &full_name);
    let load = |other: Discovered| async move {
        let name = full_name(&other.namespace, &other.table);
        let key = format!("{:?}", (properties.get("uri"), properties.get("warehouse"), &name));
        if let Some(neighbour) = known().get(&key).cloned() {
            return Ok(Ok(neighbour));
        }
        let metadata = match lister.load(&other).await {
            Ok(loaded) => loaded.metadata,
            Err(cause) if cause.kind() == ErrorKind::Unavailable => {
                return Err(cause.context(format!("cannot check {name}")));
            }
            Err(_) => return Ok(Err(name)),
        };
        let folders = [metadata.location.clone(), data_path(&metadata).value, metadata_folder(&metadata)];
        let neighbour =
            Neighbour { name, uuid: metadata.uuid().map(str::to_owned), folders, loaded_ms: now_ms() };
        known().insert(key, neighbour.clone());
        Ok(Ok(neighbour))
    };
    let found: Vec<_> = stream::iter(tables).map(load).buffered(LOADS_IN_FLIGHT).try_collect().await?;
    let unread: Vec<_> = found.iter().filter_map(|neighbour| neighbour.as_ref().err()).collect();
    warnings.extend(unread.first().map(|name| {
        format!(
            "{} of the catalog's tables, such as {name}, could not be loaded and checked for shared files",
            unread.len()
        )
    }));
    Ok(found.into_iter().flatten().collect())
}

/// What stands in the way is not remembered, so that a remedy works at once.
fn forget(neighbour: &Neighbour) {
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner).retain(|_, known| known.name != neighbour.name);
}

fn check_no_twin(neighbours: &[Neighbour], metadata: &Metadata) -> Result<()> {
    match neighbours.iter().find(|other| other.uuid.is_some() && other.uuid.as_deref() == metadata.uuid()) {
        Some(twin) => {
            forget(twin);
            Err(Error::invalid(format!(
                "the table is also registered as {}, so its files are shared with another table, and nothing was deleted; \
                 drop one of the two without purging it",
                twin.name
            )))
        }
        None => Ok(()),
    }
}

pub(super) async fn check_registered_once(
    table: &IcebergTable,
    metadata: &Metadata,
    warnings: &mut Vec<String>,
) -> Result<()> {
    check_no_twin(&neighbours(table, warnings).await?, metadata)
}

/// Also refuses if another table writes into this one's location.
pub(super) async fn check_alone(
    table: &IcebergTable,
    metadata: &Metadata,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let neighbours = neighbours(table, warnings).await?;
    check_no_twin(&neighbours, metadata)?;
    let place = |folder: &str| Location::parse(&format!("{folder}/")).map(|folder| folder.resolved());
    let root = place(&metadata.location)?;
    for other in &neighbours {
        if let Some(folder) =
            other.folders.iter().find(|folder| place(folder).is_ok_and(|own| own.is_within(&root)))
        {
            forget(other);
            return Err(Sweep::shared(&metadata.location, format!("{} keeps files in {folder}", other.name)));
        }
    }
    Ok(())
}
