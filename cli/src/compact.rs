//! `sinter compact`: a coordinator and a worker in one process.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use sinter_common::units::format_size;
use sinter_common::{Error, Result, now_ms};
use sinter_coordinator::job::Outcome;
use sinter_coordinator::{CompactOptions, Coordinator, Given, Plan, Summary};
use sinter_formats::Setting;
use sinter_worker::{Engine, Resources};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::output::{self, Bar};
use crate::target::Target;
use crate::{EXIT_FAILED, EXIT_PARTIAL};

const REDRAW: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Request {
    pub options: CompactOptions,
    pub branch: Option<String>,
    pub dry_run: bool,
    pub memory_limit: Option<Given<u64>>,
}

pub async fn run(target: &Target, request: &Request, json: bool) -> Result<ExitCode> {
    let started = Instant::now();
    let mut interrupts = Interrupts::listen()?;
    let bar = Bar::new("planning", json);
    let plan = async {
        let table = target.open(request.branch.as_deref()).await?;
        let head = table.head().await?;
        if !request.dry_run {
            head.check_writable()?;
        }
        Ok::<_, Error>((Plan::new(&*head, &request.options, now_ms())?, table))
    };
    let (mut plan, table) = tokio::select! {
        planned = plan => planned?,
        () = interrupts.next() => return Err(cancelled()),
    };
    let mut resources = Resources::default();
    let (memory, source) = request
        .memory_limit
        .as_ref()
        .map_or((resources.memory, "default"), |given| (given.value, &given.source));
    resources.memory = memory;
    if request.dry_run {
        drop(bar);
        plan.settings.push(Setting {
            name: "memory-limit".to_owned(),
            value: format_size(memory),
            source: source.to_owned(),
        });
        return output::plan(table.name(), &plan, json).map(|()| ExitCode::SUCCESS);
    }

    let engine = Engine::new(target.storage.clone(), resources)?;
    let coordinator = Coordinator::new(table.clone(), target.storage.clone(), plan);
    let summary = supervise(&coordinator, &engine, bar, interrupts).await?;
    match &summary.outcome {
        Outcome::Cancelled => Err(cancelled()),
        Outcome::Failed(error) => Err(Error::invalid(format!("{error}. The table is unchanged"))),
        Outcome::InDoubt(snapshot, cause) => Err(Error::unavailable(format!(
            "cannot tell whether the commit landed: {cause}. No file was deleted, and the table is sound either way; \
             it landed if the table's history has snapshot {snapshot}, and running again is safe"
        ))),
        Outcome::Committed(_) | Outcome::NothingToDo => {
            output::summary(table.name(), &summary, started.elapsed(), json)?;
            Ok(if summary.tally.given_up.is_empty() { ExitCode::SUCCESS } else { EXIT_PARTIAL.into() })
        }
    }
}

fn cancelled() -> Error {
    Error::invalid("interrupted; the table is unchanged, and what the job wrote was removed")
}

/// Runs the job to its end, showing its progress and passing on an interrupt.
async fn supervise(
    coordinator: &Coordinator,
    engine: &Engine,
    bar: Bar,
    mut interrupts: Interrupts,
) -> Result<Summary> {
    let mut job =
        std::pin::pin!(futures::future::join(coordinator.run(), sinter_worker::serve(engine, coordinator)));
    let mut is_stopping = false;
    loop {
        tokio::select! {
            (summary, served) = &mut job => return served.map(|()| summary),
            () = interrupts.next() => {
                if std::mem::replace(&mut is_stopping, true) {
                    bar.clear();
                    eprintln!("error: stopped at once; the table is sound, but files of the job may be left in it");
                    std::process::exit(EXIT_FAILED.into());
                }
                bar.set_stage("stopping (interrupt again to quit at once)");
                coordinator.cancel();
            }
            () = tokio::time::sleep(REDRAW), if bar.is_visible() && !is_stopping => {
                let tally = coordinator.tally();
                bar.set_stage(if tally.bytes_done < tally.bytes_total { "rewriting" } else { "proving and committing" });
                bar.set_progress(tally.bytes_done, tally.bytes_total);
            }
        }
    }
}

/// Ctrl-C, and the termination signal that supervisors send.
struct Interrupts {
    signals: [Signal; 2],
}

impl Interrupts {
    fn listen() -> Result<Self> {
        let listen = |kind| {
            signal(kind).map_err(|cause| Error::unavailable(format!("cannot listen for signals: {cause}")))
        };
        Ok(Self { signals: [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?] })
    }

    async fn next(&mut self) {
        futures::future::select_all(self.signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
