//! One proxy's view of the ledger, and what it should write there next. No I/O.

use std::collections::HashMap;
use std::rc::Rc;

use super::Board;
use crate::config::Offline;
use crate::offline::agenda::{Agenda, UNRECORDED};
use crate::offline::journal::{Heard, Journal, MAX_ENTRIES, Verdict};
use crate::offline::ledger::{Change, Entry, Event, Lease, Mark, PAGE, Plan, Progress, Record, State, StreamId};
use crate::offline::metrics::METRICS;
use crate::offline::sources::{Inbox, refuse};
use crate::text::Printable;

const SECOND: u64 = 1000;
const LEASE: u64 = 4 * SECOND;
/// How long finished entries stay, so that a stalled proxy's copies can still be judged.
const RETENTION: u64 = 600 * SECOND;
/// A plan that has not shown itself for this long has no running proxy.
const ABSENT: u64 = 600 * SECOND;
/// How long the journal keeps work for an absent plan.
const ABANDONED: u64 = 7 * 86_400 * SECOND;
const MAX_TRIM: usize = 10_000;

pub struct Books {
    pub board: Rc<Board>,
    pub journal: Journal,
    pub state: State,
    pub inbox: Inbox,
    pub plan: Plan,
    pub settings: Offline,
    /// Whether the ledger is on another server than when it was last read to its end.
    pub has_moved: bool,
    /// Our name on a lease. `None` in a command, which records but does not serve.
    worker: Option<u64>,
    /// What the ledger last said of our plan.
    done: Option<Progress>,
    /// After the ledger lost writes: entries that still matter, until it is known which of them it has.
    doubted: Vec<(StreamId, Entry)>,
    last_assumed: StreamId,
}

/// One transaction, and the verdicts on the events at the front of the inbox that it deals with.
pub struct Draft {
    pub changes: Vec<Change>,
    verdicts: Vec<Verdict>,
}

impl Books {
    pub fn new(settings: Offline, default_db: u32, worker: Option<u64>) -> Self {
        Self {
            board: Board::new(Agenda::new(settings.grace, settings.recheck)).into(),
            journal: Journal::default(),
            state: State::default(),
            inbox: Inbox::new(),
            plan: Plan::new(&settings, default_db),
            settings,
            has_moved: false,
            worker,
            done: None,
            doubted: Vec::new(),
            last_assumed: UNRECORDED,
        }
    }

    /// Where to read from: the last known entry again, to see that the server still has it.
    pub fn bookmark(&self) -> StreamId {
        self.journal.newest().unwrap_or_default()
    }

    /// Takes in a page from [`Self::bookmark`] on, and says whether that was the journal's end.
    pub fn follow(&mut self, state: State, page: Vec<(StreamId, Entry)>) -> bool {
        let stored = state.record_of(&self.plan).map(|record| record.progress);
        let anchor = self.journal.newest().filter(|newest| *newest > state.trimmed);
        let has_lost_entries = anchor.is_some() && anchor != page.first().map(|(position, _)| *position);
        if has_lost_entries || stored.is_some() && stored < self.done {
            self.start_over(stored);
            return false;
        }
        let is_at_end = page.len() < PAGE;
        let done = stored.or(self.done).unwrap_or_else(|| state.inheritance(&self.plan));
        self.done = Some(done);
        self.board.set_clock(state.now);
        self.journal.trim(state.trimmed);
        // An online event may have been trimmed unseen, so no job outlives its entry.
        let unfinished = done.unfinished.max(state.trimmed.next());
        self.board.agenda.borrow_mut().catch_up(Progress { unfinished, ..done }, state.now);
        self.state = state;
        let known = self.journal.end();
        for (position, entry) in page.into_iter().filter(|(position, _)| *position > known) {
            let entry = Some(entry).filter(|entry| self.plan.heeds(entry));
            entry.iter().for_each(|entry| self.apply(position, entry, position.millis()));
            self.journal.push(position, entry);
        }
        if is_at_end {
            self.restore_lost_entries();
            self.has_moved = false;
        }
        is_at_end
    }

