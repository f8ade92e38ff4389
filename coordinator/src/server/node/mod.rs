//! One coordinator: it stands by, leads when elected, and stands by again.

pub(super) mod access;
pub(super) mod reload;
pub(super) mod service;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::RwLock;
use sinter_common::monitor::{Metrics, Monitored};
use sinter_common::storage::Storage;
use sinter_common::{Dispatcher, Error, ErrorKind, Result};
use sinter_proto::{
    AccessRequest, Completion, Heartbeat, HeartbeatReply, LeaderRecord, LeaseReply, LeaseRequest,
    StorageAccess, Worker, control_server, work_server,
};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use uuid::Uuid;

use self::reload::CurrentConfig;
use crate::core::SchedulerConfig;
use crate::policy::Watcher;
use crate::shell::{Durable, Environment, Leader};
use crate::store::{self, Change, Election, StateStore, Term, WorkFolder, record};

const LAST_LEADER: &str = "last-leader";
const CAMPAIGN_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Node {
    pub(crate) name: String,
    /// The address at which standbys reach this coordinator's HTTP port.
    pub(crate) http_address: String,
    /// For how many tables the metrics have series of their own.
    pub(crate) table_metrics: usize,
    pub(crate) config: Arc<CurrentConfig>,
    /// Planning and committing run here, so that they hold up neither leases nor the leadership's renewal.
    pub(crate) job_runtime: Handle,
    pub(crate) scheduler: SchedulerConfig,
    pub(crate) store: Box<dyn StateStore>,
    pub(crate) storage: Storage,
    pub(crate) work_dir: String,
    pub(crate) health: HealthReporter,
    /// The watcher, with its leader, while this coordinator leads.
    pub(crate) leading: RwLock<Option<Arc<Watcher>>>,
    /// The leader's HTTP address, while this coordinator stands by.
    pub(crate) leader_http: watch::Sender<Option<String>>,
    pub(crate) is_ready: AtomicBool,
}

impl Node {
    pub(crate) fn leader(&self) -> Result<Arc<Leader>> {
        Ok(self.watcher()?.leader.clone())
    }

    pub(crate) fn watcher(&self) -> Result<Arc<Watcher>> {
        self.leading.read().clone().ok_or_else(|| match self.is_ready.load(Ordering::Relaxed) {
            true => Error::unavailable("it is not the leader"),
            false => {
                Error::unavailable("it is not the leader, and is still starting or cannot reach its state")
            }
        })
    }

    /// Sets what calls, probes and the gRPC health service see.
    pub(crate) async fn publish_status(&self, is_ready: bool, leading: Option<Arc<Watcher>>) {
        let status = |is_up| if is_up { ServingStatus::Serving } else { ServingStatus::NotServing };
        let leads = status(leading.is_some());
        *self.leading.write() = leading;
        self.is_ready.store(is_ready, Ordering::Relaxed);
        self.health.set_service_status("", status(is_ready)).await;
        for service in [work_server::SERVICE_NAME, control_server::SERVICE_NAME] {
            self.health.set_service_status(service, leads).await;
        }
    }

    /// Campaigns and leads in turn. It returns only with an error that waiting will not cure.
    pub(crate) async fn run_elections(&self) -> Error {
        let (mut work_folder_id, mut last_error) = (None, None);
        loop {
            match self.campaign(&mut work_folder_id).await {
                Ok(()) => last_error = None,
                Err(error) if error.kind() != ErrorKind::Unavailable => return error,
                Err(error) => {
                    if last_error.replace(error.clone()).is_none() {
                        tracing::warn!(cause = %error, "cannot take part in the election");
                    }
                    self.publish_status(false, None).await;
                }
            }
            tokio::time::sleep(CAMPAIGN_INTERVAL).await;
        }
    }

    async fn campaign(&self, known_folder_id: &mut Option<String>) -> Result<()> {
        let work_folder_id = match known_folder_id {
            Some(id) => id.clone(),
            None => known_folder_id.insert(self.work_folder_id().await?).clone(),
        };
        let session = Uuid::new_v4().simple().to_string();
        let (name, http) = (self.name.clone(), self.http_address.clone());
        let candidate = LeaderRecord { name, session, work_folder: work_folder_id.clone(), http };
        let election = self.store.campaign(&candidate).await;
        self.leader_http.send_replace(match &election {
            Ok(Election::Lost(leader)) => Some(leader.http.clone()).filter(|address| !address.is_empty()),
            _ => None,
        });
        match election? {
            Election::Lost(LeaderRecord { name, work_folder, .. }) => {
                // The folder may have been made anew since it was read.
                let differs = |id: &String| !work_folder.is_empty() && work_folder != *id;
                if differs(&work_folder_id) && differs(known_folder_id.insert(self.work_folder_id().await?)) {
                    return Err(Error::invalid(format!(
                        "{} is not the work folder of the leader, {name}; give all coordinators the same --work-dir. \
                         If it was emptied, restart the leader",
                        self.work_dir
                    )));
                }
                self.publish_status(true, None).await;
                Ok(())
            }
            Election::Won(term) => {
                let cause = tokio::select! {
                    cause = term.hold() => cause,
                    Err(cause) = self.lead(term.clone(), &candidate) => cause,
                };
                tracing::info!(epoch = term.epoch(), %cause, "no longer leading");
                self.publish_status(false, None).await;
                self.store.resign().await;
                if cause.kind() == ErrorKind::Unavailable { Ok(()) } else { Err(cause) }
            }
        }
    }

