//! A proxy's copy of the journal, and the rule for what may be added to it. No I/O and no clock.

use std::collections::{HashMap, HashSet, VecDeque};

use bytes::Bytes;

use super::ledger::{Entry, Event, Label, Mark, StreamId};

/// Past this many entries, offline events are refused.
pub const MAX_ENTRIES: usize = 1_000_000;

/// An event on its way into the journal.
pub struct Heard {
    pub entry: Entry,
    /// The journal had reached this before the event was sent.
    pub after: StreamId,
    /// For an event from a stream: how far the stream is recorded once this is.
    pub mark: Option<Mark>,
    /// Its stand-in for a position, if the agenda had to take it unrecorded.
    pub assumed: Option<StreamId>,
}

impl Heard {
    pub fn new(entry: Entry, after: StreamId, mark: Option<Mark>) -> Self {
        Self { entry, after, mark, assumed: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    New,
    /// Another proxy has recorded this very event.
    Copy,
    /// An online event for the ad is later, or may be.
    Overtaken,
    /// The entries that could have overtaken it are gone.
    TooLate,
    NoRoom,
}

#[derive(Default)]
pub struct Journal {
    /// Every entry's position, with the entry itself if this proxy's plan heeds it.
    entries: VecDeque<(StreamId, Option<Entry>)>,
    trimmed: StreamId,
    labels: HashSet<(Label, Event)>,
    /// For each ad, the last online event of each series.
    onlines: HashMap<Bytes, Vec<(StreamId, Label)>>,
}

impl Journal {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The last entry that is still held.
    pub fn newest(&self) -> Option<StreamId> {
        self.entries.back().map(|(position, _)| *position)
    }

    /// The last entry, held or not.
    pub fn end(&self) -> StreamId {
        self.newest().unwrap_or(self.trimmed)
    }

    pub fn contains(&self, position: StreamId) -> bool {
        self.entries.binary_search_by_key(&position, |(position, _)| *position).is_ok()
    }

    /// The last of the first `limit` entries before `bound`.
    pub fn last_before(&self, bound: StreamId, limit: usize) -> Option<StreamId> {
        let count = self.entries.partition_point(|(position, _)| *position < bound).min(limit);
        Some(self.entries[count.checked_sub(1)?].0)
    }

    pub fn into_entries(self) -> impl Iterator<Item = (StreamId, Entry)> {
        self.entries.into_iter().filter_map(|(position, entry)| Some((position, entry?)))
    }

    pub fn push(&mut self, position: StreamId, entry: Option<Entry>) {
        if let Some(entry) = &entry {
            self.labels.insert((entry.label, entry.event));
            if entry.event == Event::Online {
                let onlines = self.onlines.entry(entry.ad.clone()).or_default();
                onlines.retain(|(_, old)| old.series != entry.label.series || old.index > entry.label.index);
                onlines.push((position, entry.label));
            }
        }
        self.entries.push_back((position, entry));
    }

    /// Drops entries up to and including `last`.
    pub fn trim(&mut self, last: StreamId) {
        self.trimmed = last;
        let count = self.entries.partition_point(|(position, _)| *position <= last);
        for entry in self.entries.drain(..count).filter_map(|(_, entry)| entry) {
            self.labels.remove(&(entry.label, entry.event));
            if self.onlines.get(&entry.ad).is_some_and(|onlines| onlines.iter().all(|(position, _)| *position <= last))
            {
                self.onlines.remove(&entry.ad);
            }
        }
    }

    /// Within a series, the index gives the order. Across series, an offline event is known to be later only than what
    /// the journal held before it was sent. Where neither is known to be later, the ad stays.
    pub fn judge(&self, Heard { entry, after, .. }: &Heard) -> Verdict {
        let overtakes = |(position, online): &(StreamId, Label)| {
            if online.series == entry.label.series { online.index > entry.label.index } else { position > after }
        };
        if self.labels.contains(&(entry.label, entry.event)) {
            Verdict::Copy
        } else if !entry.event.starts_job() {
            Verdict::New
        } else if self.onlines.get(&entry.ad).is_some_and(|onlines| onlines.iter().any(overtakes)) {
            Verdict::Overtaken
        } else if *after < self.trimmed {
            Verdict::TooLate
        } else if self.len() >= MAX_ENTRIES {
            Verdict::NoRoom
        } else {
            Verdict::New
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn at(millis: u64) -> StreamId {
        StreamId(millis, 0)
    }

    #[test]
    fn an_offline_event_must_be_known_to_be_later() {
        let mut journal = Journal::default();
        journal.push(at(10), Some(Entry::example(Event::Online, "7", 1, 5)));
        let judge = |journal: &Journal, ad, series, index, after| {
            journal.judge(&Heard::new(Entry::example(Event::Offline, ad, series, index), at(after), None))
        };
        assert_eq!(judge(&journal, "7", 1, 4, 0), Verdict::Overtaken);
        assert_eq!(judge(&journal, "7", 1, 6, 0), Verdict::New);
        assert_eq!(judge(&journal, "7", 2, 6, 9), Verdict::Overtaken);
        assert_eq!(judge(&journal, "7", 2, 1, 10), Verdict::New);
        assert_eq!(judge(&journal, "8", 2, 1, 9), Verdict::New);
        journal.trim(at(10));
        assert_eq!(judge(&journal, "7", 2, 6, 9), Verdict::TooLate);
        assert_eq!(judge(&journal, "7", 2, 6, 10), Verdict::New);
        assert!(journal.labels.is_empty() && journal.onlines.is_empty());
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        /// Events for one ad are sent in two series. Three proxies record their copies at any pace, or never.
        #[test]
        fn no_late_copy_undoes_an_online_event(steps in vec((0..5usize, any::<bool>(), 0..2u64), 0..60)) {
            let (mut journal, mut sent, mut last_online) = (Journal::default(), 0, None);
            let mut inboxes: [VecDeque<Heard>; 3] = Default::default();
            for (proxy, is_online, series) in steps {
                let Some(inbox) = inboxes.get_mut(proxy) else {
                    sent += 1;
                    let entry = Entry::example(if is_online { Event::Online } else { Event::Offline }, "7", series, sent);
                    // The last proxy hears one series only.
                    for inbox in &mut inboxes[..2 + series as usize] {
                        inbox.push_back(Heard::new(entry.clone(), journal.end(), None));
                    }
                    continue;
                };
                let Some(Heard { entry, .. }) = inbox.pop_front().filter(|heard| journal.judge(heard) == Verdict::New)
                else {
                    continue;
                };
                if entry.event == Event::Online {
                    last_online = last_online.max(Some(entry.label.index));
                } else {
                    prop_assert!(Some(entry.label.index) > last_online);
                }
                journal.push(journal.end().next(), Some(entry));
            }
            prop_assert!(journal.len() as u64 <= sent);
        }
    }
}
