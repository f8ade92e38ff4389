//! Keeps a coordinator busy with simulated workers, each on a gRPC connection of its own, and
//! prints what they measured as JSON. `bench/run cluster` starts it.
//!
//! The table is real metadata without data files. A worker sleeps for its task, sends heartbeats
//! meanwhile, and reports a made-up output.

#![allow(clippy::unwrap_used, reason = "any failure should stop the benchmark")]

use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::json;
use sinter_common::rpc::{Client, ClientSettings};
use sinter_common::storage::Storage;
use sinter_common::units::MIB;
use sinter_common::{Dispatcher, Properties};
use sinter_formats::iceberg::sample::{Definition, NewFile, Role, SampleTable};
use sinter_proto::job_request::Stage;
use sinter_proto::{
    ColumnStats, CompactRequest, Completion, Heartbeat, InputRows, JobQuery, JobRequest, JobState, Lease,
    LeaseRequest, Output, Proof, Report, TASK_VERSION, TableName, Worker, completion,
};
use tokio::time::sleep;
use uuid::Uuid;

const COLUMNS: i32 = 20;
const FILES_PER_GROUP: u64 = 20;
/// Far shorter than real tasks, which makes the load heavier.
const TASK_MS: Range<u64> = 2000..4000;
/// Workers start one after another within this time. Their first leases are measured too.
const RAMP: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Measured {
    leases: Vec<Duration>,
    reports: Vec<Duration>,
    busy: Duration,
    lived: Duration,
}

async fn make_table(location: &str, groups: u64) {
    let column = |id| json!({"id": id, "name": format!("column_{id}"), "type": "long", "required": false});
    let definition = Definition {
        format_version: 2,
        fields: (1..=COLUMNS).map(column).collect(),
        partition_fields: json!([{"field-id": 1000, "source-id": 1, "name": "part", "transform": "truncate[1]"}]),
        properties: Properties::new(),
    };
    let file = |index| {
        let path = format!("{location}/data/{}.parquet", Uuid::new_v4());
        let file = Output { path, size: 20 * MIB, rows: 100_000, ..Output::default() };
        NewFile { file, role: Role::Data, partition: vec![(index / FILES_PER_GROUP) as i64] }
    };
    let table = SampleTable::create(&Storage::default(), location, definition).await.unwrap();
    table.commit((0..groups * FILES_PER_GROUP).map(file).collect()).await.unwrap();
}

fn report(lease: &Lease) -> Report {
    let task = lease.task.as_ref().unwrap();
    let (rows, bound) = (task.input_rows(), Some(vec![0; 8]));
    let stats = |field_id| ColumnStats {
        field_id,
        values: rows,
        min: bound.clone(),
        max: bound.clone(),
        ..Default::default()
    };
    let output = Output {
        deletes: Vec::new(),
        partition: Vec::new(),
        index_blocks: Vec::new(),
        path: format!("{}00000.parquet", lease.output_prefix),
        size: task.input_bytes(),
        rows,
        split_offsets: vec![4],
        columns: (1..=COLUMNS).map(stats).collect(),
        proof: Some(Proof {
            rows_read_back: rows,
            source_fingerprint: vec![1; 16],
            stored_fingerprint: vec![1; 16],
        }),
    };
    let inputs =
        task.inputs.iter().map(|input| InputRows { read: input.rows, ..InputRows::default() }).collect();
    Report { inputs, outputs: vec![output], ..Report::default() }
}

async fn work(client: Client, number: u32, delay: Duration, until: Instant) -> Measured {
    sleep(delay).await;
    let worker = Some(Worker {
        id: format!("swarm-{number}"),
        slots: 1,
        task_version: TASK_VERSION,
        ..Default::default()
    });
    let (mut measured, mut random, born) =
        (Measured::default(), fastrand::Rng::with_seed(number.into()), Instant::now());
    while Instant::now() < until {
        let (request, asked) =
            (LeaseRequest { worker: worker.clone(), id: Uuid::new_v4().to_string() }, Instant::now());
        let lease = client.lease(request).await.unwrap().lease.unwrap();
        measured.leases.push(asked.elapsed());

        let (job, attempt) = (lease.job.clone(), lease.attempt.clone());
        let task = Duration::from_millis(random.u64(TASK_MS));
        let beat = async {
            for steps in 1.. {
                sleep(Duration::from_millis(lease.heartbeat_ms)).await;
                let (job, attempt, worker) = (job.clone(), attempt.clone(), worker.clone());
                assert!(
                    client
                        .heartbeat(Heartbeat { job, attempt, worker, steps, bytes_done: 0 })
                        .await
                        .unwrap()
                        .wanted
                );
            }
        };
        tokio::time::timeout(task, beat).await.unwrap_err();
        measured.busy += task;

        let (result, sent) = (Some(completion::Result::Report(report(&lease))), Instant::now());
        let last = Heartbeat {
            job: job.clone(),
            attempt: attempt.clone(),
            worker: worker.clone(),
            ..Default::default()
        };
        assert!(client.heartbeat(last).await.unwrap().wanted);
        client.complete(Completion { job, attempt, result }).await.unwrap();
        measured.reports.push(sent.elapsed());
    }
    measured.lived = born.elapsed();
    measured
}

fn percentiles(mut times: Vec<Duration>) -> serde_json::Value {
    times.sort_unstable();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    json!({"p50": at(50), "p99": at(99), "max": at(100)})
}

#[tokio::main]
async fn main() {
    let [_, address, location, workers, seconds] = &Vec::from_iter(std::env::args())[..] else {
        return eprintln!("usage: swarm COORDINATOR NEW_FOLDER WORKERS SECONDS");
    };
    let (workers, seconds): (u32, u64) = (workers.parse().unwrap(), seconds.parse().unwrap());
    let connect =
        || Client::new(&ClientSettings { addresses: vec![address.clone()], ..Default::default() }).unwrap();
    let groups = u64::from(workers) * (2 + seconds * 1000 / TASK_MS.start.midpoint(TASK_MS.end));
    make_table(location, groups).await;

    let (operator, id) = (connect(), Uuid::new_v4().to_string());
    let table = Some(TableName { location: location.clone(), ..TableName::default() });
    let job = &JobRequest {
        id: id.clone(),
        table,
        stage: Some(Stage::Compact(CompactRequest::default())),
        ..JobRequest::default()
    };
    operator.call(|to| async { to.control().submit(job.clone()).await }).await.unwrap();
    let query = &JobQuery { id, wait_ms: 200, with_attempts: false };
    let status =
        || async { operator.call(|to| async { to.control().get_job(query.clone()).await }).await.unwrap() };
    while status().await.state() == JobState::Planning {}

    let until = Instant::now() + Duration::from_secs(seconds);
    let start = |number| tokio::spawn(work(connect(), number, RAMP * number / workers, until));
    let all = futures::future::try_join_all((0..workers).map(start)).await.unwrap();
    let leases: Vec<_> = all.iter().flat_map(|each| each.leases.clone()).collect();
    let tally = status().await.tally.unwrap();
    assert_eq!([tally.attempts, tally.groups_done], [leases.len() as u64; 2]);
    let total = |time: fn(&Measured) -> Duration| all.iter().map(time).sum::<Duration>().as_secs_f64();
    let results = json!({
        "groups": groups,
        "leases": leases.len(),
        "busy": total(|each| each.busy) / total(|each| each.lived),
        "lease_ms": percentiles(leases),
        "report_ms": percentiles(all.iter().flat_map(|each| each.reports.clone()).collect()),
    });
    println!("{results}");
}
