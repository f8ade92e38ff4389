//! One seed's run: a time of faults, and then a calm in which everything must come right.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use sinter_common::JobId;
use sinter_proto::commit_every::Amount;
use sinter_proto::job_request::Stage;
use sinter_proto::{CommitEvery, CompactRequest, JobRequest, JobState, JobStatus, TableName};
use uuid::Uuid;

use crate::lake::{Lake, TABLE};
use crate::leader::{Call, Etcd, Leader, Reply};
use crate::table::Remote;
use crate::worker::Worker;
use crate::{Safeguards, Verdict};

const COORDINATORS: usize = 3;
const WORKERS: usize = 3;
const STORMY_STEPS: u32 = 1500;
/// Some forty times what a job takes.
const CALM_STEPS: u32 = 20_000;

#[derive(Clone)]
enum Message {
    ToCoordinator(usize, Call),
    /// Only the worker that made the attempt takes notice.
    ToWorkers(Reply),
}

pub struct World {
    random: Rng,
    pub remote: Remote,
    now_ms: u64,
    etcd: Etcd,
    backup: Option<BTreeMap<String, Vec<u8>>>,
    /// A coordinator that believes that it leads has a `Leader`. Several may.
    coordinators: [Option<Leader>; COORDINATORS],
    workers: Vec<Worker>,
    /// Each with the time at which it arrives.
    network: Vec<(u64, Message)>,
    requests: BTreeMap<JobId, JobRequest>,
    /// Jobs that were under way when state was lost, and whose files may therefore stay.
    orphaned: BTreeSet<JobId>,
    /// Each seed has its own mix: how often, in a thousand steps, something fails or a rival writes.
    fault_rate: u32,
    rival_rate: u32,
}