    /// A restart, a failover or a flush took back writes, and maybe UNLINKs with them. The ledger says what is done.
    fn start_over(&mut self, stored: Option<Progress>) {
        tracing::warn!("the server has lost recent offline records; restoring what this proxy remembers");
        self.board.set_duty(false);
        let agenda = self.board.agenda.replace(Agenda::new(self.settings.grace, self.settings.recheck));
        let entries = std::mem::take(&mut self.journal).into_entries();
        // A failover takes back the last moments. Otherwise a finished job's keys may have been restored on purpose.
        let matters =
            |(position, entry): &(_, Entry)| self.has_moved || !entry.event.starts_job() || agenda.holds(*position);
        self.doubted.extend(entries.filter(matters));
        self.inbox.iter_mut().for_each(|heard| heard.assumed = None);
        self.done = stored;
    }

    fn restore_lost_entries(&mut self) {
        for (position, entry) in std::mem::take(&mut self.doubted).into_iter().rev() {
            if position > self.state.trimmed && !self.journal.contains(position) {
                self.inbox.push_front(Heard::new(entry, position, None));
            }
        }
    }

    fn apply(&self, position: StreamId, entry: &Entry, at: u64) {
        for job in self.board.agenda.borrow_mut().apply(position, entry, at) {
            METRICS.cancelled.inc();
            let (ad, source, keys) = (Printable(&job.ad), &entry.source, job.keys);
            if entry.event == Event::Gap {
                tracing::warn!(%ad, source, keys, "offline job cancelled: a lost event may have brought the ad back");
            } else {
                tracing::info!(%ad, source, keys, "offline job cancelled: the ad is online again");
            }
        }
    }

    /// The next transaction. `stream` is the key of the source stream's mark, and how far it is read into the inbox.
    pub fn draft(&self, stream: Option<(u64, Option<Mark>)>) -> Draft {
        let stored_mark = stream.and_then(|(key, _)| self.state.marks.get(&key).copied());
        let (mut changes, mut verdicts, mut mark) = (Vec::new(), Vec::new(), None);
        // One series at a time: the journal must hold the one's online events to judge the other's.
        let series = self.inbox.front().map(|heard| heard.entry.label.series);
        for heard in self.inbox.iter().take_while(|heard| Some(heard.entry.label.series) == series) {
            let verdict = self.judge(heard, stored_mark);
            verdicts.push(verdict);
            mark = mark.max(heard.mark);
            changes.extend((verdict == Verdict::New).then(|| Change::Append(heard.entry.clone())));
            if changes.len() == PAGE {
                break;
            }
        }
        if let Some((key, read)) = stream {
            let mark = if verdicts.len() == self.inbox.len() { read } else { mark };
            changes.extend(mark.filter(|_| mark > stored_mark).map(|mark| Change::SetMark(key, mark)));
        }
        changes.extend(self.record().map(Change::SetRecord));
        if self.worker.is_some() && self.state.record_of(&self.plan).is_some() {
            changes.extend(self.tidy());
        }
        Draft { changes, verdicts }
    }

    fn judge(&self, heard: &Heard, stored_mark: Option<Mark>) -> Verdict {
        let place = |mark: Mark| (mark.era, mark.id);
        let is_recorded = heard.mark.zip(stored_mark).is_some_and(|(mark, stored)| match heard.entry.event {
            Event::Gap => mark <= stored,
            _ => place(mark) <= place(stored),
        });
        if is_recorded { Verdict::Copy } else { self.journal.judge(heard) }
    }

    /// Our plan's record, if it needs writing. An idle proxy writes once in minutes.
    fn record(&self) -> Option<Record> {
        let (agenda, now) = (self.board.agenda.borrow(), self.state.now);
        let stored = self.state.record_of(&self.plan);
        let lease = match (stored.and_then(|record| record.lease), self.worker) {
            (lease, Some(worker)) if self.may_work() => agenda.has_work(now).then(|| {
                let is_fresh = |lease: &Lease| lease.worker == worker && lease.until > now + LEASE - SECOND;
                lease.filter(is_fresh).unwrap_or(Lease { worker, until: now + LEASE })
            }),
            (lease, _) => lease,
        };
        let progress = self.done.filter(|_| self.worker.is_none()).unwrap_or(agenda.progress(self.journal.end()));
        let is_current = stored.is_some_and(|stored| {
            (stored.progress, stored.lease) == (progress, lease) && stored.seen + ABSENT / 2 > now
        });
        (!is_current).then(|| Record { plan: self.plan.clone(), progress, lease, seen: now })
    }

