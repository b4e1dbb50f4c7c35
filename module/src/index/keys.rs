//! The hashes of one database that have deadlines.
//!
//! They are entries of the same kind of table as their fields. A key's "deadline" there is its *wake-up*: a time that
//! none of its fields' deadlines precedes. The table's bounds are kept exact, so that databases can be compared by them.

use super::fields::Fields;
use super::page::Name;
use super::table::{Place, Table};
use super::{Backlog, Millis};
use crate::host::prefetch;

/// How many pages of keys, and of fields, a count of the backlog reads before it resorts to sampling.
const SAMPLED_KEY_PAGES: usize = 128;
const SAMPLED_FIELD_PAGES: usize = 4096;

/// Up to this many keys, their table stays in the cache.
const CACHED_KEYS: usize = 4096;

#[derive(Default)]
pub struct Keys {
    table: Table<Vec<Fields>>,
    fields: usize,
    field_bytes: usize,
}

impl Keys {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn fields(&self) -> usize {
        self.fields
    }

    pub fn allocated(&self) -> usize {
        self.table.allocated() + self.field_bytes
    }

    pub fn earliest(&self) -> Millis {
        self.table.earliest()
    }

    pub fn get(&self, key: &[u8]) -> Option<&Fields> {
        self.find(key).map(|place| self.table.value(place))
    }

    /// The key's fields, if any of them may be due.
    pub fn get_due(&self, key: &[u8], now: Millis) -> Option<&Fields> {
        if self.earliest() >= now {
            return None;
        }
        let place = self.find(key)?;
        (self.table.deadline(place) < now).then(|| self.table.value(place))
    }

    /// Starts to fetch what a search for `key` will read.
    pub fn prefetch(&self, key: &[u8]) {
        if self.len() > CACHED_KEYS {
            let bucket = self.table.bucket_of(Name::new(key));
            bucket.page.prefetch();
            prefetch(&bucket.column);
        }
    }

    pub fn first_due(&mut self, now: Millis) -> Option<&[u8]> {
        self.table.first_due(now).map(|place| self.table.name(place))
    }

    pub fn pages(&self) -> usize {
        self.table.buckets().len()
    }

    pub fn page(&self, page: usize) -> impl Iterator<Item = (&[u8], &Fields)> {
        let bucket = &self.table.buckets()[page];
        bucket.page.iter().map(|(key, _)| key).zip(&bucket.column)
    }

    pub fn drain(self, mut take: impl FnMut(&[u8], Fields)) {
        for bucket in self.table.into_buckets() {
            bucket.page.iter().zip(bucket.column).for_each(|((key, _), fields)| take(key, fields));
        }
    }

    /// Changes a key's fields. The key is added if it gains its first and removed if it loses its last. A wake-up
    /// before `now` is moved as late as it can be; one that is still to come only ever moves earlier.
    pub fn edit<R>(&mut self, key: &[u8], now: Millis, change: impl FnOnce(&mut Fields) -> R) -> R {
        let name = Name::new(key);
        let Some(place) = self.table.find(name) else {
            let mut fields = Fields::default();
            let result = change(&mut fields);
            if !fields.is_empty() {
                self.fields += fields.len();
                self.field_bytes += fields.allocated();
                self.table.insert(name, fields.earliest(), fields);
            }
            return result;
        };
        let wake_up = self.table.deadline(place);
        let fields = self.table.value_mut(place);
        let (len, bytes) = (fields.len(), fields.allocated());
        let result = change(fields);
        self.fields = self.fields - len + fields.len();
        self.field_bytes = self.field_bytes - bytes + fields.allocated();
        let earliest = fields.earliest();
        if fields.is_empty() {
            self.remove_at(place);
        } else if earliest < wake_up {
            self.table.set_deadline(place, earliest);
        } else if earliest > wake_up && wake_up < now {
            self.table.reschedule(place, earliest);
        }
        result
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Fields> {
        self.find(key).map(|place| self.remove_at(place))
    }

    pub fn backlog(&self, now: Millis) -> Backlog {
        let (sample, weight) = self.table.sample_due(now, SAMPLED_KEY_PAGES);
        let due: Vec<&Fields> = sample
            .iter()
            .flat_map(|bucket| bucket.page.iter().zip(&bucket.column))
            .filter_map(|((_, wake_up), fields)| (wake_up < now).then_some(fields))
            .collect();
        let found: Backlog = due.iter().map(|fields| fields.backlog(now, SAMPLED_FIELD_PAGES / due.len())).sum();
        Backlog { fields: self.fields.min(found.fields * weight), ..found }
    }

    #[inline]
    fn find(&self, key: &[u8]) -> Option<Place> {
        self.table.find(Name::new(key))
    }

    fn remove_at(&mut self, place: Place) -> Fields {
        let fields = self.table.take(place);
        self.fields -= fields.len();
        self.field_bytes -= fields.allocated();
        fields
    }
}
