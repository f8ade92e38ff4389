//! Tells a table's format from its folder.

mod uniform;

use std::fmt;

use sinter_common::storage::Storage;
use sinter_common::{Error, ErrorKind, Result};

pub(crate) use uniform::{CONVERTED_VERSION, converted_version};

pub(crate) const DELTA_LOG: &str = "_delta_log";
pub(crate) const HUDI_META: &str = ".hoodie";
pub(crate) const PLAIN_VERSIONS: &str = "_versions";

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Format {
    Iceberg,
    Delta,
    Hudi,
    /// The output that Sinter has published for a plain folder.
    Versions,
    Parquet,
    /// Sinter recognises Paimon tables only to leave them alone.
    Paimon,
    /// A plain folder to which Spark's Structured Streaming writes, with a log of its files.
    Sink,
}

impl Format {
    /// The formats whose metadata alone says which files are live.
    pub(crate) const TABLES: [Self; 5] =
        [Self::Delta, Self::Hudi, Self::Versions, Self::Paimon, Self::Iceberg];
    /// The formats that keep metadata in their folder.
    pub(crate) const ALL: [Self; 6] =
        [Self::Delta, Self::Hudi, Self::Versions, Self::Paimon, Self::Iceberg, Self::Sink];

    /// Returns the name of the metadata folder. For Iceberg and Paimon, it counts only with their files in it.
    fn marker(self) -> Option<&'static str> {
        match self {
            Self::Iceberg => Some("metadata"),
            Self::Delta => Some(DELTA_LOG),
            Self::Hudi => Some(HUDI_META),
            Self::Versions => Some(PLAIN_VERSIONS),
            Self::Parquet => None,
            Self::Paimon => Some("schema"),
            Self::Sink => Some("_spark_metadata"),
        }
    }

    /// Whether a file of this name in the metadata folder proves the format. `None` if the folder alone does.
    fn is_marked_by(self, name: &str) -> Option<bool> {
        match self {
            Self::Iceberg => Some(is_metadata_file(name)),
            Self::Paimon => Some(name.strip_prefix("schema-").is_some_and(|id| id.parse::<u64>().is_ok())),
            _ => None,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Iceberg => "an Iceberg table",
            Self::Delta => "a Delta table",
            Self::Hudi => "a Hudi table",
            Self::Versions => "Sinter's output for a plain Parquet folder",
            Self::Parquet => "a plain Parquet folder",
            Self::Paimon => "a Paimon table",
            Self::Sink => "a Spark streaming sink",
        })
    }
}

pub(crate) async fn format(storage: &Storage, location: &str) -> Result<Format> {
    let folder = location.trim_end_matches('/');
    if is_metadata_file(folder) {
        return Ok(Format::Iceberg);
    }
    if storage.locate(location)?.local_path().is_some_and(|path| path.is_file()) {
        return Err(Error::not_found(format!("{location} is a file; give the table's folder")));
    }
    // The table's format is not known yet, so an error must not name the metadata folder of any.
    let of_table = |error: Error| {
        let markers = Format::TABLES.into_iter().filter_map(Format::marker);
        let without = |text: String, marker| text.replace(&format!("{folder}/{marker}"), folder);
        Error::new(error.kind(), markers.fold(error.to_string(), without))
    };
    match marks(storage, folder, &Format::TABLES).await.map_err(of_table)?[..] {
        [] => Ok(Format::Parquet),
        [format] => Ok(format),
        [Format::Delta, Format::Iceberg] if converted_version(storage, folder).await?.is_some() => {
            Ok(Format::Delta)
        }
        [one, other, ..] => Err(two_formats(location, one, other)),
    }
}

/// Builds the refusal of a folder that holds the metadata of two formats.
pub(crate) fn two_formats(folder: &str, one: Format, other: Format) -> Error {
    Error::invalid(format!(
        "{folder} is both {one} and {other}, as XTable and Paimon make it, so its files are shared with another \
         table, and a commit to one would leave the other behind; maintain it with the engine that keeps them in step \
         or, if one is no longer in use, move its metadata elsewhere"
    ))
}

