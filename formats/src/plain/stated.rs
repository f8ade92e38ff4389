//! Lists a folder's files for `verify`: those of its newest version or, before the first, those in the folder.

use async_trait::async_trait;
use sinter_common::Result;
use sinter_common::storage::Storage;
use sinter_proto::{Examination, Task};

use super::head::FolderHead;
use super::inventory::{self, LeftOut};
use super::listing::Listing;
use super::version::LiveFile;
use crate::api::{Editor, FileClass, FileVisitor, Head, Inventory, StatedFile};
use crate::filter::Filter;
use crate::footer_schema::stated;

#[async_trait]
impl Inventory for FolderHead {
    fn storage(&self) -> &Storage {
        &self.folder.storage
    }

    fn folders(&self) -> Vec<String> {
        vec![self.folder.roots.source.clone(), self.folder.roots.output.clone()]
    }

    async fn check_metadata(&self) -> Result<()> {
        Ok(())
    }

    async fn each_file(&self, filter: Option<&Filter>, visit: FileVisitor) -> Result<()> {
        let (roots, mut files) =
            (&self.folder.roots, Vec::from_iter(self.version.files.iter().map(|own| (own.clone(), false))));
        if self.snapshot().is_none() {
            let (listing, mut left_out) =
                (Listing::of(self.storage(), &roots.source).await?, LeftOut::default());
            match inventory::new_files(&self.folder, &self.version, &listing, &mut left_out).await {
                Ok(found) => files.extend(found.into_iter().map(|own| (own.file, false))),
                // A folder whose files are all damaged is still worth a report.
                Err(error) if error.is_retryable() || left_out.without_footer.is_empty() => {
                    return Err(error);
                }
                Err(_) => {}
            }
            files.extend(
                left_out.without_footer.iter().map(|listed| (LiveFile::of_source(listed, None, None), true)),
            );
        }
        let urls = Vec::from_iter(files.iter().map(|(file, _)| roots.url(file)));
        let described = files.iter().zip(&urls).map(|((file, lacks_footer), url)| {
            (
                file.directory(),
                StatedFile {
                    rows: file.rows,
                    lacks_footer: *lacks_footer,
                    ..StatedFile::new(url, file.size)
                },
            )
        });
        stated::visit_all(described, filter, &visit)
    }

    fn examination(&self, _: FileClass) -> Result<Task> {
        Ok(stated::examination(Examination::default()))
    }

    fn editor(&self) -> Result<&dyn Editor, &'static str> {
        Err(match self.snapshot() {
            Some(_) => {
                "remove it and publish what the source folder still has with `sinter compact --rebuild --drop-missing`"
            }
            None => "move it out of the folder, which gives up its rows",
        })
    }
}
