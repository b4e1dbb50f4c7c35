//! What is soaked: two proxies before a primary and its replica, which they find through Sentinel.

use std::sync::atomic::{AtomicI64, Ordering};

use lapse_tests::{Client, Launch, Proxy, SentinelGroup, Server, eventually, unix_ms};

use crate::keyspace;

/// When the latest write pause ended, or the end of time while it lasts.
static FROZEN_UNTIL: AtomicI64 = AtomicI64::new(0);

pub fn was_frozen_since(time: i64) -> bool {
    FROZEN_UNTIL.load(Ordering::SeqCst) >= time
}

pub struct Rig {
    pub proxies: [Proxy; 2],
    group: SentinelGroup,
    primary: usize,
}

impl Rig {
    pub fn start() -> Self {
        // With `appendfsync no` each write reaches the file before its reply, so `kill -9` loses none.
        let group = SentinelGroup::start(&Launch::with_module().set("appendonly yes").set("appendfsync no"));
        // A failover that Sentinel began by itself could lose acknowledged writes.
        for sentinel in &group.sentinels {
            let patient = "down-after-milliseconds 600000 failover-timeout 30000";
            sentinel.client().must(format!("SENTINEL SET {} {patient}", SentinelGroup::NAME));
        }
        let proxies = [(); 2].map(|()| Proxy::start(&group.url(), &keyspace::proxy_settings()));
        let rig = Self { proxies, group, primary: 0 };
        rig.await_recovery();
        rig
    }

    pub fn proxy_ports(&self) -> [u16; 2] {
        self.proxies.each_ref().map(Proxy::port)
    }

    pub fn primary(&self) -> &Server {
        &self.group.servers[self.primary]
    }

    pub fn replica(&self) -> &Server {
        &self.group.servers[1 - self.primary]
    }

    pub fn restart_primary(&mut self) {
        self.restart(self.primary, None);
    }

    pub fn restart_replica(&mut self) {
        self.restart(1 - self.primary, Some(self.primary().port()));
    }

    /// Holds the primary's writes until the replica has them all.
    pub fn freeze(&self) {
        FROZEN_UNTIL.store(i64::MAX, Ordering::SeqCst);
        self.primary().client().must("CLIENT PAUSE 600000 WRITE");
        self.replica().catch_up_with(self.primary());
    }

    pub fn thaw(&self) {
        self.primary().client().must("CLIENT UNPAUSE");
        FROZEN_UNTIL.store(unix_ms(), Ordering::SeqCst);
    }

    /// Kills the primary at a moment when the replica lacks nothing, and brings it back as the replica's replica.
    pub fn promote_replica(&mut self) {
        self.freeze();
        self.group.servers[self.primary].process.kill();
        FROZEN_UNTIL.store(unix_ms(), Ordering::SeqCst);
        self.primary = 1 - self.primary;
        let mut leader = self.group.sentinels[0].client();
        eventually("Sentinel starts a failover", || {
            leader.run(format!("SENTINEL FAILOVER {}", SentinelGroup::NAME)) == "OK"
        });
        let address = format!("address=127.0.0.1:{},", self.primary().port());
        for sentinel in &self.group.sentinels {
            let mut client = sentinel.client();
            eventually("Sentinel names the new primary", || client.info("sentinel")["master0"].contains(&address));
        }
        self.restart_replica();
    }

    /// Waits until both servers could survive the next fault, and both proxies take writes.
    pub fn await_recovery(&self) {
        self.replica().catch_up_with(self.primary());
        for server in &self.group.servers {
            let mut client = server.client();
            eventually("the AOF is whole", || {
                let info = client.info("persistence");
                [("aof_enabled", "1"), ("aof_rewrite_in_progress", "0"), ("aof_rewrite_scheduled", "0")]
                    .iter()
                    .all(|(name, value)| info[*name] == *value)
            });
        }
        for port in self.proxy_ports() {
            eventually("the proxy takes writes again", || {
                Client::try_connect(port).and_then(|mut client| client.try_run("DEL probe")).is_ok_and(|r| r == 0)
            });
        }
    }

    fn restart(&mut self, index: usize, leader: Option<u16>) {
        let server = &mut self.group.servers[index];
        server.launch.settings.retain(|line| !line.starts_with("replicaof"));
        server.launch.settings.extend(leader.map(|port| format!("replicaof 127.0.0.1 {port}")));
        server.restart();
    }
}
