//! Ctrl-C, and the termination signal that supervisors send.

use sinter_common::{Error, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Interrupts {
    signals: [Signal; 2],
}

impl Interrupts {
    /// From here on, neither ends the process.
    pub fn listen() -> Result<Self> {
        let listen = |kind| {
            signal(kind).map_err(|cause| Error::unavailable(format!("cannot listen for signals: {cause}")))
        };
        Ok(Self { signals: [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?] })
    }

    /// Says whether it was Ctrl-C.
    pub async fn next(&mut self) -> bool {
        futures::future::select_all(self.signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await.1
            == 0
    }
}
