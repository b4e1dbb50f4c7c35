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
    pub fn is_first_only(self) -> bool {
        (self.first, self.limit) == (1, 1)
    }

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
        (&["set", "setex", "psetex", "sdiffstore", "sinterstore", "sunionstore"], Overwrite(one(1))),
        (&["zdiffstore", "zinterstore", "zunionstore", "zrangestore", "geosearchstore"], Overwrite(one(1))),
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

/// Every command passes through here, so each name has a slot to itself: a hit is one comparison, most misses none.
static SLOTS: [Option<(&str, &Kind)>; 256] = {
    let mut slots = [None; 256];
    let mut rows = KINDS;
    while let [(names, kind), other_rows @ ..] = rows {
        let mut names = *names;
        while let [name, other_names @ ..] = names {
            let taken = slots[slot(name.as_bytes())].replace((*name, kind));
            assert!(taken.is_none(), "two names share a slot: try other multipliers");
            names = other_names;
        }
        rows = other_rows;
    }
    slots
};

/// The first three and the last in lower case, which is all of a short name. No other byte passes for a letter.
const fn letters(name: &[u8]) -> u32 {
    const LOWER_CASE: u32 = 0x2020_2020;
    let ([first, second, third, ..], [.., last]) = (name, name) else { return 0 };
    u32::from_le_bytes([*first, *second, *third, *last]) | LOWER_CASE
}

const fn slot(name: &[u8]) -> usize {
    const MULTIPLIER: u32 = 0xB596_41D3;
    (letters(name).wrapping_add(name.len() as u32).wrapping_mul(MULTIPLIER) >> 24) as usize
}

#[inline(always)]
pub fn classify(name: &[u8]) -> Option<&'static Kind> {
    let (known, kind) = SLOTS[slot(name)]?;
    let known = known.as_bytes();
    let matches =
        name.len() == known.len() && letters(name) == letters(known) && (name.len() <= 4 || is_same(name, known));
    matches.then_some(kind)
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
