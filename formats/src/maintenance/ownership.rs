//! Checks that a table's files belong to that table alone. Every commit passes [`check_owner`] and
//! [`check_properties`], and maintenance deletes only through an [`OwnershipGuard`].

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::sync::OnceLock;

use futures::{StreamExt, TryStreamExt, stream};
use sinter_common::storage::{Location, Storage};
use sinter_common::{Error, ErrorKind, Properties, Result};

use super::SinterFolder;
use crate::detect::{self, Format};

const LISTINGS_IN_FLIGHT: usize = 32;
const OUTSIDE: &str = "it lies outside the table's folders";

/// Builds the refusal to delete from a location that holds another table too.
pub(crate) fn shared(location: &str, other: impl Display) -> Error {
    Error::invalid(format!(
        "{location} is shared with another table, so nothing was deleted: {other}; move one of the two or, if the other \
         is no longer in use, drop it from its catalog and move its metadata elsewhere"
    ))
}

/// Refuses a table whose properties show that it is generated from a table of another format.
pub(crate) fn check_properties(format: Format, properties: &Properties) -> Result<()> {
    if format == Format::Iceberg && properties.contains_key(detect::CONVERTED_VERSION) {
        return Err(Error::invalid(format!(
            "the table has the property `{}`, so UniForm generates it from a Delta table, which owns its files. Nothing was \
             changed; name the Delta table by its folder or, if it is no longer in use, unset the property",
            detect::CONVERTED_VERSION
        )));
    }
    if properties.contains_key("XTABLE_METADATA") {
        return Err(Error::invalid(
            "the table has the property `XTABLE_METADATA`, so XTable generates it from another table, which owns its files. \
             Nothing was changed; maintain that table with its own engine or, if it is no longer in use, unset the property",
        ));
    }
    Ok(())
}

/// Lists the formats whose metadata is in a folder. Returns none if the folder may not be listed.
pub(crate) async fn visible_formats(
    storage: &Storage,
    folder: &str,
    formats: &[Format],
) -> Result<Vec<Format>> {
    match detect::marks(storage, folder, formats).await {
        Err(error) if !error.is_retryable() => Ok(Vec::new()),
        marks => marks,
    }
}

/// Refuses a table if one of the `folders` that it writes its files to is a table of another format.
/// A table that is named by its path has been through this when its format was detected.
pub(crate) async fn check_owner(storage: &Storage, format: Format, folders: &[String]) -> Result<()> {
    let rivals = &Vec::from_iter(Format::TABLES.into_iter().filter(|other| *other != format));
    let look = |folder: String| async move {
        match visible_formats(storage, &folder, rivals).await?.first() {
            Some(other) => Err(detect::two_formats(&folder, format, *other)),
            None => Ok(()),
        }
    };
    futures::future::try_join_all(folders.iter().cloned().map(look)).await.map(drop)
}

/// Parses a folder's location and follows its symbolic links.
pub(crate) fn place(folder: &str) -> Option<Location> {
    Some(parse_folder(folder).ok()?.resolved())
}

fn parse_folder(folder: &str) -> Result<Location> {
    Location::parse(&format!("{}/", folder.trim_end_matches('/')))
}

fn parent(path: &str) -> Option<&str> {
    Some(path.rsplit_once('/')?.0).filter(|parent| !parent.is_empty() && !parent.ends_with('/'))
}

/// Whether a folder is named like a data or partition folder inside a table.
pub(super) fn is_part_of_table(folder: &str) -> bool {
    folder.rsplit('/').next().is_some_and(|name| name == "data" || name.contains('='))
}

/// Cuts a folder's path before a job's own folder, or before the hash of Iceberg's object-storage layout. No
/// other table lies below those, and there may be one of them for each file.
fn without_generated(folder: &str) -> &str {
    let is_bits = |name: &str| name.len() == 4 && name.bytes().all(|digit| matches!(digit, b'0' | b'1'));
    let is_generated = |rest: &str| {
        let job = rest.split('/').next().and_then(|name| name.strip_prefix("sinter-"));
        job.is_some_and(|job| job.parse::<uuid::Uuid>().is_ok())
            || rest.split('/').take(3).filter(|name| is_bits(name)).count() == 3
    };
    let mut slashes = folder.match_indices('/').map(|(at, _)| at);
    slashes.find(|at| is_generated(&folder[at + 1..])).map_or(folder, |at| &folder[..at])
}

