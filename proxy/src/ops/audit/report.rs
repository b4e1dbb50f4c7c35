//! The audit's findings, as JSON and as text.

use std::cmp::Reverse;
use std::fmt;

use serde::Serialize;

use super::census::Census;
use super::stats::{Class, Stats};
use super::suggest;
use crate::ops::data::Store;
use crate::ops::output::{count, counted, percent, size, table};
use crate::rules::{Mode, Rule};
use crate::text::Printable;

#[derive(Serialize)]
pub struct Report {
    /// False if the scan failed or was interrupted.
    pub complete: bool,
    pub shards: usize,
    pub keys: u64,
    pub bytes: u64,
    pub bytes_without_ttl: u64,
    /// The largest first.
    pub patterns: Vec<Row>,
    /// TOML, for the end of a config file.
    pub suggested_rules: String,
    pub notes: Vec<&'static str>,
    #[serde(skip)]
    top: usize,
}

#[derive(Serialize)]
pub struct Row {
    pub pattern: String,
    pub db: u32,
    #[serde(rename = "type")]
    pub kind: String,
    pub keys: u64,
    pub bytes: u64,
    pub keys_without_ttl: u64,
    /// What neither a key TTL nor a field TTL will free.
    pub bytes_without_ttl: u64,
    pub fields: Option<u64>,
    /// With no TTL of their own or on their key.
    pub fields_without_ttl: Option<u64>,
    pub fields_estimated: bool,
    pub oldest_date: Option<String>,
    pub biggest: Vec<BigKey>,
    pub rule: Option<Coverage>,
    #[serde(skip)]
    pub example: Box<[u8]>,
}

#[derive(Serialize)]
pub struct BigKey {
    pub key: String,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct Coverage {
    #[serde(rename = "match")]
    pattern: String,
    line: usize,
    mode: &'static str,
}

impl Report {
    pub fn new(census: Census, rules: &[Rule], store: &Store, complete: bool, top: usize) -> Self {
        let is_disturbed = census.is_disturbed;
        let found = census.into_patterns().into_iter();
        let mut patterns: Vec<_> =
            found.map(|(pattern, class, stats)| Row::new(pattern, &class, stats, rules)).collect();
        patterns.sort_by_cached_key(|row| (Reverse(row.bytes), row.pattern.clone()));
        let notes = [
            (!complete, "The scan did not finish: these figures cover only a part of the keys."),
            (is_disturbed, "Slots moved or a node failed over during the scan, so the figures are approximate."),
            (patterns.iter().any(|row| row.fields_estimated), "A figure with ~ is estimated from a sample."),
            (
                patterns.iter().any(|row| row.kind == "hash" && row.fields.is_none()),
                "Fields are not counted: that would reset idle times here. It takes the Lapse module or CLIENT NO-TOUCH (7.2).",
            ),
        ];
        let sum = |figure: fn(&Row) -> u64| patterns.iter().map(figure).sum();
        Self {
            complete,
            shards: store.fleet.topology().shards.len(),
            keys: sum(|row| row.keys),
            bytes: sum(|row| row.bytes),
            bytes_without_ttl: sum(|row| row.bytes_without_ttl),
            suggested_rules: suggest::rules(&patterns, store.features.field_ttls),
            notes: notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect(),
            patterns,
            top,
        }
    }

