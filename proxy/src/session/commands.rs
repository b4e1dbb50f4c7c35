//! What each command asks of the connection that carries it.
//!
//! Sharing is by list: a command that is not named here gets a connection of its own, where anything is safe.

use super::subscriptions::{Family, Verb};
use crate::resp::Request;
use crate::rules::HashWrite;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    HashWrite(HashWrite),
    /// Sets or removes a key's TTL.
    Expire,
    Rename,
    /// May write keys that it does not name.
    Script,

    /// Waits for data, and must stop waiting as soon as its client leaves.
    Blocking,
    /// Leaves no state, but may take long or must not wait behind others.
    Admin,
    Wait,
    Identity,
    Quit,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Subscription(Verb),
    Monitor,
    Tracking,
    ReplyMode,
    LibraryInfo,
    /// Leaves request and reply behind for another protocol.
    Takeover,
    /// Leaves state on the connection, or might.
    Stateful,
}

impl Kind {
    /// Whether it leaves no state, never blocks, and has exactly one reply.
    #[inline]
    pub fn is_shareable(self) -> bool {
        matches!(self, Self::Read | Self::Write | Self::HashWrite(_) | Self::Expire | Self::Rename | Self::Script)
    }

    /// Whether a WAIT after it could have something to wait for.
    #[inline]
    pub fn may_write(self, request: &Request<'_>) -> bool {
        match self {
            Self::Read => false,
            Self::Admin => ["flushdb", "flushall", "swapdb", "migrate", "function"].iter().any(|name| request.is(name)),
            Self::Stateful => !request.is("client"),
            kind => kind.is_shareable() || matches!(kind, Self::Blocking | Self::Exec),
        }
    }

    #[inline]
    pub fn of(request: &Request<'_>) -> Self {
        match request.name() {
            b"GET" | b"get" | b"HGET" | b"hget" => Self::Read,
            b"HSET" | b"hset" => Self::HashWrite(HashWrite::Set),
            _ => Self::look_up(request),
        }
    }

