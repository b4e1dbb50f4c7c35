//! Requests that concern more than one shard.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use redis_protocol::redis_keyslot;

use crate::resp::{self, Command, Request, put_bulk, put_header};
use crate::session::Word;

#[derive(Clone, Copy)]
pub enum Spread {
    /// Split by slot, with this many arguments to a key.
    BySlot(usize, Join),
    Everywhere(Join),
    Scan,
    /// Answered by [`super::facade`].
    Facade,
    /// Meant for one node, and the client cannot say which.
    Refused,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Join {
    /// All say the same.
    First,
    Sum,
    /// After a split, in the order of the keys.
    Concatenate,
    /// An element is 1 if it is 1 everywhere.
    And,
    /// Any reply that is neither nil nor an error.
    Any,
}

impl Spread {
    /// Whether no single node can answer it, whatever its keys.
    pub fn needs_every_shard(self) -> bool {
        !matches!(self, Self::BySlot(..))
    }

    pub fn of(request: &Request<'_>) -> Option<Self> {
        Some(match (Word::new(request.name()).as_bytes(), Word::subcommand(request).as_bytes()) {
            (b"mget", _) => Self::BySlot(1, Join::Concatenate),
            (b"mset", _) => Self::BySlot(2, Join::First),
            (b"del" | b"unlink" | b"exists" | b"touch", _) => Self::BySlot(1, Join::Sum),
            (b"dbsize", _) => Self::Everywhere(Join::Sum),
            (b"keys", _) | (b"pubsub", b"shardchannels") => Self::Everywhere(Join::Concatenate),
            (b"script", b"exists") => Self::Everywhere(Join::And),
            (b"randomkey", _) | (b"script" | b"function", b"kill") => Self::Everywhere(Join::Any),
            (b"flushdb" | b"flushall", _) | (b"script" | b"function", b"load" | b"flush" | b"delete" | b"restore") => {
                Self::Everywhere(Join::First)
            }
            (b"scan", _) => Self::Scan,
            (b"cluster", b"keyslot" | b"help") | (b"config", b"get") | (b"module", b"list") => return None,
            (b"cluster", b"slots" | b"shards" | b"nodes" | b"info" | b"myid")
            | (b"readonly" | b"readwrite" | b"asking", _) => Self::Facade,
            (
                b"cluster" | b"config" | b"module" | b"debug" | b"monitor" | b"migrate" | b"shutdown" | b"failover",
                _,
            )
            | (
                b"save" | b"bgsave" | b"bgrewriteaof" | b"replicaof" | b"slaveof" | b"sync" | b"psync" | b"replconf",
                _,
            )
            | (b"acl", b"setuser" | b"deluser" | b"load" | b"save")
            | (b"client", b"tracking" | b"kill" | b"pause" | b"unpause" | b"unblock")
            | (b"script", b"debug") => Self::Refused,
            _ => return None,
        })
    }
}

/// A request whose keys lie in several slots, as one request for each.
pub struct Split {
    join: Join,
    /// Each key's slot and its position in the request, in the order of the parts.
    keys: Vec<(u16, usize)>,
    /// The parts side by side, and each one's slot and place there.
    bytes: Bytes,
    parts: Vec<(u16, Range<usize>)>,
}

impl Split {
    /// `None` if the request cannot be split, is malformed or has one slot: then it goes as it is.
    pub fn of(request: &Request<'_>) -> Option<Self> {
        let Spread::BySlot(width, join) = Spread::of(request)? else { return None };
        let arguments: Vec<_> = request.arguments().collect();
        let mut keys: Vec<_> = arguments.iter().step_by(width).map(|key| redis_keyslot(key)).zip(0..).collect();
        keys.sort_unstable();
        if keys.first()?.0 == keys.last()?.0 || arguments.len() % width != 0 {
            return None;
        }
        let mut out = BytesMut::with_capacity(2 * request.frame().len());
        let encode = |of_slot: &[(u16, usize)]| {
            let start = out.len();
            put_header(&mut out, b'*', 1 + of_slot.len() * width);
            put_bulk(&mut out, request.name());
            for (_, position) in of_slot {
                arguments[position * width..][..width].iter().for_each(|word| put_bulk(&mut out, word));
            }
            (of_slot[0].0, start..out.len())
        };
        let parts = keys.chunk_by(|a, b| a.0 == b.0).map(encode).collect();
        Some(Self { join, keys, bytes: out.freeze(), parts })
    }

