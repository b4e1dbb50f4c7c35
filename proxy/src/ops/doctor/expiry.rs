//! Whether what should expire can, soon and without a stall.

use super::finding::{Finding, Level};
use super::node::Node;
use crate::ops::output::{count, counted};
use crate::rules::{Mode, Rule};
use crate::upstream::Objection;

const LOAD_MODULE: &str = "add `loadmodule /path/to/liblapse.so` to redis.conf and restart, replicas first";

/// `all` has every node that answered, this one included.
pub fn findings(node: &Node, all: &[Node], rules: &[Rule]) -> Vec<Finding> {
    let findings = [expired_keys(node), expired_fields(node), lazy_freeing(node), Some(module(node, all, rules))];
    findings.into_iter().flatten().chain(evictable_rules(node, rules)).collect()
}

/// A replica leaves expiry to its primary.
fn expired_keys(node: &Node) -> Option<Finding> {
    // At its default effort the server itself tolerates 10%.
    const TOLERATED_PERCENT: f64 = 10.0;
    let stale: f64 = node.info.text("expired_stale_perc").filter(|_| !node.is_replica())?.parse().ok()?;
    let (hz, effort) = (node.number("configured_hz"), node.numeric_setting("active-expire-effort"));
    let mut evidence =
        format!("about {stale:.0}% of the keys with a TTL have expired and still hold memory; hz is {hz}");
    evidence.extend(effort.map(|effort| format!(", active-expire-effort is {effort}")));
    if stale <= TOLERATED_PERCENT && hz >= 10 {
        return Some(Finding::new("expired keys", Level::Ok, evidence));
    }
    let mut finding = Finding::new("expired keys", Level::Warning, evidence);
    if hz < 10 {
        finding = finding.set("hz", 10);
    }
    Some(match effort.unwrap_or(1) {
        _ if stale <= TOLERATED_PERCENT => finding,
        effort @ ..10 => finding.set("active-expire-effort", (effort + 3).min(10)),
        _ => finding.advise("spread the deadlines with `jitter` in the rules, or add shards"),
    })
}

fn expired_fields(node: &Node) -> Option<Finding> {
    let lag = node.info.number("lapse_expiry_lag_ms").filter(|_| !node.is_replica())?;
    let due = counted(node.number("lapse_due_fields"), "field");
    let evidence = format!("{due} past the deadline, by up to {} ms", count(lag));
    Some(match lag {
        ..5000 => Finding::new("expired fields", Level::Ok, evidence),
        _ => Finding::new("expired fields", Level::Warning, evidence)
            .advise("CONFIG SET lapse.active-expire yes")
            .advise("CONFIG SET lapse.expire-busy-percent 50 (on 6.2, both are arguments of loadmodule)"),
    })
}

fn lazy_freeing(node: &Node) -> Option<Finding> {
    // Not lazyfree-lazy-eviction: while memory is still being freed, it can evict more keys than it had to.
    const LAZY: [&str; 3] = ["lazyfree-lazy-expire", "lazyfree-lazy-server-del", "lazyfree-lazy-user-del"];
    if node.settings.is_none() {
        let evidence = "unknown; unless lazyfree-lazy-expire is on, a large hash that expires stalls the server";
        return Some(Finding::new("lazy freeing", Level::Note, evidence).advise("lazyfree-lazy-expire yes"));
    }
    let off: Vec<_> = LAZY.into_iter().filter(|name| node.setting(name) == Some("no")).collect();
    if off.is_empty() {
        return Some(Finding::new("lazy freeing", Level::Ok, "large keys are freed in the background"));
    }
    let evidence = format!("freeing a large key stalls every client, with these off: {}", off.join(", "));
    Some(
        off.into_iter()
            .fold(Finding::new("lazy freeing", Level::Warning, evidence), |each, name| each.set(name, "yes")),
    )
}

fn module(node: &Node, all: &[Node], rules: &[Rule]) -> Finding {
    let finding = |level, evidence: String| Finding::new("module", level, evidence);
    let version = |node: &Node| node.info.text("lapse_version").map(String::from);
    if let Some(own) = version(node) {
        let dropped = node.number("lapse_dropped_deadlines");
        return match all.iter().filter_map(version).find(|other| *other != own) {
            _ if dropped > 0 => {
                finding(Level::Warning, format!("{} given up to keep data", counted(dropped, "deadline")))
                    .advise("`lapse sweep` gives those fields new ones")
            }
            Some(other) => finding(Level::Warning, format!("version {own} here, and {other} on another node"))
                .advise("install one version everywhere, replicas first"),
            None => finding(Level::Ok, format!("version {own} is loaded")),
        };
    }
    let missing = |level, why: &str| finding(level, format!("not loaded, {why}")).advise(LOAD_MODULE);
    let needy = rules.iter().filter(|rule| rule.field_ttl.is_some()).max_by_key(|rule| rule.mode == Mode::Enforce);
    match needy {
        _ if node.capabilities.field_ttls => finding(Level::Ok, "not needed: the server has field TTLs".into()),
        _ if all.iter().any(|other| other.capabilities.field_ttls) => {
            missing(Level::Problem, "though other nodes have field TTLs: this one cannot take over their data")
        }
        Some(Rule { pattern, mode, .. }) => {
            let level = if *mode == Mode::Enforce { Level::Problem } else { Level::Warning };
            missing(level, &format!("so field_ttl cannot be enforced for {pattern}"))
        }
        None => finding(Level::Ok, "not loaded; only field_ttl rules need it".into()),
    }
}

fn evictable_rules(node: &Node, rules: &[Rule]) -> impl Iterator<Item = Finding> {
    let refused = rules.iter().filter(|rule| node.capabilities.objection(rule) == Some(Objection::Eviction));
    refused.map(|Rule { pattern, line, .. }| {
        let policy = &node.capabilities.eviction_policy;
        Finding::new("eviction", Level::Problem, format!("under {policy}, a key TTL makes {pattern} evictable"))
            .advise(format!("to accept that, add `allow_eviction = true` to the rule on line {line}"))
            .advise("or: CONFIG SET maxmemory-policy noeviction")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_of_expired_keys_raises_the_effort_until_it_can_rise_no_more() {
        let settings = |facts| expired_keys(&Node::described(facts)).unwrap().safe_settings;
        assert_eq!(settings("expired_stale_perc=4.5 configured_hz=10 active-expire-effort=1"), []);
        assert_eq!(settings("expired_stale_perc=0 configured_hz=1"), [("hz", "10".into())]);
        let behind = "expired_stale_perc=25.0 configured_hz=10 active-expire-effort=9";
        assert_eq!(settings(behind), [("active-expire-effort", "10".into())]);
        assert_eq!(settings("expired_stale_perc=25.0 configured_hz=10 active-expire-effort=10"), []);
    }
}
