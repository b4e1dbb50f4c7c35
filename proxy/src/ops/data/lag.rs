//! Holds writes back while a replica is behind.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Store, info};
use crate::config::show_duration;
use crate::net::Address;
use crate::ops::output;
use crate::upstream::Info;

const CHECK_EVERY: Duration = Duration::from_millis(100);

pub struct LagGuard {
    limit: Duration,
    checked: Instant,
    /// For each primary, an offset that its replicas have yet to reach, and when the primary was there.
    milestones: HashMap<Address, (u64, Instant)>,
}

impl LagGuard {
    pub fn new(limit: Duration) -> Self {
        Self { limit, checked: Instant::now(), milestones: HashMap::new() }
    }

    /// Takes the rest that the store has earned, then waits until no replica is further behind than the limit.
    pub async fn pause(&mut self, store: &mut Store) -> Result<()> {
        store.rest().await;
        let mut is_announced = false;
        while self.checked.elapsed() >= CHECK_EVERY
            && let Some(primary) = self.lagging(store).await?
        {
            if !std::mem::replace(&mut is_announced, true) {
                let limit = show_duration(self.limit);
                output::announce(format!("waiting for a replica of {primary} that is over {limit} behind (--max-lag)"));
            }
            store.pacer.hold_back(CHECK_EVERY);
            store.rest().await;
        }
        Ok(())
    }

    async fn lagging(&mut self, store: &Store) -> Result<Option<Address>> {
        self.checked = Instant::now();
        for primary in store.fleet.topology().primaries() {
            let info = info(&store.fleet, primary, "replication").await?;
            let now = (info.number("master_repl_offset").unwrap_or(0), Instant::now());
            let slowest = replicas(&info).filter_map(|replica| replica.get("offset")?.parse::<u64>().ok()).min();
            let milestone = self.milestones.entry(primary.clone()).or_insert(now);
            if slowest.is_none_or(|slowest| slowest >= milestone.0) {
                *milestone = now;
            } else if milestone.1.elapsed() > self.limit {
                return Ok(Some(primary.clone()));
            }
        }
        Ok(None)
    }
}

/// The `ip`, `port`, `state` and `offset` of each replica in a primary's INFO.
pub fn replicas(info: &Info) -> impl Iterator<Item = HashMap<&str, &str>> {
    let lines = (0..).map_while(|index| info.text(&format!("slave{index}")));
    lines.map(|line| line.split(',').filter_map(|pair| pair.split_once('=')).collect())
}
