//! A pattern, and the rule set made of it, match exactly the keys that a plain reading of its parts does.

#![no_main]

use std::time::Duration;

use lapse_proxy::rules::{Mode, Part, Pattern, Rule, RuleSet, Template, Window};

libfuzzer_sys::fuzz_target!(|input: (&str, [&[u8]; 4])| {
    let (source, fillers) = input;
    let Ok(pattern) = source.parse::<Pattern>() else { return };
    // Random keys would hardly ever match, so one is also made from the pattern's own text.
    let pieces = pattern.parts().iter().zip(fillers.iter().cycle()).map(|(part, filler)| match part {
        Part::Literal(text) => text.as_bytes(),
        _ => filler,
    });
    let example = pieces.collect::<Vec<_>>().concat();
    let mut matcher = RuleSet::new(vec![rule(pattern.clone())]).unwrap().matcher();
    for key in [&example[..], fillers[3]] {
        let is_match = pattern.matches(key);
        assert_eq!(matcher.find(key).is_some(), is_match);
        if pattern.has_date() {
            assert_eq!(pattern.date(key).is_some(), is_match);
        } else {
            assert_eq!(reads_as(pattern.parts(), key), is_match);
        }
        let template = pattern.segments().next().and_then(|name| Template::new(pattern.clone(), name).ok());
        if let Some(template) = template {
            assert_eq!(template.id_of(key).is_some_and(|id| !id.is_empty() && !id.contains(&b':')), is_match);
        }
    }
});

/// Follows every place in `key` at which the parts so far can end.
fn reads_as(parts: &[Part], key: &[u8]) -> bool {
    let mut can_end: Vec<_> = (0..=key.len()).map(|end| end == 0).collect();
    for part in parts {
        let mut next = vec![false; key.len() + 1];
        for end in 0..=key.len() {
            next[end] = match part {
                Part::Literal(text) => key[..end].ends_with(text.as_bytes()) && can_end[end - text.len()],
                Part::Segment(_) => end > 0 && key[end - 1] != b':' && (can_end[end - 1] || next[end - 1]),
                Part::Any => can_end[end] || end > 0 && next[end - 1],
                Part::Date(_) => unreachable!(),
            };
        }
        can_end = next;
    }
    can_end[key.len()]
}

fn rule(pattern: Pattern) -> Rule {
    Rule {
        pattern,
        field_ttl: Some(Duration::from_secs(1)),
        key_lifetime: None,
        window: Window::Sliding,
        jitter: Duration::ZERO,
        mode: Mode::Enforce,
        allow_eviction: false,
        line: 1,
    }
}
