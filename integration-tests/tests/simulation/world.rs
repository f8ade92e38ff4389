//! One seed's run: a time of faults, and then a time without any, in which everything must come right.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use sinter_common::JobId;
use sinter_coordinator::core::Scheduler;
use sinter_proto::commit_every::Amount;
use sinter_proto::job_request::Stage;
use sinter_proto::upkeep_request::OlderThan;
use sinter_proto::{
    CommitEvery, CompactRequest, JobRequest, JobState, JobStatus, MaintenanceRequest, MaintenanceStage,
    TableName,
};
use uuid::Uuid;

use crate::audit::{self, Exemptions};
use crate::coordinator::{Answer, Call, Coordinator, Reply};
use crate::lake::{Lake, MARKERS, SharedLake, TABLE, WORK_FOLDER};
use crate::reservations::MOST_SILENCE_MS;
use crate::rival::Rival;
use crate::worker::Worker;
use crate::{Safeguards, Verdict};

const COORDINATORS: usize = 3;
const WORKERS: usize = 3;
const STEPS_WITH_FAULTS: u32 = 800;
/// This is about fifty times what a job takes.
const MOST_STEPS_WITHOUT_FAULTS: u32 = 10_000;
/// Jobs that name the table in different ways do not wait for each other.
const TABLE_KEYS: [&str; 2] = [TABLE, "an alias"];
const STAGES: [MaintenanceStage; 4] = [
    MaintenanceStage::Rollback,
    MaintenanceStage::RewriteManifests,
    MaintenanceStage::Expire,
    MaintenanceStage::RemoveOrphans,
];

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "few messages are in flight at once")]
enum Message {
    ToCoordinator(usize, Call),
    /// Only the worker that awaits the reply takes notice.
    ToWorkers(Reply),
}

pub struct World {
    random: Rng,
    pub lake: SharedLake,
    now_ms: u64,
    backup: Option<BTreeMap<String, Vec<u8>>>,
    /// Several coordinators may believe at once that they lead. The others are `None`.
    coordinators: [Option<Coordinator>; COORDINATORS],
    workers: Vec<Worker>,
    rival: Rival,
    /// Each message has the time at which it arrives.
    network: Vec<(u64, Message)>,
    jobs: BTreeSet<JobId>,
    exemptions: Exemptions,
    /// How often in a thousand steps something fails, a rival writes, and maintenance is asked for.
    /// Each seed has its own mix.
    fault_rate: u32,
    rival_rate: u32,
    maintenance_rate: u32,
}

impl World {
    pub fn new(seed: u64, safeguards: Safeguards) -> Self {
        // Sinter takes the jitter of its pauses from this thread's generator.
        fastrand::seed(!seed);
        let mut random = Rng::with_seed(seed);
        let has_reservations = seed % 4 == 3;
        let mut lake = Lake::new(random.fork(), safeguards, has_reservations);
        let workers = (0..WORKERS).map(|_| Worker::new(&mut lake)).collect();
        let lake = Arc::new(Mutex::new(lake));
        Self {
            workers,
            rival: Rival::new(&lake),
            lake,
            now_ms: 0,
            backup: None,
            coordinators: Default::default(),
            network: Vec::new(),
            jobs: BTreeSet::new(),
            exemptions: Exemptions::default(),
            fault_rate: random.u32(2..45),
            rival_rate: random.u32(..25),
            // As in Hudi, a table with reservations has no maintenance.
            maintenance_rate: if has_reservations { 0 } else { random.u32(..20) },
            random,
        }
    }

    pub fn run(&mut self) -> Verdict {
        for _ in 0..STEPS_WITH_FAULTS {
            if self.happens(self.fault_rate) {
                self.fault();
            }
            if self.happens(self.rival_rate) {
                self.rival.write();
            }
            if self.happens(9) || self.jobs.is_empty() {
                let (stage, is_alias) = (self.compaction(), self.happens(200));
                self.submit(stage, is_alias);
            }
            if self.happens(self.maintenance_rate) {
                let (stage, is_alias) = (self.random.choice(STAGES).unwrap(), self.happens(600));
                let stage = self.maintenance(stage);
                self.submit(stage, is_alias);
            }
            self.step()?;
        }
        self.lake.lock().has_faults = false;
        self.finish_jobs()?;
        self.audit()?;
        self.run_last_jobs()?;
        self.audit()?;
        self.rival.compare_readers()
    }