impl World {
    pub fn new(seed: u64, safeguards: Safeguards) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut lake = Lake::new(random.fork(), safeguards.check);
        Self {
            workers: (0..WORKERS).map(|_| Worker::new(&mut lake)).collect(),
            remote: Remote(Arc::new(Mutex::new(lake))),
            now_ms: 0,
            etcd: Etcd { keys: BTreeMap::new(), epoch: 0, is_fenced: safeguards.fencing },
            backup: None,
            coordinators: Default::default(),
            network: Vec::new(),
            requests: BTreeMap::new(),
            orphaned: BTreeSet::new(),
            fault_rate: random.u32(1..25),
            rival_rate: random.u32(..15),
            random,
        }
    }

    pub fn run(&mut self) -> Verdict {
        for _ in 0..STORMY_STEPS {
            if self.random.u32(..1000) < self.fault_rate {
                self.fault();
            }
            if self.random.u32(..1000) < self.rival_rate {
                self.remote.lake().rival_writes();
            }
            if self.random.u32(..1000) < 5 || self.requests.is_empty() {
                self.submit();
            }
            self.step()?;
        }
        self.remote.lake().has_faults = false;
        self.calm_down()?;
        self.audit()?;
        for allowed in [&[JobState::Committed, JobState::NothingToDo][..], &[JobState::NothingToDo]] {
            let id = self.submit().unwrap();
            let status = self.calm_down()?.into_iter().find(|status| status.id() == id.to_string()).unwrap();
            let is_complete = status.tally.as_ref().is_some_and(|tally| tally.given_up.is_empty());
            if !allowed.contains(&status.state()) || !is_complete {
                return Err(format!("rule 6: with no faults, a job ended as {status:?}"));
            }
        }
        self.audit()
    }

    fn leader(&mut self) -> Option<&mut Leader> {
        self.coordinators.iter_mut().flatten().find(|leader| leader.epoch == self.etcd.epoch)
    }

    fn submit(&mut self) -> Option<JobId> {
        let amounts =
            [None, None, Some(Amount::Groups(1)), Some(Amount::InputBytes(2000)), Some(Amount::Ms(1000))];
        let compact = CompactRequest {
            target_size: Some(1024),
            max_group_size: Some(1024),
            min_input_files: Some(2),
            all_or_nothing: self.random.u8(..4) == 0,
            commit_every: self.random.choice(amounts)?.map(|amount| CommitEvery { amount: Some(amount) }),
            ..CompactRequest::default()
        };
        let (id, now_ms) = (JobId(Uuid::from_u128(self.random.u128(..))), self.now_ms);
        let table = Some(TableName { location: TABLE.to_owned(), ..TableName::default() });
        let request = JobRequest {
            id: id.to_string(),
            table,
            stage: Some(Stage::Compact(compact)),
            ..JobRequest::default()
        };
        // Now and then the table goes by another name, so that two jobs run on it at once.
        let key = if self.random.u8(..5) == 0 { "an alias" } else { TABLE }.to_owned();
        self.leader()?.scheduler.submit(now_ms, request.clone(), key, "someone").unwrap();
        self.requests.insert(id, request);
        Some(id)
    }

    fn fault(&mut self) {
        let (node, worker) = (self.random.usize(..COORDINATORS), self.random.usize(..WORKERS));
        let (now_ms, until_ms) = (self.now_ms, self.now_ms + self.random.u64(..6000));
        match self.random.u32(..100) {
            0..15 => self.coordinators[node] = None,
            15..30 => self.leader().into_iter().for_each(|leader| leader.frozen_until_ms = until_ms),
            // The leader's lease in etcd ends, and it does not know.
            30..55 => self.etcd.epoch += 1,
            55..65 => self.workers[worker] = Worker::new(&mut self.remote.lake()),
            65..70 => {
                let left = std::mem::replace(&mut self.workers[worker], Worker::new(&mut self.remote.lake()));
                self.send(Message::ToCoordinator(left.coordinator, left.leave()));
            }
            70..73 => {
                self.leader().into_iter().for_each(|leader| leader.scheduler.pause(now_ms, TABLE, "someone"))
            }
            73..85 => self.workers[worker].frozen_until_ms = until_ms,
            85..89 => {
                let job = self.random.choice(self.requests.keys().copied());
                job.zip(self.leader())
                    .into_iter()
                    .for_each(|(job, leader)| leader.scheduler.cancel(now_ms, job, "someone"));
            }
            89..96 => self.backup = Some(self.etcd.keys.clone()),
            96 => self.lose_state("etcd wiped", BTreeMap::new()),
            // As the manual asks, the coordinators are stopped first.
            97 | 98 if self.remote.lake().in_flight.is_empty() => {
                let Some(backup) = self.backup.take() else { return };
                self.coordinators = Default::default();
                self.lose_state("etcd restored", backup);
            }
            _ => {
                self.remote.lake().delete("mem:/work/");
                self.lose_state("work folder lost", self.etcd.keys.clone());
            }
        }
    }

    fn lose_state(&mut self, how: &'static str, keys: BTreeMap<String, Vec<u8>>) {
        self.remote.lake().note(how);
        self.orphaned.extend(self.requests.keys());
        (self.etcd.keys, self.etcd.epoch) = (keys, self.etcd.epoch + 1);
    }

    /// A message may be lost, late or doubled.
    fn send(&mut self, message: Message) {
        let mut lake = self.remote.lake();
        let copies = if lake.fails(40) { 0 } else { 1 + u32::from(lake.fails(40)) };
        for _ in 0..copies {
            let delay_ms = if lake.fails(30) { self.random.u64(..5000) } else { 0 };
            self.network.push((self.now_ms + delay_ms, message.clone()));
        }
    }

    fn deliver(&mut self) {
        let now_ms = self.now_ms;
        for (_, message) in self.network.extract_if(.., |(at_ms, _)| *at_ms <= now_ms).collect::<Vec<_>>() {
            match message {
                Message::ToWorkers((attempt, answer)) => {
                    let awake = self.workers.iter_mut().filter(|worker| worker.frozen_until_ms <= now_ms);
                    awake
                        .for_each(|worker| worker.receive(&mut self.remote.lake(), &attempt, answer.clone()));
                }
                Message::ToCoordinator(node, call) => {
                    let leader =
                        self.coordinators[node].as_mut().filter(|leader| leader.frozen_until_ms <= now_ms);
                    if let Some(reply) = leader.and_then(|leader| leader.receive(now_ms, call)) {
                        self.send(Message::ToWorkers(reply));
                    }
                }
            }
        }
    }

    fn step(&mut self) -> Verdict {
        self.now_ms += self.random.u64(..30);
        match self.random.u32(..100) {
            0..25 => self.deliver(),
            25..45 => self.step_worker(),
            45 => {
                let mut lake = self.remote.lake();
                if lake.in_flight.pop().is_some_and(|snapshot| lake.land(snapshot)) {
                    lake.note("a commit landed late");
                }
            }
            _ => (0..COORDINATORS).for_each(|node| self.step_coordinator(node)),
        }
        self.remote.lake().verdict.clone()
    }

    fn step_worker(&mut self) {
        let (worker, now_ms) = (&mut self.workers[self.random.usize(..WORKERS)], self.now_ms);
        if worker.frozen_until_ms > now_ms {
            return;
        }
        let answers = |node: &usize| {
            self.coordinators[*node].as_ref().is_some_and(|leader| leader.frozen_until_ms <= now_ms)
        };
        let first = worker.coordinator + usize::from(self.remote.lake().fails(100));
        worker.coordinator =
            (first..first + COORDINATORS).map(|node| node % COORDINATORS).find(answers).unwrap_or(0);
        let (node, call) = (worker.coordinator, worker.step(&mut self.remote.lake(), now_ms));
        call.into_iter().for_each(|call| self.send(Message::ToCoordinator(node, call)));
    }

    fn step_coordinator(&mut self, node: usize) {
        let (now_ms, roll) = (self.now_ms, self.random.u32(..100));
        let Some(leader) = &mut self.coordinators[node] else {
            let is_lost = |leader: &mut Leader| leader.frozen_until_ms > now_ms + 1000;
            if roll < 10 && self.leader().is_none_or(is_lost) {
                self.coordinators[node] = Leader::elect(&mut self.etcd, &self.remote, now_ms).ok();
                if self.coordinators.iter().flatten().count() > 1 {
                    self.remote.lake().note("two leaders at once");
                }
            }
            return;
        };
        let is_calm = !self.remote.lake().has_faults;
        match roll {
            _ if leader.frozen_until_ms > now_ms => {}
            // A deposed leader notices only when a write is refused, or when the faults stop.
            _ if is_calm && leader.epoch != self.etcd.epoch => self.coordinators[node] = None,
            0 => leader.scheduler.resume(now_ms, TABLE),
            1..10 => leader.scheduler.tick(now_ms),
            10..35 => leader.work(now_ms),
            _ => match leader.flush(&mut self.etcd) {
                Some(replies) => replies.into_iter().for_each(|reply| self.send(Message::ToWorkers(reply))),
                None => {
                    self.remote.lake().note("a deposed leader's write refused");
                    self.coordinators[node] = None;
                }
            },
        }
    }

    /// Steps until every job has ended, and all that was frozen or on its way has arrived.
    fn calm_down(&mut self) -> Result<Vec<JobStatus>, String> {
        for _ in 0..CALM_STEPS / 20 {
            (0..20).try_for_each(|_| self.step())?;
            let now_ms = self.now_ms;
            let is_quiet = self.remote.lake().in_flight.is_empty()
                && self.network.iter().all(|(at_ms, _)| *at_ms <= now_ms)
                && self.workers.iter().all(|worker| worker.frozen_until_ms <= now_ms)
                && self.coordinators.iter().flatten().all(|leader| leader.frozen_until_ms <= now_ms);
            let ids: Vec<_> = self.requests.keys().copied().collect();
            if let Some(leader) = self
                .leader()
                .filter(|leader| is_quiet && ids.iter().all(|id| leader.scheduler.has_ended(*id)))
            {
                return Ok(leader.scheduler.statuses());
            }
        }
        Err(format!("a job does not end: {:?}", self.leader().map(|leader| leader.scheduler.statuses())))
    }

    /// What each job says of itself is true, it has committed once, and it has left nothing behind.
    fn audit(&mut self) -> Verdict {
        let statuses = self.leader().unwrap().scheduler.statuses();
        let mut lake = self.remote.lake();
        for status in statuses {
            let (id, state): (JobId, _) = (status.id().parse().unwrap(), status.state());
            lake.note(state.name());
            let mut made: Vec<_> =
                lake.commits.iter().filter(|(job, _)| *job == id).map(|(_, snapshot)| *snapshot).collect();
            let Some(Stage::Compact(request)) = &self.requests[&id].stage else { unreachable!() };
            let mut told: Vec<_> =
                status.tally.iter().flat_map(|tally| &tally.commits).map(|commit| commit.snapshot).collect();
            [&mut made, &mut told].into_iter().for_each(|ids| ids.retain(|id| !lake.erased.contains(id)));
            let is_resumed =
                status.error.as_ref().is_none_or(|fault| !fault.message.contains("cannot be resumed"));
            if self.orphaned.contains(&id) {
                continue;
            }
            lake.require(made.len() <= 1 || request.commit_every.is_some(), || {
                format!("{id} committed {made:?}")
            });
            if state != JobState::InDoubt {
                lake.require(made == told, || format!("{id} committed {made:?}, and says {status:?}"));
            }
            if state != JobState::InDoubt && is_resumed {
                let folder = format!("/sinter-{id}/");
                let is_stray = |path: &&String| {
                    path.contains(&folder) && !lake.ever_live.contains(*path) && !lake.late.contains(*path)
                };
                let stray = lake.files.keys().find(is_stray).cloned();
                lake.require(stray.is_none(), || format!("{stray:?} was left behind by {status:?}"));
            }
        }
        lake.verdict.clone()
    }
}
