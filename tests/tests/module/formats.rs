//! Files that earlier releases wrote must load for good, and damaged ones must be refused.
//!
//! The fixtures hold what [`populate`] writes, from Redis 6.2 so that every server can read them. Never regenerate
//! them: a new format gets new ones.

use std::process::Command;

use bstr::ByteSlice;
use lapse_tests::{Launch, Outcome};

use crate::support::*;

pub const RDB_V1: &[u8] = include_bytes!("../../fixtures/module/v1.rdb");
/// [`RDB_V1`]'s data as the preamble, then what [`AOF_TAIL`] was logged as.
const AOF_V1: &[u8] = include_bytes!("../../fixtures/module/v1.aof");
/// The same in version 2, where a write with one deadline is an HSETEX.
const AOF_V2: &[u8] = include_bytes!("../../fixtures/module/v2.aof");
const AOF_TAIL: [&str; 10] = [
    "HSET large field:1 2",
    "HDEL large field:2",
    "HINCRBYFLOAT large field:3 0.5",
    "HPERSIST large FIELDS 1 field:4",
    "HSETEX large KEEPTTL FIELDS 1 field:5 9",
    "HGETDEL large FIELDS 1 field:6",
    "HSETEX new EXAT 32503680001 FIELDS 2 a 1 b 2",
    "LAPSE.HINCRBY new field-nx:1000 a 5",
    "RENAME whole renamed",
    "COPY h copied DB 4",
];

/// What the fixtures must hold, built by commands.
pub fn fixture_state(tail: &[&str]) -> Snapshot {
    let (server, mut client) = start();
    populate(&mut client);
    tail.iter().for_each(|line| drop(client.must(line)));
    Snapshot::of(&server)
}

/// Where the module's record begins in [`RDB_V1`]: an opcode, then the id that spells `lapse-ttl`.
fn record_start() -> usize {
    RDB_V1.find(b"\xF7\x81\x95\xAA\x6C\x7B\xEB\x6D").unwrap()
}

#[track_caller]
fn refusal(rdb: &[u8]) -> String {
    let launch = Launch::with_module().set("rdbchecksum no");
    let log = start_on(&launch, &[(DUMP, rdb)]).err().expect("the server started");
    assert!(!log.contains("BUG REPORT") && !log.contains("panicked"), "{log}");
    log
}

#[test]
fn the_version_1_rdb_loads() {
    fixture_state(&[]).assert_held_by(&start_on(&Launch::with_module(), &[(DUMP, RDB_V1)]).unwrap());
}

#[test]
fn an_aof_of_each_version_loads() {
    for aof in [AOF_V1, AOF_V2] {
        let server = start_on(&with_aof(Launch::with_module()), &[("appendonly.aof", aof)]).unwrap();
        fixture_state(&AOF_TAIL).assert_held_by(&server);
    }
}

#[test]
fn a_truncated_record_is_a_load_error_that_names_the_module() {
    for end in [record_start() + 13, record_start() + 40, RDB_V1.len() - 2000, RDB_V1.len() - 15] {
        let log = refusal(&RDB_V1[..end]);
        assert!(log.lines().any(|line| line.contains("<lapse>") && line.contains("truncated")), "cut at {end}:\n{log}");
    }
}

#[test]
fn a_newer_record_is_a_load_error_that_says_so() {
    let mut rdb = RDB_V1.to_vec();
    // The version is in the low bits of the module id, which follows two bytes of framing.
    rdb[record_start() + 9] += 1;
    let log = refusal(&rdb);
    assert!(log.lines().any(|line| line.contains("<lapse>") && line.contains("newer")), "{log}");
}

#[test]
fn a_damaged_record_never_crashes_the_server() {
    let mut rng = fastrand::Rng::with_seed(1);
    let payload = record_start() + 12;
    for at in (payload..payload + 60).step_by(3) {
        let mut rdb = RDB_V1.to_vec();
        rdb[at] ^= rng.u8(1..);
        let log = start_on(&Launch::with_module(), &[(DUMP, &rdb)]).err().expect("the checksum is wrong");
        assert!(!log.contains("BUG REPORT") && !log.contains("panicked"), "byte {at}:\n{log}");
    }
}

#[test]
fn the_servers_own_checker_accepts_a_dump_with_the_record() {
    let (server, mut client) = start();
    populate(&mut client);
    client.must("SAVE");
    let report = Outcome::of(Command::new(host().program("check-rdb")).arg(server.folder().join(DUMP))).success();
    assert!(report.contains("RDB looks OK"), "{report}");
}
