//! Tells `verify`, `repair` and `expire-data` what the manifests state, and what earlier snapshots held.

mod statistics;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sinter_common::avro::Container;
use sinter_common::storage::Storage;
use sinter_common::{Error, Result, origins};
use sinter_proto::{DeletionVector, Field, Task};

use self::statistics::{ComparedColumns, EntryStatistics};
use super::manifest::{Entry, FileContent, TotalsCheck, fetch, manifests_of};
use super::model::{ORIGINS, folders};
use super::plan::{self, Pruner};
use super::table::IcebergHead;
use crate::api::ages::AgeColumn;
use crate::api::{Editor, FileClass, FileVisitor, Head, Inventory, PastRewrite, StatedFile};
use crate::filter::Filter;
use crate::filter::evaluate::{NAME_TESTS, unknown_column};

#[async_trait]
impl Inventory for IcebergHead {
    fn storage(&self) -> &Storage {
        &self.table.0.storage
    }

    fn folders(&self) -> Vec<String> {
        folders(self.metadata())[..2].to_vec()
    }

    async fn check_metadata(&self) -> Result<()> {
        self.metadata().check_consistent()?;
        let Some(tip) = &self.tip else { return Ok(()) };
        self.read_unread().await?;
        let mut audit = TotalsCheck::default();
        for facts in self.manifests.iter().filter_map(|manifest| manifest.facts()) {
            audit.record_live_files(&facts.listed.path, facts.files as usize);
        }
        audit.check(self.storage(), self.metadata(), tip, &manifests_of(self.storage(), tip).await?).await
    }

    async fn each_file(&self, filter: Option<&Filter>, visit: FileVisitor) -> Result<()> {
        let (metadata, deletes) = (self.loaded.metadata.clone(), self.deletes.clone());
        let pruner = filter.map(|filter| Pruner::bind(filter, &metadata)).transpose()?;
        let columns = ComparedColumns::of(&metadata);
        let visit_entry = move |entry: &Arc<Entry>| {
            let (file, spec) = (&entry.file, metadata.spec(entry.file.partition.spec_id)?);
            let is_data = file.content == FileContent::Data;
            let vector = file.referenced_path().filter(|_| file.is_deletion_vector()).map(|data_path| {
                let (offset, length) = (file.content_offset.unwrap_or(0), file.content_size.unwrap_or(0));
                (
                    data_path,
                    DeletionVector {
                        path: file.path.clone(),
                        offset,
                        length,
                        rows: file.records,
                        inline: Vec::new(),
                    },
                )
            });
            let deleted = if is_data { deletes.candidates(entry).file_scoped } else { Vec::new() };
            visit(&StatedFile {
                rows: (!file.is_uncounted).then_some(file.records),
                deleted_rows: deleted.iter().map(|delete| delete.file.records).sum(),
                class: match file.content {
                    FileContent::Data => FileClass::Data(spec.id),
                    FileContent::EqualityDeletes => FileClass::EqualityDeletes,
                    _ if vector.is_some() => FileClass::Vectors,
                    _ => FileClass::PositionDeletes,
                },
                format: file.file_format().unwrap_or_default(),
                delete_scope: if is_data || vector.is_some() { &[] } else { &file.partition.key.0 },
                vector,
                matches_filter: !is_data || pruner.as_ref().is_none_or(|pruner| pruner.may_match(spec, file)),
                unsupported: file.unreadable_as().map(|what| format!("{what} files cannot be read")),
                statistics: Some(&EntryStatistics { file, spec, columns: &columns }),
                ..StatedFile::new(&file.path, file.size)
            })
        };
        self.reader
            .fold(self.manifests.clone(), move |_: &Mutex<()>, entries| {
                entries.iter().try_for_each(&visit_entry)
            })
            .await
    }

    fn examination(&self, class: FileClass) -> Result<Task> {
        plan::examination(self.metadata(), class)
    }

    fn editor(&self) -> Result<&dyn Editor, &'static str> {
        Ok(self)
    }
}

#[async_trait]
impl Editor for IcebergHead {
    async fn past_rewrites(&self, paths: HashSet<String>) -> Result<Vec<PastRewrite>> {
        let (metadata, mut by_snapshot) = (self.metadata(), BTreeMap::<_, Vec<_>>::new());
        for entry in self.entries(move |entry| paths.contains(&entry.file.path)).await? {
            by_snapshot.entry((entry.snapshot_id, entry.sequence)).or_default().push(entry.file.path.clone());
        }
        let mut found = Vec::new();
        for ((id, sequence), paths) in by_snapshot {
            let Some(snapshot) = metadata.snapshot(id).filter(|own| own.summary["operation"] == "replace")
            else {
                continue;
            };
            let Some(parent) = snapshot.parent else { continue };
            // A compaction gives its outputs the sequence number of the snapshot that it read.
            let base =
                metadata.ancestry(metadata.snapshot(parent)).find(|own| own.sequence_number == sequence);
            let mut origins = Vec::new();
            if let Some(path) = snapshot.list_path()?.filter(|_| snapshot.is_sinters()) {
                let list = fetch(self.storage(), path).await?;
                origins = origins::decode(Container::open(&list)?.header(ORIGINS).unwrap_or_default());
            }
            found.push(PastRewrite {
                paths,
                snapshot: id,
                parent,
                base: base.map_or(parent, |own| own.id),
                origins,
            });
        }
        Ok(found)
    }

    async fn at(&self, snapshot: i64) -> Result<Option<Box<dyn Head>>> {
        let Some(tip) = self.metadata().snapshot(snapshot) else { return Ok(None) };
        Ok(Some(Box::new(IcebergHead::at(self.table.clone(), self.loaded.clone(), Some(tip.clone())).await?)))
    }

    fn age_column(&self, name: &str) -> Result<AgeColumn> {
        let (schema, columns) = (self.metadata().schema(), self.metadata().schema().scalars());
        let found =
            NAME_TESTS.iter().find_map(|is_named| columns.iter().find(|(own, ..)| is_named(own, name)));
        let (name, field, kind) =
            found.ok_or_else(|| unknown_column("column", name, columns.iter().map(|(own, ..)| &own[..])))?;
        let path =
            Vec::from_iter(schema.path_to(field.id).unwrap_or_default().iter().map(|own| own.name.clone()));
        let stored = Field::pruned(&plan::stored_fields(self.metadata())?, &path)
            .ok_or_else(|| Error::internal("a column of the schema is not among the task's"))?;
        Ok(AgeColumn { name: name.clone(), field: Some(stored), id: field.id, kind: *kind })
    }

    fn check_deletable(&self) -> Result<()> {
        Ok(())
    }
}
