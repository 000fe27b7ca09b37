//! Ctrl-C and its kin, as an error that unwinds a command, so that the command can clean up.

use tokio::signal::unix::{Signal, SignalKind, signal};

/// With the signal's number.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Signalled(pub u8);

/// SIGHUP is left alone: `nohup` goes on working, and a lost terminal does not stop work in a sandbox.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    /// Drops `work` at the next signal.
    pub async fn race<T>(&mut self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            _ = self.interrupt.recv() => Err(Signalled(2).into()),
            _ = self.terminate.recv() => Err(Signalled(15).into()),
            done = work => done,
        }
    }
}
