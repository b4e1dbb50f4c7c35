//! Seeded random command streams whose outcome does not depend on the clock.

use std::fmt;

use bstr::ByteSlice;
use fastrand::Rng;
use lapse_tests::{Arg, args};

use crate::support::FAR;

pub type Command = Vec<Vec<u8>>;

/// Relative TTLs are multiples of this many seconds, and no multiple is used twice, so GT and LT never see a near tie.
pub const TTL_SPACING: i64 = 200_000;

const KEYS: [&[u8]; 6] = [b"h", b"h", b"h", b"g", b"", b"k\x00\xff\r\n"];
const FIELDS: [&[u8]; 9] = [b"a", b"a", b"b", b"b", b"c", b"", b"\x00\xfe\n", b"7", b"FIELDS"];
const VALUES: [&[u8]; 6] = [b"1", b"2", b"-3", b"0.5", b"", b"\xff\x00"];
const NONSENSE: [&[u8]; 24] = [
    b"FIELDS",
    b"fields",
    b"NX",
    b"XX",
    b"GT",
    b"LT",
    b"FNX",
    b"FXX",
    b"EX",
    b"PXAT",
    b"KEEPTTL",
    b"PERSIST",
    b"0",
    b"-1",
    b"+1",
    b"01",
    b"1.5",
    b"",
    b"x\r\ny",
    b"nx\x00y",
    b"70368744177664",
    b"9223372036854775807",
    b"9223372036854775808",
    b"-9223372036854775808",
];

pub enum Step {
    Single(Command),
    Transaction(Vec<Command>),
    Script(Command),
    /// A command between WATCH of its key and an empty transaction.
    Watched(Command),
    /// These fields reach their deadline.
    Expire {
        key: Vec<u8>,
        fields: Vec<Vec<u8>>,
    },
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show =
            |words: &Command| words.iter().map(|word| format!("{:?}", word.as_bstr())).collect::<Vec<_>>().join(" ");
        match self {
            Self::Single(command) => write!(f, "{}", show(command)),
            Self::Transaction(commands) => {
                write!(f, "in MULTI: {}", commands.iter().map(show).collect::<Vec<_>>().join("; "))
            }
            Self::Script(command) => write!(f, "in a script: {}", show(command)),
            Self::Watched(command) => write!(f, "under WATCH: {}", show(command)),
            Self::Expire { key, fields } => write!(f, "in {:?} expire: {}", key.as_bstr(), show(fields)),
        }
    }
}

pub struct Stream {
    rng: Rng,
    unused_ttls: Vec<i64>,
    /// A DUMP of a hash without deadlines.
    payload: Vec<u8>,
    /// Whether the nine commands of Redis 7.4 get odd arguments too, and not only the three of Redis 8.
    bends_every_command: bool,
}

impl Stream {
    pub fn new(seed: u64, payload: &[u8], bends_every_command: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut unused_ttls: Vec<_> = (1..1000).map(|multiple| multiple * TTL_SPACING).collect();
        rng.shuffle(&mut unused_ttls);
        Self { rng, unused_ttls, payload: payload.into(), bends_every_command }
    }

    pub fn any_step(&mut self) -> Step {
        match self.rng.u8(..20) {
            0..=3 => Step::Single(self.key_command()),
            4 => Step::Transaction(
                self.several(|stream| if stream.rng.bool() { stream.hash_command() } else { stream.key_command() }),
            ),
            5..=8 => Step::Single(self.bent_command()),
            9 => Step::Watched(self.hash_command()),
            10 if self.rng.u8(..4) == 0 => self.expiry(),
            _ => self.hash_step(),
        }
    }

    /// A step that reaches keys through hash commands only.
    pub fn hash_step(&mut self) -> Step {
        match self.rng.u8(..8) {
            0 => Step::Transaction(self.several(Self::hash_command)),
            1 => Step::Script(self.hash_command()),
            _ => Step::Single(self.hash_command()),
        }
    }

    pub fn expiry(&mut self) -> Step {
        Step::Expire { key: self.pick(&KEYS), fields: self.several(|stream| stream.pick(&FIELDS)) }
    }

    fn hash_command(&mut self) -> Command {
        if self.rng.bool() { self.ttl_command(true) } else { self.plain_command() }
    }

    fn plain_command(&mut self) -> Command {
        let (key, field, value) = (self.pick(&KEYS), self.pick(&FIELDS), self.pick(&VALUES));
        match self.rng.u8(..14) {
            0..=4 => [args![self.pick(&["HSET", "hset", "HMSET"]), key], self.several(Self::pair).concat()].concat(),
            5 => args!["HSETNX", key, field, value],
            6 => args!["HINCRBY", key, field, 5],
            7 => args!["HINCRBYFLOAT", key, field, "1.25"],
            8 => args!["HDEL", key, field, self.pick(&FIELDS)],
            9 => args![self.pick(&["HGET", "HEXISTS", "HSTRLEN"]), key, field],
            10 => args!["HMGET", key, field, self.pick(&FIELDS)],
            11 => args!["HRANDFIELD", key, 100],
            12 => args!["HSCAN", key, 0, "COUNT", 1000],
            _ => args![self.pick(&["HGETALL", "HKEYS", "HVALS", "HLEN"]), key],
        }
    }

