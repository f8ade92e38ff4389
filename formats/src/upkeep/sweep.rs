//! Goes through a table's folder for files that may go, and makes sure that the folder is the table's alone.

use futures::TryStreamExt;
use futures::stream::BoxStream;
use sinter_common::storage::{Listed, Storage};
use sinter_common::{Error, Result};
use sinter_proto::{Skipped, UpkeepReport};

use super::{Claims, Errand, Home, dead};
use crate::detect::{self, Format};

const USUAL_SHARE: f64 = 0.5;

/// The files of a folder that other programs can see, and Sinter's temporary ones.
pub(crate) struct Sweep<'a> {
    errand: &'a Errand,
    root: &'a str,
    format: Format,
    /// Their folders are not hidden, whatever they start with.
    partition_names: Vec<String>,
    files: BoxStream<'static, Result<Listed>>,
}

/// Such as `.v2.metadata.json.<32 digits>.tmp`.
fn is_own_temporary(name: &str) -> bool {
    let id = name.strip_prefix('.').and_then(|name| name.strip_suffix(".tmp")?.rsplit_once('.'));
    id.is_some_and(|(_, id)| id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

impl<'a> Sweep<'a> {
    pub(crate) fn new(
        errand: &'a Errand,
        storage: &Storage,
        (root, format): (&'a str, Format),
        partition_names: Vec<String>,
    ) -> Result<Self> {
        if storage.locate(&format!("{root}/"))?.is_root() {
            return Err(Error::invalid(format!(
                "the table's location {root}/ is a whole bucket or disk, which may hold anything, so nothing was deleted"
            )));
        }
        Ok(Self { errand, root, format, partition_names, files: storage.walk(root)? })
    }

    pub(crate) fn shared(root: &str, other: impl std::fmt::Display) -> Error {
        Error::invalid(format!(
            "{root} is shared with another table, so nothing was deleted: {other}; move one of the two or, if that one \
             was dropped, remove its files"
        ))
    }

    /// Takes a whole path.
    pub(crate) fn is_hidden(&self, path: &str) -> bool {
        let path = path.strip_prefix(self.root).unwrap_or(path);
        let is_partition = |name: &str| {
            name.split_once('=').is_some_and(|(key, _)| self.partition_names.iter().any(|own| own == key))
        };
        let is_change_data = |name: &str| self.format == Format::Delta && name == "_change_data";
        let is_hidden =
            |name: &str| name.starts_with(['.', '_']) && !is_partition(name) && !is_change_data(name);
        path.split('/').any(is_hidden) || path.ends_with("_$folder$")
    }

    /// The next file, whose path is whole. An Iceberg table gets all metadata files, even hidden ones,
    /// and must itself judge whose they are.
    pub(crate) async fn next(&mut self) -> Result<Option<Listed>> {
        while let Some(file) = self.files.try_next().await? {
            self.errand.check_wanted()?;
            let (path, name) = (&file.path, file.path.rsplit('/').next().unwrap_or_default());
            let is_to_be_judged = match detect::marked_by(path) {
                Some((_, Format::Iceberg)) if self.format == Format::Iceberg => true,
                Some((table, format)) if format != self.format || !table.is_empty() => {
                    return Err(Self::shared(self.root, format!("{path} belongs to {format}")));
                }
                _ => false,
            };
            let whole = format!("{}/{path}", self.root);
            if is_to_be_judged || !self.is_hidden(&whole) || is_own_temporary(name) {
                return Ok(Some(Listed { path: whole, ..file }));
            }
        }
        Ok(None)
    }
}

/// The old files that nothing was seen to reach.
#[derive(Default)]
pub(crate) struct Orphans {
    /// How many files there are, of any age, that count for the share.
    pub(crate) seen: u64,
    pub(crate) files: Vec<Listed>,
    /// Old versions of the table's own metadata, which pile up in a healthy table too.
    pub(crate) old_metadata: Vec<Listed>,
}

impl Orphans {
    /// Call it with claims and a reach that were read after the listing ended, and in that order.
    pub(crate) async fn delete(
        mut self,
        (errand, home): (&Errand, &Home),
        claims: Claims,
        mut is_reached: impl FnMut(&str) -> bool,
        mut report: UpkeepReport,
    ) -> Result<UpkeepReport> {
        for files in [&mut self.files, &mut self.old_metadata] {
            files.retain(|file| !is_reached(&file.path));
            for file in files.extract_if(.., |file| claims.owns(&file.path)) {
                Skipped::add(&mut report.spared, "a running job owns it", &file.path, file.size);
            }
        }
        let (count, most) = (self.files.len(), errand.request.max_delete_share.unwrap_or(USUAL_SHARE));
        if count as f64 > most * self.seen as f64 {
            let message = format!(
                "{count} of the table's {} files would go, which is an implausible share, so nothing was deleted; check \
                 the list that --dry-run gives, and raise --max-delete-share above {most}",
                self.seen
            );
            if !errand.is_dry_run {
                return Err(Error::invalid(message));
            }
            report.refusal = Some(message);
        }
        self.files.sort_by(|a, b| a.path.cmp(&b.path));
        // A file-system table's commits rely on the oldest going first.
        self.old_metadata.sort_by_key(|file| file.modified_ms);
        let of_kind =
            |files: Vec<Listed>, kind| files.into_iter().map(move |file| dead(file.path, file.size, kind));
        let is_old =
            |(_, modified_ms): &(_, i64)| report.cutoff_ms.is_some_and(|cutoff_ms| *modified_ms < cutoff_ms);
        let markers = claims.lapsed.into_iter().filter(is_old).map(|(file, _)| file);
        let files =
            of_kind(self.files, "orphan").chain(markers).chain(of_kind(self.old_metadata, "metadata"));
        errand.delete(home, files.collect(), &[], report).await
    }
}
