//! Tells `verify`, `repair` and `expire-data` what the log states, and what earlier versions held.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use parking_lot::Mutex;
use sinter_common::storage::Storage;
use sinter_common::{Result, origins};
use sinter_proto::{Examination, Field, TASK_VERSION, Task};

use super::head::DeltaHead;
use super::kernel::{self, Projection};
use super::log::commits;
use super::plan::SkippingFilter;
use super::protocol::{Add, ORIGINS, Schema, TableState, paths, sinter_info, stats};
use super::statistics::AddStatistics;
use crate::api::ages::AgeColumn;
use crate::api::{Editor, FileClass, FileVisitor, Head, Inventory, PastRewrite, StatedFile};
use crate::filter::Filter;
use crate::filter::evaluate::{NAME_TESTS, unknown_column};

#[async_trait]
impl Inventory for DeltaHead {
    fn storage(&self) -> &Storage {
        &self.table.log.commits.storage
    }

    fn folders(&self) -> Vec<String> {
        vec![self.state.root.clone()]
    }

    /// Loading the log has checked its commits, its checkpoint and its checksums.
    async fn check_metadata(&self) -> Result<()> {
        Ok(())
    }

    async fn each_file(&self, filter: Option<&Filter>, visit: FileVisitor) -> Result<()> {
        let (schema, root) = (Schema::of(&self.state), self.state.root.clone());
        let filter = filter
            .map(|filter| SkippingFilter::bind(filter, schema.as_ref().map_err(Clone::clone)?))
            .transpose()?;
        let visit_add = move |(path, add): &(&str, &Add)| {
            let vector =
                add.deletion_vector.as_ref().map(|own| paths::vector(&root, path, own)).transpose()?;
            let statistics = schema.as_ref().ok().map(|schema| AddStatistics { add, schema });
            let matches_filter = filter.as_ref().is_none_or(|filter| filter.may_match(add));
            visit(&StatedFile {
                rows: stats::rows(add),
                deleted_rows: vector.as_ref().map_or(0, |own| own.rows),
                matches_filter,
                statistics: statistics.as_ref().map(|own| own as _),
                ..StatedFile::new(path, add.size)
            })?;
            let Some(vector) = vector.filter(|own| !own.path.is_empty()) else { return Ok(()) };
            visit(&StatedFile {
                may_be_larger: true,
                rows: Some(vector.rows),
                class: FileClass::Vectors,
                vector: Some((path, vector.clone())),
                matches_filter,
                ..StatedFile::new(&vector.path, vector.offset.saturating_add(vector.length))
            })
        };
        let visit_all = move |_: &Mutex<()>, files: &[(&str, &Add)]| files.iter().try_for_each(&visit_add);
        self.table.log.scan(&self.state, Projection::Details(None), visit_all).await
    }

    fn examination(&self, class: FileClass) -> Result<Task> {
        let (is_of_vectors, mut fields) = (class == FileClass::Vectors, Vec::new());
        // If a column has a type that Sinter does not know, all columns are still decoded as they are stored.
        if let (false, Ok(schema)) = (is_of_vectors, Schema::of(&self.state)) {
            fields = schema.fields;
            fields.retain(|field| schema.partition.iter().all(|leaf| leaf.id != field.id));
        }
        let examination = Some(Examination { is_of_vectors, ..Examination::default() });
        Ok(Task { version: TASK_VERSION, fields, examination, ..Task::default() })
    }

    fn editor(&self) -> Result<&dyn Editor, &'static str> {
        Ok(self)
    }
}

/// Whether the log still has a version's commit, and a checkpoint or the first commit to start from.
async fn can_replay(storage: &Storage, folder: &str, version: i64) -> Result<bool> {
    let (files, own) = (storage.list(folder, None).await?, format!("{version:020}"));
    let names = || files.iter().filter_map(|file| file.path.split_once('.'));
    let is_start = |(number, kind): (&str, &str)| {
        number <= &own[..] && (kind.starts_with("checkpoint.") || (number.parse() == Ok(0) && kind == "json"))
    };
    Ok(names().any(|name| name == (&own[..], "json")) && names().any(is_start))
}

#[async_trait]
impl Editor for DeltaHead {
    /// Reads the log backwards, until it has found the commit that wrote each file.
    async fn past_rewrites(&self, mut wanted: HashSet<String>) -> Result<Vec<PastRewrite>> {
        let (log, root, mut found) = (&self.table.log.commits, &self.state.root, Vec::new());
        let mut commits = commits::open_each(log, Vec::from_iter((1..=self.state.version).rev()));
        while !wanted.is_empty()
            && let Some((version, Some(mut commit))) = commits.try_next().await?
        {
            let (mut added, mut removed) = (Vec::new(), HashSet::new());
            while let Some(actions) = commit.next().await? {
                for action in actions {
                    added.extend(action.add.map(|add| (paths::absolute(root, &add.path), add.data_change)));
                    removed.extend(action.remove.map(|remove| paths::absolute(root, &remove.path)));
                }
                added.retain(|(path, _)| wanted.contains(path));
            }
            // A commit that only gives a file a vector or new statistics has not written it.
            added.retain(|(path, is_write)| !removed.contains(path) && (*is_write || !removed.is_empty()));
            added.retain(|(path, is_write)| wanted.remove(path) && !is_write);
            if added.is_empty() {
                continue;
            }
            let info = sinter_info(&log.get(version).await?.unwrap_or_default());
            found.push(PastRewrite {
                paths: added.into_iter().map(|(path, _)| path).collect(),
                snapshot: version,
                parent: version - 1,
                base: version - 1,
                origins: origins::decode(info[ORIGINS].as_str().unwrap_or_default().as_bytes()),
            });
        }
        Ok(found)
    }

    async fn at(&self, version: i64) -> Result<Option<Box<dyn Head>>> {
        let then = match kernel::load(self.storage(), &self.state.root, Some(version)).await {
            Err(_) if !can_replay(self.storage(), &self.table.log.commits.folder, version).await? => {
                return Ok(None);
            }
            then => then?,
        };
        let (protocol, metadata) = (self.state.protocol.clone(), self.state.metadata.clone());
        let state = Arc::new(TableState { protocol, metadata, ..then });
        Ok(Some(Box::new(Self { table: self.table.clone(), state, was_cached: false, refusal: None })))
    }

    fn age_column(&self, name: &str) -> Result<AgeColumn> {
        let schema = self.schema()?;
        let leaves = schema.partition.iter().chain(&schema.leaves);
        let columns =
            Vec::from_iter(leaves.filter_map(|leaf| Some((leaf.logical.join("."), leaf, leaf.kind?))));
        let found =
            NAME_TESTS.iter().find_map(|is_named| columns.iter().find(|(own, ..)| is_named(own, name)));
        let (name, leaf, kind) =
            found.ok_or_else(|| unknown_column("column", name, columns.iter().map(|(own, ..)| &own[..])))?;
        let field = Field::pruned(&schema.fields, &leaf.physical);
        Ok(AgeColumn { name: name.clone(), field, id: leaf.id, kind: *kind })
    }

    fn check_deletable(&self) -> Result<()> {
        self.state.check_deletable()
    }
}
