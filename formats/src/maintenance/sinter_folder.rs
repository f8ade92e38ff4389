//! The `_sinter` folder of a table, which holds Sinter's notes: small JSON files such as markers and records.

use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sinter_common::storage::{Listed, Storage};
use sinter_common::{Error, ErrorKind, Result};

use super::MaintenanceRun;

/// Other engines' clean-up skips a folder whose name starts with an underscore.
const FOLDER: &str = "_sinter";
/// The newest format of the notes that this build writes and understands.
const FORMAT: u32 = 1;
const READS_IN_FLIGHT: usize = 16;
const ROLLBACK: &str = "rollback";

#[derive(Clone)]
pub struct SinterFolder {
    pub(crate) storage: Storage,
    folder: String,
}

#[derive(Deserialize, Serialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

pub(crate) struct Note<T> {
    pub(crate) url: String,
    pub(crate) file: Listed,
    pub(crate) content: T,
}

#[derive(Deserialize, Serialize)]
struct RollbackNote {
    job: String,
    rolled_back: String,
}

fn parse<T: DeserializeOwned>(url: &str, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Nothing {}
    let damaged = |cause: serde_json::Error| {
        Error::invalid(format!("{url} is damaged: {cause}; remove it while no job runs")).with_source(cause)
    };
    match serde_json::from_slice::<Versioned<Nothing>>(bytes).map_err(damaged)?.format {
        ..=FORMAT => serde_json::from_slice(bytes).map_err(damaged),
        format => Err(Error::invalid(format!(
            "{url} has format {format}, and this release reads up to {FORMAT}; upgrade Sinter"
        ))),
    }
}

/// A note's name has no extension, since table buckets refuse any but Iceberg's own. This also tells notes from
/// half-written files and checksums.
fn is_note_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

impl SinterFolder {
    pub(crate) fn new(storage: &Storage, parent: &str) -> Self {
        Self { storage: storage.clone(), folder: format!("{parent}/{FOLDER}") }
    }

    /// Writes a note, and returns its URL.
    pub(crate) async fn write(&self, name: &str, content: &(impl Serialize + Sync)) -> Result<String> {
        debug_assert!(name.split('/').all(is_note_name), "{name}");
        let url = format!("{}/{name}", self.folder);
        let bytes = serde_json::to_vec(&Versioned { format: FORMAT, content }).map_err(Error::internal)?;
        self.storage.put(&url, bytes.into()).await.map(|()| url)
    }

    async fn read<T: DeserializeOwned>(&self, url: &str) -> Result<Option<T>> {
        self.storage.get_if_exists(url).await?.map(|bytes| parse(url, &bytes)).transpose()
    }

    pub(super) async fn read_note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.read(&format!("{}/{name}", self.folder)).await
    }

    /// Reads all notes in the subfolder `kind`.
    pub(crate) async fn read_all<T: DeserializeOwned + Send>(&self, kind: &str) -> Result<Vec<Note<T>>> {
        self.read_since(kind, i64::MIN).await
    }

    /// Reads those that were written at this time or later.
    pub(super) async fn read_since<T: DeserializeOwned + Send>(
        &self,
        kind: &str,
        since_ms: i64,
    ) -> Result<Vec<Note<T>>> {
        let folder = format!("{}/{kind}", self.folder);
        let mut files = self.storage.list(&folder, None).await?;
        files.retain(|file| is_note_name(&file.path) && file.modified_ms >= since_ms);
        let read = |file: Listed| {
            let url = format!("{folder}/{}", file.path);
            async move {
                let content = self.read(&url).await?;
                Ok::<_, Error>(Vec::from_iter(content.map(|content| Note { url, file, content })))
            }
        };
        stream::iter(files).map(read).buffered(READS_IN_FLIGHT).try_concat().await
    }

    /// Returns the id of the last rollback job that was about to commit.
    pub async fn last_rollback(&self) -> Result<Option<String>> {
        Ok(self.read::<RollbackNote>(&format!("{}/{ROLLBACK}", self.folder)).await?.map(|note| note.job))
    }

    /// Returns the id of the job that the last rollback was about to undo.
    pub(crate) async fn last_rolled_back(&self) -> Result<Option<String>> {
        Ok(self
            .read::<RollbackNote>(&format!("{}/{ROLLBACK}", self.folder))
            .await?
            .map(|note| note.rolled_back))
    }

    /// Records a rollback. Call this before the commit, so that no policy can see the restored files first.
    pub(crate) async fn note_rollback(&self, run: &MaintenanceRun, rolled_back: &str) -> Result<()> {
        let note = RollbackNote { job: run.job.to_string(), rolled_back: rolled_back.to_owned() };
        self.write(ROLLBACK, &note).await.map(drop)
    }

    /// Returns for each file whether it exists, with the given size if there is one.
    pub(crate) async fn files_exist(&self, files: Vec<(String, Option<u64>)>) -> Result<Vec<bool>> {
        let look = |(path, size): (String, Option<u64>)| async move {
            match self.storage.size(&path).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
                found => found.map(|found| size.is_none_or(|size| size == found)),
            }
        };
        stream::iter(files).map(look).buffered(2 * READS_IN_FLIGHT).try_collect().await
    }

    pub(crate) async fn first_missing(&self, files: Vec<(String, Option<u64>)>) -> Result<Option<String>> {
        let missing = self.files_exist(files.clone()).await?.iter().position(|is_there| !is_there);
        Ok(missing.map(|index| files[index].0.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_and_a_newer_one_is_refused() {
        let note = |format: u32| format!(r#"{{"format":{format},"job":"a","rolled_back":"b"}}"#);
        assert_eq!(parse::<RollbackNote>("f", note(1).as_bytes()).unwrap().job, "a");
        assert!(
            parse::<RollbackNote>("f", note(2).as_bytes()).err().unwrap().to_string().contains("upgrade")
        );
    }
}
