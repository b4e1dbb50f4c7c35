//! Keys that wait to be unlinked. Time is passed in.
//!
//! A cluster allows one slot per transaction, and one page of a SCAN seldom has two keys of a slot. So there the keys of
//! many pages are gathered first. Each is looked at again when its turn comes.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::plan::Task;

/// With names of the usual length, some ten keys for each slot.
const MOST_BYTES: usize = 32 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Backlog<'a> {
    tasks: Vec<Task<'a>>,
    bytes: usize,
    since: Option<Instant>,
}

impl<'a> Backlog<'a> {
    pub fn add(&mut self, tasks: Vec<Task<'a>>, now: Instant) {
        for mut task in tasks {
            // Both are slices that would keep a whole reply in memory.
            for text in [&mut task.key.name, &mut task.key.kind] {
                *text = Bytes::copy_from_slice(text);
            }
            self.bytes += size_of::<Task<'_>>() + task.key.name.len();
            self.since.get_or_insert(now);
            self.tasks.push(task);
        }
    }

    pub fn is_ripe(&self, now: Instant) -> bool {
        self.bytes >= MOST_BYTES || self.since.is_some_and(|since| now - since >= LONGEST_WAIT)
    }

    /// Each key once, though a SCAN may have returned it again.
    pub fn take(&mut self) -> Vec<Task<'a>> {
        let mut tasks = std::mem::take(self).tasks;
        tasks.sort_unstable_by(|a, b| a.key.name.cmp(&b.key.name));
        tasks.dedup_by(|a, b| a.key.name == b.key.name);
        tasks
    }
}
