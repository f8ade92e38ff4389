//! Tries each permission that Sinter needs on a table, and leaves the table as it was.

mod permission_advice;

use std::sync::Arc;

use permission_advice::Right;
use sinter_common::Error;
use sinter_common::storage::Storage;
use uuid::Uuid;

use crate::api::{Address, Head, ProbeLocations, Table};
use crate::shared::settings::check_enabled;

const NAMES: [&str; 7] = ["catalog", "read", "list", "write", "conditional-put", "delete", "commit"];

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verdict {
    Ok,
    /// The check failed, and the stage needs this permission.
    Failed,
    /// The check failed, but the stage can run without this permission.
    Warning,
    /// The check does not apply, or depends on one that failed.
    NotTried,
}

#[derive(Debug)]
pub struct Finding {
    pub name: &'static str,
    pub result: Verdict,
    /// What was done, or what went wrong.
    pub detail: String,
    pub remedy: Option<String>,
}

struct Checker<'a> {
    storage: &'a Storage,
    findings: Vec<Finding>,
}

/// Returns the same checks in the same order every time. `must_delete` is for the stages that delete files.
pub async fn run(
    address: &Address,
    storage: &Storage,
    branch: Option<&str>,
    must_delete: bool,
) -> Vec<Finding> {
    let detail = "an earlier check failed";
    let untried = |name| Finding { name, result: Verdict::NotTried, detail: detail.to_owned(), remedy: None };
    let mut checker = Checker { storage, findings: NAMES.map(untried).into() };
    checker.all(address, branch, must_delete).await;
    checker.findings
}

