//! Memory stays flat under a steady load, and the index empties with the keyspace.

use lapse_tests::eventually;

use crate::keyspace::Family;
use crate::rig::Rig;
use crate::tally;

/// What the number of live fields and the allocators' whims may account for.
const DATASET_SLACK: u64 = 1 << 20;
const RESIDENT_SLACK: u64 = 4 << 20;

/// Each process's name, bytes and allowed growth.
pub struct Footprint([(&'static str, u64, u64); 4]);

impl Footprint {
    pub fn of(rig: &Rig) -> Self {
        let [primary, replica] =
            [rig.primary(), rig.replica()].map(|server| server.client().info_number("memory", "used_memory_dataset"));
        let [first, second] = rig.proxies.each_ref().map(|proxy| proxy.process.resident_bytes());
        Self([
            ("primary's data", primary as u64, DATASET_SLACK),
            ("replica's data", replica as u64, DATASET_SLACK),
            ("first proxy", first, RESIDENT_SLACK),
            ("second proxy", second, RESIDENT_SLACK),
        ])
    }

    pub fn assert_flat_since(&self, earlier: &Self) {
        for ((name, after, slack), (_, before, _)) in self.0.iter().zip(&earlier.0) {
            assert!(*after <= before + slack, "the {name} grew from {before} to {after} bytes");
            tally::add(&format!("kB of the {name}, at the start of the last third"), before / 1000);
            tally::add(&format!("kB of the {name}, at the end"), after / 1000);
        }
    }
}

/// Call it once the ruled keys have expired.
pub fn assert_index_empties(rig: &Rig) {
    let mut primary = rig.primary().client();
    for key in primary.must(format!("KEYS {}:*", Family::Unruled.prefix())).texts() {
        primary.must(format!("DEL {key}"));
    }
    for mut client in [primary, rig.replica().client()] {
        eventually("the index is empty", || client.info_number("lapse", "lapse_fields") == 0);
        assert_eq!(client.info_number("lapse", "lapse_keys"), 0);
        assert_eq!(client.info_number("lapse", "lapse_dropped_deadlines"), 0);
    }
}
