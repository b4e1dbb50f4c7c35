//! Works off the agenda while this proxy holds the lease.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Display;
use std::future::pending;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::task::yield_now;

use super::desk::Board;
use super::keyspace::{BATCH, Found, Keyspace, Refusal, Search};
use super::ledger::StreamId;
use super::metrics::METRICS;
use crate::text::Printable;
use crate::upstream::UpstreamError;

/// A pass begins once no job has come for this long, so that a burst of events shares it...
const QUIET: Duration = Duration::from_millis(200);
/// ...or once a job has waited this long.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Jobs taken from the agenda, by ad.
type Jobs = HashMap<Bytes, Vec<StreamId>>;
/// For each ad with a key that the server would not unlink, why.
type Refusals = HashMap<Bytes, Refusal>;

pub async fn run(board: &Board, mut keyspace: Keyspace) -> Infallible {
    let mut term = board.term.subscribe();
    loop {
        let is_on_duty = term.borrow_and_update().is_some();
        let work = async { if is_on_duty { Worker::new(board, &mut keyspace).run().await } else { pending().await } };
        tokio::select! {
            biased;
            _ = term.changed() => {}
            never = work => return never,
        }
    }
}

struct Worker<'a> {
    board: &'a Board,
    keyspace: &'a mut Keyspace,
    /// Jobs that wait for the next pass, and when the first and the last of them came.
    waiting: Jobs,
    arrivals: Option<(Instant, Instant)>,
    /// Whether the topology was learned since this term began, and since the last error.
    is_oriented: bool,
}

struct Pass {
    jobs: Jobs,
    search: Search,
}

impl<'a> Worker<'a> {
    fn new(board: &'a Board, keyspace: &'a mut Keyspace) -> Self {
        Self { board, keyspace, waiting: Jobs::new(), arrivals: None, is_oriented: false }
    }

    async fn run(mut self) -> Infallible {
        let mut pass = None;
        loop {
            let has_taken_jobs = self.start_due_jobs().await;
            if pass.is_none() && !has_taken_jobs {
                pass = self.begin_pass();
            }
            match pass.take() {
                Some(current) => pass = self.advance(current).await,
                None if has_taken_jobs => yield_now().await,
                None => _ = tokio::time::timeout(QUIET / 4, self.board.read_at.subscribe().changed()).await,
            }
        }
    }

    /// Unlinks the exact keys of a batch of due jobs at once, even during a pass. Says whether there were any.
    async fn start_due_jobs(&mut self) -> bool {
        let (mut jobs, now) = (Jobs::new(), self.board.now());
        for (position, ad) in std::iter::from_fn(|| self.board.agenda.borrow_mut().take(now)).take(BATCH) {
            jobs.entry(ad).or_default().push(position);
        }
        if jobs.is_empty() {
            return false;
        }
        if !self.keyspace.needs_search() {
            self.finish(jobs).await;
            return true;
        }
        // What fails here is tried again, and reported, when the pass ends.
        self.unlink_exact_keys(&jobs).await.ok();
        jobs.into_iter().for_each(|(ad, positions)| self.waiting.entry(ad).or_default().extend(positions));
        self.arrivals = Some((self.arrivals.map_or_else(Instant::now, |(first, _)| first), Instant::now()));
        true
    }

    fn begin_pass(&mut self) -> Option<Pass> {
        self.arrivals.take_if(|(first, last)| last.elapsed() >= QUIET || first.elapsed() >= LONGEST_WAIT)?;
        let jobs = std::mem::take(&mut self.waiting);
        METRICS.passes.inc();
        Some(Pass { search: self.keyspace.search(jobs.keys()), jobs })
    }

