//! Every field's deadline, by database, key and field. Pure: it knows no server and no clock.
//!
//! Each field is stored once, in the page that its hash chooses, and nothing points at it. Time order comes from a
//! tree of per-page lower bounds instead:
//!
//! ```text
//! Index -> Keys (a Table of key names) -> Fields (one Page, or a Table of them) -> Page (names and deadlines)
//! ```
//!
//! So overwriting a deadline is a six-byte store and leaves no garbage. The weak spot: expiry reads a whole page to
//! find what is due in it, so a lone due field costs a scan of some sixteen neighbours.
//!
//! In a large index each arrow is a cache miss. The `prefetch` methods only start those early, for callers that
//! have other work to do meanwhile.

mod bounds;
mod fields;
mod keys;
mod page;
mod prefixes;
mod table;
#[cfg(test)]
mod tests;

use std::iter::Sum;
use std::mem;

pub use fields::{Fields, Update};
use keys::Keys;
pub use page::Name;
use prefixes::Prefixes;

/// Milliseconds since 1970. A field is *due* once its deadline is less than the time now.
pub type Millis = u64;
pub type Db = u32;

/// The latest deadline that Redis accepts. It fits the six bytes that a page has for it.
pub const MAX_DEADLINE: Millis = (1 << 46) - 1;
/// The earliest deadline of nothing.
pub const NEVER: Millis = Millis::MAX;

#[derive(Default)]
pub struct Index {
    /// Only the databases that have deadlines: one or two on most servers.
    dbs: Vec<(Db, Keys)>,
    /// Of every key that has had deadlines since the index was last empty.
    prefixes: Prefixes,
}

/// Fields that are due and still there.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backlog {
    pub fields: usize,
    /// How long the oldest of them has been due.
    pub lag: Millis,
}

impl Backlog {
    fn one(lag: Millis) -> Self {
        Self { fields: 1, lag }
    }
}

impl Sum for Backlog {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self { fields: sum.fields + part.fields, lag: sum.lag.max(part.lag) })
    }
}

impl Index {
    pub fn is_empty(&self) -> bool {
        self.dbs.is_empty()
    }

    pub fn keys(&self) -> usize {
        self.dbs.iter().map(|(_, keys)| keys.len()).sum()
    }

    pub fn fields(&self) -> usize {
        self.dbs.iter().map(|(_, keys)| keys.fields()).sum()
    }

    pub fn allocated(&self) -> usize {
        self.dbs.iter().map(|(_, keys)| keys.allocated()).sum()
    }

    /// No deadline is earlier than this.
    pub fn earliest(&self) -> Millis {
        self.dbs.iter().map(|(_, keys)| keys.earliest()).min().unwrap_or(NEVER)
    }

    /// Exact while it is small, and estimated from a sample when counting would stall the server.
    pub fn backlog(&self, now: Millis) -> Backlog {
        self.dbs.iter().map(|(_, keys)| keys.backlog(now)).sum()
    }

    pub fn get(&self, db: Db, key: &[u8]) -> Option<&Fields> {
        self.dbs[self.position_for(db, key)?].1.get(key)
    }

    pub fn may_be_due(&self, db: Db, key: &[u8], now: Millis) -> bool {
        self.position_for(db, key).is_some_and(|position| self.dbs[position].1.get_due(key, now).is_some())
    }

    /// A quick [`Self::holds`] that errs towards yes.
    #[inline(always)]
    pub fn may_hold(&self, key: &[u8]) -> bool {
        self.prefixes.may_have(key)
    }

    /// Starts to fetch what a search for `key` will read.
    pub fn prefetch(&self, db: Db, key: &[u8]) {
        self.position(db).inspect(|&position| self.dbs[position].1.prefetch(key));
    }

    /// Whether `key` has deadlines in any database.
    pub fn holds(&self, key: &[u8]) -> bool {
        self.holders(key).next().is_some()
    }

    /// Each database in which `key` has deadlines.
    pub fn holders(&self, key: &[u8]) -> impl Iterator<Item = Db> {
        self.dbs_for(key).iter().filter_map(move |(db, keys)| keys.get(key).map(|_| *db))
    }

    /// Each database in which `key` may have a due field.
    pub fn due_holders(&self, key: &[u8], now: Millis) -> impl Iterator<Item = (Db, &Fields)> {
        self.dbs_for(key).iter().filter_map(move |(db, keys)| Some((*db, keys.get_due(key, now)?)))
    }

