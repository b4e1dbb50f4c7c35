//! Turns ad-offline events into UNLINK.
//!
//! ```text
//! channels ─┐                      ┌───────── in Redis ─────────┐
//! stream ───┼─► inbox ─► desk ───► │ journal: events, in order  │ ─► agenda ─► worker ─► keyspace
//! command ──┘                      │ state: progress and leases │
//!                                  └────────────────────────────┘
//! ```
//!
//! Every proxy hears every event, and the first to get there appends it to the journal. Every proxy follows the journal,
//! and so has the same agenda. The one that holds the lease works it off.
//!
//! What keeps an ad that came back:
//!
//! 1. An online event cancels every job for its ad that stands before it in the journal.
//! 2. An offline event enters the journal only if it is known to be later than its ad's online events there
//!    ([`journal::Journal::judge`]). No clock takes part in that.
//! 3. Each batch of UNLINKs follows a fresh reading of all sources, to their end.
//!
//! The lease only saves work: two workers at once would still delete nothing wrong.

mod agenda;
mod desk;
mod journal;
mod keyspace;
mod ledger;
pub mod manual;
mod metrics;
mod sources;
mod worker;

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};

use crate::config;
use crate::upstream::{Fleet, Upstream};
use desk::Desk;
use keyspace::Keyspace;
pub use ledger::is_own_key;

/// Whether `key` is Lapse's own or the `stream` of events, which stay however broad a pattern is.
pub fn is_spared(key: &[u8], stream: Option<&str>) -> bool {
    is_own_key(key) || stream.is_some_and(|stream| stream.as_bytes() == key)
}

/// Attaches to the sources of events, and returns the work of serving them, which may be dropped at any point.
pub async fn serve(upstream: Arc<Upstream>, settings: config::Offline) -> Result<impl Future<Output = Infallible>> {
    // One name per process, so that a reload need not wait for its own lease to run out.
    static WORKER: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));
    const CONTEXT: &str = "cannot serve [offline]";
    let fleet = Fleet::connect(upstream).await.context(CONTEXT)?;
    let keyspace = Keyspace::open(&fleet, &settings).await.context(CONTEXT)?;
    let desk = Desk::open(fleet, settings, Some(*WORKER)).await.context(CONTEXT)?;
    let board = desk.board();
    Ok(async move {
        tokio::select! {
            never = desk.run() => never,
            never = worker::run(&board, keyspace) => never,
        }
    })
}
