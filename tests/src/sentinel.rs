//! A primary and a replica, watched by three Sentinels.

use crate::{Launch, Server, eventually};

pub struct SentinelGroup {
    /// The first primary, then its replica.
    pub servers: [Server; 2],
    pub sentinels: [Server; 3],
}

impl SentinelGroup {
    pub const NAME: &str = "ads";

    pub fn start(launch: &Launch) -> Self {
        let servers = [launch.start(), launch.start()];
        servers[1].follow(&servers[0]);
        let name = Self::NAME;
        let sentinel = Launch { sentinel: true, ..Launch::of(launch.flavor) }
            .set(format!("sentinel monitor {name} 127.0.0.1 {} 2", servers[0].port()))
            .set(format!("sentinel down-after-milliseconds {name} 2000"))
            .set(format!("sentinel failover-timeout {name} 4000"));
        let sentinels = [sentinel.start(), sentinel.start(), sentinel.start()];
        for sentinel in &sentinels {
            let mut client = sentinel.client();
            eventually("each Sentinel knows the group", || {
                client.info("sentinel")["master0"].ends_with("slaves=1,sentinels=3")
            });
        }
        Self { servers, sentinels }
    }

    pub fn url(&self) -> String {
        let hosts = self.sentinels.each_ref().map(|sentinel| format!("127.0.0.1:{}", sentinel.port()));
        format!("redis+sentinel://{}/{}", hosts.join(","), Self::NAME)
    }

    /// The index in `servers` of the primary, according to the first Sentinel.
    pub fn primary(&self) -> usize {
        let address = self.sentinels[0].client().must(format!("SENTINEL GET-MASTER-ADDR-BY-NAME {}", Self::NAME));
        self.servers.iter().position(|server| server.port().to_string() == address.texts()[1]).unwrap()
    }
}
