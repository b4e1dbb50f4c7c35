//! Groups keys by pattern, in bounded memory.
//!
//! A key's segments, each generalized on its own, are its path through a tree. That leaves variable words such as user
//! names: they show as many small siblings, which are folded into one `<name>`.

use hashbrown::HashMap;
use jiff::civil::Date;

use super::segment::{self, DATE, ID, NEAR_DATE};
use super::stats::{Class, Stats};

const NAME: &str = "<name>";
const REST: &str = "*";

/// Past these, the rest of a key is `*`.
const MAX_NODES: usize = 50_000;
const MAX_DEPTH: usize = 16;
/// So many siblings are folded during the scan, and so many small ones at its end.
const CROWD: usize = 512;
const SMALL_CROWD: usize = 16;

#[derive(Default)]
pub struct Tree {
    root: Node,
    nodes: usize,
    shape: String,
}

#[derive(Default)]
struct Node {
    children: HashMap<String, Node>,
    /// Of the keys that end here.
    ends: Vec<(Class, Stats)>,
}

impl Tree {
    /// The figures that `key` counts towards, and the first date in it.
    pub fn place(&mut self, key: &[u8], class: &Class) -> (&mut Stats, Option<Date>) {
        let (mut node, mut date) = (&mut self.root, None);
        for (depth, segment) in key.split(|&byte| byte == b':').enumerate() {
            self.shape.clear();
            date = date.or(segment::generalize(segment, &mut self.shape));
            let mut label = self.shape.as_str();
            if !node.children.contains_key(label) {
                self.nodes -= node.thin_out();
                if self.nodes >= MAX_NODES || depth >= MAX_DEPTH {
                    label = REST;
                }
                self.nodes += usize::from(!node.children.contains_key(label));
            }
            node = node.children.entry_ref(label).or_default();
            if label == REST {
                break;
            }
        }
        (node.stats(class), date)
    }

    pub fn into_patterns(self) -> Vec<(String, Class, Stats)> {
        let mut patterns = Vec::new();
        self.root.collect(&mut Vec::new(), &mut patterns);
        patterns
    }
}

impl Node {
    fn stats(&mut self, class: &Class) -> &mut Stats {
        let index = self.ends.iter().position(|(each, _)| each == class).unwrap_or_else(|| {
            self.ends.push((class.detached(), Stats::default()));
            self.ends.len() - 1
        });
        &mut self.ends[index].1
    }

    /// Keys and bytes, here and below.
    fn weight(&self) -> (u64, u64) {
        let own = self.ends.iter().map(|(_, stats)| (stats.keys, stats.bytes));
        own.chain(self.children.values().map(Self::weight)).fold((0, 0), |sum, each| (sum.0 + each.0, sum.1 + each.1))
    }

    /// Returns how many nodes that saves.
    fn absorb(&mut self, other: Self) -> usize {
        for (class, stats) in other.ends {
            self.stats(&class).absorb(stats);
        }
        let adopt = |(label, child)| match self.children.get_mut(&label) {
            Some(own) => own.absorb(child),
            None => usize::from(self.children.insert(label, child).is_some()),
        };
        1 + other.children.into_iter().map(adopt).sum::<usize>() + self.thin_out()
    }

    /// Returns how many nodes that saves.
    fn thin_out(&mut self) -> usize {
        if self.children.len() >= CROWD { self.fold(0) } else { 0 }
    }

    /// Folds the small children into `<name>` if there are more than `tolerated`. Returns how many nodes that saves.
    fn fold(&mut self, tolerated: usize) -> usize {
        let (keys, bytes) = self.weight();
        let min_keys = if tolerated == 0 { (keys / 100).max(100) } else { 100 };
        let min_bytes = (bytes / 100).max(1 << 20);
        let is_small = |label: &str, child: &Self| {
            let weight = child.weight();
            !["", NAME, REST].contains(&label) && weight.0 < min_keys && weight.1 < min_bytes
        };
        if self.children.iter().filter(|(label, child)| is_small(label, child)).count() <= tolerated {
            return 0;
        }
        let small: Vec<_> = self.children.extract_if(|label, child| is_small(label, child)).collect();
        let is_new = !self.children.contains_key(NAME);
        let name = self.children.entry_ref(NAME).or_default();
        small.into_iter().map(|(_, child)| name.absorb(child)).sum::<usize>() - usize::from(is_new)
    }

    fn resolve_near_dates(&mut self) {
        let doubtful: Vec<_> = self.children.extract_if(|label, _| label.contains(NEAR_DATE)).collect();
        for (label, mut ids) in doubtful {
            let dated = label.replace(NEAR_DATE, DATE);
            if self.children.get(&dated).is_some_and(|dates| dates.weight().0 < ids.weight().0) {
                ids.absorb(self.children.remove(&dated).unwrap_or_default());
            }
            self.children.entry(label.replace(NEAR_DATE, ID)).or_default().absorb(ids);
        }
    }

