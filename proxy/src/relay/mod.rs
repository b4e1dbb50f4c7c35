//! The proxy's data path.
//!
//! ```text
//! listener ─▶ worker (a thread) ─▶ client ─▶ link ─▶ server
//!                 │                  └─ rulebook, permits
//!                 └─ pool of links           monitor ─▶ view of the servers
//! ```
//!
//! A worker shares nothing with the others but the view, the rules and the metrics.

mod batching;
mod client;
mod fan;
mod ledger;
mod link;
mod listener;
mod lobby;
mod memory;
mod monitor;
mod permits;
mod pool;
mod rulebook;
mod wire;
mod worker;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_rustls::rustls::ServerConfig;
use tracing::warn;

pub use listener::Listener;
use listener::{Arrival, Seat};
pub use monitor::{Health, Monitor, View, Watcher};
use worker::Worker;

use crate::config::Config;
use crate::metrics::METRICS;
use crate::rules::RuleSet;

const TENDING_INTERVAL: Duration = Duration::from_millis(100);
const TRIM_INTERVAL: Duration = Duration::from_secs(2);

pub struct Relay {
    listener: Listener,
    tls: Option<Arc<ServerConfig>>,
    watcher: Watcher,
    rules: watch::Sender<RuleSet>,
    workers: Vec<mpsc::UnboundedSender<Arrival>>,
    next_worker: usize,
    seats: Arc<Semaphore>,
    seat_count: u32,
}

impl Relay {
    /// Listens and starts the workers. Clients are served while [`Self::accept`] is called.
    pub async fn start(config: &Config, watcher: Watcher) -> Result<Self> {
        let settings = &config.server;
        admit(&watcher, &config.rules)?;
        let listener =
            Listener::bind(&settings.listen).await.with_context(|| format!("cannot listen on {}", settings.listen))?;
        memory::keep_for_reuse();
        tokio::spawn(every(TRIM_INTERVAL, memory::trim));
        // A worker with a timer of its own would have the kernel set and cancel one for each wait.
        let (clock, ticks) = watch::channel(());
        tokio::spawn(every(TENDING_INTERVAL, move || clock.send_replace(())));
        let rules = watch::Sender::new(config.rules.clone());
        let spawn = |number| -> Result<_> {
            let (sender, arrivals) = mpsc::unbounded_channel();
            let (settings, upstream, watcher, rules, ticks) =
                (settings.clone(), config.upstream.clone(), watcher.clone(), rules.subscribe(), ticks.clone());
            thread::Builder::new().name(format!("relay-{number}")).spawn(move || {
                let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default());
                runtime
                    .expect("a runtime can be built")
                    .block_on(Worker::new(settings, upstream, watcher, rules).run(arrivals, ticks));
            })?;
            Ok(sender)
        };
        let workers =
            (0..settings.threads.map_or_else(default_threads, usize::from)).map(spawn).collect::<Result<_>>()?;
        let seat_count = u32::try_from(settings.limits.max_clients).unwrap_or(u32::MAX);
        let seats = Semaphore::new(seat_count as usize).into();
        Ok(Self { listener, tls: config.tls.clone(), watcher, rules, workers, next_worker: 0, seats, seat_count })
    }

    /// Hands the next client to a worker. Cancelling this loses nobody.
    pub async fn accept(&mut self) {
        let (socket, peer) = match self.listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                warn!(%error, "cannot accept a client");
                // Most likely there are no file descriptors left, and trying again at once would spin.
                return tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let Ok(permit) = self.seats.clone().try_acquire_owned() else {
            METRICS.clients_dropped.with_label_values(&["max_clients"]).inc();
            return socket.turn_away(b"-ERR max number of clients reached\r\n");
        };
        self.next_worker = (self.next_worker + 1) % self.workers.len();
        let arrival = Arrival { socket, peer, tls: self.tls.clone(), seat: Seat::new(permit) };
        assert!(self.workers[self.next_worker].send(arrival).is_ok(), "a worker thread has died");
    }

    /// Fails if some server cannot enforce one of the rules.
    pub fn admit(&self, rules: &RuleSet) -> Result<()> {
        admit(&self.watcher, rules)
    }

    /// Takes the rules and the listener's certificate of a new config.
    pub fn reload(&mut self, config: &Config) {
        self.rules.send_replace(config.rules.clone());
        if self.tls.is_some() && config.tls.is_some() {
            self.tls = config.tls.clone();
        }
    }

    /// Stops listening, and returns when every client has had its replies and is closed.
    pub async fn drain(self) {
        drop((self.listener, self.workers));
        self.seats.acquire_many(self.seat_count).await.ok();
    }
}

async fn every(interval: Duration, act: impl Fn()) {
    loop {
        tokio::time::sleep(interval).await;
        act();
    }
}

fn admit(watcher: &Watcher, rules: &RuleSet) -> Result<()> {
    watcher.views.borrow().nodes.iter().try_for_each(|node| node.capabilities.admit(rules, &node.address))
}

/// Fewer threads make larger batches, and one relays more than a server can take.
fn default_threads() -> usize {
    (thread::available_parallelism().map_or(1, usize::from) / 2).clamp(1, 8)
}
