//! Finds the damaged files of a table of any format, and plans what `repair` can do about them.
//!
//! `quick.rs` holds the metadata against the store, and `deep.rs` holds it against what workers have decoded.
//! `twins.rs` then finds files that have taken each other's places, and `mend.rs` chooses a remedy for each finding.

mod deep;
mod mend;
mod quick;
mod restore;
mod twins;

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use sinter_common::storage::Location;
use sinter_common::{Error, ErrorKind, Result};
use sinter_proto::{Damage, Finding};
use twox_hash::XxHash3_64;

pub use self::deep::{assess, plan_examination};
pub use self::mend::{plan_mends, staying_stand_in};
pub use self::quick::{StoredSizes, check};
use crate::api::{Head, Inventory, StatedFile};

const REQUESTS_IN_FLIGHT: usize = 64;

pub fn path_hash(path: &str) -> u64 {
    XxHash3_64::oneshot(path.as_bytes())
}

fn finding(file: &StatedFile<'_>, damage: Damage, detail: String) -> Finding {
    Finding {
        path: file.path.to_owned(),
        damage: damage.into(),
        detail,
        holds_deletes: file.class.holds_deletes(),
        rows: file.live_rows(),
        ..Finding::default()
    }
}

/// Leaves one finding for each file, and one more if the file is listed twice. A later finding replaces an earlier.
fn tidy(findings: &mut Vec<Finding>) {
    let key = |own: &Finding| (own.path.clone(), own.damage() == Damage::ListedTwice);
    findings.reverse();
    findings.sort_by_cached_key(key);
    findings.dedup_by(|a, b| key(a) == key(b));
}

/// Returns a file's size, or `None` if the store says that it does not exist.
async fn stored_size(inventory: &dyn Inventory, path: &str) -> Result<Option<u64>> {
    match inventory.storage().size(path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        size => size.map(Some),
    }
}

/// A file outside the table's own folder may be on a disk that is not mounted here, or in a bucket of another store.
/// So it counts as missing only if its folder or its bucket can be seen.
async fn check_places_exist(inventory: &dyn Inventory, missing: Vec<&str>) -> Result<()> {
    let own = Location::parse(&format!("{}/", inventory.folders()[0]))?;
    let mut checked = HashSet::new();
    for path in missing {
        let file = Location::parse(path)?;
        let whole = file.to_string();
        let place = match file.local_path() {
            _ if file.is_within(&own) => continue,
            Some(_) => whole.rsplit_once('/').unwrap_or_default().0,
            None => whole.strip_suffix(file.key()).unwrap_or_default(),
        };
        if checked.insert(place.to_owned()) && !inventory.storage().has_folder(place).await? {
            return Err(Error::invalid(format!(
                "cannot tell whether {path} is missing, because {place} does not exist or is empty here; make it \
                 reachable or, if it is gone for good, create it again with any file in it"
            )));
        }
    }
    Ok(())
}

/// Drops the findings whose files have left the table, or have been put back, since they were made.
pub async fn keep_current(head: &dyn Head, findings: &mut Vec<Finding>) -> Result<()> {
    let unseen: HashSet<_> = findings.iter().map(|own| own.path.clone()).collect();
    let see = |unseen: &mut HashSet<String>, file: &StatedFile<'_>| {
        unseen.remove(file.path);
        Ok(())
    };
    let gone = head.inventory().fold(None, unseen, see).await?;
    findings.retain(|own| !gone.contains(&own.path));
    let is_outdated = |own: &Finding| {
        let (path, is_missing) = (own.path.clone(), own.damage() == Damage::Missing);
        let measured = own.measured.as_ref().map(|content| content.size);
        async move {
            let stored = stored_size(head.inventory(), &path).await?;
            Ok::<_, Error>(
                stored.is_some() && (is_missing || measured.is_some_and(|size| Some(size) != stored)),
            )
        }
    };
    let checks = Vec::from_iter(findings.iter().map(is_outdated));
    let answers: Vec<_> = stream::iter(checks).buffered(REQUESTS_IN_FLIGHT).try_collect().await?;
    let mut answers = answers.into_iter();
    findings.retain(|_| answers.next() == Some(false));
    Ok(())
}
