//! Handing out tasks, and taking in how their attempts ended.

use sinter_common::{AttemptId, Error, GroupId};
use sinter_proto::{Completion, Heartbeat, Lease, completion};

use super::{Attempt, AttemptState, GivenUp, Job, Outcome, Phase, UnitState, audit};

impl Job {
    /// Grants the next waiting task, if there is one. `attempt` must never have been used.
    pub fn lease(&mut self, now_ms: u64, attempt: AttemptId) -> Option<Lease> {
        let is_due = |state: &UnitState| matches!(state, UnitState::Waiting { not_before_ms } if *not_before_ms <= now_ms);
        let (id, unit) = self
            .units
            .iter_mut()
            .find(|(_, unit)| is_due(&unit.state))
            .filter(|_| matches!(self.phase, Phase::Rewriting))?;
        let prefix = format!("{}/sinter-{}/{attempt}/", unit.group.folder, self.id);
        let deadline_ms = now_ms + self.limits.lease_ms;
        unit.state = UnitState::Leased(attempt);
        self.attempts.insert(
            attempt,
            Attempt {
                unit: *id,
                prefix: prefix.clone(),
                deadline_ms,
                bytes_done: 0,
                state: AttemptState::Running,
            },
        );
        Some(Lease {
            job: self.id.to_string(),
            group: id.0,
            attempt: attempt.to_string(),
            output_prefix: prefix,
            ttl_ms: self.limits.lease_ms,
            task: Some(unit.group.task.clone()),
        })
    }

    /// Renews a lease, and says whether the attempt is still wanted.
    pub fn heartbeat(&mut self, now_ms: u64, heartbeat: &Heartbeat) -> bool {
        let Some(attempt) = heartbeat.attempt.parse().ok().and_then(|id| self.attempts.get_mut(&id)) else {
            return false;
        };
        // A revoked attempt that is still winding down is waited for, so that it leaves no files.
        (attempt.deadline_ms, attempt.bytes_done) = (now_ms + self.limits.lease_ms, heartbeat.bytes_done);
        attempt.state == AttemptState::Running
    }

    /// Ends an attempt. One report for a task is accepted, and a repeat of it changes nothing.
    pub fn complete(&mut self, now_ms: u64, completion: Completion) {
        let Some((&id, attempt)) =
            completion.attempt.parse().ok().and_then(|id| self.attempts.get_key_value(&id))
        else {
            return;
        };
        match (attempt.state, self.units.get_mut(&attempt.unit)) {
            (AttemptState::Accepted, _) => {}
            (AttemptState::Running, Some(unit)) => {
                let report = match completion.result {
                    Some(completion::Result::Report(report)) => {
                        audit::check(&unit.group.task, &attempt.prefix, &report).map(|()| report)
                    }
                    Some(completion::Result::Failure(failure)) if !failure.retryable => {
                        Err(Error::invalid(failure.message))
                    }
                    Some(completion::Result::Failure(failure)) => Err(Error::unavailable(failure.message)),
                    None => Err(Error::unavailable(
                        "a worker ended its attempt with neither a report nor a failure",
                    )),
                };
                match report {
                    Ok(report) => {
                        unit.state = UnitState::Reported(id, report);
                        self.set_attempt(id, AttemptState::Accepted);
                    }
                    Err(error) => self.attempt_failed(now_ms, id, attempt.unit, error),
                }
            }
            // Its worker may have written more since the folder was last removed.
            _ => self.set_attempt(id, AttemptState::Dead),
        }
        self.advance();
    }

    pub(super) fn expire_leases(&mut self, now_ms: u64) {
        let is_lapsed = |attempt: &Attempt| {
            matches!(attempt.state, AttemptState::Running | AttemptState::Revoked)
                && attempt.deadline_ms <= now_ms
        };
        while let Some((&id, attempt)) = self.attempts.iter().find(|(_, attempt)| is_lapsed(attempt)) {
            match attempt.state {
                AttemptState::Running => self.attempt_failed(
                    now_ms,
                    id,
                    attempt.unit,
                    Error::unavailable("a worker stopped answering"),
                ),
                _ => self.set_attempt(id, AttemptState::Dead),
            }
        }
    }

    fn attempt_failed(&mut self, now_ms: u64, attempt: AttemptId, id: GroupId, error: Error) {
        self.set_attempt(attempt, AttemptState::Dead);
        let Some(unit) = self.units.get_mut(&id) else { return };
        unit.failures += 1;
        unit.state =
            UnitState::Waiting { not_before_ms: now_ms + self.limits.attempts.pause_ms(unit.failures) };
        if error.is_retryable() && unit.failures < self.limits.attempts.tries {
            tracing::info!(group = id.0, "an attempt failed, and will be repeated: {error}");
        } else {
            self.unit_failed(id, error);
        }
    }

    /// A unit cannot be done. That ends the job, unless it is to keep going.
    pub(super) fn unit_failed(&mut self, id: GroupId, error: Error) {
        if !self.limits.keep_going {
            let hint = "to commit the other groups meanwhile, pass --keep-going";
            self.abandon(Outcome::Failed(if self.units.len() > 1 { error.remedy(hint) } else { error }));
        } else if let Some(unit) = self.remove_unit(id).filter(|unit| unit.members.is_empty()) {
            // Without a merge, by contrast, its members simply commit their own outputs.
            self.given_up.push(GivenUp { partition: unit.group.label.clone(), reason: error.to_string() });
        }
    }
}
