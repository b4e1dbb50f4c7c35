//! What a cluster-aware client is told: that the proxy is the only node and owns every slot.
//!
//! Given the real layout, it would go around the proxy, where no rule applies.

use std::net::SocketAddr;

use bytes::Bytes;

use crate::resp::Request;
use crate::session::Word;

const NODE_ID: &str = "1a95e00000000000000000000000000000000000";

/// `proxy` is the address that the client connected to.
pub fn answer(request: &Request<'_>, proxy: SocketAddr, resp3: bool, healthy: bool) -> Bytes {
    let bulk = |text: &str| format!("${}\r\n{text}\r\n", text.len());
    let map = |pairs: &[(&str, String)]| {
        let header = if resp3 { format!("%{}\r\n", pairs.len()) } else { format!("*{}\r\n", pairs.len() * 2) };
        pairs.iter().fold(header, |map, (name, value)| map + &bulk(name) + value)
    };
    let (ip, port) = (proxy.ip().to_canonical().to_string(), proxy.port());
    let reply = match Word::subcommand(request).as_bytes() {
        b"slots" => format!("*1\r\n*3\r\n:0\r\n:16383\r\n*3\r\n{}:{port}\r\n{}", bulk(&ip), bulk(NODE_ID)),
        b"nodes" => bulk(&format!("{NODE_ID} {ip}:{port}@0 myself,master - 0 0 1 connected 0-16383\n")),
        b"myid" => bulk(NODE_ID),
        b"info" => bulk(&format!(
            "cluster_state:{}\r\ncluster_slots_assigned:16384\r\ncluster_known_nodes:1\r\ncluster_size:1\r\n",
            if healthy { "ok" } else { "fail" }
        )),
        b"shards" => {
            let node = map(&[
                ("id", bulk(NODE_ID)),
                ("port", format!(":{port}\r\n")),
                ("ip", bulk(&ip)),
                ("endpoint", bulk(&ip)),
                ("role", bulk("master")),
                ("replication-offset", ":0\r\n".into()),
                ("health", bulk("online")),
            ]);
            format!("*1\r\n{}", map(&[("slots", "*2\r\n:0\r\n:16383\r\n".into()), ("nodes", format!("*1\r\n{node}"))]))
        }
        // READONLY, READWRITE and ASKING have nothing to change.
        _ => "+OK\r\n".into(),
    };
    reply.into()
}