    fn ttl_command(&mut self, any_of_the_twelve: bool) -> Command {
        let key = self.pick(&KEYS);
        let mut entries = self.several(|stream| args![stream.pick(&FIELDS)]);
        let head = match self.rng.u8(..if any_of_the_twelve { 14 } else { 7 }) {
            0..=3 => {
                entries = self.several(Self::pair);
                [args!["HSETEX", key], self.sometimes(&["FNX", "fxx"]), self.ttl_option("KEEPTTL")].concat()
            }
            4..=5 => [args!["HGETEX", key], self.ttl_option("PERSIST")].concat(),
            6 => args!["HGETDEL", key],
            7..=10 => {
                let (unit, time) = self.time();
                let name = ["HEXPIRE", "HPEXPIRE", "hexpireat", "HPEXPIREAT"][unit];
                [args![name, key, time], self.sometimes(&["NX", "XX", "GT", "lt"])].concat()
            }
            11 => args!["HPERSIST", key],
            _ => args![self.pick(&["HTTL", "HPTTL", "HEXPIRETIME", "HPEXPIRETIME"]), key],
        };
        [head, args!["FIELDS", entries.len()], entries.concat()].concat()
    }

    /// A field-TTL command with words dropped, added or moved. Most are errors; some are legal in another order.
    fn bent_command(&mut self) -> Command {
        let mut command = self.ttl_command(self.bends_every_command);
        for _ in 0..self.rng.u8(1..=2) {
            let at = self.rng.usize(2..=command.len());
            match self.rng.u8(..5) {
                0 => command.truncate(at),
                1 => command.insert(at, self.pick(&NONSENSE)),
                2 => command[2..].rotate_left(at - 2),
                3 if at < command.len() => drop(command.remove(at)),
                _ if at < command.len() => command[at] = self.pick(&NONSENSE),
                _ => command.push(self.pick(&NONSENSE)),
            }
        }
        if has_near_deadline(&command) { self.bent_command() } else { command }
    }

    fn key_command(&mut self) -> Command {
        let (key, other, db) = (self.pick(&KEYS), self.pick(&KEYS), self.rng.u32(..2));
        match self.rng.u8(..26) {
            0..=3 => args![self.pick(&["RENAME", "RENAMENX"]), key, other],
            4..=5 => args!["MOVE", key, db],
            6..=7 => [args!["COPY", key, other], self.sometimes(&["REPLACE"])].concat(),
            8..=9 => args!["COPY", key, other, "DB", db, "REPLACE"],
            10..=11 => args!["SELECT", db],
            12 => args!["SWAPDB", db, self.rng.u32(..3)],
            13..=15 => args![self.pick(&["DEL", "UNLINK"]), key, "members"],
            16 => args!["SET", key, "x"],
            17 => args!["MSET", key, "x", other, "y"],
            18 => args!["SADD", "members", 1],
            19 => args![self.pick(&["SUNIONSTORE", "SINTERSTORE", "SDIFFSTORE"]), key, "members"],
            20 => args!["ZUNIONSTORE", key, 1, "members"],
            21 => args!["SORT", "members", "STORE", key],
            22 => args!["RESTORE", key, 0, self.payload, "REPLACE"],
            23 => args!["PEXPIREAT", key, self.pick(&[1, FAR])],
            24 => args![self.pick(&["EXISTS", "TYPE", "PERSIST"]), key],
            _ => args![self.pick(&["FLUSHDB", "FLUSHALL"]), self.pick(&["SYNC", "ASYNC"])],
        }
    }

    fn ttl_option(&mut self, keyword: &str) -> Command {
        if self.rng.u8(..4) == 0 {
            return self.sometimes(&[keyword]);
        }
        let (unit, time) = self.time();
        args![["EX", "px", "EXAT", "PXAT"][unit], time]
    }

    /// A time that is past or far off, and its unit as a position in EX, PX, EXAT, PXAT.
    fn time(&mut self) -> (usize, i64) {
        let unit = self.rng.usize(..4);
        let time = match unit {
            _ if self.rng.u8(..8) == 0 => self.rng.i64(0..=i64::from(unit >= 2)),
            0 => self.unused_ttls.pop().unwrap(),
            1 => self.unused_ttls.pop().unwrap() * 1000,
            2 => FAR / 1000 + self.rng.i64(0..2),
            _ => FAR + self.rng.choice([0, 1, 999, 1000]).unwrap(),
        };
        (unit, time)
    }

    fn pair(&mut self) -> Command {
        args![self.pick(&FIELDS), self.pick(&VALUES)]
    }

    fn pick(&mut self, choices: &[impl Arg]) -> Vec<u8> {
        self.rng.choice(choices).unwrap().to_arg()
    }

    fn sometimes(&mut self, choices: &[&str]) -> Command {
        if self.rng.bool() { args![self.pick(choices)] } else { Vec::new() }
    }

    fn several<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.u8(1..=4)).map(|_| make(self)).collect()
    }
}

/// Bending can put a small number, such as the field count, where a relative TTL belongs.
fn has_near_deadline(command: &Command) -> bool {
    let is_small = |word: &[u8]| word.to_str_lossy().parse().is_ok_and(|number| (1..TTL_SPACING).contains(&number));
    let is_any = |word: &[u8], names: [&str; 2]| names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes()));
    command.windows(2).any(|pair| is_any(&pair[0], ["EX", "PX"]) && is_small(&pair[1]))
        || is_any(&command[0], ["HEXPIRE", "HPEXPIRE"]) && command.get(2).is_some_and(|time| is_small(time))
}
