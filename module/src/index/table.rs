//! Any number of names with deadlines, spread over [`Page`]s by linear hashing.
//!
//! The table grows by splitting one page and shrinks by merging two or dropping the last, so it never rehashes as a
//! whole.
//!
//! Each page has a *bound*: a time that none of its deadlines precedes. Extending a deadline, the commonest write, or
//! removing one leaves the bound alone; whoever later finds nothing due there tightens it.

use std::cmp::Ordering;
use std::{mem, slice};

use super::bounds::Bounds;
use super::page::{Entry, Name, Page};
use super::{Millis, NEVER, push_frugally, trim};
use crate::host::prefetch;

/// The most entries that pages hold on average. They hold at least half as many.
const LOAD: usize = 16;

/// The values that accompany one page's entries, in the same order. `()` is none at all, and takes no room.
pub trait Column: Default {
    type Value;
    fn push(&mut self, value: Self::Value);
    fn remove(&mut self, position: usize) -> Self::Value;
}

impl Column for () {
    type Value = ();
    fn push(&mut self, (): ()) {}
    fn remove(&mut self, _: usize) {}
}

impl<T> Column for Vec<T> {
    type Value = T;

    fn push(&mut self, value: T) {
        push_frugally(self, value);
    }

    fn remove(&mut self, position: usize) -> T {
        let value = Vec::remove(self, position);
        trim(self);
        value
    }
}

#[derive(Clone, Default)]
pub struct Bucket<C> {
    pub page: Page,
    pub column: C,
}

impl<C: Column> Bucket<C> {
    fn move_to(&mut self, other: &mut Self, moves: impl Fn(Name) -> bool) {
        let mut moved = 0;
        self.page.move_to(&mut other.page, |position, name| {
            let moves = moves(name);
            if moves {
                other.column.push(self.column.remove(position - moved));
                moved += 1;
            }
            moves
        });
    }
}

/// Where an entry is. It holds until the table next loses an entry or gains one.
#[derive(Clone, Copy)]
pub struct Place {
    bucket: usize,
    entry: Entry,
}

#[derive(Clone)]
pub struct Table<C> {
    buckets: Vec<Bucket<C>>,
    bounds: Bounds,
    len: usize,
    page_bytes: usize,
}

impl<C: Column> Default for Table<C> {
    fn default() -> Self {
        let mut bounds = Bounds::default();
        bounds.push(NEVER);
        Self { buckets: vec![Bucket::default()], bounds, len: 0, page_bytes: 0 }
    }
}

