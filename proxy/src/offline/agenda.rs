//! The jobs that the journal holds for one plan, and when each is due. No I/O; time is passed in, in milliseconds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;

use super::ledger::{Entry, Event, Progress, StreamId};

const FIRST_RETRY: u64 = 250;
const SLOWEST_RETRY: u64 = 5 * 60_000;

/// Positions from here on stand in for events that could not be recorded.
pub const UNRECORDED: StreamId = StreamId(u64::MAX, 0);

#[derive(Clone, Debug)]
pub struct Job {
    pub ad: Bytes,
    pub source: String,
    pub is_recheck: bool,
    /// Unlinked so far.
    pub keys: u64,
    due: u64,
    failures: u32,
}

/// A job is known by the position of its event.
#[derive(Default)]
pub struct Agenda {
    grace: u64,
    recheck: Option<u64>,
    /// What the ledger says is done.
    done: Progress,
    jobs: BTreeMap<StreamId, Job>,
    by_ad: BTreeSet<(Bytes, StreamId)>,
    unswept: BTreeSet<StreamId>,
    /// By due time, the jobs that the worker has not taken.
    queue: BTreeSet<(u64, StreamId)>,
}

impl Agenda {
    pub fn new(grace: Duration, recheck: Option<Duration>) -> Self {
        let millis = |duration: Duration| duration.as_millis() as u64;
        Self { grace: millis(grace), recheck: recheck.map(millis), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    pub fn oldest(&self) -> Option<StreamId> {
        self.jobs.keys().next().copied()
    }

    pub fn holds(&self, position: StreamId) -> bool {
        self.jobs.contains_key(&position)
    }

    pub fn next_due(&self) -> Option<u64> {
        self.queue.first().map(|(due, _)| *due)
    }

    pub fn has_work(&self, now: u64) -> bool {
        self.jobs.len() > self.queue.len() || self.next_due().is_some_and(|due| due <= now)
    }

    /// Takes in an event that was recorded at the time `at`, and returns the jobs that it cancels.
    pub fn apply(&mut self, position: StreamId, entry: &Entry, at: u64) -> Vec<Job> {
        // An unrecorded job may be older than a recorded event. If it is not, it returns when it is recorded.
        let bound = if position < UNRECORDED { StreamId::MAX } else { position };
        let cancelled: Vec<_> = match entry.event {
            Event::Online => {
                let range = (entry.ad.clone(), StreamId::default())..(entry.ad.clone(), bound);
                self.by_ad.range(range).map(|(_, position)| *position).collect()
            }
            Event::Gap => self.jobs.range(..bound).map(|(position, _)| *position).collect(),
            Event::Offline | Event::Recheck => {
                self.add(position, entry, at);
                Vec::new()
            }
        };
        cancelled.into_iter().filter_map(|position| self.remove(position)).collect()
    }

    fn add(&mut self, position: StreamId, entry: &Entry, at: u64) {
        let first_run = if entry.event == Event::Offline { at + self.grace } else { at };
        let is_recheck = entry.event == Event::Recheck || position < self.done.unswept;
        let due = if is_recheck { self.recheck.map(|delay| first_run + delay) } else { Some(first_run) };
        if let Some(due) = due.filter(|_| position >= self.done.unfinished) {
            let (ad, source) = (entry.ad.clone(), entry.source.clone());
            self.insert(position, Job { ad, source, is_recheck, keys: 0, due, failures: 0 });
        }
    }

    /// Takes in what any proxy has finished.
    pub fn catch_up(&mut self, done: Progress, now: u64) {
        self.done = done;
        while let Some(position) = self.oldest().filter(|position| *position < done.unfinished) {
            self.remove(position);
        }
        while let Some(&position) = self.unswept.first().filter(|position| **position < done.unswept) {
            self.finish(position, now);
        }
    }

    /// What is done of a journal that ends at `end`.
    pub fn progress(&self, end: StreamId) -> Progress {
        let or_end = |position: Option<StreamId>| position.unwrap_or(StreamId::MAX).min(end.next());
        Progress { unswept: or_end(self.unswept.first().copied()), unfinished: or_end(self.oldest()) }
    }

    /// Hands a due job to the worker, who must finish, postpone or release it.
    pub fn take(&mut self, now: u64) -> Option<(StreamId, Bytes)> {
        self.next_due().filter(|due| *due <= now)?;
        let (_, position) = self.queue.pop_first()?;
        Some((position, self.jobs[&position].ad.clone()))
    }

    pub fn release_all(&mut self) {
        if self.queue.len() < self.jobs.len() {
            self.queue = self.jobs.iter().map(|(position, job)| (job.due, *position)).collect();
        }
    }

    pub fn count_key(&mut self, position: StreamId) {
        self.jobs.entry(position).and_modify(|job| job.keys += 1);
    }

    /// Returns the job, unless it was cancelled meanwhile, and schedules its recheck.
    pub fn finish(&mut self, position: StreamId, now: u64) -> Option<Job> {
        let job = self.remove(position)?;
        if let Some(delay) = self.recheck.filter(|_| !job.is_recheck) {
            self.insert(position, Job { is_recheck: true, keys: 0, due: now + delay, failures: 0, ..job.clone() });
        }
        Some(job)
    }

    /// Puts back a job that failed, for longer each time.
    pub fn postpone(&mut self, position: StreamId, now: u64) {
        if let Some(job) = self.remove(position) {
            let delay = (FIRST_RETRY << job.failures.min(16)).min(SLOWEST_RETRY);
            self.insert(position, Job { due: now + delay, failures: job.failures + 1, ..job });
        }
    }

    fn insert(&mut self, position: StreamId, job: Job) {
        self.by_ad.insert((job.ad.clone(), position));
        self.queue.insert((job.due, position));
        self.unswept.extend((!job.is_recheck).then_some(position));
        self.jobs.insert(position, job);
    }

    fn remove(&mut self, position: StreamId) -> Option<Job> {
        let job = self.jobs.remove(&position)?;
        self.by_ad.remove(&(job.ad.clone(), position));
        self.queue.remove(&(job.due, position));
        self.unswept.remove(&position);
        Some(job)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> StreamId {
        StreamId(millis, 0)
    }

    /// A grace of 100 and a recheck of 1000, with ad 7 offline at 10 and ad 8 at 20.
    fn agenda(done: Progress) -> Agenda {
        let mut agenda = Agenda::new(Duration::from_millis(100), Some(Duration::from_secs(1)));
        agenda.catch_up(done, 0);
        for (ad, time) in [("7", 10), ("8", 20)] {
            agenda.apply(at(time), &Entry::example(Event::Offline, ad, 1, time), time);
        }
        agenda
    }

    #[test]
    fn a_job_runs_after_its_grace_and_again_after_its_recheck() {
        let mut agenda = agenda(Progress::default());
        assert_eq!([agenda.take(109), agenda.take(110), agenda.take(110)], [None, Some((at(10), "7".into())), None]);
        agenda.finish(at(10), 500);
        assert_eq!(agenda.progress(at(20)), Progress { unswept: at(20), unfinished: at(10) });
        assert_eq!([agenda.take(1499), agenda.take(1499)], [Some((at(20), "8".into())), None]);
        assert_eq!(agenda.take(1500), Some((at(10), "7".into())));
        assert!(agenda.finish(at(10), 1600).unwrap().is_recheck && !agenda.holds(at(10)));
    }

    #[test]
    fn an_online_event_cancels_a_job_at_any_stage() {
        let mut agenda = agenda(Progress { unswept: at(20), unfinished: at(10) });
        agenda.take(120).unwrap();
        for (ad, time) in [("7", 30), ("8", 40)] {
            assert_eq!(agenda.apply(at(time), &Entry::example(Event::Online, ad, 1, time), time).len(), 1);
        }
        assert!(agenda.finish(at(20), 130).is_none() && !agenda.has_work(u64::MAX));
        assert_eq!(agenda.progress(at(40)).unfinished, at(40).next());
    }

    #[test]
    fn a_failing_job_holds_back_the_progress_but_not_other_jobs() {
        let mut agenda = agenda(Progress::default());
        let (first, second) = (agenda.take(200).unwrap().0, agenda.take(200).unwrap().0);
        agenda.postpone(first, 200);
        agenda.finish(second, 200);
        assert_eq!((agenda.progress(at(20)).unswept, agenda.next_due()), (first, Some(200 + FIRST_RETRY)));
    }

    #[test]
    fn a_repeated_event_does_not_put_off_the_first() {
        let mut agenda = agenda(Progress::default());
        agenda.apply(at(90), &Entry::example(Event::Offline, "7", 1, 90), 90);
        assert_eq!(agenda.take(110), Some((at(10), "7".into())));
    }
}