/// A table of any kind whose files lie in one of this table's folders.
struct Neighbour {
    /// A phrase for messages, such as `a Delta table at /lake/t/export`.
    description: String,
    folder: Location,
}

/// Decides which files belong to a table alone, and so may be deleted.
pub(crate) struct OwnershipGuard {
    pub(super) sinter_folder: SinterFolder,
    pub(super) format: Format,
    /// The table's location, without a trailing slash.
    pub(super) location: String,
    /// The location first, and then the other folders that hold the table's files.
    folders: Vec<Location>,
    /// The same folders, with symbolic links followed.
    resolved: Vec<Location>,
    /// The neighbours that have no metadata in their folder, such as a catalog's plain Hive tables.
    listed: Vec<Neighbour>,
    /// The oldest version that Iceberg's readers may be seeing, if this is a Delta table with UniForm.
    pub(crate) converted_version: Option<i64>,
    /// A folder whose complete listing has shown no other table.
    pub(super) scanned_folder: OnceLock<Location>,
}

impl OwnershipGuard {
    /// Refuses a table whose location is another's too. `others` are further folders that hold its files.
    pub(crate) async fn open(
        sinter_folder: &SinterFolder,
        format: Format,
        location: &str,
        others: &[String],
    ) -> Result<Self> {
        let (storage, location) = (&sinter_folder.storage, location.trim_end_matches('/'));
        let rivals = Vec::from_iter(Format::ALL.into_iter().filter(|other| *other != format));
        let (mut marks, mut converted_version) = (detect::marks(storage, location, &rivals).await?, None);
        if format == Format::Delta && marks.contains(&Format::Iceberg) {
            converted_version = detect::converted_version(storage, location).await?;
            marks.retain(|other| *other != Format::Iceberg || converted_version.is_none());
        }
        if let Some(other) = marks.first() {
            return Err(shared(location, format!("it is also {other}")));
        }
        let mut folder = location;
        // An output folder is named after its source, and was checked against the tables above it when it was made.
        while format != Format::Versions && is_part_of_table(folder) {
            let Some(outer) = parent(folder) else { break };
            if let Some(other) = visible_formats(storage, outer, &Format::ALL).await?.first() {
                return Err(shared(location, format!("it is a folder of {other} at {outer}")));
            }
            folder = outer;
        }
        let mut folders = vec![parse_folder(location)?];
        folders.extend(others.iter().filter_map(|folder| parse_folder(folder).ok()));
        Ok(Self {
            sinter_folder: sinter_folder.clone(),
            format,
            location: location.to_owned(),
            resolved: folders.iter().map(Location::resolved).collect(),
            folders,
            listed: Vec::new(),
            converted_version,
            scanned_folder: OnceLock::new(),
        })
    }

    /// Protects another table that has files but no metadata in `folder`. Refuses if that is this table's
    /// location.
    pub(crate) fn protect(&mut self, name: &str, folder: &str) -> Result<()> {
        let Some(real) = place(folder) else { return Ok(()) };
        if real == self.resolved[0] {
            return Err(shared(&self.location, format!("{name} keeps files in {folder}")));
        }
        if self.resolved.iter().any(|own| real.is_within(own)) {
            self.listed.push(Neighbour { description: format!("{name} at {folder}"), folder: real });
        }
        Ok(())
    }

    /// Refuses if a catalog has another table inside the location, or one of these files lies in one.
    pub(super) async fn check_no_nested_table(&self, paths: Vec<&str>) -> Result<()> {
        let found = self.neighbours(paths).await?;
        let listed = self.listed.iter().filter(|other| other.folder.is_within(&self.resolved[0]));
        match listed.chain(&found).next() {
            Some(other) => Err(shared(&self.location, format!("it holds {}", other.description))),
            None => Ok(()),
        }
    }

