//! Plays steps on one server, and says what came of them in a form that two servers can agree on.

use lapse_tests::{Client, Reply, Server, args, eventually, unix_ms};

use super::stream::{Command, Step, Stream, TTL_SPACING};
use crate::support::{FAR, Shorthand, host, module_owns_deadlines, sleep_past};

/// How a [`Step::Expire`] is brought about.
#[derive(Clone, Copy)]
pub enum Expiry {
    /// The server's timer removes the fields.
    Timer,
    /// The fields fall due somewhere among the next steps.
    Racing,
    /// The fields are left due.
    Unreaped,
    /// HDEL: what due fields must be indistinguishable from.
    Deleted,
}

pub struct Player {
    pub client: Client,
    expiry: Expiry,
    payload: Vec<u8>,
}

impl Player {
    pub fn new(server: &Server, expiry: Expiry) -> Self {
        let mut client = server.client();
        client.must("HSET payload a 8 c 9");
        let payload = client.must("DUMP payload").bytes().to_vec();
        client.must("DEL payload");
        Self { client, expiry, payload }
    }

    /// A stream whose RESTORE payload suits this server and later ones.
    pub fn stream(&self, seed: u64) -> Stream {
        // Redis 7.4 parses its own nine commands in its own way.
        Stream::new(seed, &self.payload, host() != lapse_tests::Flavor::Redis74)
    }

    pub fn reset(&mut self) {
        self.client.must("FLUSHALL");
        self.client.must("SELECT 0");
    }

    pub fn play(&mut self, step: &Step) -> Vec<Reply> {
        match step {
            Step::Single(command) => vec![in_order(command, self.client.call(command))],
            Step::Script(command) => {
                let script = [args!["EVAL", "return redis.pcall(unpack(ARGV))", 0], command.clone()].concat();
                vec![in_order(command, self.client.call(&script))]
            }
            Step::Transaction(commands) => {
                let replies = self.client.pipeline([&[args!["MULTI"]], &commands[..], &[args!["EXEC"]]].concat());
                let results = replies.last().unwrap().items().iter().cloned();
                commands.iter().zip(results).map(|(command, reply)| in_order(command, reply)).collect()
            }
            Step::Watched(command) => {
                let script = [args!["WATCH", command[1]], command.clone(), args!["MULTI"], args!["EXEC"]];
                self.client.pipeline(script).into_iter().map(|reply| in_order(command, reply)).collect()
            }
            Step::Expire { key, fields } => {
                self.expire(key, fields);
                Vec::new()
            }
        }
    }

    fn expire(&mut self, key: &[u8], fields: &[Vec<u8>]) {
        if let Expiry::Deleted = self.expiry {
            self.client.call(&[&args!["HDEL", key], fields].concat());
            return;
        }
        if matches!(self.expiry, Expiry::Racing) && fields.len() == 4 {
            // Now and then the key's own TTL joins the race.
            self.client.call(&args!["PEXPIRE", key, 1]);
        }
        let mut fields = fields.to_vec();
        fields.sort();
        fields.dedup();
        let before = self.expired_so_far();
        let reply = self.client.call(&[args!["HPEXPIRE", key, 2, "FIELDS", fields.len()], fields].concat());
        if !matches!(self.expiry, Expiry::Racing) {
            sleep_past(unix_ms() + 2);
        }
        if matches!(self.expiry, Expiry::Timer) && !reply.is_error() {
            let doomed = reply.ints().into_iter().filter(|&outcome| outcome == 1).count() as i64;
            eventually("the timer removes the fields", || self.expired_so_far() == before + doomed);
        }
    }

    /// Asks without touching a key, which would expire fields passively.
    fn expired_so_far(&mut self) -> i64 {
        let stats = self.client.info("stats");
        match stats.get("expired_subkeys").or(stats.get("expired_fields")) {
            Some(native) => native.parse().unwrap(),
            None => {
                assert!(module_owns_deadlines());
                self.client.stat("expired_fields")
            }
        }
    }
}

/// Sorts the replies whose order depends on the hash's encoding.
fn in_order(command: &Command, mut reply: Reply) -> Reply {
    fn sort(reply: &mut Reply, group: usize) {
        if let Reply::Array(items) | Reply::Map(items) = reply {
            let mut groups: Vec<_> = items.chunks(group).map(<[Reply]>::to_vec).collect();
            groups.sort();
            *items = groups.concat();
        }
    }
    match (&command[0][..], &mut reply) {
        (b"HKEYS" | b"HVALS" | b"HRANDFIELD", reply) => sort(reply, 1),
        (b"HGETALL", reply) => sort(reply, 2),
        (b"HSCAN", Reply::Array(parts)) => parts.iter_mut().for_each(|part| sort(part, 2)),
        _ => {}
    }
    reply
}

/// Equal, except that a time which depends on when the command ran may be off by a little.
pub fn same_number(ours: i64, theirs: i64) -> bool {
    let is_absolute = (FAR..=FAR + 1000).contains(&ours) || (FAR / 1000..=FAR / 1000 + 1).contains(&ours);
    let slack = if is_absolute || ours < TTL_SPACING / 2 { 0 } else { TTL_SPACING / 4 };
    ours.abs_diff(theirs) <= slack as u64
}

pub fn same_replies(ours: &[Reply], theirs: &[Reply]) -> bool {
    ours.len() == theirs.len()
        && ours.iter().zip(theirs).all(|pair| match pair {
            (Reply::Int(ours), Reply::Int(theirs)) => same_number(*ours, *theirs),
            (Reply::Array(ours), Reply::Array(theirs)) => same_replies(ours, theirs),
            (ours, theirs) => ours == theirs,
        })
}
