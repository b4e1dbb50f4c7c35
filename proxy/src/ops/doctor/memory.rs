//! Room, eviction, fragmentation and saving.

use std::time::Duration;

use super::finding::{Finding, Level};
use super::node::Node;
use crate::config::show_duration;
use crate::ops::output::{count, counted, percent, size};

const FREE_MEMORY: &str = "free memory: `lapse audit` shows where it is, and `lapse sweep` frees it";

pub fn findings(node: &Node) -> Vec<Finding> {
    let checks = [headroom, fork_headroom, eviction, eviction_samples, fragmentation, last_save, config];
    checks.into_iter().filter_map(|check| check(node)).collect()
}

/// What the server holds against `maxmemory`.
fn counted_memory(node: &Node) -> u64 {
    node.number("used_memory").saturating_sub(node.number("mem_not_counted_for_evict"))
}

fn headroom(node: &Node) -> Option<Finding> {
    let (used, limit) = (counted_memory(node), node.number("maxmemory"));
    if limit == 0 {
        let evidence = format!("{} used and no maxmemory: growth ends when the kernel kills the server", size(used));
        // Half, so that a fork fits.
        let suggested = (node.number("total_system_memory") / 2).max(used * 5 / 4);
        return Some(Finding::new("headroom", Level::Warning, evidence).advise(format!(
            "CONFIG SET maxmemory {}mb (less if the machine is shared); at the limit, the eviction policy applies",
            suggested >> 20
        )));
    }
    let evidence = format!("{} used of maxmemory {} ({})", size(used), size(limit), percent(used, limit));
    let level = match used * 100 / limit {
        ..80 => return Some(Finding::new("headroom", Level::Ok, evidence)),
        80..95 => Level::Warning,
        95.. => Level::Problem,
    };
    let raise = format!("or, if the machine has the room: CONFIG SET maxmemory {}mb", (used * 3 / 2).div_ceil(1 << 20));
    Some(Finding::new("headroom", level, evidence).advise(FREE_MEMORY).advise(raise))
}

fn fork_headroom(node: &Node) -> Option<Finding> {
    let (resident, machine) = (node.number("used_memory_rss"), node.info.number("total_system_memory")?);
    let copied = node.number("rdb_last_cow_size").max(node.number("aof_last_cow_size"));
    let mut evidence = format!("{} resident on a machine with {}", size(resident), size(machine));
    if copied > 0 {
        evidence += &format!("; the last fork copied {}", size(copied));
    }
    let level = match machine {
        0 => return None,
        _ if resident * 2 <= machine => return Some(Finding::new("fork", Level::Ok, evidence)),
        _ if resident + copied < machine * 9 / 10 => Level::Warning,
        _ => Level::Problem,
    };
    let finding = Finding::new("fork", level, evidence + "; under heavy writes a save can need as much again");
    Some(finding.advise("sysctl vm.overcommit_memory=1, so that the fork is not refused").advise(FREE_MEMORY))
}

fn eviction(node: &Node) -> Option<Finding> {
    let (policy, evicted) = (node.info.text("maxmemory_policy")?, node.number("evicted_keys"));
    let effect = match policy.split_once('-') {
        _ if node.number("maxmemory") == 0 => "with no maxmemory, nothing is evicted",
        Some(("volatile", _)) => "at maxmemory, keys with a key TTL are deleted early; once none is left, writes fail",
        Some(_) => "at maxmemory, any key can be deleted",
        None => "at maxmemory writes fail, and no data is lost",
    };
    let evidence = format!("{policy}: {effect}");
    if evicted == 0 {
        return Some(Finding::new("eviction", Level::Ok, evidence));
    }
    let finding = Finding::new("eviction", Level::Warning, format!("{evidence}; {} evicted", counted(evicted, "key")));
    Some(finding.advise(FREE_MEMORY).advise("if this is not a cache: CONFIG SET maxmemory-policy noeviction"))
}

fn eviction_samples(node: &Node) -> Option<Finding> {
    let (policy, samples) = (node.info.text("maxmemory_policy")?, node.numeric_setting("maxmemory-samples")?);
    let samples_keys = node.number("maxmemory") > 0 && policy != "noeviction" && !policy.ends_with("random");
    let evidence = format!("maxmemory-samples is {samples}");
    samples_keys.then(|| match samples {
        ..10 if samples < 5 || node.number("evicted_keys") > 0 => {
            let evidence = format!("{evidence}: eviction picks among so few keys that it takes some that are in use");
            Finding::new("eviction", Level::Warning, evidence).advise("CONFIG SET maxmemory-samples 10")
        }
        _ => Finding::new("eviction", Level::Ok, evidence),
    })
}

