//! A client that works on fields of its own, and holds each reply against the field's model.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use lapse_tests::{Reply, eventually, unix_ms};

use crate::connection::{Connection, DOUBT};
use crate::keyspace::Family;
use crate::model::{Model, Op, Span};
use crate::{rig, tally};

const FIELDS_PER_FAMILY: usize = 300;
const LARGEST_BATCH: usize = 16;
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(20);
/// The server rounds its clock, and reads it once for a whole transaction.
const CLOCK_SLACK_MS: i64 = 1;

struct Field {
    family: Family,
    key: String,
    name: String,
    model: Model,
    /// Until then a command in doubt may yet run, so the field is left alone.
    resting_until: i64,
}

pub struct Writer {
    connection: Connection,
    random: Rng,
    fields: Vec<Field>,
}

impl Writer {
    pub fn new(id: usize, ports: [u16; 2], random: Rng) -> Self {
        let field = |family: Family, number| {
            let name = format!("w{id}-{number}");
            Field {
                family,
                key: family.key_of(&name, number),
                name,
                model: Model::new(family.rule()),
                resting_until: 0,
            }
        };
        let fields = (0..FIELDS_PER_FAMILY).flat_map(|number| Family::ALL.map(|family| field(family, number)));
        Self { connection: Connection::new(ports, id), random, fields: fields.collect() }
    }

    /// A few fields each get one command, and some a read right behind it.
    pub fn write_batch(&mut self) {
        let (count, now) = (self.random.usize(1..=LARGEST_BATCH), unix_ms());
        let awake = (0..self.fields.len()).filter(|&index| self.fields[index].resting_until < now);
        let mut steps = Vec::new();
        for index in self.random.choose_multiple(awake, count) {
            steps.push((index, choose_op(self.fields[index].family, &mut self.random)));
            steps.extend((self.random.u8(..4) == 0).then_some((index, Op::Get)));
        }
        let atomic = self.random.u8(..5) == 0;
        self.perform(&steps, atomic);
        sleep(PAUSE_BETWEEN_BATCHES);
    }

    pub fn check_every_field(&mut self) {
        eventually("no command is in doubt", || self.fields.iter().all(|field| field.resting_until < unix_ms()));
        let reads: Vec<_> = (0..self.fields.len()).map(|index| (index, Op::Get)).collect();
        eventually("every field is read", || self.perform(&reads, false));
    }

    /// Returns whether every step was answered.
    fn perform(&mut self, steps: &[(usize, Op)], atomic: bool) -> bool {
        let token = self.random.u64(..).to_string();
        let mut lines: Vec<_> = steps.iter().map(|&(index, op)| self.fields[index].line(op)).collect();
        lines.push(format!("ECHO {token}"));
        let from = unix_ms() - CLOCK_SLACK_MS;
        let mut replies = if atomic { self.connection.transaction(&lines) } else { self.connection.pipeline(&lines) };
        let when = Span { from, to: unix_ms() + CLOCK_SLACK_MS };
        if let Some(echo) = replies.pop().flatten().filter(|reply| !reply.is_error()) {
            assert_eq!(echo, token.as_str(), "a reply went astray");
        }
        let mut all_answered = true;
        for (&(index, op), reply) in steps.iter().zip(replies) {
            all_answered &= self.fields[index].record(op, when, reply);
        }
        all_answered
    }
}

impl Field {
    fn line(&self, op: Op) -> String {
        let Self { key, name, .. } = self;
        match op {
            Op::Get => format!("HGET {key} {name}"),
            Op::Deadline => format!("HPEXPIRETIME {key} FIELDS 1 {name}"),
            Op::Set(value) => format!("HSET {key} {name} {value}"),
            Op::Increment => format!("HINCRBY {key} {name} 1"),
            Op::SetWithTtl(value, ttl) => format!("HSETEX {key} PX {ttl} FIELDS 1 {name} {value}"),
            Op::Expire(ttl) => format!("HPEXPIRE {key} {ttl} FIELDS 1 {name}"),
            Op::Persist => format!("HPERSIST {key} FIELDS 1 {name}"),
            Op::Delete => format!("HDEL {key} {name}"),
        }
    }

    /// Returns whether the command was answered.
    fn record(&mut self, op: Op, when: Span, reply: Option<Reply>) -> bool {
        // The read behind a write that is in doubt says nothing final.
        if self.resting_until > when.to {
            return false;
        }
        match reply {
            Some(Reply::Error(text)) if ["OOM ", "LOADING ", "READONLY "].iter().any(|code| text.starts_with(code)) => {
                tally::add("commands refused", 1);
            }
            None | Some(Reply::Error(_)) => {
                tally::add("commands of unknown fate", 1);
                if !matches!(op, Op::Get | Op::Deadline) {
                    self.resting_until = when.to + DOUBT.as_millis() as i64;
                    self.model.doubted(op, Span { to: self.resting_until, ..when });
                }
            }
            // Nothing may be deleted then, and while a transaction is open the module cannot hide a due field either.
            Some(_) if matches!(op, Op::Get) && rig::was_frozen_since(when.from) => {
                tally::add("reads during a write pause, not judged", 1);
            }
            Some(reply) => {
                if let Err(contradiction) = self.model.answered(op, when, &reply) {
                    panic!("{}: {contradiction}", self.line(op));
                }
                tally::add("replies checked against the model", 1);
                return true;
            }
        }
        false
    }
}

fn choose_op(family: Family, random: &mut Rng) -> Op {
    let (value, ttl) = (random.i64(0..1 << 48), random.i64(50..6000));
    let op = match random.u8(..20) {
        0..6 => Op::Set(value),
        6..9 => Op::Increment,
        9..12 => Op::Get,
        12 => Op::Delete,
        13..16 => Op::Deadline,
        16..18 => Op::SetWithTtl(value, ttl),
        18 => Op::Expire(ttl),
        _ => Op::Persist,
    };
    match (family, op) {
        (Family::SlidingKeys, Op::Deadline | Op::SetWithTtl(..) | Op::Expire(_) | Op::Persist) => Op::Get,
        (Family::SlidingFields | Family::FixedFields, Op::Persist) => Op::Get,
        _ => op,
    }
}