    /// Does one batch, and returns the pass unless it is over.
    async fn advance(&mut self, mut pass: Pass) -> Option<Pass> {
        let outcome = match self.keyspace.find(&mut pass.search, |ad| pass.jobs.contains_key(ad)).await {
            Ok(Some(found)) => self.unlink(&pass.jobs, &found).await,
            Ok(None) => {
                self.finish(pass.jobs).await;
                return None;
            }
            Err(error) => Err(error),
        };
        self.postpone_failures(&mut pass.jobs, outcome);
        // A pass is pointless once its ads have all come back. Looking at one keeps this cheap.
        while let Some(ad) = pass.jobs.keys().next().filter(|ad| self.standing(&pass.jobs, ad).is_none()).cloned() {
            pass.jobs.remove(&ad);
            if pass.jobs.capacity() > 4 * pass.jobs.len() {
                pass.jobs.shrink_to_fit();
            }
        }
        (!pass.jobs.is_empty()).then_some(pass)
    }

    /// Exact keys go last as well as first: a failover during the pass may have brought them back.
    async fn finish(&mut self, jobs: Jobs) {
        let mut jobs = jobs.into_iter().peekable();
        while jobs.peek().is_some() {
            yield_now().await;
            let mut batch: Jobs = jobs.by_ref().take(BATCH).collect();
            let outcome = self.unlink_exact_keys(&batch).await;
            self.postpone_failures(&mut batch, outcome);
            let (mut agenda, now) = (self.board.agenda.borrow_mut(), self.board.now());
            for job in batch.into_values().flatten().filter_map(|position| agenda.finish(position, now)) {
                METRICS.finished.inc();
                let what = if job.is_recheck { "recheck" } else { "job" };
                tracing::info!(ad = %Printable(&job.ad), source = job.source, keys = job.keys, "offline {what} finished");
            }
        }
        self.board.bell.notify_one();
    }

    async fn unlink_exact_keys(&mut self, jobs: &Jobs) -> Result<Refusals, UpstreamError> {
        let keys: Vec<_> = jobs.keys().flat_map(|ad| self.keyspace.exact_keys(ad)).collect();
        self.unlink(jobs, &keys).await
    }

    /// Unlinks those of `keys` whose ads are still offline.
    async fn unlink(&mut self, jobs: &Jobs, keys: &[Found]) -> Result<Refusals, UpstreamError> {
        let mut refusals = Refusals::new();
        for batch in keys.chunks(BATCH) {
            if !self.is_oriented {
                self.keyspace.refresh().await?;
            }
            self.is_oriented = false;
            self.keyspace.rest().await;
            self.board.confirm().await;
            let standing = batch.iter().filter_map(|found| Some((found, self.standing(jobs, &found.ad)?)));
            let (batch, positions): (Vec<_>, Vec<_>) = standing.unzip();
            let outcomes = self.keyspace.run("UNLINK", &batch).await?;
            self.is_oriented = outcomes.iter().all(Result::is_ok);
            for ((found, position), outcome) in batch.iter().zip(positions).zip(outcomes) {
                match outcome {
                    Ok(false) => {}
                    Ok(true) => {
                        METRICS.keys.inc();
                        self.board.agenda.borrow_mut().count_key(position);
                    }
                    Err(refusal) => _ = refusals.insert(found.ad.clone(), refusal),
                }
            }
        }
        Ok(refusals)
    }

    /// One of the ad's jobs that nothing has cancelled.
    fn standing(&self, jobs: &Jobs, ad: &[u8]) -> Option<StreamId> {
        jobs.get(ad)?.iter().copied().find(|position| self.board.agenda.borrow().holds(*position))
    }

    /// Moves the jobs that `outcome` fails from `jobs` back to the agenda.
    fn postpone_failures(&self, jobs: &mut Jobs, outcome: Result<Refusals, UpstreamError>) {
        let postpone = |positions: Vec<StreamId>, cause: &dyn Display| {
            METRICS.errors.inc();
            tracing::warn!(jobs = positions.len(), "offline work failed and will be tried again: {cause}");
            positions.into_iter().for_each(|each| self.board.agenda.borrow_mut().postpone(each, self.board.now()));
        };
        match outcome {
            Ok(refusals) => {
                refusals.iter().for_each(|(ad, cause)| postpone(jobs.remove(ad).unwrap_or_default(), cause))
            }
            Err(error) => postpone(jobs.drain().flat_map(|(_, positions)| positions).collect(), &error),
        }
    }
}
