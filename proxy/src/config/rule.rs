//! The `[[rule]]` sections.

use std::collections::HashMap;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::Deserialize;
use toml::Spanned;

use super::{Problems, Setting, parse_duration};
use crate::rules::{Keep, KeyLifetime, Mode, Pattern, Rule, RuleSet, Window};

const MAX_RULES: usize = 10_000;
const WINDOWS: [(&str, Window); 2] = [("sliding", Window::Sliding), ("fixed", Window::Fixed)];
const MODES: [(&str, Mode); 3] = [("enforce", Mode::Enforce), ("observe", Mode::Observe), ("exempt", Mode::Exempt)];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSection {
    #[serde(rename = "match")]
    pattern: Spanned<String>,
    field_ttl: Setting,
    key_ttl: Setting,
    keep: Setting,
    timezone: Setting,
    min_ttl: Setting,
    window: Setting,
    jitter: Setting,
    mode: Setting,
    #[serde(default)]
    allow_eviction: bool,
}

pub fn rule_set(sections: &[Spanned<RuleSection>], problems: &mut Problems<'_>) -> Option<RuleSet> {
    if let Some(extra) = sections.get(MAX_RULES) {
        return problems.add(extra.span(), format!("more than {MAX_RULES} rules"));
    }
    let (mut rules, mut lines) = (Vec::new(), HashMap::new());
    for section in sections {
        let Some(rule) = section.get_ref().check(problems) else { continue };
        if let Some(line) = lines.insert(rule.pattern.to_string(), rule.line) {
            let cause = format!("match: the rule on line {line} has the same pattern, and only the first would apply");
            problems.add::<()>(section.get_ref().pattern.span(), cause);
        }
        rules.push(rule);
    }
    RuleSet::new(rules).map_or_else(|error| problems.add(sections[0].span(), error), Some)
}

impl RuleSection {
    fn check(&self, problems: &mut Problems<'_>) -> Option<Rule> {
        let pattern = problems.value("match", &self.pattern, str::parse::<Pattern>);
        let mode = problems.choice("mode", &self.mode, &MODES).unwrap_or(Mode::Enforce);
        if let Some(cause) = self.contradiction(pattern.as_ref(), mode) {
            problems.add::<()>(self.pattern.span(), cause);
        }
        let timezone = problems.read("timezone", &self.timezone, |name| TimeZone::get(name.trim()));
        let min_ttl = problems.duration("min_ttl", &self.min_ttl).unwrap_or(Duration::from_secs(3600));
        let keep = problems.read("keep", &self.keep, parse_duration);
        let keep = keep.map(|period| Keep { period, timezone: timezone.unwrap_or(TimeZone::UTC), min_ttl });
        Some(Rule {
            field_ttl: problems.duration("field_ttl", &self.field_ttl),
            key_lifetime: problems
                .duration("key_ttl", &self.key_ttl)
                .map(KeyLifetime::Ttl)
                .or(keep.map(KeyLifetime::Keep)),
            window: problems.choice("window", &self.window, &WINDOWS).unwrap_or(Window::Sliding),
            jitter: problems.read("jitter", &self.jitter, parse_duration).unwrap_or_default(),
            mode,
            allow_eviction: self.allow_eviction,
            line: problems.line_of(&self.pattern.span()),
            pattern: pattern?,
        })
    }

    fn contradiction(&self, pattern: Option<&Pattern>, mode: Mode) -> Option<&'static str> {
        let (keeps, counts_from_writes) = (self.keep.is_some(), self.field_ttl.is_some() || self.key_ttl.is_some());
        let checks = [
            (mode != Mode::Exempt && !keeps && !counts_from_writes, "this rule needs field_ttl, key_ttl or keep"),
            (
                mode == Mode::Exempt && (keeps || counts_from_writes),
                "an exempt rule takes no field_ttl, key_ttl or keep",
            ),
            (keeps && self.key_ttl.is_some(), "this rule has both key_ttl and keep; choose one"),
            (keeps && pattern.is_some_and(|pattern| !pattern.has_date()), "keep needs a <date> in the pattern"),
            (!keeps && (self.timezone.is_some() || self.min_ttl.is_some()), "timezone and min_ttl apply only to keep"),
            (!counts_from_writes && self.window.is_some(), "window applies only to field_ttl and key_ttl"),
        ];
        checks.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }
}
