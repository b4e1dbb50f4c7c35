//! Which server holds which keys.

use redis_protocol::redis_keyslot;

use crate::net::Address;
use crate::resp::{Reply, ReplyExt, UnexpectedReply};

const SLOTS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Standalone,
    Sentinel,
    Cluster,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shard {
    pub primary: Address,
    /// Known in a cluster only; elsewhere the primary's `INFO replication` lists them.
    pub replicas: Vec<Address>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    pub layout: Layout,
    /// At least one, in the order of their lowest slots. Primaries that have no slot come last: they may be importing one.
    pub shards: Vec<Shard>,
    /// Each slot's index in `shards`. Empty outside a cluster.
    owners: Vec<u16>,
}

impl Topology {
    pub(super) fn single(layout: Layout, primary: Address) -> Self {
        Self { layout, shards: vec![Shard { primary, replicas: Vec::new() }], owners: Vec::new() }
    }

    /// From what the node at `reporter` answered to CLUSTER SLOTS and CLUSTER NODES.
    pub(super) fn cluster(reporter: &Address, slots: &Reply, nodes: &str) -> Result<Self, UnexpectedReply> {
        let address = |node: &Reply| match node.items()? {
            [host, port, ..] => Ok(reporter.neighbor(host.text().unwrap_or_default(), port.int()? as u16)),
            _ => Err(UnexpectedReply::Type("a node")),
        };
        let mut ranges = Vec::new();
        for range in slots.items()? {
            let [first, last, primary, replicas @ ..] = range.items()? else {
                return Err(UnexpectedReply::Type("a slot range"));
            };
            let mut replicas = replicas.iter().map(address).collect::<Result<Vec<_>, _>>()?;
            replicas.sort();
            ranges.push((first.int()? as usize, last.int()? as usize, Shard { primary: address(primary)?, replicas }));
        }
        ranges.sort_by_key(|(first, ..)| *first);
        // An unassigned slot goes to the first shard, which answers CLUSTERDOWN.
        let (mut shards, mut owners) = (Vec::<Shard>::new(), vec![0; SLOTS]);
        for (first, last, shard) in ranges {
            let index = shards.iter().position(|known| known.primary == shard.primary).unwrap_or_else(|| {
                shards.push(shard);
                shards.len() - 1
            });
            owners.get_mut(first..=last).ok_or(UnexpectedReply::Type("a slot range"))?.fill(index as u16);
        }
        let mut slotless: Vec<_> = nodes.lines().filter_map(|line| slotless_primary(reporter, line)).collect();
        slotless.sort();
        slotless.retain(|primary| {
            shards.iter().all(|shard| shard.primary != *primary && !shard.replicas.contains(primary))
        });
        if shards.is_empty() {
            return Err(UnexpectedReply::Error("the cluster has no slots assigned".into()));
        }
        shards.extend(slotless.into_iter().map(|primary| Shard { primary, replicas: Vec::new() }));
        Ok(Self { layout: Layout::Cluster, shards, owners })
    }

    pub fn is_cluster(&self) -> bool {
        self.layout == Layout::Cluster
    }

    pub fn primaries(&self) -> impl Iterator<Item = &Address> + Clone {
        self.shards.iter().map(|shard| &shard.primary)
    }

    /// The index in `shards` of the owner of `slot`.
    #[inline]
    pub fn owner(&self, slot: u16) -> usize {
        self.owners.get(usize::from(slot)).map_or(0, |&owner| owner.into())
    }

    pub fn primary_of(&self, key: &[u8]) -> &Address {
        &self.shards[self.owner(redis_keyslot(key))].primary
    }
}

/// From a line of CLUSTER NODES: `id host:port@bus flags primary ping pong epoch link slots...`.
fn slotless_primary(reporter: &Address, line: &str) -> Option<Address> {
    let words: Vec<_> = line.split(' ').collect();
    let [_, address, "master" | "myself,master", _, _, _, _, "connected", slots @ ..] = &words[..] else { return None };
    let in_transit = |slot: &&str| slot.starts_with('[');
    slots.iter().all(in_transit).then(|| reporter.parse_neighbor(address.split('@').next()?))?
}

/// A cluster node's word that it did not run a command, and that trying again can work.
#[derive(Debug, PartialEq, Eq)]
pub enum Redirect {
    Moved(Address),
    /// This once, after ASKING.
    Ask(Address),
    TryAgain,
}

impl Redirect {
    /// Whether this reply sends its client to another node.
    pub fn is_in(reply: &[u8]) -> bool {
        reply.starts_with(b"-MOVED ") || reply.starts_with(b"-ASK ")
    }

    /// From the text of an error that the node at `sender` gave.
    pub fn parse(error: &[u8], sender: &Address) -> Option<Self> {
        let mut words = str::from_utf8(error).ok()?.split_ascii_whitespace();
        match words.next()? {
            "MOVED" => sender.parse_neighbor(words.nth(1)?).map(Self::Moved),
            "ASK" => sender.parse_neighbor(words.nth(1)?).map(Self::Ask),
            // A script may return a TRYAGAIN of its own, after it has written.
            "TRYAGAIN" if words.next() == Some("Multiple") => Some(Self::TryAgain),
            _ => None,
        }
    }
}