    async fn lead(&self, term: Arc<dyn Term>, me: &LeaderRecord) -> Result<()> {
        let work = WorkFolder::new(self.storage.clone(), &self.work_dir);
        let pairs = term.load().await?;
        let last =
            pairs.iter().find(|(key, _)| key == LAST_LEADER).map(|(key, value)| record::decode(value, key));
        let recovered = store::recover(pairs, &work).await?;
        // With a mistyped folder, the leader would fail every job whose files it cannot find there.
        if let Some(Ok(LeaderRecord { name, work_folder, .. })) = last
            && !recovered.journals.is_empty()
            && work_folder != me.work_folder
        {
            let folder = self.work_dir.trim_end_matches('/');
            return Err(Error::invalid(format!(
                "{folder} is not the work folder in which {name} left jobs under way; correct --work-dir. If that \
                 folder is lost, write {work_folder} into {folder}/id to let those jobs fail"
            )));
        }
        term.write(vec![Change::Put(LAST_LEADER.to_owned(), record::encode(me))]).await?;
        let durable = Some(Durable::new(term, work));
        let leader =
            Leader::new(self.scheduler, self.config.clone(), durable, recovered, Environment::default());
        let (watcher, mut setups) = (Watcher::new(leader.clone()), self.config.setup.subscribe());
        watcher.configure(setups.borrow_and_update().clone(), leader.now_ms());
        tracing::info!(epoch = leader.epoch(), "leading");
        self.publish_status(true, Some(watcher.clone())).await;
        let mut policies = JoinSet::new();
        policies.spawn_on(watcher.clone().run(setups), &self.job_runtime);
        tokio::select! {
            cause = leader.run(&self.job_runtime, Some(watcher)) => Err(cause),
            _ = policies.join_next() => Err(Error::internal("the policies stopped")),
        }
    }

    /// Returns an id that tells one work folder from another, however each is spelled or mounted.
    async fn work_folder_id(&self) -> Result<String> {
        let url = format!("{}/id", self.work_dir.trim_end_matches('/'));
        let read = async {
            if self.storage.get(&url).await.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                self.storage.create(&url, Uuid::new_v4().simple().to_string().into()).await?;
            }
            self.storage.get(&url).await
        };
        let content = read.await.map_err(|error| error.context("cannot use --work-dir"))?;
        Ok(String::from_utf8_lossy(&content).trim().to_owned())
    }
}

impl Monitored for Node {
    fn readiness(&self) -> Result<(), &'static str> {
        self.is_ready.load(Ordering::Relaxed).then_some(()).ok_or("it does not reach etcd or its work folder")
    }

    fn describe(&self, metrics: &mut Metrics) {
        // A standby reports every metric too, with the value zero.
        let watcher = self
            .watcher()
            .unwrap_or_else(|_| Watcher::new(Leader::in_memory(self.scheduler, self.config.clone())));
        watcher.leader.describe(metrics);
        watcher.describe(metrics, self.table_metrics);
        metrics.gauge(
            "config_refused",
            "Whether the config file has a mistake",
            self.config.refusal().is_some().into(),
        );
    }
}

#[async_trait]
impl Dispatcher for Node {
    async fn lease(&self, request: LeaseRequest) -> Result<LeaseReply> {
        self.leader()?.lease(request).await
    }

    async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<HeartbeatReply> {
        self.leader()?.heartbeat(heartbeat).await
    }

    async fn complete(&self, completion: Completion) -> Result<()> {
        self.leader()?.complete(completion).await
    }

    async fn leave(&self, worker: Worker) -> Result<()> {
        self.leader()?.leave(worker).await
    }

    /// Only workers in this process call this, so the keys never cross the network.
    async fn access(&self, request: AccessRequest) -> Result<StorageAccess> {
        self.leader()?.access(request).await
    }
}