    /// Requires that without faults, a compaction is complete, a second one does nothing, and all that
    /// the faults have left behind is removed.
    fn run_last_jobs(&mut self) -> Verdict {
        let has_reservations = self.lake.lock().reservations.is_some();
        let silent_ms = self.now_ms + MOST_SILENCE_MS;
        while has_reservations && self.now_ms <= silent_ms {
            self.step()?;
        }
        for allowed in [&[JobState::Committed, JobState::NothingToDo][..], &[JobState::NothingToDo]] {
            let stage = self.compaction();
            self.run_job(stage, allowed).map_err(|fault| format!("rule 6: {fault}"))?;
        }
        if let Some(book) = &self.lake.lock().reservations {
            let left = book.by_job.keys().next();
            return left.map_or(Ok(()), |job| Err(format!("the reservation of {job} outlived the next job")));
        }
        for stage in [MaintenanceStage::Expire, MaintenanceStage::RemoveOrphans] {
            let stage = self.maintenance(stage);
            self.run_job(stage, &[JobState::Done, JobState::NothingToDo])?;
        }
        audit::check_no_orphans(&mut self.lake.lock());
        Ok(())
    }

    fn run_job(&mut self, stage: Stage, allowed: &[JobState]) -> Verdict {
        let id = self.submit(stage, false).unwrap();
        self.finish_jobs()?;
        let status = self.leader().unwrap().read(|scheduler| scheduler.status(id, None)).unwrap();
        let is_complete = status.tally.as_ref().is_none_or(|tally| tally.given_up.is_empty());
        if allowed.contains(&status.state()) && is_complete {
            Ok(())
        } else {
            Err(format!("with no faults, a job ended as {status:?}"))
        }
    }

    fn happens(&mut self, per_mille: u32) -> bool {
        self.random.u32(..1000) < per_mille
    }

    fn leader(&mut self) -> Option<&mut Coordinator> {
        let epoch = self.lake.lock().etcd.epoch;
        self.coordinators.iter_mut().flatten().find(|coordinator| coordinator.epoch == epoch)
    }

    fn compaction(&mut self) -> Stage {
        let amounts =
            [None, None, Some(Amount::Groups(1)), Some(Amount::InputBytes(2000)), Some(Amount::Ms(1000))];
        Stage::Compact(CompactRequest {
            target_size: Some(1024),
            max_group_size: Some(1024),
            min_input_files: Some(2),
            all_or_nothing: self.happens(250),
            commit_every: self
                .random
                .choice(amounts)
                .flatten()
                .map(|amount| CommitEvery { amount: Some(amount) }),
            ..CompactRequest::default()
        })
    }

    fn maintenance(&mut self, stage: MaintenanceStage) -> Stage {
        let mut request = MaintenanceRequest { chore: stage.into(), ..MaintenanceRequest::default() };
        match stage {
            MaintenanceStage::Expire => {
                request.older_than = Some(OlderThan::AgeMs(0));
                request.allow_recent = true;
                request.retain_last = Some(self.random.u64(1..4));
            }
            MaintenanceStage::RemoveOrphans => request.max_delete_share = Some(1.0),
            _ => {}
        }
        Stage::Upkeep(request)
    }

    /// Returns `None` if there is no leader.
    fn submit(&mut self, stage: Stage, is_alias: bool) -> Option<JobId> {
        let id = JobId(Uuid::from_u128(self.random.u128(..)));
        let table = Some(TableName { location: TABLE.to_owned(), ..TableName::default() });
        let request = JobRequest { id: id.to_string(), table, stage: Some(stage), ..JobRequest::default() };
        let key = TABLE_KEYS[usize::from(is_alias)].to_owned();
        self.leader()?
            .decide(|scheduler, now_ms| _ = scheduler.submit(now_ms, request, key, "someone").unwrap());
        self.jobs.insert(id);
        Some(id)
    }

    fn ask_leader(&mut self, call: impl FnOnce(&mut Scheduler, u64)) {
        if let Some(leader) = self.leader() {
            leader.decide(call);
        }
    }

