//! Keys that wait to be unlinked. Time is passed in.
//!
//! A cluster allows one slot per transaction, and one page of a SCAN seldom has two keys of a slot. So there the keys
//! of many pages are gathered first. Their types and deadlines are read again when their turn comes.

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::data::Key;
    use crate::ops::sweep::plan::Claim;
    use crate::rules::Pattern;

    fn tasks<'a>(pattern: &'a Pattern, names: &[&str]) -> Vec<Task<'a>> {
        let key = |name: &str| Key { name: name.to_owned().into(), kind: "hash".into(), bytes: 1, deadline: None };
        names.iter().map(|name| Task { key: key(name), claim: Claim::Persist(pattern) }).collect()
    }

    #[test]
    fn ripens_with_its_oldest_key_and_gives_each_key_once() {
        let (pattern, start, mut backlog) = ("k*".parse().unwrap(), Instant::now(), Backlog::default());
        backlog.add(tasks(&pattern, &["k2", "k1"]), start);
        backlog.add(tasks(&pattern, &["k2"]), start + LONGEST_WAIT / 2);
        assert!(!backlog.is_ripe(start + LONGEST_WAIT / 2) && backlog.is_ripe(start + LONGEST_WAIT));
        assert_eq!(backlog.take().into_iter().map(|task| task.key.name).collect::<Vec<_>>(), ["k1", "k2"]);
        assert!(!backlog.is_ripe(start + LONGEST_WAIT));
    }

    #[test]
    fn ripens_when_its_names_fill_its_memory() {
        let (pattern, now, mut backlog) = ("k*".parse().unwrap(), Instant::now(), Backlog::default());
        backlog.add(tasks(&pattern, &[&"k".repeat(MOST_BYTES)]), now);
        assert!(backlog.is_ripe(now));
    }
}
