//! Going back: `lapse strip` makes a dump that a server without the module loads.

use std::fs;

use lapse_tests::{Launch, Outcome, lapse_command};
use tempfile::TempDir;

use crate::formats::{RDB_V1, fixture_state};
use crate::support::*;

/// A folder with `in.rdb`, in which `lapse strip` runs.
struct Workplace(TempDir);

impl Workplace {
    fn with(input: &[u8]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("in.rdb"), input).unwrap();
        Self(folder)
    }

    fn strip(&self, input: &str, output: &str) -> Outcome {
        Outcome::of(lapse_command().current_dir(self.0.path()).args(["strip", input, output]))
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn file_count(&self) -> usize {
        fs::read_dir(self.0.path()).unwrap().count()
    }
}

#[track_caller]
fn stripped(rdb: &[u8]) -> Vec<u8> {
    let place = Workplace::with(rdb);
    place.strip("in.rdb", "out.rdb").success();
    assert_eq!(place.read("in.rdb"), rdb);
    place.read("out.rdb")
}

#[track_caller]
fn refusal(input: &[u8]) -> String {
    let place = Workplace::with(input);
    let message = place.strip("in.rdb", "out.rdb").failure();
    assert_eq!(place.file_count(), 1, "it left a file behind");
    message
}

#[test]
fn a_plain_server_loads_the_stripped_dump_with_all_its_data() {
    only_if!(module_owns_deadlines());
    for checksum in ["rdbchecksum yes", "rdbchecksum no"] {
        let (server, mut client) = connect(&Launch::with_module().set(checksum));
        populate(&mut client);
        client.transaction(&["EXPIRE h 100000", "XADD stream * a 1", "ZADD sorted 1 a"]);
        let rdb = dump_of(&server);
        assert!(start_on(&Launch::plain(), &[(DUMP, &rdb)]).err().unwrap().contains("lapse-ttl"));
        let plain = start_on(&Launch::plain(), &[(DUMP, &stripped(&rdb))]).unwrap();
        Snapshot::of(&server).without_deadlines().assert_held_by(&plain);
        assert!(plain.client().run("TTL h").int() > 0);
    }
}

#[test]
fn a_dump_without_any_deadline_is_stripped_too() {
    let (server, mut client) = start();
    client.must("HSET h a 1");
    let plain = start_on(&Launch::plain(), &[(DUMP, &stripped(&dump_of(&server)))]).unwrap();
    Snapshot::of(&server).assert_held_by(&plain);
}

#[test]
fn the_version_1_fixture_is_stripped() {
    let plain = start_on(&Launch::plain(), &[(DUMP, &stripped(RDB_V1))]).unwrap();
    fixture_state(&[]).without_deadlines().assert_held_by(&plain);
}

#[test]
fn a_dump_without_the_record_is_copied_as_it_is() {
    let once = stripped(RDB_V1);
    let place = Workplace::with(&once);
    assert!(place.strip("in.rdb", "out.rdb").success().contains("no Lapse record"));
    assert_eq!(place.read("out.rdb"), once);
}

#[test]
fn what_is_not_a_whole_rdb_is_refused() {
    assert!(refusal(b"").contains("not an RDB"));
    assert!(refusal(b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n").contains("not an RDB"));
    assert!(refusal(&RDB_V1[..RDB_V1.len() - 100]).contains("cut short"));
    assert!(refusal(&[RDB_V1, b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n"].concat()).contains("AOF"));
    let mut damaged = RDB_V1.to_vec();
    damaged[200] ^= 1;
    assert!(refusal(&damaged).contains("checksum"));
}

#[test]
fn it_overwrites_nothing() {
    let place = Workplace::with(RDB_V1);
    assert!(place.strip("in.rdb", "in.rdb").failure().contains("in.rdb already exists"));
    assert!(place.strip("missing.rdb", "out.rdb").failure().contains("missing.rdb"));
    assert_eq!((place.read("in.rdb"), place.file_count()), (RDB_V1.to_vec(), 1));
}