    fn fault(&mut self) {
        let (node, worker) = (self.random.usize(..COORDINATORS), self.random.usize(..WORKERS));
        let until_ms = self.now_ms + self.random.u64(..6000);
        match self.random.u32(..100) {
            0..15 => self.stop(node),
            15..30 => {
                if let Some(leader) = self.leader() {
                    leader.frozen_until_ms = until_ms;
                }
            }
            // The leader's lease in etcd ends, and the leader does not know.
            30..55 => self.lake.lock().etcd.epoch += 1,
            55..65 => self.workers[worker] = Worker::new(&mut self.lake.lock()),
            65..70 => {
                let left = std::mem::replace(&mut self.workers[worker], Worker::new(&mut self.lake.lock()));
                self.send(Message::ToCoordinator(left.coordinator, left.leave()));
            }
            70..73 => self.ask_leader(|scheduler, now_ms| scheduler.pause(now_ms, TABLE, "someone")),
            73..85 => self.workers[worker].frozen_until_ms = until_ms,
            85..89 => {
                if let Some(job) = self.random.choice(self.jobs.iter().copied()) {
                    self.ask_leader(|scheduler, now_ms| scheduler.cancel(now_ms, job, "someone"));
                }
            }
            89..96 => self.backup = Some(self.lake.lock().etcd.keys.clone()),
            96 => self.lose_state("etcd wiped", BTreeMap::new()),
            // As the manual asks, the coordinators are stopped first.
            97 | 98 if self.lake.lock().in_flight.is_empty() => {
                let Some(backup) = self.backup.take() else { return };
                (0..COORDINATORS).for_each(|node| self.stop(node));
                self.lose_state("etcd restored", backup);
            }
            _ => {
                self.lake.lock().delete_folder(WORK_FOLDER);
                let keys = self.lake.lock().etcd.keys.clone();
                self.lose_state("work folder lost", keys);
            }
        }
    }

    fn lose_state(&mut self, how: &'static str, keys: BTreeMap<String, Vec<u8>>) {
        let mut lake = self.lake.lock();
        lake.note(how);
        lake.etcd.keys = keys;
        lake.etcd.epoch += 1;
        self.exemptions.state_lost.extend(&self.jobs);
    }

    /// Kills a coordinator's process.
    fn stop(&mut self, node: usize) {
        let Some(coordinator) = self.coordinators[node].take() else { return };
        for job in &self.jobs {
            let Some(status) = coordinator.read(|scheduler| scheduler.status(*job, None)) else { continue };
            let (has_ended, mut lake) = (status.ended_ms.is_some(), self.lake.lock());
            if !has_ended || lake.files.contains_key(&format!("{MARKERS}{job}")) {
                self.exemptions.interrupted.insert(*job);
            }
            // No later leader releases the reservation of a job that is stored as ended.
            if let Some(book) = &mut lake.reservations
                && has_ended
                && book.by_job.contains_key(job)
            {
                book.excused.insert(*job);
            }
        }
    }

    /// A message may be lost, late or doubled.
    fn send(&mut self, message: Message) {
        let mut lake = self.lake.lock();
        let copies = if lake.fails(40) { 0 } else { 1 + u32::from(lake.fails(40)) };
        for _ in 0..copies {
            let delay_ms = if lake.fails(30) { self.random.u64(..5000) } else { 0 };
            self.network.push((self.now_ms + delay_ms, message.clone()));
        }
    }

    fn deliver(&mut self) {
        let now_ms = self.now_ms;
        for (_, message) in self.network.extract_if(.., |(at_ms, _)| *at_ms <= now_ms) {
            match message {
                Message::ToWorkers((about, answer)) => {
                    for worker in self.workers.iter_mut().filter(|worker| worker.frozen_until_ms <= now_ms) {
                        worker.receive(&mut self.lake.lock(), &about, answer.clone());
                    }
                }
                Message::ToCoordinator(node, call) => {
                    if let Some(coordinator) = &self.coordinators[node]
                        && coordinator.frozen_until_ms <= now_ms
                    {
                        coordinator.receive(call);
                    }
                }
            }
        }
    }

