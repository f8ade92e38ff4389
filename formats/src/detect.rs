//! Tells a table's format from its folder.

use std::fmt;

use sinter_common::storage::Storage;
use sinter_common::{Error, ErrorKind, Result};

use crate::{delta, hudi, iceberg, parquet};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Format {
    Iceberg,
    Delta,
    Hudi,
    /// What Sinter has published of a plain folder.
    Versions,
    Parquet,
}

/// The folders that make their parent a table. Iceberg's does so only with its files in it.
const MARKERS: [(&str, Format); 3] =
    [(delta::LOG, Format::Delta), (hudi::META, Format::Hudi), (parquet::VERSIONS, Format::Versions)];

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Iceberg => "an Iceberg table",
            Self::Delta => "a Delta table",
            Self::Hudi => "a Hudi table",
            Self::Versions => "Sinter's output for a plain Parquet folder",
            Self::Parquet => "a plain Parquet folder",
        })
    }
}

pub(crate) async fn format(storage: &Storage, location: &str) -> Result<Format> {
    let folder = location.trim_end_matches('/');
    if iceberg::is_metadata_file(folder) {
        return Ok(Format::Iceberg);
    }
    if storage.locate(location)?.local_path().is_some_and(|path| path.is_file()) {
        return Err(Error::not_found(format!("{location} is a file; give the table's folder")));
    }
    match marks(storage, folder).await?[..] {
        [] => Ok(Format::Parquet),
        [format] => Ok(format),
        [one, other, ..] => Err(Error::invalid(format!(
            "{location} is both {one} and {other}, as UniForm and XTable make it, and a commit to one would leave the other \
             behind; compact it with the engine that keeps them in step"
        ))),
    }
}

async fn marks(storage: &Storage, folder: &str) -> Result<Vec<Format>> {
    let marked = |(name, format): (&str, Format)| {
        let marker = format!("{folder}/{name}");
        async move { Ok::<_, Error>(storage.has_folder(&marker).await?.then_some(format)) }
    };
    let metadata = format!("{folder}/metadata");
    let is_iceberg = async {
        // On local disk the name may be a file's, which cannot be listed.
        let is_file = storage.locate(&metadata)?.local_path().is_some_and(|path| path.is_file());
        Ok(!is_file
            && storage.list_names(&metadata).await?.iter().any(|name| iceberg::is_metadata_file(name)))
    };
    let (found, is_iceberg) =
        futures::try_join!(futures::future::try_join_all(MARKERS.map(marked)), is_iceberg)?;
    Ok(found.into_iter().flatten().chain(is_iceberg.then_some(Format::Iceberg)).collect())
}

/// Refuses a folder that is part of a table, as far up as the storage may be looked at.
pub(crate) async fn check_outside_tables(storage: &Storage, folder: &str) -> Result<()> {
    let parents = std::iter::successors(Some(folder), |folder| Some(folder.rsplit_once('/')?.0)).skip(1);
    for parent in parents.take_while(|parent| !parent.is_empty() && !parent.ends_with('/')) {
        match marks(storage, parent).await.as_deref() {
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

/// The folder and format of the table whose metadata a file belongs to, if it does.
pub(crate) fn table_of(path: &str) -> Option<(&str, Format)> {
    let (folder, name) = path.rsplit_once('/')?;
    let (parent, last) = folder.rsplit_once('/').unwrap_or(("", folder));
    let is_iceberg = last == "metadata" && iceberg::is_metadata_file(name);
    let marked = MARKERS.into_iter().find(|(marker, _)| *marker == last).map(|(_, format)| format);
    Some((parent, marked.or(is_iceberg.then_some(Format::Iceberg))?))
}

/// Like [`table_of`], for a file at any depth of that metadata, and for Iceberg's in any folder.
pub(crate) fn marked_by(path: &str) -> Option<(&str, Format)> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let mut folders = std::iter::successors(Some(folder), |folder| Some(folder.rsplit_once('/')?.0));
    let marked = folders.find_map(|folder| {
        let (parent, last) = folder.rsplit_once('/').unwrap_or(("", folder));
        MARKERS.into_iter().find(|(marker, _)| *marker == last).map(|(_, format)| (parent, format))
    });
    marked.or(iceberg::is_metadata_file(name).then_some((folder, Format::Iceberg)))
}
