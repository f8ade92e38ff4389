//! Runs a coordinator that follows its config file, with any workers of its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sinter_common::storage::Storage;
use sinter_common::units::MIB;
use sinter_common::{Dispatcher, Result};
pub use sinter_coordinator::core::SchedulerConfig;
use sinter_coordinator::server::{self, ReloadableConfig};
pub use sinter_coordinator::server::{CoordinatorSettings, Role, Token};
pub use sinter_coordinator::store::EtcdSettings;
use sinter_proto::Drain;
use sinter_worker::{Engine, Resources, Worker};
use tokio::sync::mpsc;

use crate::config::{Allow, Config, DEFAULT_FILE};
use crate::resolver::{AllowListResolver, Overrides, Resolver};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const LOCAL_WORKER_MEMORY: u64 = 512 * MIB;

/// The inputs from which a coordinator's configuration is built, at the start and at each reload.
pub struct ConfigSources {
    /// Without this, `sinter.toml` in the current folder is read whenever it exists.
    pub file: Option<PathBuf>,
    pub overrides: Overrides,
    /// These tokens are accepted in addition to those in the file.
    pub tokens: Vec<Token>,
    /// Whether the coordinator listens on loopback only. Otherwise jobs reach only what `[allow]` names.
    pub is_on_loopback: bool,
}

impl ConfigSources {
    /// Reads the configuration, and also returns the storage for files that belong to no catalog.
    fn read(&self, file: Option<&Path>) -> Result<(ReloadableConfig, Storage)> {
        let config = Config::load(file)?;
        let tokens = [config.tokens()?, self.tokens.clone()].concat();
        let allow = config.allow.clone().or_else(|| (!self.is_on_loopback).then(Allow::default));
        let (policies, resolver) = (config.policies.clone(), Resolver::new(config, &self.overrides)?);
        let storage = resolver.storage();
        Ok((
            ReloadableConfig { tables: Arc::new(AllowListResolver { resolver, allow }), policies, tokens },
            storage,
        ))
    }
}

/// Runs until `shutdown` is ready. `settings` is given the storage in which the work folder lies.
pub async fn coordinator(
    sources: ConfigSources,
    settings: impl FnOnce(Storage) -> Result<CoordinatorSettings>,
    (local_workers, resources): (usize, Resources),
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    sinter_common::outage::leave_catalog_outages_to_scheduler();
    let file = sources.file.as_deref().unwrap_or(Path::new(DEFAULT_FILE));
    let contents = contents(file);
    let (first, storage) = sources.read(sources.file.as_deref())?;
    let settings = settings(storage)?;
    sinter_formats::spill::configure(resources.memory, &resources.spill_folder);
    let resources = Resources { memory: LOCAL_WORKER_MEMORY, slots: Some(1), ..resources };
    let worker = |number| {
        Ok(Worker::new(
            Engine::new(settings.storage.clone(), resources.clone())?,
            &format!("{}-local-{number}", settings.name),
        ))
    };
    let workers: Vec<_> = (1..=local_workers).map(worker).collect::<Result<_>>()?;
    let until = async |dispatcher: Arc<dyn Dispatcher>| {
        let workers = Vec::from_iter(
            workers.into_iter().map(|worker: Worker| worker.with_storage_access(dispatcher.clone())),
        );
        let stop = async {
            shutdown.await;
            workers.iter().for_each(|worker| worker.drain(Drain::HandBack));
            Ok(())
        };
        let serve = futures::future::try_join_all(workers.iter().map(|worker| worker.serve(&*dispatcher)));
        tokio::try_join!(stop, serve).map(drop)
    };
    // The runtime is leaked, so that the process can exit without waiting for a plan that nobody wants.
    let job_runtime = Box::leak(Box::new(sinter_common::threads::runtime("sinter-jobs")?));
    let (sender, changes) = mpsc::channel(1);
    let reread = || Ok(sources.read(Some(file))?.0);
    tokio::select! {
        ended = server::run(settings, (first, changes), job_runtime.handle().clone(), until) => ended,
        never = follow(file, contents, reread, sender) => never,
    }
}

/// Reads the config file, and the files with the secrets of its tokens.
fn contents(file: &Path) -> Vec<Option<Vec<u8>>> {
    let secret_files = Config::load(Some(file)).map(|config| config.secret_files()).unwrap_or_default();
    [file.to_owned()].into_iter().chain(secret_files).map(|path| std::fs::read(path).ok()).collect()
}

/// Sends a new configuration whenever those files have changed from `loaded`.
async fn follow(
    file: &Path,
    mut loaded: Vec<Option<Vec<u8>>>,
    read: impl Fn() -> Result<ReloadableConfig>,
    changes: mpsc::Sender<Result<ReloadableConfig>>,
) -> Result<()> {
    let mut last = loaded.clone();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let now = contents(file);
        // A half-written file can be a valid config too, so the file must be the same in two polls in a row.
        if now != loaded && now == last {
            let config = read();
            if contents(file) == now && changes.send(config).await.is_ok() {
                loaded.clone_from(&now);
            }
        }
        last = now;
    }
}
