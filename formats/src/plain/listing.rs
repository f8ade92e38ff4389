//! Tells from names alone which files of a folder may hold its rows.

use std::collections::BTreeMap;

use sinter_common::storage::{Listed, Storage};
use sinter_common::table_name::quoted;
use sinter_common::{Error, Result};

use super::roots::DATA;
use super::stream_log;
use super::version::{SourceFile, directory, file_name};
use crate::detect;
use crate::shared::hive_paths::{SIBLING_SUFFIX, is_hidden, is_staging_directory};

pub(super) struct Listing {
    /// The files that are not hidden, by path.
    pub(super) files: BTreeMap<String, Listed>,
    /// The files of Spark's streaming logs.
    pub(super) logs: Vec<String>,
    /// A file of a job that has not committed its output.
    pub(super) staged: Option<String>,
}

/// Recognises names such as `base_0000005` and `delta_0000001_0000001_0000`.
fn is_acid_directory(name: &str) -> bool {
    let rest = ["base_", "delta_", "delete_delta_"].iter().find_map(|kind| name.strip_prefix(kind));
    let write_id = rest.and_then(|rest| rest.split('_').next());
    write_id.is_some_and(|id| id.len() == 7 && id.bytes().all(|digit| digit.is_ascii_digit()))
}

/// Refuses a folder in which something other than a file's name decides whether it is live.
fn check_plain(folder: &str, path: &str) -> Result<()> {
    let is_visible = |directory: &str| directory.is_empty() || !is_hidden(directory);
    let (directory, name) = (directory(path), file_name(path));
    let outputs =
        path.split_once(&format!("{SIBLING_SUFFIX}/{DATA}/")).filter(|(_, rest)| rest.contains("sinter-"));
    let problem = match detect::table_of(path) {
        Some((table, format)) if is_visible(table) => {
            let pattern = quoted(&format!("{folder}{}", "/*".repeat(table.split('/').count())));
            format!("holds {format} at {folder}/{table}; name that table, or all at its level with {pattern}")
        }
        _ if !is_visible(directory) => return Ok(()),
        _ if let Some((source, _)) = outputs => {
            format!("holds Sinter's outputs at {folder}/{source}{SIBLING_SUFFIX}; name a folder beside them")
        }
        _ if name.starts_with("_committed_") || name.starts_with("_started_") => format!(
            "has Databricks' commit markers, such as {path}, and only they tell which files are live; convert it to a \
             Delta table"
        ),
        _ if directory.split('/').any(is_acid_directory) => {
            format!("is a Hive ACID table, as {directory} shows; use Hive's own compaction")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("{folder} {problem}")))
}

/// Refuses a file that may hold rows under a name that the store cannot open.
fn is_addressable(storage: &Storage, folder: &str, file: &Listed) -> Result<bool> {
    let suffix = file_name(&file.path).split_once('#').map_or("", |(_, suffix)| suffix);
    let is_staging_name = !suffix.is_empty() && suffix.bytes().all(|digit| digit.is_ascii_digit());
    let is_odd = file.path.contains(|c: char| c.is_ascii_control() || c == char::REPLACEMENT_CHARACTER)
        || (is_staging_name && storage.locate(folder)?.local_path().is_some());
    match is_odd {
        true if file.size > 0 => Err(Error::invalid(format!(
            "Sinter cannot open {folder}/{}, whose name is not UTF-8, has a control character, or ends in `#` and \
             digits; rename it",
            file.path.escape_debug()
        ))),
        _ => Ok(!is_odd),
    }
}

impl Listing {
    pub(super) async fn of(storage: &Storage, folder: &str) -> Result<Self> {
        let mut listing = Self { files: BTreeMap::new(), logs: Vec::new(), staged: None };
        for file in storage.list(&format!("{folder}/"), None).await? {
            check_plain(folder, &file.path)?;
            if stream_log::sink_of(&file.path).is_some() {
                listing.logs.push(file.path);
            } else if file.path.split('/').any(is_staging_directory) {
                listing.staged = Some(file.path);
            } else if !is_hidden(&file.path) && is_addressable(storage, folder, &file)? {
                listing.files.insert(file.path.clone(), file);
            }
        }
        // On local disk, a stream's first batch has a log without a file.
        if listing.logs.is_empty() && storage.has_folder(&format!("{folder}/{}", stream_log::LOG)).await? {
            listing.logs.push(stream_log::LOG.to_owned());
        }
        // Some tools mark a folder on object storage with an empty object of the same name.
        let is_marker = |file: &&Listed| {
            let inside = format!("{}/", file.path);
            let next = listing.files.range(inside.clone()..).next();
            file_name(&file.path).contains('=') || next.is_some_and(|(path, _)| path.starts_with(&inside))
        };
        let empty = listing.files.values().filter(|file| file.size == 0);
        for marker in empty.filter(is_marker).map(|file| file.path.clone()).collect::<Vec<_>>() {
            listing.files.remove(&marker);
        }
        Ok(listing)
    }

    /// Returns the file if it still has this size and ETag.
    pub(super) fn unchanged(&self, path: &str, size: u64, etag: &str) -> Option<&Listed> {
        self.files.get(path).filter(|file| file.size == size && file.etag == etag)
    }

    pub(super) fn has_unchanged(&self, source: &SourceFile) -> bool {
        self.unchanged(&source.path, source.size, &source.etag).is_some()
    }
}