    pub fn summary(&self) -> String {
        format!(
            "{} on {} hold about {}, of which {} ({}) never expires.",
            counted(self.keys, "key"),
            counted(self.shards as u64, "shard"),
            size(self.bytes),
            size(self.bytes_without_ttl),
            percent(self.bytes_without_ttl, self.bytes),
        )
    }
}

impl Row {
    fn new(pattern: String, class: &Class, stats: Stats, rules: &[Rule]) -> Self {
        let coverage = |rule: &Rule| {
            let mode = match rule.mode {
                Mode::Enforce => "enforce",
                Mode::Observe => "observe",
                Mode::Exempt => "exempt",
            };
            Coverage { pattern: rule.pattern.to_string(), line: rule.line, mode }
        };
        let big_key = |(bytes, key): &(u64, Box<[u8]>)| BigKey { key: Printable(key).shortened(), bytes: *bytes };
        Self {
            db: class.db,
            kind: Printable(&class.kind).to_string(),
            keys: stats.keys,
            bytes: stats.bytes,
            keys_without_ttl: stats.keys_without_ttl,
            bytes_without_ttl: stats.lasting_bytes(),
            fields: stats.fields.as_ref().map(|fields| fields.total.round() as u64),
            fields_without_ttl: stats.fields.as_ref().map(|fields| fields.lasting.round() as u64),
            fields_estimated: stats.fields.as_ref().is_some_and(|fields| fields.is_estimate),
            oldest_date: stats.oldest.filter(|_| pattern.contains("<date")).map(|date| date.to_string()),
            biggest: stats.biggest.iter().map(big_key).collect(),
            rule: class.rule.map(|index| coverage(&rules[index])),
            example: stats.biggest.into_iter().next().map(|(_, key)| key).unwrap_or_default(),
            pattern,
        }
    }

    pub fn title(&self) -> String {
        if self.db == 0 { self.pattern.clone() } else { format!("{} (db {})", self.pattern, self.db) }
    }

    pub fn fields_cell(&self) -> String {
        match self.fields_without_ttl {
            Some(fields) => format!("{}{}", if self.fields_estimated { "~" } else { "" }, count(fields)),
            None if self.kind == "hash" => "?".into(),
            None => String::new(),
        }
    }

    pub fn rule_cell(&self) -> String {
        match &self.rule {
            Some(Coverage { pattern, mode: "enforce", .. }) => pattern.clone(),
            Some(Coverage { pattern, mode, .. }) => format!("{pattern} ({mode})"),
            None if self.kind == "hash" => "none".into(),
            None => String::new(),
        }
    }

    /// Solid for the memory that never expires, shaded for the rest.
    fn bar(&self, largest: u64) -> String {
        const WIDTH: f64 = 16.0;
        let cells = |bytes: u64| (WIDTH * bytes as f64 / largest as f64).round() as usize;
        "█".repeat(cells(self.bytes_without_ttl)) + &"░".repeat(cells(self.bytes) - cells(self.bytes_without_ttl))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.summary())?;
        let (shown, rest) = self.patterns.split_at(self.top.min(self.patterns.len()));
        if let Some(largest) = shown.first() {
            let cells = |row: &Row| {
                vec![
                    row.title(),
                    row.kind.clone(),
                    count(row.keys),
                    size(row.bytes),
                    row.bar(largest.bytes),
                    percent(row.keys_without_ttl, row.keys),
                    row.fields_cell(),
                    row.oldest_date.clone().unwrap_or_default(),
                    row.rule_cell(),
                ]
            };
            let headings = [
                "PATTERN",
                "TYPE",
                ">KEYS",
                ">MEMORY",
                "█ NEVER EXPIRES",
                ">KEYS, NO TTL",
                ">FIELDS, NO TTL",
                "OLDEST",
                "RULE",
            ];
            writeln!(f, "{}", table(&headings, shown.iter().map(cells)))?;
            if !rest.is_empty() {
                let (patterns, bytes) = (counted(rest.len() as u64, "more pattern"), rest.iter().map(|row| row.bytes));
                writeln!(f, "and {patterns} with {} (--top, --json)", size(bytes.sum()))?;
            }
            let biggest = |row: &Row| {
                let keys = row.biggest.iter().take(3).map(|big| format!("{} ({})", big.key, size(big.bytes)));
                vec![row.title(), keys.collect::<Vec<_>>().join("  ")]
            };
            writeln!(f, "\n{}\n", table(&["PATTERN", "BIGGEST KEYS"], shown.iter().take(10).map(biggest)))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}\n"))?;
        f.write_str(&self.suggested_rules)
    }
}
