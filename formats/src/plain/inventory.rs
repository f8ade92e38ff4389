//! Finds the finished files that no version has yet, and the profiles of the files that are live.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use sinter_common::{Error, Result};
use sinter_proto::Skipped;

use super::FolderContext;
use super::listing::Listing;
use super::source_changes::lost_output;
use super::stream_log::StreamLogs;
use super::version::{LiveFile, Version};
use crate::footer_schema::{FileProfile, Inspection, NOT_PARQUET};
use crate::shared::hive_paths::is_temporary;

/// A file that is or will be live. An error in place of its profile says why it cannot be rewritten.
pub(super) struct InspectedFile<P = Result<Arc<FileProfile>>> {
    pub(super) file: LiveFile,
    /// This is empty for an output.
    pub(super) etag: String,
    /// Whether no version has the file yet.
    pub(super) is_new: bool,
    pub(super) profile: P,
}

/// A file that can be rewritten.
pub(super) type ClassMember = InspectedFile<Arc<FileProfile>>;

#[derive(Default)]
pub(super) struct LeftOut {
    pub(super) skipped: Vec<Skipped>,
    /// The skipped files that look like Parquet files which are still being written.
    pub(super) unfinished: Vec<String>,
    /// The skipped files that a reader of the folder would open as Parquet, and fail on.
    pub(super) without_footer: Vec<sinter_common::storage::Listed>,
}

pub(super) async fn new_files(
    folder: &FolderContext,
    version: &Version,
    listing: &Listing,
    LeftOut { skipped, unfinished, without_footer }: &mut LeftOut,
) -> Result<Vec<InspectedFile>> {
    let FolderContext { storage, roots, inspector, .. } = folder;
    let consumed: HashSet<_> = version.present_sources().map(|source| &source.path).collect();
    let logs = StreamLogs::read(storage, &roots.source, &listing.logs).await?;
    let mut leave_out = |reason: &str, path: &str, size| {
        Skipped::add(skipped, &format!("left out, because {reason}"), &roots.source_url(path), size);
        if size > 0 && reason != NOT_PARQUET {
            unfinished.push(path.to_owned());
        }
    };
    let mut candidates = Vec::new();
    for listed in listing.files.values().filter(|listed| !consumed.contains(&listed.path)) {
        match &listed.path {
            path if is_temporary(path) => leave_out("it has a temporary name", path, listed.size),
            path if logs.omit(path) => {
                leave_out("the log in _spark_metadata does not name it", path, listed.size)
            }
            path if listed.size == 0 => leave_out("it is empty", path, 0),
            _ => candidates.push(listed),
        }
    }
    let files = candidates.iter().map(|listed| (roots.source_url(&listed.path), listed.size)).collect();
    let mut new = Vec::new();
    for (listed, found) in candidates.into_iter().zip(inspector.inspect(files).await?) {
        match found {
            Inspection::Changed => leave_out("it changed while it was read", &listed.path, listed.size),
            Inspection::Unfinished(reason) => {
                without_footer.extend(
                    (reason != NOT_PARQUET || listed.path.ends_with(".parquet")).then(|| listed.clone()),
                );
                leave_out(reason, &listed.path, listed.size)
            }
            Inspection::Finished { rows, profile } => {
                let layout = profile.as_ref().ok().map(|profile| profile.fingerprint.clone());
                let file = LiveFile::of_source(listed, rows, layout);
                new.push(InspectedFile { file, etag: listed.etag.clone(), is_new: true, profile });
            }
        }
    }
    if new.is_empty() && version.version == 0 {
        let why = skipped.first().map(|first| format!(" ({} is {})", first.example, first.reason));
        return Err(Error::not_found(format!(
            "there is no table at {}: it has no Iceberg metadata, no Delta log and no finished Parquet file{}; check \
             the path",
            roots.source,
            why.unwrap_or_default()
        )));
    }
    Ok(new)
}

/// Returns the version's files. Reads one footer for each fingerprint, and the footer of each file without one.
pub(super) async fn live_files(
    folder: &FolderContext,
    version: &Version,
    listing: &Listing,
) -> Result<Vec<InspectedFile>> {
    let cached = |file: &LiveFile| folder.inspector.cached(file.layout.as_deref()?);
    let samples: HashMap<_, _> =
        version.files.iter().rev().filter_map(|file| Some((file.layout.as_ref()?, file))).collect();
    let mut read =
        inspect(folder, samples.into_values().filter(|file| cached(file).is_none()).collect()).await?;
    // A fingerprint that another release recorded is still unknown. That release may have given one fingerprint
    // to files that this release tells apart, so each of their footers is read.
    let is_unknown = |file: &&LiveFile| cached(file).is_none() && !read.contains_key(&file.key());
    let others = version.files.iter().filter(is_unknown).collect();
    read.extend(inspect(folder, others).await?);
    let known = |file: &LiveFile| {
        let listed = if file.is_output { None } else { listing.files.get(&file.path) };
        let etag = listed.map(|listed| listed.etag.clone()).unwrap_or_default();
        let profile = read.get(&file.key()).cloned().or_else(|| cached(file).map(Ok))?;
        // A later release may be able to decode a footer whose rows this version does not count.
        let profile = profile.and_then(|profile| {
            file.rows.map(|_| profile).ok_or_else(|| Error::invalid("its rows were never counted"))
        });
        Some(InspectedFile { file: file.clone(), etag, is_new: false, profile })
    };
    Ok(version.files.iter().filter_map(known).collect())
}

/// Reads the footers of live files.
async fn inspect<'a>(
    folder: &FolderContext,
    files: Vec<&'a LiveFile>,
) -> Result<HashMap<(bool, &'a str), Result<Arc<FileProfile>>>> {
    let urls = files.iter().map(|file| (folder.roots.url(file), file.size)).collect();
    let found = folder.inspector.inspect(urls).await?;
    let profile = |(file, found): (&'a LiveFile, Inspection)| match found {
        Inspection::Finished { profile, .. } => Ok((file.key(), profile)),
        _ if file.is_output => Err(lost_output(&folder.roots.url(file))),
        _ => Err(Error::unavailable(format!("{} changed while it was read", folder.roots.url(file)))),
    };
    files.into_iter().zip(found).map(profile).collect()
}
