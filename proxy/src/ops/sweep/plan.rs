//! Decides what a sweep does to a key. No I/O and no clock.

use std::collections::HashSet;

use bytes::Bytes;
use serde::Serialize;

use crate::config::Offline;
use crate::offline::is_spared;
use crate::ops::data::{Deadline, Key};
use crate::rules::{Matcher, Mode, Pattern, Rule, RuleSet, Template};

/// Why a key is of interest.
#[derive(Clone, Copy)]
pub enum Claim<'a> {
    Offline(&'a Template),
    Rule(&'a Rule),
    Persist(&'a Pattern),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Unlink,
    AddKeyTtl,
    AddFieldTtls,
    RemoveKeyTtl,
    RemoveFieldTtls,
}

#[derive(Clone)]
pub struct Task<'a> {
    pub key: Key,
    pub claim: Claim<'a>,
}

pub struct Planner<'a> {
    pub db: u32,
    offline: Option<&'a Offline>,
    offline_ids: HashSet<Bytes>,
    rules: Option<(&'a RuleSet, Matcher)>,
    persisted: Option<&'a Pattern>,
}

impl<'a> Planner<'a> {
    /// One that claims no key yet.
    pub fn new(db: u32, offline: Option<&'a Offline>) -> Self {
        Self { db, offline, offline_ids: HashSet::new(), rules: None, persisted: None }
    }

    pub fn apply(&mut self, rules: &'a RuleSet) {
        self.rules = Some((rules, rules.matcher()));
    }

    pub fn persist(&mut self, pattern: &'a Pattern) {
        self.persisted = Some(pattern);
    }

    pub fn unlink(&mut self, offline_ids: &[Bytes]) {
        self.offline_ids.extend(offline_ids.iter().cloned());
    }

    pub fn claim(&mut self, key: &[u8]) -> Option<Claim<'a>> {
        if is_spared(key, self.offline.and_then(|offline| offline.stream.as_deref())) {
            return None;
        }
        let mut templates = self.offline.iter().filter(|_| !self.offline_ids.is_empty()).flat_map(|each| &each.unlink);
        let gone = templates.find(|template| template.id_of(key).is_some_and(|id| self.offline_ids.contains(id)));
        let persisted = || self.persisted.filter(|pattern| pattern.matches(key)).map(Claim::Persist);
        gone.map(Claim::Offline).or_else(persisted).or_else(|| {
            let (rules, matcher) = self.rules.as_mut()?;
            let rules: &'a RuleSet = rules;
            Some(&rules[matcher.find(key)?]).filter(|rule| rule.mode != Mode::Exempt).map(Claim::Rule)
        })
    }
}

impl<'a> Claim<'a> {
    pub fn pattern(self) -> &'a Pattern {
        match self {
            Self::Offline(template) => template.pattern(),
            Self::Rule(rule) => &rule.pattern,
            Self::Persist(pattern) => pattern,
        }
    }

    pub fn is_observed(self) -> bool {
        matches!(self, Self::Rule(Rule { mode: Mode::Observe, .. }))
    }
}

impl Task<'_> {
    /// What to do to the key itself, and what to do to those of its fields that need it.
    pub fn actions(&self, now: Deadline) -> [Option<Action>; 2] {
        let has_ttl = self.key.deadline.is_some();
        match self.claim {
            Claim::Offline(_) => [Some(Action::Unlink), None],
            _ if !self.key.is_hash() => [None, None],
            Claim::Persist(_) => [has_ttl.then_some(Action::RemoveKeyTtl), Some(Action::RemoveFieldTtls)],
            Claim::Rule(rule) => {
                if !has_ttl && rule.kept_until(&self.key.name).is_some_and(|until| until.as_millisecond() <= now) {
                    return [Some(Action::Unlink), None];
                }
                let lacks_ttl = !has_ttl && rule.key_lifetime.is_some();
                [lacks_ttl.then_some(Action::AddKeyTtl), rule.field_ttl.map(|_| Action::AddFieldTtls)]
            }
        }
    }

    /// The deadlines that the key and its fields would get from a write through the proxy, made `now`.
    pub fn deadlines(&self, now: Deadline) -> [Option<Deadline>; 2] {
        let (Claim::Rule(rule), Ok(timestamp)) = (self.claim, jiff::Timestamp::from_millisecond(now)) else {
            return [None, None];
        };
        let plan = rule.plan(&self.key.name, timestamp, &mut fastrand::Rng::new());
        [plan.key, plan.field].map(|ttl| ttl.map(|ttl| now + ttl.millis as i64))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::Config;

    #[test]
    fn a_dated_hash_goes_when_its_keep_ends_unless_it_has_a_ttl() {
        let text = "upstream = 'redis://host'\n[[rule]]\nmatch = 'x:<date>'\nkeep = '1d'";
        let config = Config::parse(text, Path::new("")).unwrap();
        let end = "2022-03-17T00:00Z".parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let action = |kind: &'static str, deadline, now| {
            let key = Key { name: "x:20220315".into(), kind: kind.into(), bytes: 1, deadline };
            Task { key, claim: Claim::Rule(&config.rules[0]) }.actions(now)[0]
        };
        assert_eq!(action("hash", None, end - 1), Some(Action::AddKeyTtl));
        assert_eq!(action("hash", None, end), Some(Action::Unlink));
        assert_eq!([action("hash", Some(end + 5), end), action("string", None, end)], [None, None]);
    }
}
