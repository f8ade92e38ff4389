//! Messages far beyond gRPC's usual limit of 4 MiB, through a real server.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use sinter_common::Dispatcher;
use sinter_common::rpc::{Client, ClientSettings, TlsFiles};
use sinter_common::storage::Storage;
use sinter_coordinator::core::SchedulerConfig;
use sinter_coordinator::server::{self, CoordinatorSettings, ReloadableConfig};
use sinter_formats::iceberg::sample::{NewFile, Role};
use sinter_proto::job_request::Stage;
use sinter_proto::{
    Completion, InputRows, JobQuery, JobRequest, LeaseRequest, Output, Proof, Report, TASK_VERSION, Worker,
    completion,
};
use uuid::Uuid;

use crate::fixture::*;

const LARGE: usize = 8 << 20;

#[tokio::test(flavor = "multi_thread")]
async fn a_large_task_and_a_large_report_get_through() {
    let table = Fixture::simple(2).await;
    let file = |index| {
        let file = Output {
            path: format!("/{}/{index}", "x".repeat(LARGE / 1000)),
            size: 1,
            rows: 1,
            ..Output::default()
        };
        NewFile { file, role: Role::Data, partition: vec![0] }
    };
    table.writer.commit((0..1000).map(file).collect()).await.unwrap();
    let (work, target) = (tempfile::tempdir().unwrap(), table.target(Storage::default()));
    let listen = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let settings = CoordinatorSettings {
        https: false,
        peer_ca: None,
        table_metrics: 0,
        advertised_http: None,
        allow_plain_api: false,
        name: "test".to_owned(),
        listen,
        http: "127.0.0.1:0".parse().unwrap(),
        etcd: None,
        work_dir: work.path().display().to_string(),
        storage: Storage::default(),
        scheduler: SchedulerConfig::IN_PROCESS,
        tls: TlsFiles::default(),
        allow_unauthenticated: false,
    };
    let config = ReloadableConfig {
        tables: Arc::new(target.clone()),
        policies: Default::default(),
        tokens: Vec::new(),
    };
    let calls = async |_| {
        let client =
            Client::new(&ClientSettings { addresses: vec![listen.to_string()], ..Default::default() })
                .unwrap();
        let (id, request) = (Uuid::new_v4().to_string(), Uuid::new_v4().to_string());
        let job = &JobRequest {
            id: id.clone(),
            table: Some(target.name()),
            stage: Some(Stage::Compact(defaults())),
            ..JobRequest::default()
        };
        client
            .call_within(Duration::from_secs(60), |to| async { to.control().submit(job.clone()).await })
            .await
            .unwrap();

        let worker = Some(Worker { task_version: TASK_VERSION, ..Worker::default() });
        let mut lease = None;
        for _ in 0..30 {
            if lease.is_none() {
                lease = client
                    .lease(LeaseRequest { worker: worker.clone(), id: request.clone() })
                    .await
                    .unwrap()
                    .lease;
            }
        }
        let lease = lease.unwrap();
        assert!(lease.encoded_len() > LARGE);

        let fingerprint = vec![1; LARGE];
        let proof = Proof {
            rows_read_back: 1000,
            source_fingerprint: fingerprint.clone(),
            stored_fingerprint: fingerprint,
        };
        let output = Output {
            path: format!("{}0", lease.output_prefix),
            rows: 1000,
            proof: Some(proof),
            ..Output::default()
        };
        let inputs = vec![InputRows { read: 1, ..InputRows::default() }; 1000];
        let result =
            Some(completion::Result::Report(Report { inputs, outputs: vec![output], ..Report::default() }));
        client
            .complete(Completion { job: id.clone(), attempt: lease.attempt.clone(), result })
            .await
            .unwrap();
        let query = &JobQuery { id, ..JobQuery::default() };
        let status = client.call(|to| async { to.control().get_job(query.clone()).await }).await.unwrap();
        // Once it is accepted, the job finds that the output does not exist, and plans again.
        let tally = status.tally.unwrap();
        assert_eq!(tally.groups_done + tally.replans, 1);
        Ok(())
    };
    server::run(
        settings,
        (config, tokio::sync::mpsc::channel(1).1),
        tokio::runtime::Handle::current(),
        calls,
    )
    .await
    .unwrap();
}
