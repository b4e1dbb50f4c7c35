//! Counts of what the run did.

use std::collections::BTreeMap;
use std::sync::Mutex;

static COUNTS: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

pub fn add(what: &str, count: u64) {
    *COUNTS.lock().unwrap().entry(what.into()).or_default() += count;
}

pub fn print() {
    for (what, count) in COUNTS.lock().unwrap().iter() {
        println!("{count:>10}  {what}");
    }
}