    fn collect(mut self, path: &mut Vec<String>, patterns: &mut Vec<(String, Class, Stats)>) {
        self.resolve_near_dates();
        if self.children.contains_key(NAME) {
            self.fold(0);
        } else if !path.is_empty() {
            // First segments name kinds of keys, however small.
            self.fold(SMALL_CROWD);
        }
        let ends = self.ends.into_iter().filter(|(_, stats)| stats.keys > 0);
        patterns.extend(ends.map(|(class, stats)| (numbered(&path.join(":")), class, stats)));
        for (label, child) in self.children {
            path.push(label);
            child.collect(path, patterns);
            path.pop();
        }
    }
}

/// A pattern may use a name, and a date, only once: `<id>:<id>` becomes `<id>:<id2>`.
fn numbered(shape: &str) -> String {
    let (mut pattern, mut characters, mut used) = (String::new(), shape.chars(), Vec::new());
    while let Some(character) = characters.next() {
        pattern.push(character);
        if character == '\\' {
            pattern.extend(characters.next());
        } else if character == '<' {
            let inside: String = characters.by_ref().take_while(|&each| each != '>').collect();
            let name = if inside.starts_with("date") { "day".into() } else { inside.clone() };
            used.push(name.clone());
            pattern += &match used.iter().filter(|each| **each == name).count() {
                1 => format!("{inside}>"),
                number => format!("{name}{number}>"),
            };
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::rules::{Pattern, PatternError};

    fn grow(keys: impl IntoIterator<Item = String>) -> Tree {
        let (mut tree, class) = (Tree::default(), Class { db: 0, kind: "hash".into(), rule: None });
        for key in keys {
            let (stats, date) = tree.place(key.as_bytes(), &class);
            stats.add_key(key.as_bytes(), 100, false, date);
        }
        tree
    }

    fn patterns(keys: impl IntoIterator<Item = String>) -> Vec<String> {
        let found = grow(keys).into_patterns().into_iter();
        let mut found: Vec<_> = found.map(|(pattern, _, stats)| format!("{pattern} {}", stats.keys)).collect();
        found.sort();
        found
    }

    fn word(seed: u64) -> String {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..7).map(|_| random.lowercase()).collect()
    }

    #[test]
    fn variable_words_fold_and_fixed_ones_stay() {
        for users in [30, 5000] {
            let keys = (0..users).flat_map(|n| [format!("user:{}:cart", word(n)), format!("xxx:{n}:budget")]);
            assert_eq!(patterns(keys), [format!("user:<name>:cart {users}"), format!("xxx:<id>:budget {users}")]);
        }
    }

    #[test]
    fn words_below_variable_words_fold_too() {
        let keys = (0..30_000).map(|n| format!("chat:{}:{}:{}", word(n), word(n << 20), word(n << 40)));
        assert_eq!(patterns(keys), ["chat:<name>:<name2>:<name3> 30000"]);
    }

    #[test]
    fn many_large_siblings_are_kinds_of_keys() {
        assert_eq!(patterns((0..6000).map(|n| format!("app:{}:{n}", word(n % 40)))).len(), 40);
    }

    #[test]
    fn ids_that_happen_to_spell_a_date_are_ids() {
        assert_eq!(patterns((20_220_000..20_230_000).map(|id| format!("ad:{id}"))), ["ad:<id> 10000"]);
        let days = ["20220227", "20220228", "20220230"].map(|day| format!("ad:1:{day}"));
        assert_eq!(patterns(days), ["ad:<id>:<date> 2", "ad:<id>:<id2> 1"]);
    }

    #[test]
    fn keys_with_no_pattern_take_bounded_memory_and_are_all_counted() {
        fn size(node: &Node) -> usize {
            node.children.values().map(|child| 1 + size(child)).sum()
        }
        let key = |n: u64| (0..20).map(|depth| word(depth * 7 + ((n * 0x9e37_79b9) >> depth) % 7)).collect::<Vec<_>>();
        let tree = grow((0..20_000).map(|n| key(n).join(":")));
        assert_eq!(size(&tree.root), tree.nodes);
        assert!((MAX_NODES..2 * MAX_NODES).contains(&tree.nodes), "{}", tree.nodes);
        assert_eq!(tree.into_patterns().iter().map(|(.., stats)| stats.keys).sum::<u64>(), 20_000);
    }

    proptest! {
        #![proptest_config(crate::seeded(100))]

        #[test]
        fn every_pattern_parses_and_matches_its_keys(
            keys in vec(r"(20240229|2024-02-29|20240230|[0-9]{1,3}|[ab]{1,2}|[:::<>*\\ é_\n]){0,6}", 1..40),
        ) {
            for (source, _, stats) in grow(keys).into_patterns() {
                match source.parse::<Pattern>() {
                    Ok(pattern) => prop_assert!(stats.biggest.iter().all(|(_, key)| pattern.matches(key)), "{}", source),
                    Err(error) => prop_assert_eq!(error, PatternError::NoLiteral, "{}", source),
                }
            }
        }
    }
}
