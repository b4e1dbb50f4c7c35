//! A few dozen names with their deadlines, packed into one allocation.
//!
//! ```text
//! | header | slot 0 | slot 1 | ->   free   <- | record 1 | record 0 |
//!
//! header  8 bytes: how many entries, how many bytes of records, and whether any name is long
//! slot    2 bytes: a byte of the name's hash, and its length (255: the length ends the record)
//! record  the deadline in 6 bytes, then the name
//! ```
//!
//! An entry costs its name plus eight bytes. A search reads the slots, which share a cache line or two, and then
//! almost always just the one record that it wants.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::quality::RandomState;

use super::{Millis, NEVER};
use crate::host::prefetch;

const HEADER: usize = 8;
const SLOT: usize = 2;
const DEADLINE: usize = 6;
const LONG: u8 = u8::MAX;
const LONG_LENGTH: usize = 4;
const COUNT_BITS: u32 = 23;

/// A name and its hash, which is seeded per process so that clients cannot choose names that share a page.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    bytes: &'a [u8],
    pub hash: u64,
}

impl<'a> Name<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        let mut hasher = SEED.build_hasher();
        hasher.write(bytes);
        Self { bytes, hash: hasher.finish() }
    }

    /// From the top of the hash, since the bottom chooses the page.
    fn tag(self) -> u8 {
        self.hash.to_be_bytes()[0]
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Name<'a> {
    fn from(text: &'a T) -> Self {
        Self::new(text.as_ref())
    }
}

/// Where an entry is. It holds until the page next loses an entry or gains one.
#[derive(Clone, Copy)]
pub struct Entry {
    /// The number of entries that were added before it.
    pub position: usize,
    start: usize,
    name_end: usize,
}

#[derive(Clone, Copy, Default)]
struct Header {
    count: usize,
    /// The size of all the records.
    records: usize,
    /// Some name may be too long for its slot to give its length.
    has_long: bool,
}

impl Header {
    fn add(&mut self, [_, length]: [u8; SLOT], record: usize) {
        *self =
            Self { count: self.count + 1, records: self.records + record, has_long: self.has_long || length == LONG };
    }

    fn used(self) -> usize {
        HEADER + SLOT * self.count + self.records
    }
}

#[derive(Clone, Default)]
pub struct Page(Box<[u8]>);

impl Page {
    pub fn len(&self) -> usize {
        self.header().count
    }

    pub fn allocated(&self) -> usize {
        self.0.len()
    }