    /// Returns, by path, the reason why a file may not be deleted. Files that have no entry may be deleted.
    pub(crate) async fn reasons_to_spare(&self, paths: Vec<&str>) -> Result<HashMap<String, String>> {
        let (own, outside): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| self.is_inside(path));
        let mut objections: HashMap<_, _> =
            outside.into_iter().map(|path| (path.to_owned(), OUTSIDE.to_owned())).collect();
        let found = self.neighbours(own.clone()).await?;
        if found.is_empty() && self.listed.is_empty() {
            return Ok(objections);
        }
        for path in own {
            let file = Location::parse(path)?;
            let real = file.resolved();
            let holds = |other: &&Neighbour| file.is_within(&other.folder) || real.is_within(&other.folder);
            if let Some(other) = self.listed.iter().chain(&found).find(holds) {
                objections.insert(path.to_owned(), format!("it may belong to {}", other.description));
            }
        }
        Ok(objections)
    }

    /// Refuses if one of these live files is missing, because a file that looks unused may then be that
    /// one under another name, or the only other copy of its rows.
    pub(crate) async fn check_present(&self, live: Vec<String>) -> Result<()> {
        let look = |path: String| async move {
            match self.sinter_folder.storage.size(&path).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::invalid(format!(
                    "the live file {path} is missing, so nothing was deleted: a file that looks unused may hold its \
                     rows; restore it from a copy, or run `sinter repair`"
                ))),
                Err(error) if error.is_retryable() => Err(error),
                // An imported file may lie where Sinter may not look.
                _ => Ok(()),
            }
        };
        stream::iter(live).map(look).buffer_unordered(2 * LISTINGS_IN_FLIGHT).try_collect().await
    }

    fn is_inside(&self, path: &str) -> bool {
        let is_within = |file: &Location, folders: &[Location]| folders.iter().any(|own| file.is_within(own));
        Location::parse(path)
            .is_ok_and(|file| is_within(&file, &self.folders) || is_within(&file.resolved(), &self.resolved))
    }

    /// Lists the folders between these files and the table's own, along their paths and their symbolic links. If
    /// one of the table's folders is named like a part of another table, the folder above it is listed too.
    fn folders_above(&self, paths: Vec<&str>) -> BTreeSet<String> {
        let starts: BTreeSet<_> = paths.into_iter().filter_map(parent).map(without_generated).collect();
        let mut above = BTreeSet::new();
        for start in starts.into_iter().filter_map(|start| Location::parse(start).ok()) {
            // A listing of local disk does not show a log that is a symbolic link.
            if start.local_path().is_none()
                && self.scanned_folder.get().is_some_and(|scanned_folder| start.is_within(scanned_folder))
            {
                continue;
            }
            self.add_ancestors(&start.to_string(), &mut above);
            self.add_ancestors(&start.resolved().to_string(), &mut above);
        }
        above
    }

    fn add_ancestors(&self, start: &str, ancestors: &mut BTreeSet<String>) {
        let mut has_reached_own = false;
        for folder in std::iter::successors(Some(start), |folder| parent(folder)) {
            let Ok(parsed) = Location::parse(folder) else { return };
            if parsed == self.folders[0] || parsed == self.resolved[0] {
                return;
            }
            let is_new = ancestors.insert(folder.to_owned());
            let is_own = self.folders.contains(&parsed) || self.resolved.contains(&parsed);
            has_reached_own |= is_own && !parsed.is_within(&self.resolved[0]);
            if !is_new || (has_reached_own && !is_part_of_table(folder)) {
                return;
            }
        }
    }

    /// Finds the tables whose metadata lies in a folder above one of these files.
    async fn neighbours(&self, paths: Vec<&str>) -> Result<Vec<Neighbour>> {
        let look = |folder: String| async move {
            let Some(real) = place(&folder) else { return Ok(None) };
            let mut marks = match detect::any_formats_in(&self.sinter_folder.storage, &folder).await {
                // A link may lead to where Sinter may not look.
                Err(error) if !error.is_retryable() && !self.is_inside(&folder) => Vec::new(),
                marks => marks?,
            };
            // Iceberg metadata beside one of an Iceberg table's own folders is that table's, or was before it moved.
            let is_above_own = self.resolved.iter().any(|own| own.is_within(&real) && *own != real);
            if self.format == Format::Iceberg && is_above_own {
                marks.retain(|format| *format != Format::Iceberg);
            }
            let neighbour = |format| Neighbour { description: format!("{format} at {folder}"), folder: real };
            Ok::<_, Error>(marks.first().map(neighbour))
        };
        let looks = stream::iter(self.folders_above(paths)).map(look).buffered(LISTINGS_IN_FLIGHT);
        Ok(looks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }
}