    /// Forgets plans that are gone, and drops the entries that no plan needs.
    fn tidy(&self) -> Vec<Change> {
        let (now, is_crowded) = (self.state.now, self.journal.len() > MAX_ENTRIES / 2);
        let (gone, kept): (Vec<_>, Vec<_>) = self.state.records.iter().partition(|(_, record)| {
            let patience = if is_crowded || record.plan.is_kin_of(&self.plan) { ABSENT } else { ABANDONED };
            record.plan != self.plan && record.seen + patience < now
        });
        let needed = kept.iter().map(|(_, record)| self.state.first_needed_by(record));
        let recent = if is_crowded { StreamId::MAX } else { StreamId(now.saturating_sub(RETENTION), 0) };
        let trim = self.journal.last_before(needed.fold(recent, StreamId::min), MAX_TRIM);
        gone.into_iter().map(|(key, _)| Change::ForgetRecord(*key)).chain(trim.map(Change::Trim)).collect()
    }

    /// Takes the events of a committed draft out of the inbox.
    pub fn settle(&mut self, draft: Draft) {
        for (Heard { entry, .. }, verdict) in self.inbox.drain(..draft.verdicts.len()).zip(draft.verdicts) {
            let (ad, source) = (Printable(&entry.ad), &entry.source);
            match verdict {
                Verdict::New => METRICS.events.with_label_values(&[entry.event.name()]).inc(),
                Verdict::Copy => {}
                Verdict::Overtaken => tracing::info!(%ad, source, "offline event passed over: the ad is online again"),
                Verdict::TooLate => refuse(source, &entry.ad, "it is too old to tell whether the ad has come back"),
                Verdict::NoRoom => {
                    refuse(source, &entry.ad, format!("the journal has {MAX_ENTRIES} entries: resend it later"))
                }
            }
        }
    }

    /// A full server takes no record but does take UNLINK, which is what it needs. So act on the inbox as it is.
    pub fn assume_inbox(&mut self, stream: Option<u64>) {
        let stored_mark = stream.and_then(|key| self.state.marks.get(&key).copied());
        let (mut inbox, mut online_in) = (std::mem::take(&mut self.inbox), HashMap::<_, Vec<_>>::new());
        for heard in inbox.iter_mut().filter(|_| self.worker.is_some()) {
            let (entry, is_first_time) = (&heard.entry, heard.assumed.is_none());
            let is_new = self.judge(heard, stored_mark) == Verdict::New;
            let position = *heard.assumed.get_or_insert(self.last_assumed.next());
            self.last_assumed = self.last_assumed.max(position);
            let series = online_in.entry(entry.ad.clone()).or_default();
            series.extend((entry.event == Event::Online).then_some(entry.label.series));
            // Cancellations apply each time: the jobs that they cancel may have been recorded since.
            let applies =
                !entry.event.starts_job() || is_first_time && series.iter().all(|each| *each == entry.label.series);
            if is_new && applies {
                self.apply(position, entry, self.state.now);
            }
        }
        self.inbox = inbox;
    }

    fn lease(&self) -> Option<Lease> {
        self.state.record_of(&self.plan)?.lease
    }

    pub fn holds_lease(&self) -> bool {
        self.lease().is_some_and(|lease| Some(lease.worker) == self.worker)
    }

    /// Whether no other proxy has the lease. One that ends far ahead was written by a clock that has been set back.
    pub fn may_work(&self) -> bool {
        let running = self.state.now..=self.state.now + 2 * LEASE;
        self.holds_lease() || self.lease().is_none_or(|lease| !running.contains(&lease.until))
    }
}
