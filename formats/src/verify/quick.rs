//! Checks that each live file is stored with its size and is listed once. It opens no data file.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt, stream};
use sinter_common::storage::Location;
use sinter_common::units::format_count;
use sinter_common::{Error, ErrorKind, Result};
use sinter_proto::{Amount, Damage, Finding, Verification};
use twox_hash::XxHash3_128;

use super::{REQUESTS_IN_FLIGHT, check_places_exist, finding, path_hash, stored_size, tidy};
use crate::api::{FileClass, Head, Inventory, StatedFile};

/// Up to this many files are looked up one by one. A listing would also pass over all files of older snapshots.
const FEW_FILES: u64 = 500;
/// A folder on object storage is listed in parts, as long as it has at most this many subfolders.
const MOST_LISTINGS: usize = 256;
const LISTINGS_IN_FLIGHT: usize = 16;

/// The sizes of files as the store has them, by the hashes of their paths in canonical form.
#[derive(Default)]
pub struct StoredSizes(HashMap<u64, u64>);

impl StoredSizes {
    fn key(path: &str) -> u64 {
        Location::parse(path).map_or_else(|_| path_hash(path), |location| path_hash(&location.to_string()))
    }

    pub(super) fn get(&self, path: &str) -> Option<u64> {
        self.0.get(&Self::key(path)).copied()
    }

    /// Lists the table's folders. If the store refuses that, each file is looked up instead.
    async fn list(inventory: &dyn Inventory) -> Result<Self> {
        let (storage, mut sizes) = (inventory.storage(), Self::default());
        let mut places: Vec<Location> = Vec::new();
        for folder in inventory.folders() {
            let Ok(place) = storage.locate(&folder) else { continue };
            if places.iter().any(|listed| place.is_within(listed)) {
                continue;
            }
            match sizes.add_folder(inventory, &folder, place.local_path().is_some()).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err(error) => tracing::info!("each file is looked up, because the listing failed: {error}"),
                Ok(()) => places.push(place),
            }
        }
        Ok(sizes)
    }

    async fn add_folder(&mut self, inventory: &dyn Inventory, folder: &str, is_local: bool) -> Result<()> {
        let storage = inventory.storage();
        let mut folders = vec![folder.to_owned()];
        // The pages of one listing can only be fetched in turn, so the folders of the partitions are listed at once.
        while !is_local
            && folders.len() < LISTINGS_IN_FLIGHT
            && let Some(index) = folders.iter().position(|own| own == folder || own.ends_with("/data"))
        {
            let parent = folders.swap_remove(index);
            let (files, children) = storage.list_with_folders(&parent).await?;
            self.0
                .extend(files.iter().map(|file| (Self::key(&format!("{parent}/{}", file.path)), file.size)));
            if children.len() > MOST_LISTINGS {
                folders.push(parent);
                break;
            }
            folders.extend(children.iter().map(|name| format!("{parent}/{name}")));
        }
        let walk = |folder: String| {
            let files = storage.walk(&folder)?;
            Ok::<_, Error>(
                files.map_ok(move |file| (Self::key(&format!("{folder}/{}", file.path)), file.size)),
            )
        };
        let walks = folders.into_iter().map(walk).collect::<Result<Vec<_>>>()?;
        let mut files = stream::iter(walks).flatten_unordered(LISTINGS_IN_FLIGHT);
        while let Some((key, size)) = files.try_next().await? {
            self.0.insert(key, size);
        }
        Ok(())
    }
}

/// What the pass over the metadata collects.
#[derive(Default)]
struct Pass {
    sizes: StoredSizes,
    identities: Vec<u128>,
    /// The files that the listing does not show as they are stated, with the stated size and whether it is a minimum.
    doubtful: BTreeMap<String, (Finding, u64, bool)>,
    verification: Verification,
}

/// Two entries with the same identity list a file twice, or give a data file two deletion vectors.
fn identity(file: &StatedFile<'_>) -> u128 {
    let path = file.vector.as_ref().map_or(file.path, |(data_path, _)| data_path);
    let canonical = Location::parse(path).map_or_else(|_| path.to_owned(), |location| location.to_string());
    XxHash3_128::oneshot_with_seed(
        (file.class == FileClass::Vectors).into(),
        &[canonical.as_bytes(), file.delete_scope].concat(),
    )
}