    #[rustfmt::skip]
    fn look_up(request: &Request<'_>) -> Self {
        let subscription = |family, joins| Self::Subscription(Verb { family, joins });
        match Word::new(request.name()).as_bytes() {
            b"hset" => Self::HashWrite(HashWrite::Set),
            b"hmset" => Self::HashWrite(HashWrite::MultiSet),
            b"hsetnx" => Self::HashWrite(HashWrite::SetIfAbsent),
            b"hincrby" => Self::HashWrite(HashWrite::Increment),
            b"hincrbyfloat" => Self::HashWrite(HashWrite::IncrementFloat),
            b"expire" | b"pexpire" | b"expireat" | b"pexpireat" | b"persist" => Self::Expire,
            b"rename" | b"renamenx" => Self::Rename,
            b"eval" | b"evalsha" | b"fcall" | b"eval_ro" | b"evalsha_ro" | b"fcall_ro" => Self::Script,

            b"ping" | b"echo" | b"time" | b"info" | b"role" | b"lastsave" | b"dbsize" | b"command" | b"pubsub"
            | b"exists" | b"type" | b"ttl" | b"pttl" | b"expiretime" | b"pexpiretime" | b"touch" | b"scan" | b"randomkey"
            | b"dump" | b"object" | b"memory" | b"sort_ro"
            | b"get" | b"mget" | b"strlen" | b"getrange" | b"substr" | b"lcs" | b"getbit" | b"bitcount" | b"bitpos" | b"bitfield_ro"
            | b"hget" | b"hmget" | b"hgetall" | b"hkeys" | b"hvals" | b"hlen" | b"hexists" | b"hstrlen" | b"hscan" | b"hrandfield"
            | b"httl" | b"hpttl" | b"hexpiretime" | b"hpexpiretime"
            | b"llen" | b"lindex" | b"lrange" | b"lpos"
            | b"scard" | b"sismember" | b"smismember" | b"smembers" | b"srandmember" | b"sscan" | b"sdiff" | b"sinter"
            | b"sintercard" | b"sunion"
            | b"zcard" | b"zcount" | b"zlexcount" | b"zscore" | b"zmscore" | b"zrank" | b"zrevrank" | b"zrange" | b"zrevrange"
            | b"zrangebyscore" | b"zrevrangebyscore" | b"zrangebylex" | b"zrevrangebylex" | b"zrandmember" | b"zscan"
            | b"zdiff" | b"zinter" | b"zintercard" | b"zunion"
            | b"pfcount" | b"geopos" | b"geodist" | b"geohash" | b"geosearch" | b"georadius_ro" | b"georadiusbymember_ro"
            | b"xlen" | b"xrange" | b"xrevrange" | b"xpending" | b"xinfo" => Self::Read,

            b"del" | b"unlink" | b"copy" | b"move" | b"restore" | b"sort" | b"publish" | b"spublish"
            | b"set" | b"setnx" | b"setex" | b"psetex" | b"mset" | b"msetnx" | b"getset" | b"getdel" | b"getex" | b"append"
            | b"setrange" | b"incr" | b"decr" | b"incrby" | b"decrby" | b"incrbyfloat" | b"setbit" | b"bitop" | b"bitfield"
            | b"hdel" | b"hsetex" | b"hgetex" | b"hgetdel" | b"hexpire" | b"hpexpire" | b"hexpireat" | b"hpexpireat" | b"hpersist"
            | b"lpush" | b"rpush" | b"lpushx" | b"rpushx" | b"lpop" | b"rpop" | b"lmpop" | b"linsert" | b"lset" | b"lrem"
            | b"ltrim" | b"lmove" | b"rpoplpush"
            | b"sadd" | b"srem" | b"spop" | b"smove" | b"sdiffstore" | b"sinterstore" | b"sunionstore"
            | b"zadd" | b"zincrby" | b"zrem" | b"zpopmin" | b"zpopmax" | b"zmpop" | b"zremrangebyrank" | b"zremrangebyscore"
            | b"zremrangebylex" | b"zrangestore" | b"zdiffstore" | b"zinterstore" | b"zunionstore"
            | b"pfadd" | b"pfmerge" | b"geoadd" | b"geosearchstore" | b"georadius" | b"georadiusbymember"
            | b"xadd" | b"xdel" | b"xtrim" | b"xack" | b"xclaim" | b"xautoclaim" | b"xgroup" | b"xsetid" => Self::Write,

            b"xread" | b"xreadgroup" if request.arguments().all(|word| !word.eq_ignore_ascii_case(b"block")) => Self::Write,
            b"xread" | b"xreadgroup" | b"blpop" | b"brpop" | b"blmpop" | b"blmove" | b"brpoplpush" | b"bzpopmin"
            | b"bzpopmax" | b"bzmpop" => Self::Blocking,

            b"sync" | b"psync" | b"replconf" => Self::Takeover,
            b"script" if request.argument_is(0, "debug") => Self::Takeover,
            b"script" | b"function" | b"keys" | b"flushdb" | b"flushall" | b"swapdb" | b"migrate" | b"config" | b"acl"
            | b"cluster" | b"slowlog" | b"latency" | b"save" | b"bgsave" | b"bgrewriteaof" => Self::Admin,

            b"auth" | b"hello" | b"select" | b"reset" => Self::Identity,
            b"quit" => Self::Quit,
            b"multi" => Self::Multi,
            b"exec" => Self::Exec,
            b"discard" => Self::Discard,
            b"watch" => Self::Watch,
            b"unwatch" => Self::Unwatch,
            b"wait" | b"waitaof" => Self::Wait,
            b"monitor" => Self::Monitor,
            b"subscribe" => subscription(Family::Channel, true),
            b"unsubscribe" => subscription(Family::Channel, false),
            b"psubscribe" => subscription(Family::Pattern, true),
            b"punsubscribe" => subscription(Family::Pattern, false),
            b"ssubscribe" => subscription(Family::Shard, true),
            b"sunsubscribe" => subscription(Family::Shard, false),
            b"client" => match Word::subcommand(request).as_bytes() {
                b"getname" => Self::Read,
                b"pause" | b"unpause" | b"unblock" => Self::Admin,
                b"tracking" => Self::Tracking,
                b"reply" => Self::ReplyMode,
                b"setinfo" => Self::LibraryInfo,
                _ => Self::Stateful,
            },
            _ => Self::Stateful,
        }
    }
}

/// A command's name in lower case, on the stack. Empty if it is longer than any known name.
pub struct Word {
    letters: [u8; 32],
    length: usize,
}

impl Word {
    #[inline]
    pub fn new(name: &[u8]) -> Self {
        let mut letters = [0; 32];
        let length = if name.len() <= letters.len() { name.len() } else { 0 };
        letters.iter_mut().zip(name).for_each(|(letter, byte)| *letter = byte.to_ascii_lowercase());
        Self { letters, length }
    }

    pub fn subcommand(request: &Request<'_>) -> Self {
        Self::new(request.argument(0).unwrap_or_default())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.letters[..self.length]
    }
}
