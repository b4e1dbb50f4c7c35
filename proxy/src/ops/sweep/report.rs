//! What a sweep did, or would do.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Serialize, Serializer};

use super::backup::Backup;
use super::plan::{Action, Claim, Task};
use crate::ops::output::{Listing, count, counted, size, table};
use crate::text::Printable;

#[derive(Default, Serialize)]
pub struct Report {
    applied: bool,
    /// False if the sweep failed or was interrupted.
    pub complete: bool,
    /// Whether keys moved between nodes, so that some were counted twice or not at all.
    pub approximate: bool,
    pub scanned: u64,
    matched: u64,
    /// Matching keys of other types, which rules leave alone.
    not_hashes: u64,
    #[serde(serialize_with = "values")]
    changes: BTreeMap<(Origin, Action), Change>,
    /// Keys that should have gone, and did not.
    pub kept: Listing,
    unswept_dbs: Vec<u32>,
    pub backups: Vec<Backup>,
    pub undo_file: Option<String>,
}

/// Whether it is an offline template, and its place in memory: cheap to compare, and in the order of the config file.
type Origin = (bool, usize);

#[derive(Serialize)]
pub struct Change {
    pattern: String,
    source: &'static str,
    action: Action,
    /// Whether the rule is in observe mode, so that this was only counted.
    observed: bool,
    keys: u64,
    pub fields: u64,
    /// Of the whole keys.
    bytes: u64,
    example: String,
}

fn values<K, S: Serializer>(map: &BTreeMap<K, Change>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(map.values())
}

impl Report {
    pub fn new(applied: bool, unswept_dbs: Vec<u32>) -> Self {
        Self { applied, unswept_dbs, ..Self::default() }
    }

    pub fn note_match(&mut self, task: &Task<'_>) {
        self.matched += 1;
        self.not_hashes += u64::from(!task.key.is_hash() && !matches!(task.claim, Claim::Offline(_)));
    }

    pub fn add(&mut self, task: &Task<'_>, action: Action, fields: u64) {
        let change = self.change(task, action);
        change.keys += 1;
        change.fields += fields;
        change.bytes += task.key.bytes;
    }

    pub fn keep(&mut self, task: &Task<'_>, reason: &str) {
        self.kept.add(&task.key.name, reason);
    }

    pub fn change(&mut self, Task { key, claim }: &Task<'_>, action: Action) -> &mut Change {
        let (source, origin) = match *claim {
            Claim::Rule(rule) => ("rule", (false, std::ptr::from_ref(rule).addr())),
            Claim::Offline(template) => ("offline", (true, std::ptr::from_ref(template).addr())),
            Claim::Persist(_) => ("persist", (false, 0)),
        };
        self.changes.entry((origin, action)).or_insert_with(|| Change {
            pattern: claim.pattern().to_string(),
            source,
            action,
            observed: claim.is_observed(),
            keys: 0,
            fields: 0,
            bytes: 0,
            example: Printable(&key.name).shortened(),
        })
    }
}

impl Change {
    fn cells(&self) -> Vec<String> {
        let action = match self.action {
            Action::Unlink if self.source == "offline" => "unlink: ad offline",
            Action::Unlink => "unlink: past keep",
            Action::AddKeyTtl => "add key TTL",
            Action::AddFieldTtls => "add field TTLs",
            Action::RemoveKeyTtl => "remove key TTL",
            Action::RemoveFieldTtls => "remove field TTLs",
        };
        let action = if self.observed { format!("({action})") } else { action.into() };
        let fields = if self.fields > 0 { count(self.fields) } else { String::new() };
        vec![self.pattern.clone(), action, count(self.keys), fields, size(self.bytes), self.example.clone()]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Scanned {}; {} matched.\n", counted(self.scanned, "key"), count(self.matched))?;
        if !self.changes.is_empty() {
            let headings = ["PATTERN", "ACTION", ">KEYS", ">FIELDS", ">MEMORY", "EXAMPLE"];
            writeln!(f, "{}", table(&headings, self.changes.values().map(Change::cells)))?;
        } else if self.complete {
            writeln!(f, "Nothing to change.")?;
        }
        self.kept.show(f, "Not unlinked")?;
        writeln!(f)?;
        let unlinked = self.changes.values().filter(|change| change.action == Action::Unlink && !change.observed);
        if let bytes @ 1.. = unlinked.map(|change| change.bytes).sum() {
            writeln!(f, "Unlinking {} about {}.", if self.applied { "freed" } else { "would free" }, size(bytes))?;
        }
        if self.changes.values().any(|change| change.observed) {
            writeln!(f, "An action in parentheses is only counted: its rule is in observe mode.")?;
        }
        if self.not_hashes > 0 {
            writeln!(f, "Left alone, since only hashes are swept: {}.", counted(self.not_hashes, "matching key"))?;
        }
        if self.approximate {
            writeln!(f, "Slots moved or a node failed over during the sweep, so the figures are approximate.")?;
        }
        for db in &self.unswept_dbs {
            writeln!(f, "Db {db} has keys too, and was not swept (--db {db}).")?;
        }
        if !self.complete {
            writeln!(f, "The sweep did not finish. Run it again to do the rest.")?;
        }
        match &self.undo_file {
            Some(path) => writeln!(f, "To take it back: lapse undo --config FILE {path}"),
            None => writeln!(f, "This was a dry run: nothing changed. --apply makes the changes."),
        }
    }
}
