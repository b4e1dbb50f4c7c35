//! Keys that a rule covers and that have no TTL: old data, or a writer that goes around the proxy.

use std::collections::BTreeMap;

use anyhow::Result;

use super::finding::{Finding, Level};
use crate::ops::audit::census::Census;
use crate::ops::data::Store;
use crate::ops::output::{self, count, counted};
use crate::rules::{Mode, RuleSet};
use crate::text::Printable;

#[derive(Default)]
struct Gap {
    matched: u64,
    keys: u64,
    fields: u64,
    example: Option<Box<[u8]>>,
}

pub async fn findings(store: &Store, rules: &RuleSet, sample: u64) -> Result<Vec<Finding>> {
    let dbs = store.key_counts().await?;
    let total: u64 = dbs.values().sum();
    let mut census =
        Census::new(rules, output::progress("checking TTLs", dbs.values().map(|keys| sample.min(*keys)).sum()));
    census.take(store, dbs.into_keys(), sample).await?;
    let scope = match census.keys {
        seen if seen >= total.min(sample) && seen < total => format!(" (in {} of {} keys)", count(seen), count(total)),
        _ => String::new(),
    };
    let mut gaps = BTreeMap::<_, Gap>::new();
    for (_, class, stats) in census.into_patterns() {
        let Some(index) = class.rule.filter(|index| rules[*index].mode == Mode::Enforce) else { continue };
        let gap = gaps.entry(index).or_default();
        gap.matched += stats.keys;
        if rules[index].key_lifetime.is_some() {
            gap.keys += stats.keys_without_ttl;
            gap.example = gap.example.take().or(stats.example_without_ttl);
        } else if let Some(fields) = stats.fields {
            gap.fields += fields.lasting.round() as u64;
            gap.example = gap.example.take().or(fields.lasting_example);
        }
    }
    let finding = |(index, gap): (usize, Gap)| {
        let (rule, matched) = (&rules[index], counted(gap.matched, "matching key"));
        let finding = |level, text: String| Finding::new("coverage", level, format!("{}: {text}{scope}", rule.pattern));
        let lacking = match gap.example.as_deref().map(|key| Printable(key).shortened()) {
            None if rule.key_lifetime.is_none() && !store.features.counts_fields() => {
                return finding(Level::Note, format!("the fields of {matched} cannot be checked without the module"));
            }
            None => return finding(Level::Ok, format!("no TTL is missing in {matched}")),
            Some(key) if gap.keys > 0 => format!("no TTL on {} of {matched}, such as {key}", count(gap.keys)),
            Some(key) => format!("no TTL on about {} in {matched}, such as {key}", counted(gap.fields, "field")),
        };
        finding(Level::Warning, lacking)
            .advise("`lapse sweep --apply` attaches them")
            .advise("if they come back, a writer bypasses the proxy or writes from a script: find it in CLIENT LIST")
    };
    Ok(gaps.into_iter().map(finding).collect())
}
