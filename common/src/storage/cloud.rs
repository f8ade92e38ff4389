//! A cloud store whose credentials are found at the first request, and replaced when it refuses them.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error as StoreError, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result as StoreResult, UploadPart,
};
use tokio::sync::Mutex;

use super::factory::{self, Connections, Keys};
use super::location::Root;
use super::vending::Vending;
use super::{Location, Storage, StorageSettings};
use crate::aws::Aws;
use crate::{Error, Result, describe};

/// S3 deletes this many objects in one request.
const BATCH: usize = 1000;

#[derive(Clone)]
pub(super) struct Cloud(Arc<Inner>);

struct Inner {
    root: Root,
    settings: Arc<StorageSettings>,
    vending: Option<Arc<Vending>>,
    connections: Connections,
    clients: Mutex<HashMap<ClientName, Arc<dyn ObjectStore>>>,
}

/// Its settings, and the prefix of its vended keys.
type ClientName = (StorageSettings, Option<String>);

/// The client for a file, with the source and the serial of the keys that it will use.
#[derive(Clone)]
struct Route {
    client: Arc<dyn ObjectStore>,
    keys: Keys,
    serial: u64,
}

/// [`super::failure`] takes it out again.
pub(super) fn wrap(error: Error) -> StoreError {
    StoreError::Generic { store: "credentials", source: Box::new(error) }
}

impl Route {
    /// Whether the error may be a refusal of the keys, and there are new ones now.
    async fn renews_after(&self, error: &StoreError) -> StoreResult<bool> {
        // S3 answers an expired token with 400, and without a body to a HEAD.
        let is_refusal =
            matches!(error, StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. })
                || ["400 Bad Request", "401 Unauthorized", "403 Forbidden"]
                    .iter()
                    .any(|text| describe(error).contains(text));
        let refused = Some(self.serial);
        Ok(match &self.keys {
            Keys::Aws(aws) if is_refusal => aws.renew(self.serial).await.map_err(wrap)?,
            Keys::Vended(vending, _) if is_refusal => {
                vending.grants(refused).await.map_err(wrap)?.serial != self.serial
            }
            _ => false,
        })
    }

    /// For work that is too far along to be sent again here. Its caller may start over.
    async fn interruption(&self, error: StoreError) -> StoreError {
        match self.renews_after(&error).await {
            Ok(true) => {
                let cause = super::failure("go on with", "a request", &error);
                wrap(Error::unavailable(cause).context("the credentials have been renewed since"))
            }
            Ok(false) => error,
            Err(error) => error,
        }
    }
}

impl Cloud {
    pub(super) fn new(root: Root, Storage { settings, vending, connections, .. }: &Storage) -> Self {
        let (settings, vending, connections) = (settings.clone(), vending.clone(), connections.clone());
        Self(Arc::new(Inner { root, settings, vending, connections, clients: Mutex::default() }))
    }

    async fn find_route(&self, key: &Path) -> Result<Route> {
        let (inner, file) = (&*self.0, Location { root: self.0.root.clone(), key: key.clone() });
        let (mut settings, mut vended, mut excuse) = ((*inner.settings).clone(), None, None);
        if let Some(vending) = &inner.vending {
            let issued = vending.grants(None).await?;
            (settings, excuse) = (issued.value.settings(&settings, &file), issued.value.excuse());
            vended =
                issued.value.keys(&file).map(|(prefix, _)| (vending.clone(), prefix.clone(), issued.serial));
        }
        let explain = |error: Error| excuse.iter().fold(error, Error::remedy);
        let (keys, prefix, serial) = match (vended, &inner.root) {
            (Some((vending, prefix, serial)), _) => (Keys::Vended(vending, file), Some(prefix), serial),
            (None, Root::S3 { .. }) => {
                let aws = Aws::of(settings.identity()?);
                let serial = aws.keys().await.map_err(explain)?.serial;
                (Keys::Aws(aws), None, serial)
            }
            (None, _) => (Keys::Settings, None, 0),
        };
        let (mut clients, name) = (inner.clients.lock().await, (settings, prefix));
        let client = match clients.get(&name) {
            Some(client) => client.clone(),
            None => {
                let client =
                    factory::build(&inner.root, &name.0, &keys, &inner.connections).await.map_err(explain)?;
                clients.entry(name).or_insert(client).clone()
            }
        };
        Ok(Route { client, keys, serial })
    }

    async fn route(&self, key: &Path) -> StoreResult<Route> {
        self.find_route(key).await.map_err(wrap)
    }

    /// A request that was refused did nothing, so it is sent once more if there are new keys.
    async fn send<T, F>(&self, key: &Path, request: impl Fn(Route) -> F) -> StoreResult<T>
    where
        F: Future<Output = StoreResult<T>>,
    {
        let route = self.route(key).await?;
        match request(route.clone()).await {
            Err(error) if route.renews_after(&error).await? => request(self.route(key).await?).await,
            answer => answer,
        }
    }