    pub fn parts(&self) -> impl Iterator<Item = (u16, Bytes)> {
        self.parts.iter().map(|(slot, place)| (*slot, self.bytes.slice(place.clone())))
    }

    /// Takes a reply for each part, and makes one of them.
    pub fn join(&self, replies: impl Iterator<Item = Bytes>) -> Bytes {
        let replies: Vec<_> = replies.take(self.parts.len()).collect();
        if self.join != Join::Concatenate || replies.iter().any(|reply| reply.starts_with(b"-")) {
            return self.join.apply(&replies);
        }
        let mut values = vec![&[][..]; self.keys.len()];
        for (&(_, position), value) in self.keys.iter().zip(replies.iter().flat_map(|reply| resp::elements(reply))) {
            values[position] = value;
        }
        array(&values)
    }
}

impl Join {
    /// One reply from many, of which there is at least one.
    pub fn apply(self, replies: &[Bytes]) -> Bytes {
        let is_error = |reply: &&Bytes| reply.starts_with(b"-");
        let elements = || replies.iter().map(|reply| resp::elements(reply));
        match (self, replies.iter().find(is_error)) {
            (Self::Any, _) => {
                let is_nil = |reply: &&Bytes| reply.starts_with(b"_") || reply.starts_with(b"$-");
                let found: Vec<_> = replies.iter().filter(|reply| !is_error(reply) && !is_nil(reply)).collect();
                fastrand::choice(found).unwrap_or(&replies[0]).clone()
            }
            (_, Some(error)) => error.clone(),
            (Self::First, _) => replies[0].clone(),
            (Self::Sum, _) => {
                format!(":{}\r\n", replies.iter().filter_map(|reply| resp::integer(reply)).sum::<i64>()).into()
            }
            (Self::Concatenate, _) => array(&elements().flatten().collect::<Vec<_>>()),
            (Self::And, _) => {
                let lowest = |left: Vec<_>, right: Vec<_>| {
                    left.into_iter().zip(right).map(|(left, right)| Ord::min(left, right)).collect()
                };
                array(&elements().map(Vec::from_iter).reduce(lowest).unwrap_or_default())
            }
        }
    }
}

fn array(elements: &[&[u8]]) -> Bytes {
    const HEADER: usize = 16;
    let mut out = BytesMut::with_capacity(HEADER + elements.iter().map(|element| element.len()).sum::<usize>());
    put_header(&mut out, b'*', elements.len());
    elements.iter().for_each(|element| out.extend_from_slice(element));
    out.freeze()
}

/// A place in a SCAN of the whole cluster. Clients see `(node cursor * 1024 + shard) * 16 + stamp`.
///
/// A node's cursor means nothing to the replica that takes its place. The stamp tells of that, and the shard starts over.
pub struct Cursor {
    pub shard: usize,
    node_cursor: u128,
}

const MAX_SHARDS: u128 = 1024;
const STAMPS: u128 = 16;

impl Cursor {
    /// `stamp_of` gives a number that stands for a shard's present primary, if there is such a shard.
    pub fn parse(request: &Request<'_>, stamp_of: impl Fn(usize) -> Option<u16>) -> Option<Self> {
        let number: u128 = str::from_utf8(request.argument(0)?).ok()?.parse().ok()?;
        let shard = (number / STAMPS % MAX_SHARDS) as usize;
        let same_node = u128::from(stamp_of(shard)?) % STAMPS == number % STAMPS;
        Some(Self { shard, node_cursor: if same_node { number / STAMPS / MAX_SHARDS } else { 0 } })
    }

    pub fn request_for_node(&self, request: &Request<'_>) -> Bytes {
        Command::new("SCAN").arg(self.node_cursor.to_string()).args(request.arguments().skip(1)).to_bytes()
    }

    /// The node's reply, with the next cursor of the whole cluster.
    pub fn reply_for_client(&self, reply: &[u8], stamp_of: impl Fn(usize) -> Option<u16>) -> Option<Bytes> {
        let mut elements = resp::elements(reply);
        let node_cursor: u64 = str::from_utf8(resp::payload(elements.next()?)?).ok()?.parse().ok()?;
        let shard = self.shard + usize::from(node_cursor == 0);
        let number = stamp_of(shard).map_or(0, |stamp| {
            (u128::from(node_cursor) * MAX_SHARDS + shard as u128) * STAMPS + u128::from(stamp) % STAMPS
        });
        let mut cursor = BytesMut::new();
        put_bulk(&mut cursor, number.to_string().as_bytes());
        Some(array(&[&cursor, elements.next()?]))
    }
}