    /// The key that is first in line for expiry. Taking its due fields may find none, but always makes progress.
    pub fn first_due(&mut self, now: Millis) -> Option<(Db, &[u8])> {
        let (db, keys) = self.dbs.iter_mut().min_by_key(|(_, keys)| keys.earliest())?;
        Some((*db, keys.first_due(now)?))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Db, &[u8], &Fields)> {
        (0..self.key_pages()).flat_map(|page| self.key_page(page))
    }

    /// How many pages the keys fill. A walk from the last to the first meets every key, even if others go meanwhile.
    pub fn key_pages(&self) -> usize {
        self.dbs.iter().map(|(_, keys)| keys.pages()).max().unwrap_or(0)
    }

    pub fn key_page(&self, page: usize) -> impl Iterator<Item = (Db, &[u8], &Fields)> {
        let long_enough = self.dbs.iter().filter(move |(_, keys)| page < keys.pages());
        long_enough.flat_map(move |(db, keys)| keys.page(page).map(|(key, fields)| (*db, key, fields)))
    }

    /// Changes a key's fields. The key is added if it gains its first and removed if it loses its last.
    pub fn edit<R>(&mut self, db: Db, key: &[u8], now: Millis, change: impl FnOnce(&mut Fields) -> R) -> R {
        let Some(position) = self.position(db) else {
            let mut fields = Fields::default();
            let result = change(&mut fields);
            if !fields.is_empty() {
                if self.is_empty() {
                    self.prefixes = Prefixes::default();
                }
                self.dbs.push((db, Keys::default()));
                self.replace(db, key, fields);
            }
            return result;
        };
        let keys = &mut self.dbs[position].1;
        let (before, result) = (keys.len(), keys.edit(key, now, change));
        if keys.len() > before {
            self.prefixes.add(key);
        }
        self.drop_if_empty(position);
        result
    }

    /// Gives a key these deadlines, and returns those that it had.
    pub fn replace(&mut self, db: Db, key: &[u8], fields: Fields) -> Fields {
        self.edit(db, key, 0, |old| mem::replace(old, fields))
    }

    pub fn remove(&mut self, db: Db, key: &[u8]) -> Option<Fields> {
        let position = self.position_for(db, key)?;
        let fields = self.dbs[position].1.remove(key);
        self.drop_if_empty(position);
        fields
    }

    pub fn remove_db(&mut self, db: Db) -> Index {
        Self { dbs: self.dbs.extract_if(.., |(id, _)| *id == db).collect(), prefixes: self.prefixes }
    }

    pub fn swap_dbs(&mut self, first: Db, second: Db) {
        for (db, _) in &mut self.dbs {
            if *db == first {
                *db = second;
            } else if *db == second {
                *db = first;
            }
        }
    }

    pub fn drain(self, mut take: impl FnMut(Db, &[u8], Fields)) {
        for (db, keys) in self.dbs {
            keys.drain(|key, fields| take(db, key, fields));
        }
    }

    fn position(&self, db: Db) -> Option<usize> {
        self.dbs.iter().position(|(id, _)| *id == db)
    }

    /// All the databases, or none if the key's prefix rules it out.
    fn dbs_for(&self, key: &[u8]) -> &[(Db, Keys)] {
        if self.may_hold(key) { &self.dbs } else { &[] }
    }

    /// Of the database, if it may hold the key.
    fn position_for(&self, db: Db, key: &[u8]) -> Option<usize> {
        self.may_hold(key).then(|| self.position(db))?
    }

    fn drop_if_empty(&mut self, position: usize) {
        if self.dbs[position].1.len() == 0 {
            self.dbs.swap_remove(position);
        }
    }
}

/// Pushes, growing by a quarter where `Vec` would double: spare room counts against every field.
fn push_frugally<T>(items: &mut Vec<T>, item: T) {
    if items.len() == items.capacity() {
        items.reserve_exact(items.len() / 4 + 1);
    }
    items.push(item);
}

/// Gives back spare room once it exceeds the half of what is in use.
fn trim<T>(items: &mut Vec<T>) {
    if items.capacity() > items.len() + items.len() / 2 + 1 {
        items.shrink_to_fit();
    }
}