    fn listing(
        &self,
        folder: Option<&Path>,
        after: Option<Path>,
    ) -> BoxStream<'static, StoreResult<ObjectMeta>> {
        let (cloud, folder) = (self.clone(), folder.cloned().unwrap_or_default());
        let start = async move {
            let request = |route: Route| {
                let mut files = match &after {
                    Some(after) => route.client.list_with_offset(Some(&folder), after),
                    None => route.client.list(Some(&folder)),
                };
                async move {
                    let first = files.try_next().await?;
                    let rest = files.or_else(move |error| {
                        let route = route.clone();
                        async move { Err(route.interruption(error).await) }
                    });
                    // A stream that has ended must not be asked again.
                    let rest = rest.take(if first.is_some() { usize::MAX } else { 0 });
                    Ok(stream::iter(first.map(Ok)).chain(rest))
                }
            };
            cloud.send(&folder, request).await
        };
        stream::once(start).try_flatten().boxed()
    }

    /// Files that one client reaches go together, and the results keep their order.
    async fn delete_batch(&self, files: Vec<Path>) -> StoreResult<Vec<StoreResult<Path>>> {
        let (mut routed, mut results) = (Vec::new(), Vec::new());
        for file in files {
            routed.push((self.route(&file).await?, file));
        }
        for run in routed.chunk_by(|(one, _), (other, _)| Arc::ptr_eq(&one.client, &other.client)) {
            let (route, files) = (&run[0].0, Vec::from_iter(run.iter().map(|(_, file)| file.clone())));
            let delete = || {
                route.client.delete_stream(stream::iter(files.clone()).map(Ok).boxed()).collect::<Vec<_>>()
            };
            let first = delete().await;
            let is_renewed = match first.iter().find_map(|result| result.as_ref().err()) {
                Some(error) => route.renews_after(error).await?,
                None => false,
            };
            results.extend(if is_renewed { delete().await } else { first });
        }
        Ok(results)
    }
}

impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0.root)
    }
}

impl fmt::Debug for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[async_trait]
impl ObjectStore for Cloud {
    async fn put_opts(&self, key: &Path, content: PutPayload, options: PutOptions) -> StoreResult<PutResult> {
        let (content, options) = (&content, &options);
        self.send(key, |to| async move { to.client.put_opts(key, content.clone(), options.clone()).await })
            .await
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        options: PutMultipartOptions,
    ) -> StoreResult<Box<dyn MultipartUpload>> {
        let options = &options;
        let start = |route: Route| async move {
            Ok(Parts { upload: route.client.put_multipart_opts(key, options.clone()).await?, route })
        };
        Ok(Box::new(self.send(key, start).await?))
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> StoreResult<GetResult> {
        let options = &options;
        self.send(key, |to| async move { to.client.get_opts(key, options.clone()).await }).await
    }

    fn delete_stream(
        &self,
        files: BoxStream<'static, StoreResult<Path>>,
    ) -> BoxStream<'static, StoreResult<Path>> {
        let cloud = self.clone();
        let delete = move |batch: Vec<StoreResult<Path>>| {
            let cloud = cloud.clone();
            async move {
                cloud.delete_batch(batch.into_iter().collect::<StoreResult<_>>()?).await.map(stream::iter)
            }
        };
        files.chunks(BATCH).then(delete).try_flatten().boxed()
    }

    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, StoreResult<ObjectMeta>> {
        self.listing(folder, None)
    }

    fn list_with_offset(
        &self,
        folder: Option<&Path>,
        after: &Path,
    ) -> BoxStream<'static, StoreResult<ObjectMeta>> {
        self.listing(folder, Some(after.clone()))
    }

    async fn list_with_delimiter(&self, folder: Option<&Path>) -> StoreResult<ListResult> {
        let key = folder.cloned().unwrap_or_default();
        self.send(&key, |to| async move { to.client.list_with_delimiter(folder).await }).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> StoreResult<()> {
        let options = &options;
        self.send(to, |route| async move { route.client.copy_opts(from, to, options.clone()).await }).await
    }
}

struct Parts {
    upload: Box<dyn MultipartUpload>,
    route: Route,
}

impl fmt::Debug for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an upload")
    }
}

#[async_trait]
impl MultipartUpload for Parts {
    fn put_part(&mut self, content: PutPayload) -> UploadPart {
        let (part, route) = (self.upload.put_part(content), self.route.clone());
        let sent = async move {
            match part.await {
                Err(error) => Err(route.interruption(error).await),
                sent => sent,
            }
        };
        sent.boxed()
    }

    async fn complete(&mut self) -> StoreResult<PutResult> {
        match self.upload.complete().await {
            Err(error) => Err(self.route.interruption(error).await),
            done => done,
        }
    }

    async fn abort(&mut self) -> StoreResult<()> {
        self.upload.abort().await
    }
}
