//! The proxy in front of Redis Cluster and Sentinel.

mod commands;
mod movement;
mod sentinel;
mod transactions;
mod writers;

use lapse_tests::{Cluster, Launch, Proxy, Server};

const RULES: &str = "[[rule]]\nmatch = \"ad:*\"\nfield_ttl = \"1d\"\n";

/// Three primaries and a proxy. The keys `b`, `c` and `a` lie on the first, the second and the third.
fn three_shards(with_replicas: bool, settings: &str) -> (Cluster, Proxy) {
    let cluster = Cluster::start(&Launch::with_module(), 3, with_replicas);
    let proxy = Proxy::start(&cluster.url(), &format!("{settings}\n{RULES}"));
    (cluster, proxy)
}

/// One slot on its way between two nodes, moved a step at a time.
struct Migration<'a> {
    slot: i64,
    from: &'a Server,
    to: &'a Server,
}

impl<'a> Migration<'a> {
    fn begin(key: &str, from: &'a Server, to: &'a Server) -> Self {
        let slot = from.client().must(format!("CLUSTER KEYSLOT {key}")).int();
        to.client().must(format!("CLUSTER SETSLOT {slot} IMPORTING {}", Cluster::id_of(from)));
        from.client().must(format!("CLUSTER SETSLOT {slot} MIGRATING {}", Cluster::id_of(to)));
        Self { slot, from, to }
    }

    fn carry(&self, key: &str) {
        assert_eq!(self.from.client().run(format!("MIGRATE 127.0.0.1 {} {key} 0 5000", self.to.port())), "OK");
    }

    fn finish(self) {
        for node in [self.to, self.from] {
            node.client().must(format!("CLUSTER SETSLOT {} NODE {}", self.slot, Cluster::id_of(self.to)));
        }
    }
}
