//! The workers that a leader has heard from. It is never stored: workers announce themselves with
//! every call.

use std::collections::BTreeMap;

use sinter_proto::{Drain, Worker};

use crate::Policy;

pub(crate) struct Pool {
    members: BTreeMap<String, Member>,
    /// Until then, workers may still be on their way to this leader.
    complete_ms: u64,
    is_complete: bool,
    /// A worker that is silent this long is taken to be gone.
    silence_ms: u64,
}

pub(crate) struct Member {
    pub(crate) worker: Worker,
    pub(crate) seen_ms: u64,
    /// It is remembered a while, so that a call of its that arrives late does not bring it back.
    has_left: bool,
}

impl Pool {
    pub(crate) fn new(policy: &Policy, now_ms: u64) -> Self {
        Self {
            members: BTreeMap::new(),
            complete_ms: now_ms + policy.reunion_ms,
            is_complete: policy.reunion_ms == 0,
            silence_ms: policy.lease_ms.clamp(5000, 15_000),
        }
    }

    /// Notes a sign of life, and returns what the worker is to do.
    pub(crate) fn hear(&mut self, now_ms: u64, worker: &Worker) -> Drain {
        let member = self.member(now_ms, worker);
        member.worker.drain = member.worker.drain.max(worker.drain);
        member.worker.drain()
    }

    pub(crate) fn leave(&mut self, now_ms: u64, worker: &Worker) {
        let member = self.member(now_ms, worker);
        member.worker.set_drain(Drain::HandBack);
        member.has_left = true;
    }

    fn member(&mut self, now_ms: u64, worker: &Worker) -> &mut Member {
        let new = || {
            tracing::info!(worker = worker.id, slots = worker.slots, "worker joined");
            Member { worker: worker.clone(), seen_ms: now_ms, has_left: false }
        };
        let member = self.members.entry(worker.id.clone()).or_insert_with(new);
        member.seen_ms = now_ms;
        member
    }

    /// Asks every worker with this id or name to drain.
    pub(crate) fn drain(&mut self, name: &str, drain: Drain) {
        for member in self.members.values_mut().filter(|member| member.answers_to(name)) {
            member.worker.drain = member.worker.drain.max(drain.into());
        }
    }

    /// `absent_ms` is how long the leader itself could not listen.
    pub(crate) fn tick(&mut self, now_ms: u64, absent_ms: u64) {
        self.is_complete = now_ms >= self.complete_ms;
        self.members.retain(|_, member| {
            member.seen_ms = (member.seen_ms + absent_ms).min(now_ms);
            now_ms < member.seen_ms + self.silence_ms
        });
    }

    pub(crate) fn present(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| !member.has_left)
    }

    /// Those that take tasks.
    pub(crate) fn active(&self) -> impl Iterator<Item = &Worker> {
        self.present().map(|member| &member.worker).filter(|worker| worker.drain() == Drain::None)
    }

    /// Whether a worker besides these takes tasks, or may yet turn up.
    pub(crate) fn has_other_than(&self, ids: &[String]) -> bool {
        !self.is_complete || self.active().any(|worker| !ids.contains(&worker.id))
    }
}

impl Member {
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        self.worker.id == name || self.worker.name == name
    }
}
