//! Finds the first rule that matches a key, at a cost that does not grow with the number of rules.

use std::ops::Deref;
use std::sync::Arc;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::{Anchored, Input};

use super::Rule;
use super::pattern::byte_syntax;

#[derive(Debug, thiserror::Error)]
#[error("the rules' patterns are too many or too long to compile")]
pub struct TooComplex;

/// The rules in order, compiled into one automaton. Cheap to clone.
#[derive(Clone)]
pub struct RuleSet {
    rules: Arc<[Rule]>,
    automaton: Arc<DFA>,
}

impl RuleSet {
    pub fn new(rules: Vec<Rule>) -> Result<Self, TooComplex> {
        const MEMORY_LIMIT: usize = 64 << 20;
        let automaton = DFA::builder()
            .syntax(byte_syntax())
            .thompson(
                thompson::Config::new()
                    .utf8(false)
                    .which_captures(WhichCaptures::None)
                    .nfa_size_limit(Some(MEMORY_LIMIT)),
            )
            .configure(DFA::config().cache_capacity(MEMORY_LIMIT))
            .build_many(&rules.iter().map(|rule| rule.pattern.regex()).collect::<Vec<_>>())
            .map_err(|_| TooComplex)?;
        Ok(Self { rules: rules.into(), automaton: automaton.into() })
    }

    pub fn matcher(&self) -> Matcher {
        Matcher { cache: self.automaton.create_cache(), automaton: self.automaton.clone() }
    }
}

impl Deref for RuleSet {
    type Target = [Rule];

    fn deref(&self) -> &[Rule] {
        &self.rules
    }
}

/// One thread's way into a [`RuleSet`]: it builds the automaton's states as keys need them.
pub struct Matcher {
    automaton: Arc<DFA>,
    cache: Cache,
}

impl Matcher {
    /// The index of the first rule that matches `key`.
    #[inline]
    pub fn find(&mut self, key: &[u8]) -> Option<usize> {
        let found = self.automaton.try_search_fwd(&mut self.cache, &Input::new(key).anchored(Anchored::Yes));
        Some(found.expect("the automaton is never told to give up")?.pattern().as_usize())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::rules::{Mode, Window};

    fn rule(pattern: &str) -> Rule {
        Rule {
            pattern: pattern.parse().unwrap(),
            field_ttl: Some(Duration::from_secs(1)),
            key_lifetime: None,
            window: Window::Sliding,
            jitter: Duration::ZERO,
            mode: Mode::Enforce,
            allow_eviction: false,
            line: 1,
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn the_first_matching_rule_wins(
            patterns in vec(r"[*]?[ab][ab:*]{0,2}(<x>)?[b:*]?(<date>)?", 0..6),
            keys in vec("[ab:]{0,5}(20240229)?", 40),
        ) {
            let rules = RuleSet::new(patterns.iter().map(|pattern| rule(pattern)).collect()).unwrap();
            let mut matcher = rules.matcher();
            for key in keys.iter().map(String::as_bytes) {
                prop_assert_eq!(matcher.find(key), rules.iter().position(|rule| rule.pattern.matches(key)));
            }
        }
    }
}
