//! Walks the keys of every shard.
//!
//! SCAN finds every key that stays on one running server. Keys that move, and servers that restart or fail over, need
//! more. So a pass goes in rounds, with a [`Survey`] of who holds which slot before and after each:
//!
//! - A round walks the slots' owners, and only then the nodes that import them. Keys move in that same direction, so a
//!   key in transit is met on one side or the other.
//! - Slots whose holders changed meanwhile are walked again in another round, on the nodes that hold them then.

mod survey;

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use redis_protocol::redis_keyslot;

use super::{Fleet, UpstreamError};
use crate::resp::{Command, Reply, ReplyExt, UnexpectedReply};
use survey::{Leg, Slots, Survey};

/// Which keys the servers should return.
#[derive(Clone, Default)]
pub struct Filter {
    /// For MATCH.
    pub glob: Option<Vec<u8>>,
    /// For TYPE, such as `hash`.
    pub kind: Option<&'static str>,
}

/// What one SCAN on each node found. It may be nothing.
#[derive(Default)]
pub struct Batch {
    pub keys: Vec<Bytes>,
    /// The round trip, for a [`super::pace::Pacer`].
    pub took: Duration,
    /// Whether this goes over ground again, so that most of these keys came before.
    pub is_repeat: bool,
}

/// One pass over one db. It yields at least once each key that exists from its first batch to its last.
pub struct Scan {
    filter: Filter,
    /// What this round has to cover.
    wanted: Slots,
    /// How things stood when this round began.
    before: Option<Survey>,
    owners: Vec<Leg>,
    importers: Vec<Leg>,
    /// Slots whose walk had to be given up in this round.
    abandoned: Slots,
    rounds: u32,
}

impl Scan {
    pub fn new(filter: Filter) -> Self {
        let (owners, importers) = Default::default();
        Self { filter, wanted: Slots::all(), before: None, owners, importers, abandoned: Slots::none(), rounds: 0 }
    }

    /// Looks at about `count` keys on each node, side by side. `None` ends the pass.
    ///
    /// Waits out a restart or a failover, for up to six times the upstream's timeout.
    pub async fn next(&mut self, fleet: &mut Fleet, count: usize) -> Result<Option<Batch>, UpstreamError> {
        let (began, patience) = (Instant::now(), fleet.upstream().timeout * 6);
        let mut outcome = self.advance(fleet, count).await;
        while outcome.as_ref().is_err_and(UpstreamError::may_pass) && began.elapsed() < patience {
            tokio::time::sleep(Duration::from_millis(100)).await;
            outcome = match Survey::take(fleet).await {
                Ok(now) => {
                    self.abandon_lost_nodes(&now);
                    self.advance(fleet, count).await
                }
                Err(error) => Err(error),
            };
        }
        outcome
    }

    async fn advance(&mut self, fleet: &mut Fleet, count: usize) -> Result<Option<Batch>, UpstreamError> {
        while self.owners.is_empty() && self.importers.is_empty() {
            if self.wanted.is_empty() {
                return Ok(None);
            }
            self.begin_round(Survey::take(fleet).await?);
        }
        let is_repeat = self.rounds > 1;
        let legs = if self.owners.is_empty() { &mut self.importers } else { &mut self.owners };
        let began = Instant::now();
        let replies = join_all(legs.iter().map(|leg| fleet.ask(&leg.address, self.filter.command(leg.cursor, count))));
        let replies = replies.await.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut batch = Batch { keys: Vec::new(), took: began.elapsed(), is_repeat };
        // No cursor moves unless the caller gets every node's keys.
        let pages = replies.iter().map(page).collect::<Result<Vec<_>, _>>()?;
        let is_cluster = fleet.topology().is_cluster();
        for (leg, (cursor, keys)) in legs.iter_mut().zip(pages) {
            leg.cursor = cursor;
            let keys = keys.iter().filter_map(|key| key.bytes().ok());
            batch.keys.extend(keys.filter(|key| !is_cluster || leg.slots.contains(redis_keyslot(key))).cloned());
        }
        legs.retain(|leg| leg.cursor != 0);
        Ok(Some(batch))
    }

    fn begin_round(&mut self, now: Survey) {
        if let Some(before) = &self.before {
            let mut unsure = std::mem::replace(&mut self.abandoned, Slots::none());
            unsure.add(&before.changes(&now));
            self.wanted = self.wanted.shared_with(&unsure);
        }
        (self.owners, self.importers) = now.legs(&self.wanted);
        self.before = Some(now);
        self.rounds += 1;
    }

    /// A cursor means something only to the process that gave it.
    fn abandon_lost_nodes(&mut self, now: &Survey) {
        for legs in [&mut self.owners, &mut self.importers] {
            legs.extract_if(.., |leg| !now.still_has(leg)).for_each(|leg| self.abandoned.add(&leg.slots));
        }
    }
}

impl Filter {
    fn command(&self, cursor: u64, count: usize) -> Command {
        let glob = self.glob.iter().flat_map(|glob| [b"MATCH", &glob[..]]);
        let kind = self.kind.iter().flat_map(|kind| ["TYPE", kind]);
        Command::new("SCAN").arg(cursor).arg("COUNT").arg(count).args(glob).args(kind)
    }
}

fn page(reply: &Reply) -> Result<(u64, &[Reply]), UnexpectedReply> {
    let [cursor, keys] = reply.items()? else { return Err(UnexpectedReply::Type("a page of keys")) };
    Ok((cursor.text()?.parse().map_err(|_| UnexpectedReply::Type("a cursor"))?, keys.items()?))
}
