//! Keeps the sources, the ledger and the agenda in step, and recovers from whatever the servers do.

mod board;
mod books;

use std::convert::Infallible;
use std::future::pending;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::time::sleep;

pub use board::Board;
use books::Books;

use super::journal::{Heard, MAX_ENTRIES};
use super::ledger::{COMMAND_SOURCE, Commit, Entry, Event, Label, Ledger, StreamId, says_out_of_memory};
use super::metrics::METRICS;
use super::sources::{Channels, Stream, await_entries};
use crate::config::Offline;
use crate::net::Address;
use crate::upstream::{Fleet, Layout, UpstreamError};

/// How often to look when nothing rings: for other proxies' progress, and to renew the lease.
const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(100);
/// A primary that the Sentinels have replaced may go on answering, so they are asked this often.
const SENTINEL_TICK: Duration = Duration::from_secs(1);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

pub struct Desk {
    fleet: Fleet,
    /// When the topology was last learned. `None` if it is in doubt.
    refreshed: Option<Instant>,
    /// Where the ledger was last.
    home: Address,
    ledger: Option<Ledger>,
    channels: Option<Channels>,
    stream: Option<Stream>,
    books: Books,
    is_out_of_memory: bool,
}

impl Desk {
    /// Returns with the sources attached. `worker` is the name to take leases under, for a process that will run jobs.
    pub async fn open(fleet: Fleet, settings: Offline, worker: Option<u64>) -> Result<Self, UpstreamError> {
        let mut desk = Self {
            stream: settings.stream.as_ref().map(|name| Stream::new(name, &settings.id_name)),
            books: Books::new(settings, fleet.db(), worker),
            home: Ledger::home(&fleet).clone(),
            fleet,
            refreshed: Some(Instant::now()),
            ledger: None,
            channels: None,
            is_out_of_memory: false,
        };
        let attached = desk.persist(async |desk| {
            Ledger::connect(&desk.fleet).await?.rehearse().await?;
            desk.follow().await?;
            // Twice, so that the next event is known to be later than those that were waiting.
            desk.sync().await?;
            desk.sync().await
        });
        match attached.await {
            // A full server may refuse a new group or subscriber. That must not keep the proxy's clients from reading.
            Err(UpstreamError::Refused { text, .. }) if says_out_of_memory(&text) => Ok(desk),
            attached => attached.map(|_| desk),
        }
    }

    pub fn board(&self) -> Rc<Board> {
        self.books.board.clone()
    }

    /// Records an event for each ad, as later than all that the sources hold now.
    pub async fn submit(
        &mut self,
        event: Event,
        ads: impl AsyncFnOnce() -> anyhow::Result<Vec<Bytes>>,
    ) -> anyhow::Result<()> {
        while self.persist(Self::sync).await? && !self.is_out_of_memory {}
        let ads = ads().await?;
        let (books, series) = (&mut self.books, fastrand::u64(..));
        let has_room = books.journal.len() + ads.len() <= MAX_ENTRIES;
        anyhow::ensure!(has_room, "the journal holds at most {MAX_ENTRIES} entries: wait for pending jobs to finish");
        for (ad, index) in ads.into_iter().zip(0..) {
            let (scope, label) = (books.plan.command_scope(), Label { series, index: StreamId(0, index) });
            let entry = Entry { event, ad, source: COMMAND_SOURCE.into(), scope, label };
            books.inbox.push_back(Heard::new(entry, books.journal.end(), None));
        }
        self.persist(Self::sync).await?;
        anyhow::ensure!(self.books.inbox.is_empty(), "the server is out of memory");
        Ok(())
    }

