//! Learns the topology from seed nodes or Sentinels.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::fleet::Connections;
use super::{Connection, Info, Layout, Locator, Topology, UpstreamError};
use crate::net::Address;
use crate::resp::{Command, Reply, ReplyExt, UnexpectedReply};

/// How long one silent node may hold things up when others can answer.
const ONE_AMONG_MANY: Duration = Duration::from_secs(2);

pub async fn discover(connections: &Connections, known: Option<&Topology>) -> Result<Topology, UpstreamError> {
    let upstream = connections.upstream.clone();
    match &upstream.locator {
        Locator::Sentinel { sentinels, name } => from_sentinels(connections, sentinels, name).await,
        Locator::Nodes(seeds) => {
            let shards = known.iter().flat_map(|topology| &topology.shards);
            let members = shards.clone().map(|shard| &shard.primary).chain(shards.flat_map(|shard| &shard.replicas));
            let mut candidates: Vec<_> = members
                .clone()
                .chain(seeds.iter().filter(|seed| members.clone().all(|member| member != *seed)))
                .collect();
            // A node that failed has lost its connection, so those that answered last time are asked first.
            candidates.sort_by_key(|address| !connections.is_open(address));
            from_nodes(connections, &candidates, known.is_some_and(Topology::is_cluster)).await
        }
    }
}

async fn from_nodes(
    connections: &Connections,
    candidates: &[&Address],
    in_cluster: bool,
) -> Result<Topology, UpstreamError> {
    let patience = if candidates.len() > 1 { ONE_AMONG_MANY } else { Duration::MAX };
    let mut outcome = Err(UpstreamError::Topology("no server answered in time".into()));
    for address in candidates {
        let Ok(answer) = timeout(patience, connections.with(address, describe)).await else { continue };
        match answer {
            Ok((topology, _)) if !topology.is_cluster() && (in_cluster || candidates.len() > 1) => {
                outcome = outcome.or(Err(UpstreamError::Topology(format!("{address} is not a cluster node"))));
            }
            Ok((topology, true)) => return Ok(topology),
            // A node that sees the cluster as down may only be cut off from it.
            answer => outcome = outcome.or(answer.map(|(topology, _)| topology)),
        }
    }
    outcome
}

/// The topology as one node sees it, and whether that node is healthy.
async fn describe(node: &mut Connection) -> Result<(Topology, bool), UpstreamError> {
    if Info::fetch(node, "cluster").await?.number("cluster_enabled") != Some(1) {
        return Ok((Topology::single(Layout::Standalone, node.address().clone()), true));
    }
    let mut cluster = async |subcommand| node.ask(Command::new("CLUSTER").arg(subcommand)).await;
    let (info, slots, nodes) = (cluster("INFO").await?, cluster("SLOTS").await?, cluster("NODES").await?);
    Ok((Topology::cluster(node.address(), &slots, nodes.text()?)?, info.text()?.contains("cluster_state:ok")))
}

/// Believes the Sentinel with the newest epoch: the others learn of a failover later.
async fn from_sentinels(
    connections: &Connections,
    sentinels: &[Address],
    name: &str,
) -> Result<Topology, UpstreamError> {
    let questions = sentinels.iter().map(|address| {
        timeout(ONE_AMONG_MANY, connections.with(address, async |sentinel| primary_by(sentinel, name).await))
    });
    let answers = join_all(questions).await.into_iter().flatten();
    let newest = answers.max_by_key(|answer| answer.as_ref().ok().map(|(epoch, _)| *epoch));
    let (_, primary) = newest.ok_or_else(|| UpstreamError::Topology("no Sentinel answered in time".into()))??;
    Ok(Topology::single(Layout::Sentinel, primary))
}

async fn primary_by(sentinel: &mut Connection, name: &str) -> Result<(u64, Address), UpstreamError> {
    let number = |reply: &Reply| reply.text()?.parse::<u64>().map_err(|_| UnexpectedReply::Type("a number"));
    let state = sentinel.ask(Command::new("SENTINEL").args(["MASTER", name])).await?;
    // During a failover this gives the new primary while MASTER still gives the old.
    let address = sentinel.ask(Command::new("SENTINEL").args(["GET-MASTER-ADDR-BY-NAME", name])).await?;
    let [host, port] = address.items()? else { return Err(UnexpectedReply::Type("an address").into()) };
    Ok((number(state.field("config-epoch")?)?, Address::tcp(host.text()?, number(port)? as u16)))
}