    fn step(&mut self) -> Verdict {
        self.now_ms += self.random.u64(1..60);
        self.lake.lock().now_ms = self.now_ms;
        if self.happens(700) {
            self.step_worker();
        }
        self.deliver();
        if self.happens(20) {
            let mut lake = self.lake.lock();
            if lake.in_flight.pop().is_some_and(|commit| lake.land(&commit) && commit.is_late) {
                lake.note("a commit landed late");
            }
        }
        if self.happens(10) {
            // Both an operator and a rollback pause the table.
            self.ask_leader(|scheduler, now_ms| {
                TABLE_KEYS.iter().for_each(|key| scheduler.resume(now_ms, key))
            });
        }
        let first = self.random.usize(..COORDINATORS);
        for node in first..first + COORDINATORS {
            self.step_coordinator(node % COORDINATORS);
        }
        self.lake.lock().verdict.clone()
    }

    fn step_worker(&mut self) {
        let (worker, now_ms) = (&mut self.workers[self.random.usize(..WORKERS)], self.now_ms);
        if worker.frozen_until_ms > now_ms {
            return;
        }
        let answers = |node: &usize| {
            self.coordinators[*node].as_ref().is_some_and(|coordinator| coordinator.frozen_until_ms <= now_ms)
        };
        let first = worker.coordinator + usize::from(self.lake.lock().fails(100));
        worker.coordinator =
            (first..first + COORDINATORS).map(|node| node % COORDINATORS).find(answers).unwrap_or(0);
        let (node, call) = (worker.coordinator, worker.step(&mut self.lake.lock(), now_ms));
        if let Some(call) = call {
            self.send(Message::ToCoordinator(node, call));
        }
    }

    fn step_coordinator(&mut self, node: usize) {
        let now_ms = self.now_ms;
        let Some(coordinator) = &mut self.coordinators[node] else {
            let is_lost = |leader: &mut Coordinator| leader.frozen_until_ms > now_ms + 1000;
            if self.happens(100) && self.leader().is_none_or(is_lost) {
                self.coordinators[node] = Some(Coordinator::elect(&self.lake));
                if self.coordinators.iter().flatten().count() > 1 {
                    self.lake.lock().note("two leaders at once");
                }
            }
            return;
        };
        if coordinator.frozen_until_ms > now_ms {
            return;
        }
        let replies = coordinator.run_until(now_ms);
        // A deposed leader notices only when a write is refused, or when the faults stop.
        let has_noticed = {
            let lake = self.lake.lock();
            !lake.has_faults && coordinator.epoch != lake.etcd.epoch
        };
        if coordinator.has_stepped_down() || has_noticed {
            self.stop(node);
        }
        for reply in replies {
            if let (_, Answer::Lease(Some(lease))) = &reply {
                self.lake.lock().check_lease(lease);
            }
            self.send(Message::ToWorkers(reply));
        }
    }

    /// Steps until every job has ended, and all that was frozen or on its way has arrived.
    fn finish_jobs(&mut self) -> Verdict {
        for _ in 0..MOST_STEPS_WITHOUT_FAULTS {
            self.step()?;
            let (now_ms, lake) = (self.now_ms, self.lake.lock());
            let is_quiet = lake.in_flight.is_empty()
                && lake.busy_until_ms + 300 < now_ms
                && self.network.iter().all(|(at_ms, _)| *at_ms <= now_ms)
                && self.workers.iter().all(|worker| worker.frozen_until_ms <= now_ms);
            let have_ended = |scheduler: &Scheduler| self.jobs.iter().all(|id| scheduler.has_ended(*id));
            if let [leader] = Vec::from_iter(self.coordinators.iter().flatten())[..]
                && is_quiet
                && leader.epoch == lake.etcd.epoch
                && leader.frozen_until_ms + 300 < now_ms
                && leader.read(have_ended)
            {
                return Ok(());
            }
        }
        let mut open = self.statuses();
        open.retain(|status| status.ended_ms.is_none());
        Err(format!("a job does not end: {open:?}"))
    }

    fn statuses(&mut self) -> Vec<JobStatus> {
        self.leader().map_or(Vec::new(), |leader| leader.read(Scheduler::statuses))
    }

    fn audit(&mut self) -> Verdict {
        for status in self.statuses() {
            audit::check_job(&mut self.lake.lock(), &status, &self.exemptions);
        }
        self.lake.lock().verdict.clone()
    }
}