    pub fn prefetch(&self) {
        prefetch(&self.0);
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let mut end = self.0.len();
        let slots = self.0.get(HEADER..HEADER + SLOT * self.len()).unwrap_or_default();
        slots.as_chunks().0.iter().enumerate().map(move |(position, &slot)| {
            let entry = self.entry(position, slot, end);
            end = entry.start;
            entry
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Millis)> {
        self.entries().map(|entry| (self.name(entry), self.deadline(entry)))
    }

    pub fn earliest(&self) -> Millis {
        self.entries().map(|entry| self.deadline(entry)).min().unwrap_or(NEVER)
    }

    /// Reads four slots at a time, as the 16-bit lanes of one word.
    pub fn find(&self, name: Name) -> Option<Entry> {
        const LANES: u64 = 0x0001_0001_0001_0001;
        const LOW_BYTES: u64 = 0xFF * LANES;
        let Header { count, has_long, .. } = self.header();
        if has_long {
            return self.find_among_long(name);
        }
        // The last word may reach into what follows the slots, and there is always a record that does.
        let words = &self.0.get(HEADER..)?.as_chunks().0[..count.div_ceil(4)];
        let (tags, mut end) = (u64::from(name.tag()) * LANES, self.0.len());
        for (nth, word) in words.iter().enumerate() {
            let word = u64::from_le_bytes(*word);
            let lengths = word >> 8 & LOW_BYTES;
            // Each lane gets the size of its record and of those in the lanes before it.
            let sizes = (lengths + DEADLINE as u64 * LANES).wrapping_mul(LANES);
            // Only a lane that differs from the tag carries into its high byte.
            let mut matches = !(((word ^ tags) & LOW_BYTES) + LOW_BYTES) >> 8 & LANES;
            while matches != 0 {
                let lane = matches.trailing_zeros();
                let position = 4 * nth + lane as usize / 16;
                if position < count {
                    let start = end - usize::from((sizes >> lane) as u16);
                    let entry =
                        Entry { position, start, name_end: start + DEADLINE + usize::from((lengths >> lane) as u8) };
                    if self.name(entry) == name.bytes {
                        return Some(entry);
                    }
                }
                matches &= matches - 1;
            }
            end = end.wrapping_sub((sizes >> 48) as usize);
        }
        None
    }

    #[cold]
    fn find_among_long(&self, name: Name) -> Option<Entry> {
        self.entries().find(|&entry| self.name(entry) == name.bytes)
    }

    pub fn name(&self, entry: Entry) -> &[u8] {
        &self.0[entry.start + DEADLINE..entry.name_end]
    }

    pub fn deadline(&self, entry: Entry) -> Millis {
        let mut bytes = [0; 8];
        bytes[..DEADLINE].copy_from_slice(&self.0[entry.start..][..DEADLINE]);
        Millis::from_le_bytes(bytes)
    }

    pub fn set_deadline(&mut self, entry: Entry, deadline: Millis) {
        self.0[entry.start..][..DEADLINE].copy_from_slice(&deadline.to_le_bytes()[..DEADLINE]);
    }

    /// Adds a name that the page does not hold.
    pub fn push(&mut self, name: Name, deadline: Millis) {
        let length = u8::try_from(name.bytes.len()).unwrap_or(LONG);
        let size = DEADLINE + name.bytes.len() + if length == LONG { LONG_LENGTH } else { 0 };
        let (mut header, slot) = (self.header(), [name.tag(), length]);
        header.add(slot, size);
        if header.used() > self.0.len() {
            self.reallocate(size_class(header.used()));
        }
        let start = self.0.len() - header.records;
        let record = &mut self.0[start..][..size];
        record[..DEADLINE].copy_from_slice(&deadline.to_le_bytes()[..DEADLINE]);
        record[DEADLINE..][..name.bytes.len()].copy_from_slice(name.bytes);
        if length == LONG {
            let length = u32::try_from(name.bytes.len()).expect("names are shorter than 4 GB");
            record[size - LONG_LENGTH..].copy_from_slice(&length.to_le_bytes());
        }
        self.set_slot(header.count - 1, slot);
        self.set_header(header);
    }

    /// Keeps, in order, the entries for which `keep(position, name, deadline)` holds, and frees the rest's room.
    fn retain(&mut self, mut keep: impl FnMut(usize, &[u8], Millis) -> bool) {
        let count = self.len();
        let (mut kept, mut end) = (Header::default(), self.0.len());
        for position in 0..count {
            let slot = [self.0[HEADER + SLOT * position], self.0[HEADER + SLOT * position + 1]];
            let entry = self.entry(position, slot, end);
            if keep(position, self.name(entry), self.deadline(entry)) {
                kept.add(slot, end - entry.start);
                if kept.count <= position {
                    let start = self.0.len() - kept.records;
                    self.0.copy_within(entry.start..end, start);
                    self.set_slot(kept.count - 1, slot);
                }
            }
            end = entry.start;
        }
        if kept.count < count {
            self.set_header(kept);
            self.shrink_to_fit();
        }
    }

    pub fn remove(&mut self, entry: Entry) {
        let (mut header, slot) = (self.header(), HEADER + SLOT * entry.position);
        let size = entry.name_end - entry.start + if self.0[slot + 1] == LONG { LONG_LENGTH } else { 0 };
        let first = self.0.len() - header.records;
        self.0.copy_within(first..entry.start, first + size);
        self.0.copy_within(slot + SLOT..HEADER + SLOT * header.count, slot);
        (header.count, header.records) = (header.count - 1, header.records - size);
        self.set_header(header);
        self.shrink_to_fit();
    }

    /// Removes the entries that are due, passing their names to `take`. Returns the earliest deadline left.
    pub fn take_due(&mut self, now: Millis, take: &mut impl FnMut(&[u8])) -> Millis {
        let mut earliest = NEVER;
        self.retain(|_, name, deadline| {
            if deadline < now {
                take(name);
            } else {
                earliest = earliest.min(deadline);
            }
            deadline >= now
        });
        earliest
    }

    /// Moves the entries for which `moves(position, name)` holds to the end of `other`, in order.
    pub fn move_to(&mut self, other: &mut Page, mut moves: impl FnMut(usize, Name) -> bool) {
        other.reallocate(other.allocated() + self.allocated());
        self.retain(|position, name, deadline| {
            let name = Name::new(name);
            let moves = moves(position, name);
            if moves {
                other.push(name, deadline);
            }
            !moves
        });
        other.shrink_to_fit();
    }

    /// The entry whose record ends at `end`.
    fn entry(&self, position: usize, [_, length]: [u8; SLOT], end: usize) -> Entry {
        let (name_end, length) = if length == LONG {
            let bytes = self.0[..end].last_chunk().expect("a long record ends with its length");
            (end - LONG_LENGTH, u32::from_le_bytes(*bytes) as usize)
        } else {
            (end, length.into())
        };
        Entry { position, start: name_end - length - DEADLINE, name_end }
    }

    fn set_slot(&mut self, position: usize, slot: [u8; SLOT]) {
        self.0[HEADER + SLOT * position..][..SLOT].copy_from_slice(&slot);
    }

    fn header(&self) -> Header {
        let bits = self.0.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        Header {
            has_long: bits & 1 == 1,
            count: (bits >> 1) as usize % (1 << COUNT_BITS),
            records: (bits >> 1 >> COUNT_BITS) as usize,
        }
    }

    fn set_header(&mut self, Header { count, records, has_long }: Header) {
        let bits = ((records as u64) << COUNT_BITS | count as u64) << 1 | u64::from(has_long);
        self.0[..HEADER].copy_from_slice(&bits.to_le_bytes());
    }

    fn shrink_to_fit(&mut self) {
        match self.header() {
            Header { count: 0, .. } => *self = Self::default(),
            header => self.reallocate(size_class(header.used())),
        }
    }

    fn reallocate(&mut self, size: usize) {
        if size == self.0.len() {
            return;
        }
        let Header { count, records, .. } = self.header();
        let mut bytes = Vec::with_capacity(size);
        bytes.extend_from_slice(self.0.get(..HEADER + SLOT * count).unwrap_or_default());
        bytes.resize(size - records, 0);
        bytes.extend_from_slice(&self.0[self.0.len() - records..]);
        self.0 = bytes.into_boxed_slice();
    }
}

/// The size that jemalloc would round `bytes` up to: four classes to each doubling, at least 16 apart.
fn size_class(bytes: usize) -> usize {
    bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(16))
}
