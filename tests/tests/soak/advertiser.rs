//! A client whose ads go offline: their keys must go, and the keys that only look like them must stay.

use std::thread::sleep;
use std::time::Duration;

use lapse_tests::{Reply, eventually, eventually_some};

use crate::connection::{Connection, DOUBT};
use crate::keyspace::STREAM;
use crate::tally;

pub struct Advertiser {
    connection: Connection,
    campaigns: u64,
}

impl Advertiser {
    pub fn new(ports: [u16; 2]) -> Self {
        Self { connection: Connection::new(ports, 0), campaigns: 0 }
    }

    pub fn run_campaign(&mut self) {
        self.campaigns += 1;
        let ad = format!("a{}z", self.campaigns);
        let keys_of = |ad: &str| vec![format!("ad:{ad}"), format!("ad:{ad}:20220315"), format!("ad:{ad}:20220316")];
        let (doomed, returning) = (keys_of(&ad), format!("{ad}back"));
        let bystanders = [keys_of(&returning), keys_of(&format!("{ad}0")), vec![format!("ad:{ad}:budget")]].concat();

        let writes: Vec<_> = doomed.iter().chain(&bystanders).map(|key| format!("HSET {key} user 1")).collect();
        if self.attempt(&writes).is_none() {
            self.insist(&writes);
            // The attempts that failed must not bring a key back later.
            sleep(DOUBT);
        }

        let event = |ad: &str, event| format!("XADD {STREAM} MAXLEN ~ 100 * ad {ad} event {event}");
        self.insist(&[event(&returning, "offline"), event(&returning, "online"), event(&ad, "offline")]);
        eventually(&format!("the keys of {ad} are unlinked"), || self.count("EXISTS", &doomed) == 0);
        assert_eq!(self.count("EXISTS", &bystanders), bystanders.len(), "some of {bystanders:?} went with {ad}");
        self.count("DEL", &bystanders);
        tally::add("ads taken offline", 1);
        sleep(Duration::from_millis(200));
    }

    fn count(&mut self, command: &str, keys: &[String]) -> usize {
        self.insist(&[format!("{command} {}", keys.join(" "))])[0].int() as usize
    }

    fn insist(&mut self, lines: &[String]) -> Vec<Reply> {
        eventually_some("a transaction succeeds", || self.attempt(lines))
    }

    fn attempt(&mut self, lines: &[String]) -> Option<Vec<Reply>> {
        self.connection.transaction(lines).into_iter().map(|reply| reply.filter(|reply| !reply.is_error())).collect()
    }
}
