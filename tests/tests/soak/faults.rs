//! What goes wrong.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use lapse_tests::{Process, Proxy, Server, Signal, eventually, unix_ms};

use crate::rig::Rig;
use crate::{keyspace, tally};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillProxy,
    PauseProxy,
    ReloadProxy,
    KillPrimary,
    PausePrimary,
    KillReplica,
    PauseReplica,
    Promote,
    ReloadDump,
    RewriteAof,
    ExhaustMemory,
}

impl Fault {
    pub const ALL: [Self; 11] = [
        Self::KillProxy,
        Self::PauseProxy,
        Self::ReloadProxy,
        Self::KillPrimary,
        Self::PausePrimary,
        Self::KillReplica,
        Self::PauseReplica,
        Self::Promote,
        Self::ReloadDump,
        Self::RewriteAof,
        Self::ExhaustMemory,
    ];

    /// Whether a process or its data starts afresh.
    pub fn kills(self) -> bool {
        matches!(self, Self::KillProxy | Self::KillPrimary | Self::KillReplica | Self::Promote | Self::ReloadDump)
    }

    pub fn inflict(self, rig: &mut Rig, random: &mut Rng) {
        // Some last longer than the proxies' timeout.
        let (which, length) = (random.usize(..2), Duration::from_millis(random.u64(100..3000)));
        eprintln!("{} {self:?}", unix_ms());
        match self {
            Self::KillProxy => rig.proxies[which].restart(),
            Self::PauseProxy => pause(&rig.proxies[which].process, length),
            Self::ReloadProxy => reload_rules(&rig.proxies[which], random),
            Self::KillPrimary => rig.restart_primary(),
            Self::PausePrimary => pause(&rig.primary().process, length),
            Self::KillReplica => rig.restart_replica(),
            Self::PauseReplica => pause(&rig.replica().process, length),
            Self::Promote => rig.promote_replica(),
            Self::ReloadDump if which == 0 => drop(rig.replica().client().must("DEBUG RELOAD")),
            Self::ReloadDump => reload_primary(rig),
            Self::RewriteAof => drop([rig.primary(), rig.replica()][which].client().must("BGREWRITEAOF")),
            Self::ExhaustMemory => exhaust_memory(rig.primary(), length),
        }
        tally::add(&format!("faults: {self:?}"), 1);
    }
}

fn pause(process: &Process, length: Duration) {
    process.signal(Signal::STOP);
    sleep(length);
    process.signal(Signal::CONT);
}

/// Redis drops expired keys as it loads and does not tell the replica, which so needs a full sync.
fn reload_primary(rig: &mut Rig) {
    rig.primary().client().must("DEBUG RELOAD");
    rig.restart_replica();
}

/// First a broken file, which must change nothing, and then one with another rule.
fn reload_rules(proxy: &Proxy, random: &mut Rng) {
    let extra_rule = format!("[[rule]]\nmatch = \"unused{}:*\"\nkey_ttl = \"1s\"", random.u32(..));
    for (outcome, addition) in [("refused", "[[rule]]"), ("applied", &extra_rule)] {
        let metric = format!("lapse_reloads_total{{outcome=\"{outcome}\"}}");
        let before = proxy.metric(&metric);
        proxy.reload(&(keyspace::proxy_settings() + addition));
        eventually(&format!("the reload is {outcome}"), || proxy.metric(&metric) > before);
    }
}

/// The limit is just below what is in use, so writes get through again as fields expire.
fn exhaust_memory(server: &Server, length: Duration) {
    let mut client = server.client();
    let used = client.info_number("memory", "used_memory") - client.info_number("memory", "mem_not_counted_for_evict");
    client.must(format!("CONFIG SET maxmemory {}", used - 50_000));
    sleep(length);
    client.must("CONFIG SET maxmemory 0");
}