impl Checker<'_> {
    fn set(&mut self, name: &str, result: Verdict, detail: impl Into<String>, remedy: Option<String>) {
        if let Some(finding) = self.findings.iter_mut().find(|finding| finding.name == name) {
            *finding = Finding { name: finding.name, result, detail: detail.into(), remedy };
        }
    }

    /// Records an error, whose message is split into the cause and the remedy.
    fn fail(&mut self, name: &str, result: Verdict, error: &Error) {
        let text = error.to_string();
        let (cause, remedy) =
            text.split_once("; ").map_or((&text[..], None), |(cause, remedy)| (cause, Some(remedy)));
        self.set(name, result, cause, remedy.map(str::to_owned));
    }

    /// Like [`Checker::fail`], but if the store denied access, the remedy says how to grant `right` on `folder`.
    async fn deny(&mut self, name: &str, result: Verdict, error: Error, right: Right, folder: &str) {
        let text = error.to_string();
        match text.split_once("; ").filter(|(_, remedy)| remedy.ends_with("permissions")) {
            Some((cause, _)) => {
                self.set(name, result, cause, Some(right.how_to_grant(self.storage, folder).await))
            }
            None => self.fail(name, result, &error),
        }
    }

    async fn all(&mut self, address: &Address, branch: Option<&str>, must_delete: bool) -> Option<()> {
        let table = self.open(address, branch).await?;
        let head = self.read(&*table, address).await;
        let access = table.capabilities().access_check?;
        let ProbeLocations { folder, probes } = access.probe_locations().await.ok()?;
        match self.storage.has_folder(&folder).await {
            Ok(_) => self.set("list", Verdict::Ok, format!("listed {folder}"), None),
            Err(error) => self.deny("list", Verdict::Failed, error, Right::List, &folder).await,
        }
        let has_no_catalog = matches!(address, Address::Path { .. });
        if head.is_none() && has_no_catalog {
            return None;
        }
        // An owner's `sinter.enabled=false` forbids even a probe file or a lock.
        if let Err(error) = check_enabled(&table.properties().await.unwrap_or_default()) {
            self.fail("commit", Verdict::Failed, &error);
            return None;
        }
        let writable = head.as_ref().map_or(Ok(()), |head| head.check_writable());
        let commit_probe = writable.and(access.probe_commit().await);
        let has_condition = self.write(&probes, has_no_catalog, must_delete).await;
        match commit_probe {
            Ok(Some(detail)) => self.set("commit", Verdict::Ok, detail, None),
            Ok(None) if has_condition && head.is_some() => {
                self.set("commit", Verdict::Ok, "a commit is a conditional put", None)
            }
            Ok(None) => {}
            Err(error) => self.fail("commit", Verdict::Failed, &error),
        }
        Some(())
    }

    async fn open(&mut self, address: &Address, branch: Option<&str>) -> Option<Arc<dyn Table>> {
        let opened = crate::open(address, self.storage, branch).await;
        if let Address::Path { location, .. } = address {
            self.set("catalog", Verdict::NotTried, "the table has no catalog", None);
            match &opened {
                Err(error) if error.to_string().starts_with("cannot list") => {
                    self.deny("list", Verdict::Failed, error.clone(), Right::List, location).await
                }
                Err(error) => self.deny("read", Verdict::Failed, error.clone(), Right::Read, location).await,
                Ok(_) => {}
            }
            return opened.ok();
        }
        let found = async {
            let table = opened?;
            table.version(None).await.map(|_| table)
        };
        let found = found.await.inspect_err(|error| self.fail("catalog", Verdict::Failed, error)).ok()?;
        self.set("catalog", Verdict::Ok, format!("found {}", found.name()), None);
        Some(found)
    }

    async fn read(&mut self, table: &dyn Table, address: &Address) -> Option<Box<dyn Head>> {
        let (mut head, storage) = (None, self.storage);
        let read = async {
            let Some(file) = head.insert(table.head().await?).data_files().await?.into_iter().next() else {
                return Ok("read its metadata; it has no data file");
            };
            storage.get_range(&file, 0..1).await?;
            Ok::<_, Error>("read its metadata, and the start of a data file")
        };
        match read.await {
            Ok(detail) => self.set("read", Verdict::Ok, detail, None),
            Err(error) => {
                let folder = match (table.capabilities().access_check?.probe_locations().await, address) {
                    (Ok(probe_locations), _) => probe_locations.folder,
                    (_, Address::Path { location, .. }) => location.clone(),
                    // Only the unreadable metadata names the folder, so it is derived from that file's path.
                    _ => {
                        let file = table.version(None).await.unwrap_or_default();
                        file.rsplit_once("/metadata/").unwrap_or_default().0.to_owned()
                    }
                };
                self.deny("read", Verdict::Failed, error, Right::Read, &folder).await
            }
        }
        head
    }

    /// Tries to write, overwrite and delete the probe files. Returns whether conditional puts work.
    async fn write(&mut self, probes: &[String], needs_condition: bool, must_delete: bool) -> bool {
        let folder_of = |probe: &str| {
            probe.rsplit_once("/_sinter/").or(probe.rsplit_once('/')).unwrap_or_default().0.to_owned()
        };
        let severity = |is_needed| if is_needed { Verdict::Failed } else { Verdict::Warning };
        let (storage, new_folders) = (self.storage, self.missing_folders(probes));
        let (mut written, mut has_condition) = (Vec::new(), false);
        for probe in probes {
            let content = bytes::Bytes::from(Uuid::new_v4().to_string());
            let write = async {
                storage.put(probe, content.clone()).await.map_err(|error| (error, Right::Write))?;
                written.push(&probe[..]);
                match storage.get(probe).await.map_err(|error| (error, Right::Read))? == content {
                    true => Ok(()),
                    false => Err((Error::invalid(format!("{probe} reads back changed")), Right::Read)),
                }
            };
            if let Err((error, right)) = write.await {
                self.deny("write", Verdict::Failed, error, right, &folder_of(probe)).await;
                break;
            }
            let detail = "wrote a small file in each folder that it writes to, and read it back";
            self.set("write", Verdict::Ok, detail, None);
        }
        if let Some(probe) = written.last() {
            match storage.create(probe, Uuid::new_v4().to_string().into()).await {
                Ok(false) => {
                    has_condition = true;
                    self.set("conditional-put", Verdict::Ok, "the store would not overwrite a file", None)
                }
                Ok(true) => {
                    let needed = if needs_condition {
                        "and commits rest on them"
                    } else {
                        "which this table can do without"
                    };
                    let detail = format!("the store ignores conditional puts (If-None-Match), {needed}");
                    let remedy = "upgrade the store, or turn them on there".to_owned();
                    self.set("conditional-put", severity(needs_condition), detail, Some(remedy))
                }
                Err(error) => {
                    let verdict = severity(needs_condition);
                    self.deny("conditional-put", verdict, error, Right::Write, &folder_of(probe)).await
                }
            }
            match storage.delete_all(&written).await {
                (_, None) => self.set("delete", Verdict::Ok, "deleted those files", None),
                (is_gone, Some(error)) => {
                    let left = written.iter().zip(is_gone).filter(|(_, is_gone)| !is_gone);
                    let left: Vec<_> = left.map(|(probe, _)| *probe).collect();
                    let error = error.context(format!("left {} behind", left.join(" and ")));
                    self.deny("delete", severity(must_delete), error, Right::Delete, &folder_of(left[0]))
                        .await
                }
            }
        }
        // A folder that another program has begun to use is not empty, so it stays.
        for folder in new_folders {
            let _ = std::fs::remove_dir(folder);
        }
        has_condition
    }

    /// Lists the folders that writing the probes would create on local disk, deepest first.
    fn missing_folders(&self, probes: &[String]) -> Vec<std::path::PathBuf> {
        let paths = probes.iter().filter_map(|probe| self.storage.locate(probe).ok()?.local_path());
        let missing = |path: std::path::PathBuf| {
            Vec::from_iter(path.ancestors().skip(1).take_while(|up| !up.exists()).map(Into::into))
        };
        paths.flat_map(missing).collect()
    }
}
