//! Which of a client's requests may be on their way to a cluster together.
//!
//! While a slot moves, a node puts off what has several keys there with TRYAGAIN, and serves the requests behind it.
//! So nothing on that slot may follow it. Nor may a write share a slot with a compound request, since without the
//! module its TTL comes only after the batch.

use hashbrown::HashMap;
use hashbrown::hash_map::OccupiedError;
use redis_protocol::redis_keyslot;

use super::spread::Spread;
use super::{KeyTable, Keys};
use crate::resp::Request;
use crate::session::{Kind, batch};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// One request with one key.
    Simple,
    /// A transaction, or a request with several keys.
    Compound,
}

#[derive(Clone, Copy)]
struct Use {
    has_write: bool,
    has_compound: bool,
    may_be_put_off: bool,
}

/// The slots that a batch uses so far.
pub struct Claims<'a> {
    table: &'a KeyTable,
    slots: HashMap<u16, Use>,
}

impl<'a> Claims<'a> {
    pub fn new(table: &'a KeyTable) -> Self {
        Self { table, slots: HashMap::new() }
    }

    /// Adds a request or a whole transaction. `None` if it has to wait for those before it, which ends the batch.
    pub fn admit(&mut self, unit: &[u8]) -> Option<Shape> {
        let first = Request::parse(unit)?;
        let has_write = batch::commands(unit).any(|request| Kind::of(&request).may_write(&request));
        if let Some(Spread::BySlot(width, _)) = Spread::of(&first).filter(|_| first.argument_count() > 1) {
            let mut slots: Vec<_> = first.arguments().step_by(width).map(redis_keyslot).collect();
            slots.sort_unstable();
            let part = |keys: &[u16]| Use { has_write, has_compound: true, may_be_put_off: keys.len() > 1 };
            return slots.chunk_by(u16::eq).all(|keys| self.claim(keys[0], part(keys))).then_some(Shape::Compound);
        }
        let mut places = batch::commands(unit).map(|request| self.place(&request));
        let (slot, shape) = places.next()??;
        let is_one_slot = places.all(|place| place.is_some_and(|(other, _)| other == slot));
        let shape = if first.frame().len() < unit.len() { Shape::Compound } else { shape };
        let has_compound = shape == Shape::Compound;
        let new = Use { has_write, has_compound, may_be_put_off: has_compound };
        (is_one_slot && self.claim(slot, new)).then_some(shape)
    }

    /// A script may use slots that it does not name.
    fn place(&self, request: &Request<'_>) -> Option<(u16, Shape)> {
        let kind = Kind::of(request);
        match self.table.locate(request) {
            _ if !kind.is_shareable() || kind == Kind::Script => None,
            Keys::One(key) => Some((redis_keyslot(key), Shape::Simple)),
            Keys::Many(key) => Some((redis_keyslot(key), Shape::Compound)),
            Keys::None | Keys::Hidden => None,
        }
    }

    fn claim(&mut self, slot: u16, new: Use) -> bool {
        let Err(OccupiedError { mut entry, .. }) = self.slots.try_insert(slot, new) else { return true };
        let old = *entry.get();
        let (has_write, has_compound) = (old.has_write || new.has_write, old.has_compound || new.has_compound);
        entry.insert(Use { has_write, has_compound, ..new });
        !(old.may_be_put_off || has_write && has_compound)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::{self, Command};

    /// How many of the units, which `;` separates as `,` does their commands, go in the first batch.
    fn batched(units: &'static str) -> usize {
        let entry = |(name, last)| format!("*6\r\n+{name}\r\n:-2\r\n*0\r\n:1\r\n:{last}\r\n:1\r\n");
        let commands = [("get", 1), ("incr", 1), ("mget", -1), ("del", -1), ("rename", 2)].map(entry).concat();
        let table = KeyTable::new(&resp::decode(&format!("*5\r\n{commands}").into()).unwrap()).unwrap();
        let encode = |line: &'static str| {
            let mut words = line.split_whitespace();
            Command::new(words.next().unwrap()).args(words).to_bytes()
        };
        let mut claims = Claims::new(&table);
        units.split(';').map_while(|unit| claims.admit(&Vec::from_iter(unit.split(',').map(encode)).concat())).count()
    }

    #[test]
    fn other_slots_and_reads_go_along() {
        assert_eq!(batched("DEL a b a; MULTI, INCR {c}1, INCR {c}2, EXEC; RENAME {d}1 {d}2; INCR e; INCR e"), 5);
        assert_eq!(batched("MGET a b; GET a; MGET b a; MULTI, GET a, EXEC"), 4);
    }

    #[test]
    fn a_write_and_several_keys_never_meet_on_a_slot() {
        for units in ["MGET a b; INCR {b}1", "DEL a b; GET b", "INCR b; MGET a b", "MULTI, INCR a, EXEC; GET a"] {
            assert_eq!(batched(units), 1, "{units}");
        }
    }

    #[test]
    fn nothing_follows_several_keys_on_their_slot() {
        assert_eq!(batched("GET a; MGET {a}1 b {a}2; GET b; GET a"), 3);
        assert_eq!(batched("MULTI, GET {a}1, GET {a}2, EXEC; GET a"), 1);
    }

    #[test]
    fn what_has_no_certain_slot_waits() {
        for unit in ["PING", "MULTI", "MULTI, GET a, GET b, EXEC", "MULTI, GET a, PING, EXEC"] {
            assert_eq!(batched(unit), 0, "{unit}");
        }
    }
}
