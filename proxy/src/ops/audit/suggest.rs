//! Rules for the hashes that no rule covers and that never expire.

use super::report::Row;
use crate::offline::is_own_key;
use crate::ops::output::{counted, size};
use crate::rules::{Part, Pattern};

const MAX_SUGGESTIONS: usize = 20;
/// A lone hash smaller than this is more likely settings than a leak.
const LONE_HASH_BYTES: u64 = 1 << 20;

/// TOML for the end of a config file; empty if there is nothing to suggest. `rows` come largest first.
pub fn rules(rows: &[Row], has_field_ttls: bool) -> String {
    let uncovered = rows.iter().filter(|row| row.kind == "hash" && row.rule.is_none() && !is_own_key(&row.example));
    let uncovered: Vec<(&Row, Pattern)> = uncovered.filter_map(|row| Some((row, row.pattern.parse().ok()?))).collect();
    let mut leaks: Vec<&(&Row, Pattern)> = Vec::new();
    for candidate in uncovered.iter().filter(|(row, pattern)| is_leak(row, pattern)) {
        if leaks.len() < MAX_SUGGESTIONS && leaks.iter().all(|leak| leak.1 != candidate.1) {
            leaks.push(candidate);
        }
    }
    if leaks.is_empty() {
        return String::new();
    }
    // `x:<id>` also matches `x:settings`, which nobody meant to expire.
    let mut bystanders: Vec<&(&Row, Pattern)> = Vec::new();
    for other in &uncovered {
        let is_caught = leaks.iter().any(|leak| leak.1.matches(&other.0.example));
        let is_listed = || leaks.iter().chain(&bystanders).any(|listed| listed.1 == other.1);
        if is_caught && !is_listed() && !leaks.iter().any(|leak| other.1.matches(&leak.0.example)) {
            bystanders.push(other);
        }
    }
    leaks.sort_by_key(|(_, pattern)| pattern.segments().count());

    let mut text = "# Suggested rules. Each lifetime is a placeholder: choose yours, watch the rule in\n\
                    # observe mode, then remove its `mode` line to enforce it.\n"
        .to_owned();
    let mut add = |comment: String, row: &Row, settings: &str| {
        text += &format!("\n# {comment}\n[[rule]]\nmatch = {}\n{settings}\n", toml::Value::from(row.pattern.as_str()));
    };
    for (row, _) in bystanders {
        add("A rule below would match these too.".into(), row, "mode = \"exempt\"");
    }
    for (row, pattern) in leaks {
        let lifetime = match (pattern.has_date(), has_field_ttls) {
            (true, _) => "keep = \"30d\"",
            (false, true) => "field_ttl = \"30d\"",
            (false, false) => "key_ttl = \"30d\"  # frees idle keys only; field_ttl needs the Lapse module",
        };
        let comment = format!("{} in {} never expires.", size(row.bytes_without_ttl), counted(row.keys, "key"));
        add(comment, row, &format!("{lifetime}\nmode = \"observe\""));
    }
    text
}

fn is_leak(row: &Row, pattern: &Pattern) -> bool {
    let is_lone = matches!(pattern.parts(), [Part::Literal(_)]);
    row.bytes_without_ttl > if is_lone { LONE_HASH_BYTES } else { 0 } && !pattern.parts().contains(&Part::Any)
}