/// Judged by the allocator's own figure: `mem_fragmentation_ratio` also counts code and stacks, so it is huge on any
/// nearly empty server.
fn fragmentation(node: &Node) -> Option<Finding> {
    const WORTH_BYTES: u64 = 16 << 20;
    const WORTH_PERCENT: u64 = 10;
    let (wasted, allocated) = (node.number("allocator_frag_bytes"), node.number("allocator_allocated").max(1));
    let is_on = node.setting("activedefrag") == Some("yes");
    let can = if is_on { Some(true) } else { node.can_defragment };
    let state = match can {
        Some(false) => "this build cannot defragment",
        _ if is_on => "activedefrag is on",
        _ if node.settings.is_some() => "activedefrag is off",
        _ => "whether activedefrag is on is unknown",
    };
    let finding =
        |level| Finding::new("fragmentation", level, format!("{} is lost to fragmentation; {state}", size(wasted)));
    if wasted < WORTH_BYTES || wasted * 100 < allocated * WORTH_PERCENT {
        return Some(finding(Level::Ok));
    }
    let mut finding = finding(Level::Warning);
    if can == Some(false) {
        let restart = "new data reuses it; to give it back now, fail over to a replica or restart from a save";
        return Some(
            finding.advise(restart).advise("or run a build with the server's own jemalloc, which can defragment"),
        );
    }
    // The server starts only past both of its thresholds.
    if let Some(bytes) = node.numeric_setting("active-defrag-ignore-bytes").filter(|bytes| *bytes > wasted / 2) {
        finding.evidence += &format!("; active-defrag-ignore-bytes is {}", size(bytes));
        finding = finding.set("active-defrag-ignore-bytes", WORTH_BYTES / 2);
    }
    if let Some(lower) = node.numeric_setting("active-defrag-threshold-lower").filter(|lower| *lower > WORTH_PERCENT) {
        finding.evidence += &format!("; active-defrag-threshold-lower is {lower}%");
        finding = finding.set("active-defrag-threshold-lower", WORTH_PERCENT);
    }
    Some(match is_on {
        false => finding.set("activedefrag", "yes"),
        true if finding.fix.is_empty() => Finding { level: Level::Note, ..finding }.advise("give it time"),
        true => finding,
    })
}

fn last_save(node: &Node) -> Option<Finding> {
    const STALE: Duration = Duration::from_secs(86_400);
    let finding = |level, evidence: String| Finding::new("last save", level, evidence);
    let statuses = ["rdb_last_bgsave_status", "aof_last_write_status", "aof_last_bgrewrite_status"];
    if let Some(status) = statuses.into_iter().find(|status| node.info.text(status) == Some("err")) {
        let retry = if status.starts_with("rdb") { "BGSAVE" } else { "BGREWRITEAOF" };
        let advice = format!("find the cause in the server's log (disk space, permissions, memory), then {retry}");
        return Some(finding(Level::Problem, format!("{status} is err")).advise(advice));
    }
    if node.number("aof_enabled") == 1 {
        return Some(finding(Level::Ok, "the append-only file is on".into()));
    }
    let (now, changes) = (node.number("server_time_usec") / 1_000_000, node.number("rdb_changes_since_last_save"));
    let age = Duration::from_secs(now.saturating_sub(node.info.number("rdb_last_save_time")?));
    let evidence = format!("{} changes since the last save or start, {} ago", count(changes), show_duration(age));
    Some(match node.setting("save") {
        _ if changes == 0 || node.is_replica() => finding(Level::Ok, evidence),
        Some("") => finding(Level::Warning, evidence + "; the server never saves by itself")
            .advise("BGSAVE")
            .advise("unless this is a cache: CONFIG SET save \"3600 1 300 100 60 10000\""),
        _ if age > STALE => finding(Level::Warning, evidence).advise("BGSAVE"),
        _ => finding(Level::Ok, evidence),
    })
}

fn config(node: &Node) -> Option<Finding> {
    let evidence = "CONFIG is disabled: only what INFO shows is checked, and --fix can change nothing";
    let advice = "make the changes in redis.conf, or in your provider's console";
    node.settings.is_none().then(|| Finding::new("settings", Level::Note, evidence).advise(advice))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn level(check: fn(&Node) -> Option<Finding>, facts: &str) -> Level {
        check(&Node::described(facts)).unwrap().level
    }

    #[test]
    fn headroom_leaves_out_the_replication_buffers() {
        assert_eq!(level(headroom, "maxmemory=100 used_memory=96"), Level::Problem);
        assert_eq!(level(headroom, "maxmemory=100 used_memory=96 mem_not_counted_for_evict=20"), Level::Ok);
    }

    #[test]
    fn a_fork_needs_room_for_a_copy() {
        let fork = |facts| level(fork_headroom, &format!("total_system_memory=100 {facts}"));
        assert_eq!(fork("used_memory_rss=50"), Level::Ok);
        assert_eq!(fork("used_memory_rss=60"), Level::Warning);
        assert_eq!(fork("used_memory_rss=60 rdb_last_cow_size=35"), Level::Problem);
    }

    #[test]
    fn thresholds_that_keep_defragmentation_idle_are_lowered() {
        let facts = "allocator_frag_bytes=80000000 allocator_allocated=400000000 activedefrag=yes";
        assert_eq!(level(fragmentation, facts), Level::Note);
        let idle = Node::described(&format!("{facts} active-defrag-ignore-bytes=104857600"));
        assert_eq!(fragmentation(&idle).unwrap().fix, ["CONFIG SET active-defrag-ignore-bytes 8388608"]);
    }

    #[test]
    fn nothing_about_eviction_is_ever_fixed_unasked() {
        let facts = "maxmemory=100 used_memory=99 evicted_keys=5 maxmemory_policy=allkeys-lru maxmemory-samples=5";
        let findings = findings(&Node::described(facts));
        assert_eq!(findings.iter().filter(|finding| finding.level <= Level::Warning).count(), 3);
        assert!(findings.iter().all(|finding| finding.safe_settings.is_empty()));
    }
}
