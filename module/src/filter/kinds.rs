//! The server's commands that concern the module, by name.

use crate::expiry::passive::Reach;

/// Every `step`th argument from `first`, and at most `limit` of them.
#[derive(Clone, Copy)]
pub struct Positions {
    pub first: usize,
    pub step: usize,
    pub limit: usize,
}

const fn one(first: usize) -> Positions {
    Positions { first, step: 1, limit: 1 }
}

pub const fn every(first: usize, step: usize) -> Positions {
    Positions { first, step, limit: usize::MAX }
}

/// What a command does with the hash that is its first argument.
#[derive(Clone, Copy)]
pub struct HashUse {
    pub reach: Reach,
    pub fields: Positions,
    pub effect: Effect,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Read,
    /// A write that deadlines and their propagation are blind to.
    Write,
    /// A write whose event will need the names of its fields.
    RecordedWrite,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Hash(HashUse),
    /// Replaces the keys at these positions, whatever their type, with no event that the module follows.
    Overwrite(Positions),
    /// Reads hashes by pattern, and may overwrite any key that it names.
    Sort,
    Copy,
    Migrate,
    Restore,
    Multi,
    Exec,
    Discard,
    Script,
    Login,
    Acl,
    Config,
    Psync,
}

const LONGEST_NAME: usize = "georadiusbymember".len();

pub fn classify(name: &[u8]) -> Option<Kind> {
    let mut buffer = [0; LONGEST_NAME];
    let lower = buffer.get_mut(..name.len())?;
    lower.iter_mut().zip(name).for_each(|(to, from)| *to = from.to_ascii_lowercase());
    let named = |fields, effect| Kind::Hash(HashUse { reach: Reach::Named, fields, effect });
    let unnamed = |reach| Kind::Hash(HashUse { reach, fields: Positions { limit: 0, ..one(2) }, effect: Effect::Read });
    Some(match &*lower {
        b"hget" | b"hexists" | b"hstrlen" => named(one(2), Effect::Read),
        b"hmget" => named(every(2, 1), Effect::Read),
        b"hset" | b"hmset" | b"hsetnx" => named(every(2, 2), Effect::RecordedWrite),
        b"hdel" => named(every(2, 1), Effect::RecordedWrite),
        b"hincrby" => named(one(2), Effect::Write),
        b"hincrbyfloat" => named(one(2), Effect::RecordedWrite),
        b"hlen" => unnamed(Reach::Count),
        b"hgetall" | b"hkeys" | b"hvals" | b"hscan" | b"hrandfield" | b"dump" => unnamed(Reach::Whole),

        b"set" | b"setex" | b"psetex" | b"sdiffstore" | b"sinterstore" | b"sunionstore" => Kind::Overwrite(one(1)),
        b"zdiffstore" | b"zinterstore" | b"zunionstore" | b"zrangestore" | b"geosearchstore" => Kind::Overwrite(one(1)),
        b"bitop" => Kind::Overwrite(one(2)),
        b"mset" => Kind::Overwrite(every(1, 2)),
        b"georadius" | b"georadiusbymember" => Kind::Overwrite(every(5, 1)),
        b"sort" | b"sort_ro" => Kind::Sort,
        b"copy" => Kind::Copy,
        b"migrate" => Kind::Migrate,
        b"restore" | b"restore-asking" => Kind::Restore,

        b"multi" => Kind::Multi,
        b"exec" => Kind::Exec,
        b"discard" => Kind::Discard,
        b"eval" | b"evalsha" | b"eval_ro" | b"evalsha_ro" | b"fcall" | b"fcall_ro" => Kind::Script,
        b"auth" | b"hello" | b"reset" => Kind::Login,
        b"acl" => Kind::Acl,
        b"config" => Kind::Config,
        b"psync" => Kind::Psync,
        _ => return None,
    })
}
