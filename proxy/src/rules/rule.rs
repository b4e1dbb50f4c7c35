//! One rule, and what it plans for a key.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::Pattern;

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub pattern: Pattern,
    pub field_ttl: Option<Duration>,
    pub key_lifetime: Option<KeyLifetime>,
    pub window: Window,
    pub jitter: Duration,
    pub mode: Mode,
    pub allow_eviction: bool,
    /// Where the rule stands in the config file.
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KeyLifetime {
    Ttl(Duration),
    Keep(Keep),
}

/// A lifetime counted from the end of the date in the key.
#[derive(Clone, Debug, PartialEq)]
pub struct Keep {
    pub period: Duration,
    pub timezone: TimeZone,
    pub min_ttl: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// Every write extends the deadline. None shortens it.
    Sliding,
    /// An existing deadline stays.
    Fixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Enforce,
    /// Counts what the rule would do, and changes nothing.
    Observe,
    /// Shields its keys from the rules below it.
    Exempt,
}

/// The TTLs that one write earns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub field: Option<Ttl>,
    pub key: Option<Ttl>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ttl {
    pub millis: u64,
    pub window: Window,
}

impl Rule {
    /// The plan for a write to `key`, which matches this rule. The caller minds the rule's mode.
    pub fn plan(&self, key: &[u8], now: Timestamp, random: &mut fastrand::Rng) -> Plan {
        let jitter = if self.jitter.is_zero() { 0 } else { random.u64(..=self.jitter.as_millis() as u64) };
        let ttl = |lifetime: Duration, window| Ttl { millis: lifetime.as_millis() as u64 + jitter, window };
        let key = match &self.key_lifetime {
            None => None,
            Some(KeyLifetime::Ttl(lifetime)) => Some(ttl(*lifetime, self.window)),
            Some(KeyLifetime::Keep(keep)) => self.kept_until(key).map(|deadline| {
                let left = Duration::from_millis((deadline.as_millisecond() - now.as_millisecond()).max(0) as u64);
                ttl(left.max(keep.min_ttl), Window::Fixed)
            }),
        };
        Plan { field: self.field_ttl.map(|lifetime| ttl(lifetime, self.window)), key }
    }

    /// Whether every write gets the same plan.
    pub fn is_constant(&self) -> bool {
        self.jitter.is_zero() && !matches!(self.key_lifetime, Some(KeyLifetime::Keep(_)))
    }

    /// When a `keep` rule lets go of `key`, before `min_ttl` and jitter.
    pub fn kept_until(&self, key: &[u8]) -> Option<Timestamp> {
        let Some(KeyLifetime::Keep(keep)) = &self.key_lifetime else { return None };
        let end_of_day = keep.timezone.to_timestamp(self.pattern.date(key)?.tomorrow().ok()?.into()).ok()?;
        end_of_day.checked_add(keep.period).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn keep_a_day(timezone: TimeZone) -> Rule {
        Rule {
            pattern: "x:<date>".parse().unwrap(),
            field_ttl: None,
            key_lifetime: Some(KeyLifetime::Keep(Keep { period: 24 * HOUR, timezone, min_ttl: HOUR })),
            window: Window::Sliding,
            jitter: Duration::ZERO,
            mode: Mode::Enforce,
            allow_eviction: false,
            line: 1,
        }
    }

    fn key_ttl(rule: &Rule, now: &str, seed: u64) -> Duration {
        let ttl = rule.plan(b"x:20220315", now.parse().unwrap(), &mut fastrand::Rng::with_seed(seed)).key.unwrap();
        assert_eq!(ttl.window, Window::Fixed);
        Duration::from_millis(ttl.millis)
    }

    #[test]
    fn keep_counts_from_the_end_of_the_day_in_its_timezone() {
        assert_eq!(key_ttl(&keep_a_day(TimeZone::UTC), "2022-03-15T12:00Z", 0), 36 * HOUR);
        let east = TimeZone::fixed(jiff::tz::offset(8));
        assert_eq!(key_ttl(&keep_a_day(east), "2022-03-15T12:00Z", 0), 28 * HOUR);
    }

    #[test]
    fn a_late_write_still_gets_min_ttl() {
        assert_eq!(key_ttl(&keep_a_day(TimeZone::UTC), "2030-01-01T00:00Z", 0), HOUR);
    }

    #[test]
    fn jitter_only_extends() {
        let rule = Rule { jitter: HOUR, ..keep_a_day(TimeZone::UTC) };
        let ttls: Vec<_> = (0..100).map(|seed| key_ttl(&rule, "2022-03-15T12:00Z", seed)).collect();
        assert!(ttls.iter().all(|ttl| (36 * HOUR..=37 * HOUR).contains(ttl)));
        assert!(ttls.iter().any(|ttl| *ttl != ttls[0]));
    }
}