    /// Tries again through a passing fault, such as the ledger's slot moving, for the upstream's timeout.
    async fn persist<T>(
        &mut self,
        attempt: impl AsyncFn(&mut Self) -> Result<T, UpstreamError>,
    ) -> Result<T, UpstreamError> {
        let began = Instant::now();
        loop {
            match attempt(self).await {
                Err(error) if error.may_pass() && began.elapsed() < self.fleet.upstream().timeout => {
                    sleep(RETRY).await;
                    self.fleet.refresh().await.ok();
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn run(mut self) -> Infallible {
        let (board, stream) = (self.board(), self.books.settings.stream.clone());
        let fleet = self.fleet.in_db(self.fleet.db());
        let doorbell = async {
            let Some(stream) = &stream else { return pending().await };
            await_entries(fleet, stream, || board.bell.notify_one()).await
        };
        tokio::select! {
            never = doorbell => never,
            never = self.keep_in_step() => never,
        }
    }

    async fn keep_in_step(&mut self) -> Infallible {
        let mut complained = None::<Instant>;
        loop {
            let outcome = self.sync().await;
            self.measure(outcome.is_ok());
            match outcome {
                Ok(has_more) => {
                    if complained.take().is_some() {
                        tracing::info!("offline events are served again");
                    }
                    if !has_more || self.is_out_of_memory {
                        self.wait().await;
                    }
                }
                Err(error) => {
                    METRICS.errors.inc();
                    if complained.is_none_or(|then| then.elapsed() > COMPLAINT_INTERVAL) {
                        complained = Some(Instant::now());
                        tracing::warn!("offline work is on hold: {error}");
                    }
                    self.refreshed = None;
                    sleep(if error.may_pass() { RETRY } else { TICK }).await;
                }
            }
        }
    }

    async fn wait(&mut self) {
        let (board, inbox) = (&self.books.board, &mut self.books.inbox);
        let until_due = board.agenda.borrow().next_due().and_then(|due| due.checked_sub(self.books.state.now + 1));
        let message = async {
            let Some(channels) = &mut self.channels else { return pending().await };
            channels.receive(inbox).await
        };
        tokio::select! {
            outcome = message => self.channels = self.channels.take().filter(|_| outcome.is_ok()),
            () = board.bell.notified() => {}
            () = sleep(until_due.map_or(TICK, |millis| Duration::from_millis(millis + 1).min(TICK))) => {}
        }
    }

    /// Reads the sources to their end and records what they hold. Returns whether another round has something to do.
    async fn sync(&mut self) -> Result<bool, UpstreamError> {
        let is_sentinel = self.fleet.topology().layout == Layout::Sentinel;
        if self.refreshed.is_none_or(|then| is_sentinel && then.elapsed() > SENTINEL_TICK) {
            // If this fails, the old map may still be right. If it is not, what follows says so.
            self.fleet.refresh().await.ok();
            self.refreshed = Some(Instant::now());
        }
        // First, because a loading server already passes messages on. A source that fails does not hold up the other.
        let subscribed = self.subscribe().await;
        self.follow().await?;
        let (began, journal_end) = (Instant::now(), self.books.journal.end());
        let heard = self.drain_channels(journal_end).await;
        let Books { state, inbox, .. } = &mut self.books;
        let is_drained = match &mut self.stream {
            Some(stream) => stream.drain(&mut self.fleet, state, inbox, journal_end).await,
            None => Ok(true),
        };
        self.record().await?;
        let is_drained = subscribed.and(heard).and(is_drained)?;
        let (books, board) = (&self.books, &self.books.board);
        if let Some(stream) = &mut self.stream {
            stream.acknowledge(&mut self.fleet, &books.state).await?;
        }
        board.set_duty(books.holds_lease() || self.is_out_of_memory && books.may_work());
        if is_drained {
            board.read_at.send_replace(Some(began));
        }
        Ok(!is_drained || books.journal.end() != journal_end)
    }

    /// Subscribes on the ledger's node, where every proxy counts messages alike, or on another while that one is down.
    async fn subscribe(&mut self) -> Result<(), UpstreamError> {
        let (home, settings) = (Ledger::home(&self.fleet), &self.books.settings);
        let stays = |channels: &Channels| channels.address() == home || self.ledger.is_none();
        if settings.channels().next().is_none() || self.channels.as_ref().is_some_and(stays) {
            return Ok(());
        }
        let journal_end = self.books.journal.end();
        let mut outcome = Channels::subscribe(&self.fleet, home, settings, journal_end).await;
        for other in self.fleet.topology().primaries().filter(|other| *other != home) {
            if self.channels.is_none() && outcome.as_ref().is_err_and(UpstreamError::may_pass) {
                outcome = Channels::subscribe(&self.fleet, other, settings, journal_end).await;
            }
        }
        if let Some(mut old) = self.channels.replace(outcome?) {
            old.drain(&mut self.books.inbox, journal_end).await.ok();
        }
        Ok(())
    }

    async fn drain_channels(&mut self, journal_end: StreamId) -> Result<(), UpstreamError> {
        let Some(channels) = &mut self.channels else { return Ok(()) };
        channels.drain(&mut self.books.inbox, journal_end).await.inspect_err(|_| self.channels = None)
    }

    /// Reads the ledger to its end.
    async fn follow(&mut self) -> Result<(), UpstreamError> {
        if self.home != *Ledger::home(&self.fleet) {
            (self.home, self.ledger) = (Ledger::home(&self.fleet).clone(), None);
            self.books.has_moved = true;
            // The worker may still be at a primary that has been replaced.
            self.books.board.set_duty(false);
        }
        let mut ledger = match self.ledger.take() {
            Some(ledger) => ledger,
            None => Ledger::connect(&self.fleet).await?,
        };
        loop {
            let (state, page) = ledger.read(self.books.bookmark()).await?;
            if self.books.follow(state, page) {
                self.ledger = Some(ledger);
                return Ok(());
            }
        }
    }

    /// Writes the inbox, our progress and our lease. Must come right after [`Self::follow`].
    async fn record(&mut self) -> Result<(), UpstreamError> {
        let stream = self.stream.as_ref().map(|stream| (stream.key(), stream.mark()));
        loop {
            let draft = self.books.draft(stream);
            let (has_changes, mut commit) = (!draft.changes.is_empty(), Commit::Done);
            if has_changes {
                let mut ledger = self.ledger.take().expect("the ledger was just read");
                commit = ledger.commit(&draft.changes).await?;
                self.ledger = Some(ledger);
            }
            if commit == Commit::NoMemory && !self.is_out_of_memory {
                tracing::warn!("the server is out of memory: offline events are served, and recorded once it has room");
            }
            self.is_out_of_memory = commit == Commit::NoMemory;
            match commit {
                Commit::Done => self.books.settle(draft),
                Commit::Conflict => {}
                Commit::NoMemory => {
                    self.books.assume_inbox(stream.map(|(key, _)| key));
                    return Ok(());
                }
            }
            if has_changes {
                self.follow().await?;
            }
            if commit == Commit::Done && self.books.inbox.is_empty() {
                return Ok(());
            }
        }
    }

    fn measure(&self, is_up: bool) {
        let (agenda, now) = (self.books.board.agenda.borrow(), self.books.board.now());
        let unassumed = self.books.inbox.iter().filter(|heard| heard.assumed.is_none()).count();
        METRICS.up.set((is_up && !self.is_out_of_memory).into());
        METRICS.pending.set((agenda.len() + unassumed) as i64);
        METRICS.oldest.set(agenda.oldest().map_or(0, |oldest| now.saturating_sub(oldest.millis())) as f64 / 1000.0);
    }
}
