//! A compaction that a test takes through the format interface one step at a time, and a whole one.

use std::sync::Arc;

use futures::TryStreamExt;
use sinter::{Client, Command, Config, Options, Outcome, Overrides, Resolver, Unattended};
use sinter_common::storage::Storage;
use sinter_common::{Group, GroupId, JobId, PackedGroup, Rewrite, RowMapping};
use sinter_formats::{Head, Heartbeat, Preparation, PreparedCommit, Proposal, Table, TaskOptions, commit_id};
use sinter_proto::{FileSizes, Intent, JobStatus, NewSourceFiles};
use sinter_worker::{Engine, Resources};
use uuid::Uuid;

use crate::tables::TestTable;

/// A job that has merged the files of each partition into one, and has not yet prepared its commit.
pub struct Job {
    pub id: JobId,
    pub table: Arc<dyn Table>,
    pub base: Option<i64>,
    pub rewrites: Vec<Rewrite>,
    new_sources: Option<NewSourceFiles>,
    _heartbeat: Option<Heartbeat>,
}

pub fn new_job_id() -> JobId {
    JobId(Uuid::new_v4())
}

fn resources() -> Resources {
    Resources { threads: 1, memory: 1 << 30, slots: None, spill_folder: std::env::temp_dir() }
}

/// Makes one group of each partition's files.
pub async fn plan(head: &dyn Head) -> (Vec<Group>, Option<NewSourceFiles>) {
    let sizes = FileSizes { target: 64 << 20, min: 48 << 20, max: 100 << 20 };
    let options = TaskOptions { sizes, recode_only: false, trusts_files: false, deletes_only: false };
    let (mut survey, mut groups) = (head.survey(Default::default()).await.unwrap(), Vec::new());
    while let Some(partition) = survey.partitions.try_next().await.unwrap() {
        let paths: Vec<_> = partition.facts.files.iter().map(|file| &file.path[..]).collect();
        groups.push(partition.builder.group(&partition.facts.key, &paths, options).await.unwrap());
    }
    (groups, survey.new_sources)
}

impl Job {
    pub async fn rewrite(table: &TestTable) -> Self {
        let (id, table) = (new_job_id(), table.open().await);
        let head = table.head().await.unwrap();
        head.check_supported().unwrap();
        head.check_writable().unwrap();
        let (mut groups, new_sources) = plan(&*head).await;
        let mut heartbeat = None;
        if let Some(reservations) = table.capabilities().reservations {
            let reserved = reservations.reserve(id, groups).await.unwrap();
            groups = reserved.groups.into_iter().map(Option::unwrap).collect();
            heartbeat = reserved.heartbeat;
        }
        let (engine, mut rewrites) = (Engine::new(Storage::default(), resources()).unwrap(), Vec::new());
        for (number, group) in (0..).zip(groups.into_iter().map(PackedGroup::from).map(Arc::new)) {
            let prefix = format!("{}/sinter-{id}/{}/", group.folder, Uuid::new_v4().simple());
            let report = engine.run(group.task(), prefix, Arc::default()).await.unwrap();
            let row_mappings = vec![RowMapping::new(group.clone(), &report)];
            rewrites.push(Rewrite {
                groups: vec![(GroupId(number), group)],
                outputs: report.outputs,
                row_mappings,
            });
        }
        Self { id, table, base: head.snapshot(), rewrites, new_sources, _heartbeat: heartbeat }
    }

    /// Checks the rewrites against the newest head.
    pub async fn try_prepare(&self) -> Preparation {
        let (commit, new_sources) = (commit_id(self.id, Uuid::new_v4()), self.new_sources.as_ref());
        let proposal = Proposal { new_sources, ..Proposal::new(self.id, commit, &self.rewrites) };
        self.table.head().await.unwrap().prepare(proposal).await.unwrap()
    }

    pub async fn prepare(&self) -> (Intent, Arc<dyn PreparedCommit>) {
        match self.try_prepare().await {
            Preparation::Ready(intent, commit) => (intent, commit),
            Preparation::Conflicts(conflicts) => panic!("{conflicts:?}"),
            Preparation::Needless => panic!("the commit was taken to be needless"),
        }
    }
}

/// Runs one stage from start to end through the `sinter` library.
pub async fn run_stage(table: &TestTable, command: Command) -> JobStatus {
    let client = Client::local(Resolver::new(Config::default(), &Overrides::default()).unwrap(), resources());
    let mut options = Options::default();
    options.min_input_files = Some(2);
    match client.run(command, table.address().name(), &options, &Unattended).await.unwrap() {
        Outcome::Ended(status, _) => status,
        Outcome::Planned(..) | Outcome::Detached(_) => panic!("the job did not run to its end"),
    }
}
