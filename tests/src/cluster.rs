//! A Redis Cluster.

use std::process::Command;

use crate::{Arg, Client, Launch, Reply, Server, eventually, eventually_some};

const SLOTS: usize = 16_384;

pub struct Cluster {
    /// The first primaries in slot order, then their replicas in the same order.
    pub nodes: Vec<Server>,
}

impl Cluster {
    pub fn start(launch: &Launch, primaries: usize, with_replicas: bool) -> Self {
        let mut launch = launch.clone();
        let defaults = ["cluster-enabled yes", "cluster-node-timeout 3000", "cluster-allow-replica-migration no"];
        launch.settings.splice(0..0, defaults.map(String::from));
        let nodes: Vec<_> = (0..primaries * (1 + usize::from(with_replicas))).map(|_| launch.start()).collect();
        for (index, node) in nodes.iter().enumerate() {
            let mut client = node.client();
            client.must(format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < primaries {
                let slots = (SLOTS * index / primaries..SLOTS * (index + 1) / primaries).map(|slot| slot.to_string());
                client.must(format!("CLUSTER ADDSLOTS {}", slots.collect::<Vec<_>>().join(" ")));
            }
            for earlier in &nodes[..index] {
                client.must(format!("CLUSTER MEET 127.0.0.1 {}", earlier.port()));
            }
        }
        for (primary, replica) in nodes.iter().zip(&nodes[primaries..]) {
            let replicate = format!("CLUSTER REPLICATE {}", Self::id_of(primary));
            eventually("the replica knows its primary", || !replica.client().run(&replicate).is_error());
            replica.catch_up_with(primary);
        }
        for node in &nodes {
            let mut client = node.client();
            eventually("every node knows the whole cluster", || {
                let roles = client.must("CLUSTER NODES").text();
                client.must("CLUSTER INFO").text().contains("cluster_state:ok")
                    && roles.matches("master").count() == primaries
                    && roles.matches("slave").count() == nodes.len() - primaries
                    // Gossip can tell of a replica before it is known whose.
                    && !roles.contains("slave - ")
            });
        }
        Self { nodes }
    }

    pub fn id_of(node: &Server) -> String {
        node.client().must("CLUSTER MYID").text()
    }

    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// The live nodes that are primaries now.
    pub fn primaries(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| {
            let role = Client::try_connect(node.port()).and_then(|mut client| client.try_run("ROLE"));
            role.is_ok_and(|role| !role.is_error() && role.items()[0] == "master")
        })
    }

    /// Calls a command on whichever node takes it, past any proxy.
    pub fn call(&self, args: &[impl Arg]) -> Reply {
        let moved = |reply: &Reply| {
            let codes = ["MOVED ", "ASK ", "TRYAGAIN ", "CLUSTERDOWN "];
            reply.is_error() && codes.iter().any(|code| reply.error().starts_with(code))
        };
        eventually_some("a node takes the command", || {
            let mut replies =
                self.nodes.iter().filter_map(|node| Client::try_connect(node.port()).ok()?.try_call(args).ok());
            replies.find(|reply| !moved(reply))
        })
    }

    pub fn run(&self, line: impl AsRef<str>) -> Reply {
        self.call(&line.as_ref().split_whitespace().collect::<Vec<_>>())
    }

    /// Moves the lowest `slots` slots of one node to another, by `redis-cli --cluster reshard`.
    pub fn reshard(&self, from: &Server, to: &Server, slots: usize) {
        // Until they do, redis-cli refuses to begin.
        eventually("the nodes agree on the slots", || {
            let owners = |node: &Server| {
                let ranges = node.client().must("CLUSTER SLOTS");
                let mut owners: Vec<_> = ranges.items().iter().map(|range| range.items()[..3].to_vec()).collect();
                owners.sort();
                owners
            };
            self.nodes.iter().all(|node| owners(node) == owners(from))
        });
        let output = Command::new(from.launch.flavor.program("cli"))
            .args(["--cluster", "reshard", &format!("127.0.0.1:{}", from.port()), "--cluster-yes"])
            .args(["--cluster-from", &Self::id_of(from), "--cluster-to", &Self::id_of(to)])
            .args(["--cluster-slots", &slots.to_string()])
            .output()
            .unwrap();
        assert!(output.status.success(), "reshard failed:\n{}", String::from_utf8_lossy(&output.stdout));
    }
}