/// Returns those of the `formats` whose metadata is in the folder, even behind a symbolic link.
pub(crate) async fn marks(storage: &Storage, folder: &str, formats: &[Format]) -> Result<Vec<Format>> {
    let look = |format: Format| async move {
        let Some(marker) = format.marker().map(|name| format!("{folder}/{name}")) else { return Ok(None) };
        // On local disk the name may be a file's, which cannot be listed.
        let is_file = storage.locate(&marker)?.local_path().is_some_and(|path| path.is_file());
        let is_marked = match format {
            _ if is_file => false,
            Format::Iceberg | Format::Paimon => {
                storage.list_names(&marker).await?.iter().any(|name| format.is_marked_by(name) == Some(true))
            }
            _ => storage.has_folder(&marker).await?,
        };
        Ok::<_, Error>(is_marked.then_some(format))
    };
    let found = futures::future::try_join_all(formats.iter().copied().map(look)).await?;
    Ok(found.into_iter().flatten().collect())
}

/// Like [`marks`] for all formats, but with a single request to a store if the folder has none.
pub(crate) async fn any_formats_in(storage: &Storage, folder: &str) -> Result<Vec<Format>> {
    let mut formats = Format::ALL.to_vec();
    if storage.locate(folder)?.local_path().is_none() {
        let names = storage.list_folders(folder).await?;
        formats.retain(|format| names.iter().any(|name| Some(&name[..]) == format.marker()));
    }
    marks(storage, folder, &formats).await
}

/// Refuses a folder that is part of a table. Parent folders that may not be listed are skipped.
pub(crate) async fn check_outside_tables(storage: &Storage, folder: &str) -> Result<()> {
    let parents = std::iter::successors(Some(folder), |folder| Some(folder.rsplit_once('/')?.0)).skip(1);
    for parent in parents.take_while(|parent| !parent.is_empty() && !parent.ends_with('/')) {
        match marks(storage, parent, &Format::TABLES).await.as_deref() {
            Ok([format, ..]) => {
                return Err(Error::invalid(format!(
                    "{folder} lies inside {format} at {parent}, whose metadata alone says which files are live"
                )));
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error.clone()),
            _ => {}
        }
    }
    Ok(())
}

/// If a file is part of a table's metadata, returns the table's folder and format.
pub(crate) fn table_of(path: &str) -> Option<(&str, Format)> {
    let (folder, name) = path.rsplit_once('/')?;
    let (parent, last) = folder.rsplit_once('/').unwrap_or(("", folder));
    let is_meant =
        |format: &Format| format.marker() == Some(last) && format.is_marked_by(name) != Some(false);
    Some((parent, Format::TABLES.into_iter().find(is_meant)?))
}

/// Like [`table_of`], and also for a file at any depth of that metadata, for a Spark sink's log, and for
/// Iceberg's metadata in any folder.
pub(crate) fn metadata_owner(path: &str) -> Option<(&str, Format)> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let mut folders = std::iter::successors(Some(folder), |folder| Some(folder.rsplit_once('/')?.0));
    let marked = folders.find_map(|folder| {
        let (parent, last) = folder.rsplit_once('/').unwrap_or(("", folder));
        let is_meant = |format: &Format| format.marker() == Some(last) && format.is_marked_by(name).is_none();
        Some((parent, Format::ALL.into_iter().find(is_meant)?))
    });
    marked.or(is_metadata_file(name).then_some((folder, Format::Iceberg))).or_else(|| table_of(path))
}

/// Returns the name of an Iceberg metadata file without its extension.
pub(crate) fn metadata_file_stem(name: &str) -> Option<&str> {
    let extensions = [".gz.metadata.json", ".metadata.json", ".metadata.json.gz"];
    extensions.into_iter().find_map(|extension| name.strip_suffix(extension))
}

pub(crate) fn is_metadata_file(path: &str) -> bool {
    metadata_file_stem(path).is_some()
}
