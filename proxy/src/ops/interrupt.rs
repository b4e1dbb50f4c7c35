//! Ctrl-C as an error, so that a command still reports what it has done.

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

/// Drops `work` at SIGINT or SIGTERM.
pub async fn interruptible(work: impl Future<Output = Result<()>>) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        outcome = work => return outcome,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    bail!("interrupted; it is safe to run the command again")
}