impl<C: Column> Table<C> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn allocated(&self) -> usize {
        self.page_bytes
            + self.bounds.allocated()
            + self.buckets.capacity() * size_of::<Bucket<C>>()
            + self.len * size_of::<C::Value>()
    }

    /// No deadline is earlier than this.
    pub fn earliest(&self) -> Millis {
        self.bounds.earliest()
    }

    pub fn buckets(&self) -> &[Bucket<C>] {
        &self.buckets
    }

    /// About `limit` of the buckets that may hold a deadline before `now`, and how many each one stands for.
    pub fn sample_due(&self, now: Millis, limit: usize) -> (Vec<&Bucket<C>>, usize) {
        let due = self.bounds.all_before(now);
        let step = due.len().div_ceil(limit.max(1)).max(1);
        (due.iter().step_by(step).map(|&bucket| &self.buckets[bucket]).collect(), step)
    }

    /// The bucket that holds `name`, or would.
    pub fn bucket_of(&self, name: Name) -> &Bucket<C> {
        &self.buckets[home(name, self.buckets.len())]
    }

    /// Starts to fetch what [`Self::bucket_of`] returns.
    pub fn prefetch_bucket(&self, name: Name) {
        prefetch(slice::from_ref(self.bucket_of(name)));
    }

    pub fn find(&self, name: Name) -> Option<Place> {
        let bucket = home(name, self.buckets.len());
        Some(Place { bucket, entry: self.buckets[bucket].page.find(name)? })
    }

    /// The entry with the earliest deadline, if that is before `now`.
    pub fn first_due(&mut self, now: Millis) -> Option<Place> {
        loop {
            let bucket = self.bounds.first_before(now)?;
            let page = &self.buckets[bucket].page;
            let first = page.entries().find(|&entry| page.deadline(entry) == self.earliest());
            match first {
                Some(entry) => return Some(Place { bucket, entry }),
                None => self.tighten(bucket),
            }
        }
    }

    pub fn name(&self, place: Place) -> &[u8] {
        self.buckets[place.bucket].page.name(place.entry)
    }

    pub fn deadline(&self, place: Place) -> Millis {
        self.buckets[place.bucket].page.deadline(place.entry)
    }

    pub fn set_deadline(&mut self, place: Place, deadline: Millis) {
        if deadline < self.deadline(place) {
            self.bounds.lower(place.bucket, deadline);
        }
        self.buckets[place.bucket].page.set_deadline(place.entry, deadline);
    }

    /// Like [`Self::set_deadline`], but leaves the page's bound exact.
    pub fn reschedule(&mut self, place: Place, deadline: Millis) {
        self.buckets[place.bucket].page.set_deadline(place.entry, deadline);
        self.tighten(place.bucket);
    }

    /// Adds a name that the table does not hold.
    pub fn insert(&mut self, name: Name, deadline: Millis, value: C::Value) {
        let bucket = home(name, self.buckets.len());
        // Deadlines mostly grow with time, and then the bound, which is another cache miss, already covers this one.
        if self.buckets[bucket].page.iter().next().is_none_or(|(_, other)| deadline < other) {
            self.bounds.lower(bucket, deadline);
        }
        self.resize(bucket, |bucket| {
            bucket.page.push(name, deadline);
            bucket.column.push(value);
        });
        match self.len.cmp(&(LOAD * self.buckets.len())) {
            Ordering::Less => {}
            Ordering::Equal => self.buckets[buddy(self.buckets.len())].page.prefetch(),
            Ordering::Greater => self.split(),
        }
    }

    fn extract(&mut self, place: Place) -> C::Value {
        self.resize(place.bucket, |bucket| {
            bucket.page.remove(place.entry);
            bucket.column.remove(place.entry.position)
        })
    }

    /// Runs a change to one bucket's entries, and keeps the totals.
    fn resize<R>(&mut self, bucket: usize, change: impl FnOnce(&mut Bucket<C>) -> R) -> R {
        let bucket = &mut self.buckets[bucket];
        let (len, bytes) = (bucket.page.len(), bucket.page.allocated());
        let result = change(bucket);
        self.len = self.len - len + bucket.page.len();
        self.page_bytes = self.page_bytes - bytes + bucket.page.allocated();
        result
    }

    fn tighten(&mut self, bucket: usize) {
        self.bounds.set(bucket, self.buckets[bucket].page.earliest());
    }

    fn split(&mut self) {
        let last = self.buckets.len();
        let mut new = Bucket::default();
        self.resize(buddy(last), |old| old.move_to(&mut new, |name| home(name, last + 1) == last));
        self.tighten(buddy(last));
        self.bounds.push(new.page.earliest());
        push_frugally(&mut self.buckets, Bucket::default());
        self.resize(last, |bucket| *bucket = new);
    }

    fn merge_while_sparse(&mut self) {
        while self.buckets.len() > 1 && self.len < LOAD / 2 * self.buckets.len() {
            let last = self.buckets.len() - 1;
            let mut gone = self.resize(last, mem::take);
            self.buckets.pop();
            self.bounds.pop();
            if gone.page.len() > 0 {
                self.bounds.lower(buddy(last), gone.page.earliest());
                self.resize(buddy(last), |bucket| gone.move_to(bucket, |_| true));
            }
        }
        trim(&mut self.buckets);
    }
}

impl Table<()> {
    pub fn remove(&mut self, place: Place) {
        self.extract(place);
        self.merge_while_sparse();
    }

    /// Removes every entry that is due in the page with the earliest bound. False if no bound is before `now`.
    pub fn take_due_page(&mut self, now: Millis, take: &mut impl FnMut(&[u8])) -> bool {
        let Some(bucket) = self.bounds.first_before(now) else { return false };
        let earliest = self.resize(bucket, |bucket| bucket.page.take_due(now, take));
        self.bounds.set(bucket, earliest);
        self.merge_while_sparse();
        true
    }

    /// Removes up to `pages` pages whole, from the end: that moves no entry, and the pages can be fetched together.
    pub fn take_last_pages(&mut self, pages: usize, take: &mut impl FnMut(&[u8])) {
        let kept = self.buckets.len().saturating_sub(pages);
        self.buckets[kept..].iter().for_each(|bucket| bucket.page.prefetch());
        for last in (kept..self.buckets.len()).rev() {
            self.resize(last, mem::take).page.iter().for_each(|(name, _)| take(name));
            if last > 0 {
                self.buckets.pop();
                self.bounds.pop();
            } else {
                self.bounds.set(0, NEVER);
            }
        }
        trim(&mut self.buckets);
    }
}

impl<T> Table<Vec<T>> {
    pub fn value(&self, place: Place) -> &T {
        &self.buckets[place.bucket].column[place.entry.position]
    }

    pub fn value_mut(&mut self, place: Place) -> &mut T {
        &mut self.buckets[place.bucket].column[place.entry.position]
    }

    /// Removes an entry, and leaves the page's bound exact.
    pub fn take(&mut self, place: Place) -> T {
        let value = self.extract(place);
        self.tighten(place.bucket);
        self.merge_while_sparse();
        value
    }

    pub fn into_buckets(self) -> Vec<Bucket<Vec<T>>> {
        self.buckets
    }
}

/// The bucket of `name` in a table of `buckets`: the hash's low bits, less the top one if that bucket is yet to come.
fn home(name: Name, buckets: usize) -> usize {
    let mask = buckets.next_power_of_two() - 1;
    let bucket = name.hash as usize & mask;
    if bucket < buckets { bucket } else { bucket & (mask >> 1) }
}

/// The bucket that `bucket` is split from and merged into.
fn buddy(bucket: usize) -> usize {
    bucket - (1 << bucket.ilog2())
}
