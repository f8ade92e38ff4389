//! A worker with one slot, which follows the protocol as `worker/src/lease.rs` does, and rewrites
//! rows as its task says.

use roaring::RoaringTreemap;
use sinter_common::deletes;
use sinter_proto::completion::Result as Outcome;
use sinter_proto::{
    Completion, Done, Failure, Heartbeat, InputRows, Lease, Output, Proof, Report, TASK_VERSION, Task,
};

use crate::coordinator::{Answer, Call};
use crate::lake::Lake;
use crate::rows::{self, ROW_BYTES, Row};

pub struct Worker {
    identity: sinter_proto::Worker,
    /// The request or the attempt about which it expects an answer.
    awaited: String,
    asked: Option<(String, u64)>,
    stage: Stage,
    steps: u64,
    pub frozen_until_ms: u64,
    /// Which coordinator it calls.
    pub coordinator: usize,
}

enum Stage {
    Asking,
    /// The number is how many steps are left. A worker that is stuck has none.
    Working(Box<Lease>, Option<u32>),
    /// It has written its files, and asks whether they are still wanted.
    Written(Box<Lease>, Report),
    Ending(Completion),
}

impl Worker {
    pub fn new(lake: &mut Lake) -> Self {
        let id = format!("worker-{}", lake.random.u32(..));
        let identity =
            sinter_proto::Worker { id, slots: 1, task_version: TASK_VERSION, ..Default::default() };
        Self {
            identity,
            awaited: lake.unique().to_string(),
            asked: None,
            stage: Stage::Asking,
            steps: 0,
            frozen_until_ms: 0,
            coordinator: 0,
        }
    }

    pub fn leave(&self) -> Call {
        Call::Leave(self.identity.clone())
    }

    fn end(&mut self, lake: &mut Lake, lease: &Lease, result: Outcome) {
        if !matches!(result, Outcome::Report(_)) {
            lake.delete_folder(&lease.output_prefix);
        }
        self.stage = Stage::Ending(Completion {
            attempt: lease.attempt.clone(),
            job: lease.job.clone(),
            result: Some(result),
        });
    }

    /// Does a piece of work, and makes the call that is due.
    pub fn step(&mut self, lake: &mut Lake, now_ms: u64) -> Option<Call> {
        // A request for a lease is repeated only when it seems lost. A leader holds one for up to 2 seconds.
        if matches!(self.stage, Stage::Asking) {
            if self.asked.as_ref().is_some_and(|(id, at_ms)| *id == self.awaited && now_ms < at_ms + 2500) {
                return None;
            }
            self.asked = Some((self.awaited.clone(), now_ms));
        }
        match std::mem::replace(&mut self.stage, Stage::Asking) {
            Stage::Working(lease, Some(0)) => {
                let report = rewrite(lake, &lease).filter(|_| !lake.fails(40));
                let failure = Failure {
                    is_proof: false,
                    message: "an injected fault".into(),
                    retryable: !lake.fails(300),
                };
                match report {
                    Some(report) => self.stage = Stage::Written(lease, report),
                    None => self.end(lake, &lease, Outcome::Failure(failure)),
                }
            }
            Stage::Working(lease, Some(left)) => {
                self.stage = Stage::Working(lease, Some(left - 1));
                self.steps += 1;
            }
            stage => self.stage = stage,
        }
        Some(match &self.stage {
            Stage::Asking => Call::Lease(self.identity.clone(), self.awaited.clone()),
            Stage::Working(lease, _) | Stage::Written(lease, _) => Call::Renew(Heartbeat {
                attempt: lease.attempt.clone(),
                job: lease.job.clone(),
                worker: Some(self.identity.clone()),
                steps: self.steps,
                bytes_done: 0,
            }),
            Stage::Ending(completion) => Call::Complete(completion.clone()),
        })
    }

    pub fn receive(&mut self, lake: &mut Lake, about: &str, answer: Answer) {
        if about != self.awaited {
            return;
        }
        match (std::mem::replace(&mut self.stage, Stage::Asking), answer) {
            (Stage::Asking, Answer::Lease(Some(lease))) => {
                self.awaited.clone_from(&lease.attempt);
                let steps = if lake.fails(30) { 40 } else { lake.random.u32(..3) };
                self.stage = Stage::Working(lease, (!lake.fails(20)).then_some(steps));
            }
            (Stage::Asking, Answer::Lease(None)) | (Stage::Ending(_), Answer::Done) => {
                self.awaited = lake.unique().to_string()
            }
            (Stage::Written(lease, report), Answer::Wanted(true)) => {
                self.end(lake, &lease, Outcome::Report(report))
            }
            (Stage::Working(lease, _) | Stage::Written(lease, _), Answer::Wanted(false)) => {
                self.end(lake, &lease, Outcome::HandedBack(Done {}))
            }
            (stage, _) => self.stage = stage,
        }
    }
}

/// Returns the live rows and each input's counts, or `None` if a file is missing.
fn read(lake: &Lake, task: &Task) -> Option<(Vec<Row>, Vec<InputRows>)> {
    let (mut kept, mut counts) = (Vec::new(), Vec::new());
    for input in &task.inputs {
        let mut live: Vec<_> = (0..).zip(rows::decode(&lake.get(&input.path)?)).collect();
        for delete in task.position_deletes.iter().filter(|delete| delete.sequence >= input.sequence) {
            rows::delete_positions(&mut live, &input.path, lake.get(&delete.path)?);
        }
        for delete in task.equality_deletes.iter().filter(|delete| delete.sequence > input.sequence) {
            rows::delete_keys(&mut live, &lake.get(&delete.path)?);
        }
        let dropped: RoaringTreemap =
            (0..input.rows).filter(|position| !live.iter().any(|(own, _)| own == position)).collect();
        counts.push(InputRows {
            expired: Vec::new(),
            read: input.rows,
            deleted: dropped.len(),
            dropped: deletes::to_bytes(&dropped),
        });
        kept.extend(live.into_iter().map(|(_, row)| row));
    }
    Some((kept, counts))
}

fn rewrite(lake: &mut Lake, lease: &Lease) -> Option<Report> {
    let task = lease.task.as_ref()?;
    let (mut kept, inputs) = read(lake, task)?;
    let (sizes, bytes) = (task.sizes?, (kept.len() * ROW_BYTES) as u64);
    let files = if bytes <= sizes.max { 1 } else { (bytes + sizes.target / 2) / sizes.target } as usize;
    let mut outputs = Vec::new();
    for left in (1..=files).rev().filter(|_| bytes > 0) {
        let mut stored: Vec<_> = kept.drain(..kept.len() / left).collect();
        let (path, count) = (format!("{}{left}.parquet", lease.output_prefix), stored.len() as u64);
        // Now and then the store changes a value, which only the proof shows.
        let is_damaged = lake.fails(20);
        stored[0].1 += u32::from(is_damaged);
        if !is_damaged {
            lake.verified.insert(path.clone());
        }
        if !lake.swept.contains(&lease.job.parse().unwrap()) {
            lake.outputs.insert(path.clone());
        }
        lake.put(&path, rows::encode(&stored, 0));
        let proof = Proof {
            rows_read_back: count,
            source_fingerprint: vec![0],
            stored_fingerprint: vec![is_damaged.into()],
        };
        let size = count * ROW_BYTES as u64;
        outputs.push(Output { path, size, rows: count, proof: Some(proof), ..Output::default() });
    }
    Some(Report { inputs, outputs, ..Report::default() })
}
