//! The server's commands that concern the module, by name.

use std::iter;

use crate::expiry::passive::Reach;
use crate::host::Pending;

/// Every `step`th argument from `first`, and at most `limit` of them.
#[derive(Clone, Copy)]
pub struct Positions {
    first: usize,
    step: usize,
    limit: usize,
}

impl Positions {
    pub fn of(self, command: &Pending) -> impl Iterator<Item = &[u8]> + Clone {
        let mut position = self.first;
        let next = move || {
            let arg = command.arg(position)?;
            position += self.step;
            Some(arg.bytes())
        };
        iter::from_fn(next).take(self.limit)
    }
}

pub const fn one(first: usize) -> Positions {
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
#[repr(u8)]
pub enum Kind {
    Hash(HashUse),
    /// Replaces the keys at these positions, whatever their type, with no event that the module follows.
    Overwrite(Positions),
    /// The same for its first argument alone.
    OverwriteFirst,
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

const fn named(fields: Positions, effect: Effect) -> Kind {
    Kind::Hash(HashUse { reach: Reach::Named, fields, effect })
}

const fn unnamed(reach: Reach) -> Kind {
    Kind::Hash(HashUse { reach, fields: Positions { limit: 0, ..one(2) }, effect: Effect::Read })
}

const KINDS: &[(&[&str], Kind)] = {
    use Effect::*;
    use Kind::*;
    &[
        (&["hget", "hexists", "hstrlen"], named(one(2), Read)),
        (&["hmget"], named(every(2, 1), Read)),
        (&["hset", "hmset", "hsetnx"], named(every(2, 2), RecordedWrite)),
        (&["hdel"], named(every(2, 1), RecordedWrite)),
        (&["hincrby"], named(one(2), Write)),
        (&["hincrbyfloat"], named(one(2), RecordedWrite)),
        (&["hlen"], unnamed(Reach::Count)),
        (&["hgetall", "hkeys", "hvals", "hscan", "hrandfield", "dump"], unnamed(Reach::Whole)),
        (&["set", "setex", "psetex", "sdiffstore", "sinterstore", "sunionstore"], OverwriteFirst),
        (&["zdiffstore", "zinterstore", "zunionstore", "zrangestore", "geosearchstore"], OverwriteFirst),
        (&["bitop"], Overwrite(one(2))),
        (&["mset"], Overwrite(every(1, 2))),
        (&["georadius", "georadiusbymember"], Overwrite(every(5, 1))),
        (&["sort", "sort_ro"], Sort),
        (&["copy"], Copy),
        (&["migrate"], Migrate),
        (&["restore", "restore-asking"], Restore),
        (&["multi"], Multi),
        (&["exec"], Exec),
        (&["discard"], Discard),
        (&["eval", "evalsha", "eval_ro", "evalsha_ro", "fcall", "fcall_ro"], Script),
        (&["auth", "hello", "reset"], Login),
        (&["acl"], Acl),
        (&["config"], Config),
        (&["psync"], Psync),
    ]
};

#[derive(Clone, Copy)]
struct Slot {
    signature: u64,
    name: &'static str,
    kind: &'static Kind,
}

/// Every command passes through here, so each name has a slot to itself, and one comparison decides for a short name.
static SLOTS: [Slot; 256] = {
    const VACANT: u64 = u64::MAX;
    let mut slots = [Slot { signature: VACANT, name: "", kind: &Kind::Sort }; 256];
    let mut rows = KINDS;
    while let [(names, kind), other_rows @ ..] = rows {
        let mut names = *names;
        while let [name, other_names @ ..] = names {
            let signature = signature(name.as_bytes());
            assert!(slots[slot(signature)].signature == VACANT, "two names share a slot: try other multipliers");
            slots[slot(signature)] = Slot { signature, name, kind };
            names = other_names;
        }
        rows = other_rows;
    }
    slots
};

/// The length, and the first three letters and the last in lower case. No other byte passes for a letter.
const fn signature(name: &[u8]) -> u64 {
    const LOWER_CASE: u32 = 0x2020_2020;
    let ([first, second, third, ..], [.., last]) = (name, name) else { return 0 };
    (name.len() as u64) << 32 | (u32::from_le_bytes([*first, *second, *third, *last]) | LOWER_CASE) as u64
}

const fn slot(signature: u64) -> usize {
    const MULTIPLIER: u32 = 0xB596_41D3;
    ((signature as u32).wrapping_add((signature >> 32) as u32).wrapping_mul(MULTIPLIER) >> 24) as usize
}

#[inline(always)]
pub fn classify(name: &[u8]) -> Option<&'static Kind> {
    let signature = signature(name);
    let known = &SLOTS[slot(signature)];
    (known.signature == signature && (name.len() <= 4 || is_same(name, known.name.as_bytes()))).then_some(known.kind)
}

#[inline(never)]
fn is_same(name: &[u8], known: &[u8]) -> bool {
    name.eq_ignore_ascii_case(known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_whole_and_in_any_case() {
        for name in KINDS.iter().flat_map(|(names, _)| *names) {
            assert!(classify(name.to_ascii_uppercase().as_bytes()).is_some(), "{name}");
        }
        for name in ["", "h", "get", "hgetxll", "hs\x05t", "hsetex", "lapse.hset"] {
            assert!(classify(name.as_bytes()).is_none(), "{name}");
        }
    }
}
