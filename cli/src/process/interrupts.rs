//! Handles Ctrl-C, and the termination signal that supervisors send.
//!
//! A command that has something to wind down listens for the signals, and gets a few seconds to do so. Then
//! the process ends wherever it is, which is as safe for a table as a crash. Other commands end at once.

use std::cell::Cell;
use std::io::IsTerminal;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use sinter::Interrupt;
use sinter_common::{Error, Result};
use sinter_proto::EXIT_FAILED;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::output;

/// Together with [`REPORT_TIMEOUT`], this stays within the 10 s that supervisors commonly allow.
const WIND_DOWN: Duration = Duration::from_secs(8);
/// Printing the last error can block, because whoever reads the output may have stopped too.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);

static RECEIVED: LazyLock<watch::Sender<Vec<Interrupt>>> = LazyLock::new(watch::Sender::default);
/// How long the process may go on after the first signal. It is set once a command listens.
static ALLOWED: OnceLock<Duration> = OnceLock::new();

/// Handles the signals on a thread of its own, so that no stuck or busy task can delay them.
pub fn install(json: bool) -> Result<()> {
    let failed = |cause| Error::unavailable(format!("cannot listen for signals: {cause}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let signals = {
        let _context = runtime.enter();
        [signal(SignalKind::interrupt()).map_err(failed)?, signal(SignalKind::terminate()).map_err(failed)?]
    };
    let handle = move || runtime.block_on(futures::future::join(record(signals), end_in_time(json)));
    std::thread::Builder::new().name("sinter-signals".to_owned()).spawn(handle).map(drop).map_err(failed)
}

async fn record([mut ctrl_c, mut terminate]: [Signal; 2]) {
    loop {
        let interrupt = tokio::select! {
            _ = ctrl_c.recv() => Interrupt::Cancel,
            _ = terminate.recv() => Interrupt::Shutdown,
        };
        RECEIVED.send_modify(|received| received.push(interrupt));
    }
}

async fn end_in_time(json: bool) {
    Interrupts { seen: Cell::new(0) }.next().await;
    let error = match ALLOWED.get() {
        None => Error::invalid("interrupted"),
        Some(allowed) => {
            sleep(*allowed).await;
            Error::invalid(
                "interrupted, and stopped without waiting any longer for a server to answer. The table is \
                 sound, but a commit that was under way is in doubt, files that were due to go may have been \
                 deleted, and unused files may be left; run the command again",
            )
        }
    };
    let report = move || {
        // A progress bar may be on the line.
        if std::io::stderr().is_terminal() {
            eprintln!();
        }
        output::failure(&error, json);
    };
    let _ = timeout(REPORT_TIMEOUT, tokio::task::spawn_blocking(report)).await;
    std::process::exit(EXIT_FAILED.into());
}

pub fn was_received() -> bool {
    !RECEIVED.borrow().is_empty()
}

/// Yields every signal since the start of the process, so that none is lost between two jobs.
pub struct Interrupts {
    seen: Cell<usize>,
}

impl Interrupts {
    /// From here on, a signal leaves the process a few seconds to end by itself.
    pub fn listen() -> Self {
        Self::listen_with_grace(Duration::ZERO)
    }

    /// Works like [`Interrupts::listen`], but those seconds begin after `grace`.
    pub fn listen_with_grace(grace: Duration) -> Self {
        ALLOWED.get_or_init(|| grace.saturating_add(WIND_DOWN));
        Self { seen: Cell::new(0) }
    }

    pub async fn next(&self) -> Interrupt {
        // The sender is never dropped.
        let _ = RECEIVED.subscribe().wait_for(|received| received.len() > self.seen.get()).await;
        RECEIVED.borrow()[self.seen.replace(self.seen.get() + 1)]
    }
}
