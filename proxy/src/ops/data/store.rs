//! One db on every shard, worked on at a measured pace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::{Clock, Pipe, check};
use crate::net::Address;
use crate::resp::{Command, Reply, ReplyExt};
use crate::upstream::pace::Pacer;
use crate::upstream::{Capabilities, Fleet, Info, Upstream, UpstreamError};

const SLICE: Duration = Duration::from_millis(1);

/// What the primaries offer.
#[derive(Clone, Copy)]
pub struct Features {
    /// On any of them.
    pub field_ttls: bool,
    /// PEXPIRETIME and PEXPIREAT's NX, which 6.2 lacks. This and the rest hold for all of them.
    pub expire_conditions: bool,
    pub hsetex: bool,
    /// The module's LAPSE.HSTAT, which counts fields without touching the key.
    pub hstat: bool,
    /// Whether to use CLIENT NO-TOUCH, from 7.2 on. Only where it is needed: servers have crashed on key lookups that
    /// happen for such a client outside its own command.
    pub no_touch: bool,
}

pub struct Store {
    pub fleet: Fleet,
    pub features: Features,
    pub clock: Clock,
    pub pacer: Pacer,
    percent: u8,
    no_touch_sent: Option<Instant>,
}

impl Store {
    /// `percent` is the share of the servers' time to take.
    pub async fn connect(upstream: Arc<Upstream>, percent: u8) -> Result<Self> {
        let fleet = Fleet::connect(upstream).await?;
        let (features, clock) = (Features::detect(&fleet).await?, Clock::read(&fleet).await?);
        Ok(Self { fleet, features, clock, pacer: Pacer::new(SLICE, percent), percent, no_touch_sent: None })
    }

    /// The same servers, on new connections.
    pub fn in_db(&self, db: u32) -> Self {
        Self { fleet: self.fleet.in_db(db), pacer: Pacer::new(SLICE, self.percent), no_touch_sent: None, ..*self }
    }

    /// The seeds and the primaries.
    pub fn addresses(&self) -> Vec<Bytes> {
        let addresses = self.fleet.upstream().locator.seeds().iter().chain(self.fleet.topology().primaries());
        addresses.map(|address| address.to_string().into()).collect()
    }

    /// How many keys there are in each db that has any.
    pub async fn key_counts(&self) -> Result<BTreeMap<u32, u64>> {
        let mut counts = BTreeMap::new();
        for primary in self.fleet.topology().primaries() {
            let keyspace = info(&self.fleet, primary, "keyspace").await?;
            let read = |(name, figures): (&String, &String)| {
                let keys = figures.strip_prefix("keys=")?.split(',').next()?;
                Some((name.strip_prefix("db")?.parse().ok()?, keys.parse::<u64>().ok()?))
            };
            keyspace.0.iter().filter_map(read).for_each(|(db, keys)| *counts.entry(db).or_default() += keys);
        }
        Ok(counts)
    }

    /// A writable replica would take our changes and drift from its primary.
    pub async fn refuse_replicas(&self) -> Result<()> {
        for primary in self.fleet.topology().primaries() {
            let is_replica = info(&self.fleet, primary, "replication").await?.text("role") == Some("slave");
            ensure!(!is_replica, "{primary} is a replica (READONLY): name its primary instead");
        }
        Ok(())
    }

    /// Sleeps for as long as the work so far has earned.
    pub async fn rest(&mut self) {
        if let Some(rest) = self.pacer.rest() {
            tokio::time::sleep(rest).await;
        }
    }

    /// Repeated, since the fleet replaces connections that sit idle for some seconds.
    async fn spare_idle_times(&mut self) -> Result<()> {
        if self.features.no_touch && self.no_touch_sent.is_none_or(|sent| sent.elapsed() > Duration::from_secs(1)) {
            self.no_touch_sent = Some(Instant::now());
            for primary in self.fleet.topology().primaries() {
                self.fleet.ask(primary, no_touch("ON")).await?;
            }
        }
        Ok(())
    }
}

impl Pipe for Store {
    async fn run(&mut self, commands: &[Command]) -> Result<Vec<Reply>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        self.spare_idle_times().await?;
        let began = Instant::now();
        let replies = self.fleet.route(commands).await?;
        self.pacer.charge(began.elapsed());
        check(commands, &replies)?;
        Ok(replies)
    }
}

impl Features {
    async fn detect(fleet: &Fleet) -> Result<Self> {
        let mut all = Self { field_ttls: false, expire_conditions: true, hsetex: true, hstat: true, no_touch: true };
        let describe = |name| Command::new("COMMAND").args(["INFO", name]);
        let questions = [describe("hsetex"), describe("lapse.hstat"), no_touch("OFF")];
        for primary in fleet.topology().primaries() {
            let capabilities = fleet.with(primary, Capabilities::detect).await?;
            let replies = fleet.with(primary, async |node| node.pipeline(&questions).await).await?;
            let exists = |reply: &Reply| matches!(reply.items(), Ok([Reply::Array(_)]));
            all.field_ttls |= capabilities.field_ttls;
            all.expire_conditions &= capabilities.expire_conditions;
            all.hsetex &= exists(&replies[0]);
            all.hstat &= exists(&replies[1]);
            all.no_touch &= replies[2].error().is_none() && !exists(&replies[1]);
        }
        Ok(all)
    }

    /// Whether a hash's fields can be counted with its idle time left as it is.
    pub fn counts_fields(&self) -> bool {
        self.hstat || self.no_touch
    }
}

pub async fn info(fleet: &Fleet, node: &Address, section: &str) -> Result<Info, UpstreamError> {
    fleet.with(node, async |node| Info::fetch(node, section).await).await
}

fn no_touch(state: &str) -> Command {
    Command::new("CLIENT").args(["NO-TOUCH", state])
}
