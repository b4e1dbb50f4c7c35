//! Which of a client's requests may be on their way to a cluster together.
//!
//! While a slot moves, a node puts off what has several keys there with TRYAGAIN, and serves the requests behind it.
//! That is harmless if those use other slots, or if none of them writes.

use hashbrown::HashMap;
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

#[derive(Clone, Copy, Default)]
struct Use {
    has_write: bool,
    has_compound: bool,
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
            slots.dedup();
            return slots.iter().all(|&slot| self.claim(slot, has_write, Shape::Compound)).then_some(Shape::Compound);
        }
        let mut places = batch::commands(unit).map(|request| self.place(&request));
        let (slot, shape) = places.next()??;
        let is_one_slot = places.all(|place| place.is_some_and(|(other, _)| other == slot));
        let shape = if first.frame().len() < unit.len() { Shape::Compound } else { shape };
        (is_one_slot && self.claim(slot, has_write, shape)).then_some(shape)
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

    fn claim(&mut self, slot: u16, has_write: bool, shape: Shape) -> bool {
        let is_first = !self.slots.contains_key(&slot);
        let used = self.slots.entry(slot).or_default();
        used.has_write |= has_write;
        used.has_compound |= shape == Shape::Compound;
        is_first || !(used.has_write && used.has_compound)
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
    fn what_has_no_certain_slot_waits() {
        for unit in ["PING", "MULTI", "MULTI, GET a, GET b, EXEC", "MULTI, GET a, PING, EXEC"] {
            assert_eq!(batched(unit), 0, "{unit}");
        }
    }
}
