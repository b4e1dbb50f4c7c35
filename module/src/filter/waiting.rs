//! Commands that may run long after the filter saw them: queued in a transaction, or held back by a pause.
//!
//! What they touch may fall due meanwhile, so it is noted here and expired just before they run. The filter cannot tell
//! clients apart, so while any transaction seems open it notes everybody's commands, up to a limit.

use std::mem;

use crate::expiry::passive::Reach;
use crate::index::Millis;
use crate::names::Names;

/// The most names that are noted, in bytes: some two thousand commands.
const LIMIT: usize = 64 << 10;

/// A client that disconnects never ends its transaction, so one is no longer counted after this long.
const TRANSACTION_MS: Millis = 60_000;
const MAX_TRANSACTIONS: usize = 1 << 16;

#[derive(Default)]
pub struct Waiting {
    /// Roughly when each open transaction began. Any EXEC ends the latest, so that abandoned ones sink and age.
    transactions: Vec<Millis>,
    now: Millis,
    paused: bool,
    touched: Touched,
    overwritten: Names,
}

/// What waiting commands will touch.
#[derive(Default)]
pub struct Touched {
    /// Each command's reach, and how many of `names` are its key and fields.
    commands: Vec<(Reach, usize)>,
    names: Names,
    /// There was more than could be noted.
    pub incomplete: bool,
    /// When these were last expired.
    pub checked_at: Millis,
}

impl Touched {
    pub fn unknown() -> Self {
        Self { incomplete: true, ..Self::default() }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Reach, &[u8], impl Iterator<Item = &[u8]> + Clone)> {
        let mut names = self.names.iter();
        self.commands.iter().filter_map(move |&(reach, count)| {
            let key = names.next()?;
            let fields = names.clone().take(count - 1);
            names.by_ref().take(count - 1).for_each(drop);
            Some((reach, key, fields))
        })
    }
}

impl Waiting {
    pub fn in_transaction(&self) -> bool {
        !self.transactions.is_empty()
    }

    pub fn any(&self) -> bool {
        self.in_transaction() || self.paused
    }

    pub fn begin_transaction(&mut self) {
        if self.transactions.len() < MAX_TRANSACTIONS {
            self.transactions.push(self.now);
        }
    }

    /// Returns what was touched, to be given back by [`Self::put_back`], and the keys that may be overwritten.
    pub fn end_transaction(&mut self) -> (Touched, Names) {
        self.touched.incomplete |= self.transactions.pop().is_none();
        (mem::take(&mut self.touched), mem::take(&mut self.overwritten))
    }

    pub fn discard_transaction(&mut self) {
        self.transactions.pop();
        self.tidy();
    }

    /// True if this is news.
    pub fn begin_pause(&mut self) -> bool {
        !mem::replace(&mut self.paused, true)
    }

    /// Returns what was touched, to be given back by [`Self::put_back`].
    pub fn end_pause(&mut self) -> Touched {
        self.paused = false;
        mem::take(&mut self.touched)
    }

    pub fn put_back(&mut self, touched: Touched) {
        self.touched = touched;
        self.tidy();
    }

    /// Drops the notes, and keeps their buffers, once nobody is waiting.
    fn tidy(&mut self) {
        if !self.any() {
            self.touched.commands.clear();
            self.touched.names.clear();
            self.touched.incomplete = false;
            self.overwritten.clear();
        }
    }

    pub fn note_touch<'a>(&mut self, reach: Reach, key: &'a [u8], fields: impl Iterator<Item = &'a [u8]>) {
        let Touched { commands, names, incomplete, .. } = &mut self.touched;
        let mut count = 0;
        for name in [key].into_iter().chain(fields) {
            if names.bytes() + name.len() > LIMIT {
                *incomplete = true;
                break;
            }
            names.push(name);
            count += 1;
        }
        commands.extend((count > 0).then_some((reach, count)));
    }

    pub fn note_unknown_touch(&mut self) {
        self.touched.incomplete |= self.any();
    }

    /// A key that does not fit keeps its deadlines until they pass or it is deleted, which costs only their memory.
    pub fn note_overwrite(&mut self, key: &[u8]) {
        if self.overwritten.bytes() + key.len() <= LIMIT {
            self.overwritten.push(key);
        }
    }

    pub fn age(&mut self, now: Millis) {
        if self.now == 0 {
            self.transactions.fill(now);
        }
        self.now = now;
        self.transactions.retain(|&began| now.abs_diff(began) < TRANSACTION_MS);
        self.tidy();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys_at_exec(waiting: &mut Waiting) -> (Vec<String>, bool) {
        let (touched, _) = waiting.end_transaction();
        let spell = |(_, key, fields): (_, &[u8], _)| [key.to_vec(), Vec::from_iter(fields).concat()].join(&b' ');
        let seen =
            (touched.iter().map(spell).map(|line| String::from_utf8(line).unwrap()).collect(), touched.incomplete);
        waiting.put_back(touched);
        seen
    }

    #[test]
    fn notes_last_until_every_transaction_has_ended() {
        let mut waiting = Waiting::default();
        waiting.begin_transaction();
        waiting.note_touch(Reach::Named, b"h", [&b"a"[..], b"b"].into_iter());
        waiting.begin_transaction();
        waiting.note_touch(Reach::Whole, b"g", [].into_iter());
        let both = (vec!["h ab".to_owned(), "g ".to_owned()], false);
        assert_eq!(keys_at_exec(&mut waiting), both);
        assert_eq!(keys_at_exec(&mut waiting), both);
        waiting.begin_transaction();
        assert_eq!(keys_at_exec(&mut waiting), (vec![], false));
    }

    #[test]
    fn what_was_too_large_or_too_slow_to_note_is_admitted() {
        let mut waiting = Waiting::default();
        waiting.age(1);
        waiting.begin_transaction();
        waiting.note_touch(Reach::Whole, &[0; LIMIT + 1], [].into_iter());
        assert_eq!(keys_at_exec(&mut waiting), (vec![], true));
        waiting.begin_transaction();
        waiting.age(1 + TRANSACTION_MS);
        assert!(!waiting.any());
        assert_eq!(keys_at_exec(&mut waiting), (vec![], true));
    }
}
