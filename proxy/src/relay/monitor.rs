//! Keeps the workers' picture of the servers current.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::cluster::KeyTable;
use crate::metrics::METRICS;
use crate::net::Address;
use crate::resp::Command;
use crate::upstream::{Capabilities, Fleet, Layout, Topology, Upstream, UpstreamError};

/// How long one silent node may hold up a round.
const PATIENCE: Duration = Duration::from_secs(1);
const MIN_PAUSE: Duration = Duration::from_millis(20);

pub struct View {
    pub topology: Arc<Topology>,
    /// The primaries, in the order of the topology's shards.
    pub nodes: Vec<Node>,
    /// Only in a cluster.
    pub keys: Option<Arc<KeyTable>>,
}

#[derive(Clone, PartialEq)]
pub struct Node {
    pub address: Address,
    pub capabilities: Capabilities,
    pub health: Health,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Up,
    /// It missed the last check.
    Silent,
    /// It has missed them for the whole timeout.
    Down,
}

impl View {
    pub fn index_of(&self, address: &Address) -> Option<usize> {
        self.nodes.iter().position(|node| node.address == *address)
    }

    pub fn is_healthy(&self) -> bool {
        self.nodes.iter().all(|node| node.health == Health::Up)
    }
}

/// A way to the current view, for any thread.
#[derive(Clone)]
pub struct Watcher {
    pub views: watch::Receiver<Arc<View>>,
    requests: mpsc::Sender<oneshot::Sender<()>>,
}

impl Watcher {
    /// Asks for a new look at the servers.
    pub fn nudge(&self) {
        // A full queue means that one is coming anyway.
        self.requests.try_send(oneshot::channel().0).ok();
    }

    /// Waits for a look at the servers that begins after this call.
    pub async fn refresh(&self) {
        let (done, finished) = oneshot::channel();
        if self.requests.send(done).await.is_ok() {
            finished.await.ok();
        }
    }
}

pub struct Monitor {
    fleet: Fleet,
    views: watch::Sender<Arc<View>>,
    requests: mpsc::Receiver<oneshot::Sender<()>>,
    /// For each node of the view.
    last_seen: Vec<Instant>,
}

impl Monitor {
    /// Takes the first look. One primary that answers is enough: a cluster may be in the middle of a failover.
    pub async fn start(upstream: Arc<Upstream>) -> Result<(Self, Watcher)> {
        let fleet = Fleet::connect(upstream).await?;
        let topology = fleet.topology().clone();
        let mut found = join_all(topology.primaries().map(|address| fleet.with(address, Capabilities::detect))).await;
        let answering = found.iter().position(Result::is_ok).unwrap_or(0);
        let typical = match &found[answering] {
            Ok(capabilities) => capabilities.clone(),
            Err(_) => found.swap_remove(answering)?,
        };
        let nodes: Vec<_> = (topology.primaries().cloned().zip(found))
            .map(|(address, found)| {
                let health = if found.is_ok() { Health::Up } else { Health::Silent };
                Node { address, capabilities: found.unwrap_or_else(|_| typical.clone()), health }
            })
            .collect();
        let keys = match topology.is_cluster() {
            true => Some(KeyTable::new(&fleet.ask(&nodes[answering].address, Command::new("COMMAND")).await?)?.into()),
            false => None,
        };
        report(&[], &nodes);
        let last_seen = vec![Instant::now(); nodes.len()];
        let (views, watched) = watch::channel(Arc::new(View { topology, nodes, keys }));
        let (requester, requests) = mpsc::channel(1024);
        Ok((Self { fleet, views, requests, last_seen }, Watcher { views: watched, requests: requester }))
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub async fn run(mut self) -> std::convert::Infallible {
        // Until the proxy hears of a Sentinel failover, writes go to a node that is about to forget them.
        let is_sentinel = self.fleet.topology().layout == Layout::Sentinel;
        let interval = Duration::from_millis(if is_sentinel { 100 } else { 1000 });
        let mut waiting = Vec::new();
        loop {
            timeout(interval, self.requests.recv_many(&mut waiting, usize::MAX)).await.ok();
            self.look().await;
            // Dropping a sender is the signal.
            waiting.clear();
            sleep(MIN_PAUSE).await;
        }
    }

    async fn look(&mut self) {
        if self.fleet.topology().layout != Layout::Standalone {
            // On failure the old topology stands, and the checks below tell which nodes are silent.
            self.fleet.refresh().await.ok();
        }
        let (old, topology) = (self.views.borrow().clone(), self.fleet.topology().clone());
        let checks = topology.primaries().map(|address| timeout(PATIENCE, self.check(address)));
        let (outcomes, now) = (join_all(checks).await, Instant::now());
        let (nodes, last_seen): (Vec<_>, _) = (topology.primaries().cloned().zip(outcomes))
            .map(|(address, outcome)| {
                let known = old.index_of(&address);
                let seen = known.map_or(now, |index| self.last_seen[index]);
                let before = || old.nodes[known.unwrap_or(0)].capabilities.clone();
                let (capabilities, health, seen) = match outcome {
                    Ok(Ok(capabilities)) => (capabilities, Health::Up, now),
                    // It is busy with a script, or no longer takes Lapse's password; clients may fare better.
                    Ok(Err(UpstreamError::Refused { .. })) => (before(), Health::Silent, now),
                    _ if now - seen < self.fleet.upstream().timeout => (before(), Health::Silent, seen),
                    _ => (before(), Health::Down, seen),
                };
                (Node { address, capabilities, health }, seen)
            })
            .unzip();
        self.last_seen = last_seen;
        if nodes != old.nodes || topology != old.topology {
            report(&old.nodes, &nodes);
            self.views.send_replace(Arc::new(View { topology, nodes, keys: old.keys.clone() }));
        }
    }

    async fn check(&self, address: &Address) -> Result<Capabilities, UpstreamError> {
        match self.fleet.with(address, Capabilities::detect).await {
            // The connection may date from before a restart, and a write may be waiting to hear what the node is now.
            Err(UpstreamError::Lost { .. }) => self.fleet.with(address, Capabilities::detect).await,
            outcome => outcome,
        }
    }
}

fn report(old: &[Node], new: &[Node]) {
    METRICS.upstream_up.reset();
    for node in new {
        let Node { address, capabilities: Capabilities { module, field_ttls, .. }, health } = node;
        METRICS.upstream_up.with_label_values(&[address.to_string()]).set((*health == Health::Up).into());
        let before = old.iter().find(|before| before.address == *address);
        let is_news = before.is_none_or(|before| before.health != *health || before.capabilities.module != *module);
        match health {
            Health::Up if is_news => info!(%address, module, field_ttls, "primary is up"),
            Health::Silent if is_news => warn!(%address, "primary does not answer Lapse's checks"),
            _ => {}
        }
    }
}
