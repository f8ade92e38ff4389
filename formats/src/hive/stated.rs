//! Lists a table's files for `verify`. The folders are all that says which files the table has.

use async_trait::async_trait;
use sinter_common::Result;
use sinter_common::storage::Storage;
use sinter_proto::{Examination, Task};

use super::head::HiveHead;
use crate::api::{Editor, FileClass, FileVisitor, Inventory, StatedFile};
use crate::filter::Filter;
use crate::footer_schema::stated;

#[async_trait]
impl Inventory for HiveHead {
    fn storage(&self) -> &Storage {
        &self.table.storage
    }

    fn folders(&self) -> Vec<String> {
        vec![self.table.location.clone(), self.table.root.clone()]
    }

    async fn check_metadata(&self) -> Result<()> {
        Ok(())
    }

    async fn each_file(&self, filter: Option<&Filter>, visit: FileVisitor) -> Result<()> {
        let mut files = Vec::new();
        for partition in &self.partitions {
            let stored = partition.current.files.iter().filter(|(_, file)| file.size > 0);
            files.extend(stored.map(|(name, file)| {
                (&partition.label[..], format!("{}/{name}", partition.folder()), file.size)
            }));
        }
        stated::visit_all(
            files.iter().map(|(label, url, size)| (*label, StatedFile::new(url, *size))),
            filter,
            &visit,
        )
    }

    fn examination(&self, _: FileClass) -> Result<Task> {
        Ok(stated::examination(Examination::default()))
    }

    fn editor(&self) -> Result<&dyn Editor, &'static str> {
        Err("move it out of its partition's folder, which gives up its rows")
    }
}