impl Pass {
    fn add(&mut self, file: &StatedFile<'_>) -> Result<()> {
        self.identities.push(identity(file));
        let size = file.vector.as_ref().map_or(file.size, |(_, vector)| vector.length);
        self.verification.checked = Some(self.verification.checked.unwrap_or_default().with(size));
        if file.lacks_footer {
            let detail = "it has no Parquet footer, so it is cut short or is still being written".to_owned();
            self.verification.findings.push(finding(file, Damage::Unreadable, detail));
        }
        if !self.sizes.get(file.path).is_some_and(|size| file.allows_size(size)) {
            let new = || {
                (
                    Finding { rows: None, ..finding(file, Damage::Missing, String::new()) },
                    0,
                    file.may_be_larger,
                )
            };
            let (known, size, _) = self.doubtful.entry(file.path.to_owned()).or_insert_with(new);
            // One file can hold the vectors of many data files.
            let earlier = known.rows.filter(|_| file.class == FileClass::Vectors).unwrap_or(0);
            (known.rows, *size) = (file.live_rows().map(|rows| rows + earlier), file.size.max(*size));
        }
        Ok(())
    }
}

/// Returns the damage that shows without opening a file, and the size of each live file that exists.
pub async fn check(head: &dyn Head) -> Result<(Verification, StoredSizes)> {
    let (inventory, totals) = (head.inventory(), head.totals());
    let list = async {
        let has_few = (1..=FEW_FILES).contains(&(totals.data_files + totals.delete_files));
        if has_few { Ok(StoredSizes::default()) } else { StoredSizes::list(inventory).await }
    };
    let ((), sizes) = futures::try_join!(inventory.check_metadata(), list)?;
    let Pass { mut sizes, identities, doubtful, mut verification } =
        inventory.fold(None, Pass { sizes, ..Pass::default() }, Pass::add).await?;

    // A listing can be out of date, so only the answer for the file itself counts.
    let look = |(found, stated, may_be_larger): (Finding, u64, bool)| async move {
        Ok::<_, Error>((stored_size(inventory, &found.path).await?, found, stated, may_be_larger))
    };
    let mut answers = stream::iter(doubtful.into_values()).map(look).buffered(REQUESTS_IN_FLIGHT);
    while let Some((stored, mut found, stated, may_be_larger)) = answers.try_next().await? {
        let key = StoredSizes::key(&found.path);
        match stored {
            None => {
                sizes.0.remove(&key);
                found.detail = "it does not exist".to_owned();
            }
            Some(size) => {
                sizes.0.insert(key, size);
                if size == stated || (may_be_larger && size > stated) {
                    continue;
                }
                found.set_damage(Damage::WrongSize);
                found.detail = wrong_size(size, stated);
            }
        }
        verification.findings.push(found);
    }
    let missing = verification.findings.iter().filter(|own| own.damage() == Damage::Missing);
    check_places_exist(inventory, missing.map(|own| &own.path[..]).collect()).await?;
    verification.findings.extend(listed_twice(inventory, identities).await?);
    verification.checked.get_or_insert(Amount::default());
    tidy(&mut verification.findings);
    Ok((verification, sizes))
}

pub(super) fn wrong_size(stored: u64, stated: u64) -> String {
    format!("it has {} bytes, and the metadata says {}", format_count(stored), format_count(stated))
}

async fn listed_twice(inventory: &dyn Inventory, mut identities: Vec<u128>) -> Result<Vec<Finding>> {
    identities.sort_unstable();
    let repeated: HashMap<_, _> = identities
        .chunk_by(u128::eq)
        .filter(|same| same.len() > 1)
        .map(|same| (same[0], same.len()))
        .collect();
    if repeated.is_empty() {
        return Ok(Vec::new());
    }
    let describe = move |found: &mut Vec<Finding>, file: &StatedFile<'_>| {
        let Some(count) = repeated.get(&identity(file)) else { return Ok(()) };
        found.push(match &file.vector {
            Some((data_path, _)) => Finding {
                path: (*data_path).to_owned(),
                ..finding(
                    file,
                    Damage::ListedTwice,
                    format!("it has {count} deletion vectors, and may have only one"),
                )
            },
            None => finding(file, Damage::ListedTwice, format!("the metadata lists it {count} times")),
        });
        Ok(())
    };
    let mut found = inventory.fold(None, Vec::new(), describe).await?;
    // If a data file is listed twice with a vector each, the finding about the data file is kept.
    found.sort_by_key(|own| !own.holds_deletes);
    Ok(found)
}
