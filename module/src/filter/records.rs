//! Carries a command's field names from the filter, which sees them, to its event, which proves that it ran.
//!
//! The two meet through the address of the key argument, which the event passes on. A command that is queued keeps its
//! record until EXEC. One that is refused or changes nothing leaves its record behind, until the address is used again
//! or the record grows old. Losing a live record costs deadlines, never data.

use std::mem;

use foldhash::HashMap;

use crate::index::Millis;
use crate::names::Names;

/// Records live in two generations. The older is dropped when the younger reaches this size or this age.
const GENERATION_BYTES: usize = 64 << 20;
const GENERATION_MS: Millis = 10 * 60 * 1000;

/// What is kept even when no command seems to be waiting, in case the filter has miscounted the open transactions.
const IDLE_BYTES: usize = 256 << 10;

/// What a record takes beyond its names.
const OVERHEAD: usize = 64;

#[derive(Default)]
pub struct Records {
    /// The newest record, whose event nearly always comes next. Its buffer is used over and over.
    newest: Names,
    newest_address: Option<usize>,
    young: Generation,
    old: Generation,
    /// At the last cron.
    any_waiting: bool,
}

#[derive(Default)]
struct Generation {
    records: HashMap<usize, Names>,
    bytes: usize,
    began: Millis,
}

impl Generation {
    #[inline]
    fn remove(&mut self, address: usize) -> Option<Names> {
        if self.records.is_empty() {
            return None;
        }
        let record = self.records.remove(&address)?;
        self.bytes -= record.bytes() + OVERHEAD;
        if self.records.is_empty() {
            self.records.shrink_to(64);
        }
        Some(record)
    }
}

impl Records {
    pub fn is_empty(&self) -> bool {
        self.newest_address.is_none() && self.young.records.is_empty() && self.old.records.is_empty()
    }

    pub fn put<'a>(&mut self, address: usize, key: &[u8], names: impl Iterator<Item = &'a [u8]>) {
        if let Some(waiting) = self.newest_address.replace(address).filter(|&waiting| waiting != address) {
            self.shelve(waiting);
        }
        self.newest.clear();
        self.newest.push(key);
        names.for_each(|name| self.newest.push(name));
    }

    /// The names recorded for this very key argument.
    pub fn take(&mut self, address: usize, key: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
        if self.newest_address != Some(address) {
            let record = self.young.remove(address).or_else(|| self.old.remove(address))?;
            if let Some(waiting) = self.newest_address {
                self.shelve(waiting);
            }
            self.newest = record;
        }
        self.newest_address = None;
        let mut names = self.newest.iter();
        (names.next() == Some(key)).then_some(names)
    }

    /// Makes sure that the command with this key argument finds no earlier command's record.
    pub fn forget(&mut self, address: usize) {
        self.newest_address.take_if(|newest| *newest == address);
        self.young.remove(address);
        self.old.remove(address);
    }

    /// Called on each cron. A command that a pause held back may run just after the first that finds nobody waiting.
    pub fn age(&mut self, now: Millis, any_waiting: bool) {
        let was_waiting = mem::replace(&mut self.any_waiting, any_waiting);
        if !any_waiting && !was_waiting && self.newest.bytes() + self.young.bytes + self.old.bytes > IDLE_BYTES {
            *self = Self::default();
        }
        if now.abs_diff(self.young.began) > GENERATION_MS {
            self.old = mem::replace(&mut self.young, Generation { began: now, ..Generation::default() });
        }
    }

    fn shelve(&mut self, address: usize) {
        if self.young.bytes > GENERATION_BYTES {
            let began = self.young.began;
            self.old = mem::replace(&mut self.young, Generation { began, ..Generation::default() });
        }
        self.young.remove(address);
        self.young.bytes += self.newest.bytes() + OVERHEAD;
        self.young.records.insert(address, self.newest.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(records: &mut Records, address: usize, field: &str) {
        records.put(address, b"key", [field.as_bytes()].into_iter());
    }

    fn take(records: &mut Records, address: usize) -> Option<String> {
        Some(String::from_utf8(records.take(address, b"key")?.collect::<Vec<_>>().concat()).unwrap())
    }

    #[test]
    fn queued_commands_find_their_records_once_in_any_order() {
        let mut records = Records::default();
        ["a", "b", "c"].iter().enumerate().for_each(|(address, field)| put(&mut records, address, field));
        let taken = [1, 2, 0, 1].map(|address| take(&mut records, address));
        assert_eq!(taken, [Some("b".into()), Some("c".into()), Some("a".into()), None]);
    }

    #[test]
    fn a_reused_address_has_the_new_record() {
        let mut records = Records::default();
        for (address, field) in [(1, "refused"), (2, "x"), (1, "new"), (3, "y")] {
            put(&mut records, address, field);
        }
        assert_eq!(take(&mut records, 1), Some("new".into()));
        assert!(records.take(2, b"another key").is_none());
    }

    #[test]
    fn only_a_few_records_outlive_the_commands_that_could_be_waiting() {
        let mut records = Records::default();
        (0..100).for_each(|address| put(&mut records, address, "f"));
        records.age(1, false);
        assert!(take(&mut records, 0).is_some());
        (0..10_000).for_each(|address| put(&mut records, address, "f"));
        records.age(2, true);
        assert!(take(&mut records, 1).is_some());
        records.age(3, false);
        assert!(take(&mut records, 2).is_some());
        records.age(4, false);
        assert!(take(&mut records, 3).is_none());
    }

    #[test]
    fn abandoned_records_are_bounded_in_size_and_age() {
        let mut records = Records::default();
        let field = "f".repeat(1 << 20);
        (0..200).for_each(|address| put(&mut records, address, &field));
        assert!(records.young.bytes + records.old.bytes < 2 * (GENERATION_BYTES + (2 << 20)));
        assert_eq!(take(&mut records, 0), None);
        (1..3).for_each(|generation| records.age(generation * (GENERATION_MS + 1), true));
        assert_eq!(records.young.bytes + records.old.bytes, 0);
    }
}
