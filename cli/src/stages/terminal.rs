//! Shows a job's progress on the terminal, and passes signals on to the job.

use std::cell::RefCell;
use std::io::Write;
use std::time::{Duration, Instant};

use serde_json::json;
use sinter::{Interrupt, Observer};
use sinter_proto::{JobState, JobStatus};

use crate::args::Global;
use crate::output::Bar;
use crate::process::interrupts::{self, Interrupts};

const REDRAW: Duration = Duration::from_millis(200);
const LONG_WAIT: Duration = Duration::from_secs(5);

/// How a job's progress is shown.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Progress {
    Bar,
    JsonLines,
    Hidden,
}

impl Progress {
    /// The bars of several jobs would overwrite each other.
    pub fn of(global: &Global, has_other_jobs: bool) -> Self {
        match (global.progress_json, global.json || has_other_jobs) {
            (true, _) => Self::JsonLines,
            (false, true) => Self::Hidden,
            (false, false) => Self::Bar,
        }
    }
}

pub struct Terminal {
    progress: Progress,
    bar: Bar,
    /// A dry run has nothing to wind down, so a signal ends the process at once.
    interrupts: Option<Interrupts>,
    /// Why the job is waiting, and since when. The time is cleared once a warning has been logged.
    wait_reason: RefCell<(Option<String>, Option<Instant>)>,
}

impl Terminal {
    pub fn new(is_dry_run: bool, progress: Progress) -> Self {
        let interrupts = (!is_dry_run).then(Interrupts::listen);
        Self {
            progress,
            bar: Bar::new("planning", progress != Progress::Bar),
            interrupts,
            wait_reason: RefCell::default(),
        }
    }
}

impl Observer for Terminal {
    fn interval(&self) -> Duration {
        if self.bar.is_visible() || self.progress == Progress::JsonLines { REDRAW } else { LONG_WAIT }
    }

    fn progress(&self, job: &JobStatus) {
        let (wait_reason, since) = &mut *self.wait_reason.borrow_mut();
        if *wait_reason != wait_reason_of(job) {
            *wait_reason = wait_reason_of(job);
            *since = Some(Instant::now());
        }
        if let Some(wait_reason) = wait_reason
            && since.take_if(|since| since.elapsed() >= LONG_WAIT).is_some()
        {
            self.bar.suspend(|| tracing::warn!(job = job.id(), "the job waits: {wait_reason}"));
        }
        let stopping = "stopping (interrupt again to quit at once)";
        self.bar.set_stage(if job.cancelled_by.is_some() { stopping } else { job.state().name() });
        if let Some(tally) = &job.tally {
            self.bar.set_progress(tally.bytes_done, tally.bytes_total);
        }
        if self.progress == Progress::JsonLines {
            let (done, total) =
                job.tally.as_ref().map_or((0, 0), |tally| (tally.bytes_done, tally.bytes_total));
            let progress = json!({"table": job.table, "state": job.state().name(), "bytes_done": done, "bytes_total": total});
            // A reader that has gone away must not stop the job.
            let _ = writeln!(std::io::stderr(), "{}", json!({"progress": progress}));
        }
    }

    async fn interrupt(&self) -> Interrupt {
        let Some(interrupts) = &self.interrupts else { return std::future::pending().await };
        interrupts.next().await
    }

    fn is_interrupted(&self) -> bool {
        interrupts::was_received()
    }
}

fn wait_reason_of(job: &JobStatus) -> Option<String> {
    let has_no_worker =
        job.tally.as_ref().is_some_and(|tally| tally.groups_running == 0 && tally.groups_waiting > 0);
    match (job.state(), &job.error) {
        (_, Some(fault)) => Some(fault.message.clone()),
        _ if let Some(who) = &job.paused_by => Some(format!("{who} has paused commits; see `sinter resume`")),
        (JobState::Queued, _) => Some("other jobs go first; see `sinter jobs list`".to_owned()),
        (JobState::Rewriting | JobState::Working, _) if has_no_worker => {
            Some("no worker takes its tasks; see `sinter workers list`".to_owned())
        }
        _ => None,
    }
}
