//! The same random commands on the module and on Redis 8.8, and on the module's replicas and AOF.
//!
//! `LAPSE_SEEDS=1000..2000` plays other episodes than the usual ones. A failure prints its episode.

mod player;
mod stream;

use std::env;
use std::ops::Range;

use lapse_tests::{Flavor, Launch, Server, unix_ms};

use self::player::{Expiry, Player, same_number, same_replies};
use self::stream::{Step, Stream};
use crate::support::*;

const STEPS_PER_EPISODE: usize = 60;
const HASHTABLES_ONLY: &str = "hash-max-ziplist-entries 0";

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(chosen) = env::var("LAPSE_SEEDS") else { return usual };
    let (first, end) = chosen.split_once("..").expect("LAPSE_SEEDS is a range such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

/// The steps so far, which are printed if the test fails.
struct Episode {
    seed: u64,
    steps: Vec<Step>,
}

impl Episode {
    fn play(seed: u64, mut next: impl FnMut() -> Step, mut play: impl FnMut(&Step)) -> Self {
        let mut episode = Self { seed, steps: Vec::new() };
        for _ in 0..STEPS_PER_EPISODE {
            episode.steps.push(next());
            play(episode.steps.last().unwrap());
        }
        episode
    }
}

impl Drop for Episode {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- LAPSE_SEEDS={}..{}", self.seed, self.seed + 1);
            self.steps.iter().for_each(|step| eprintln!("{step}"));
        }
    }
}

#[track_caller]
fn assert_same_replies(step: &Step, subject: &mut Player, reference: &mut Player) {
    let (found, expected) = (subject.play(step), reference.play(step));
    assert!(same_replies(&expected, &found), "{step}\nexpected {expected:?}\n   found {found:?}");
}

#[track_caller]
fn assert_same_state(subject: &Server, reference: &Server) {
    let expected = Snapshot::of(reference);
    assert_eq!(expected.difference(&Snapshot::of(subject), same_number), None);
    subject.client().assert_tracks(expected.deadline_count());
}

/// Valkey has all twelve commands, with habits of its own: there the module must change nothing.
fn compare_with_the_specification(usual_seeds: Range<u64>, protocol: u8, setting: &str) {
    only_if!(successor().is_installed());
    let launches = [Launch::with_module(), Launch::of(successor())];
    let servers = launches.map(|launch| launch.set("hz 500").set(setting).start());
    let [mut subject, mut reference] = servers.each_ref().map(|server| Player::new(server, Expiry::Timer));
    // Redis 6.2 has no `new` event.
    let flags = if host() == Flavor::Redis62 { "EA" } else { "EAn" };
    let [mut found, mut expected] = servers.each_ref().map(|server| Events::of(server, flags));
    for player in [&mut subject, &mut reference] {
        player.client.must(format!("HELLO {protocol}"));
    }
    for seed in seeds(usual_seeds) {
        let mut stream = subject.stream(seed);
        let _episode = Episode::play(
            seed,
            || stream.any_step(),
            |step| {
                assert_same_replies(step, &mut subject, &mut reference);
                let mut events = [found.messages(), expected.messages()];
                if host() == Flavor::Redis74 && step.to_string().contains("KEEPTTL") {
                    // A documented difference, which `differences` pins down.
                    events.iter_mut().for_each(|list| list.retain(|(channel, _)| !channel.ends_with(b":hexpire")));
                }
                assert_eq!(events[0], events[1], "events of {step}");
            },
        );
        assert_same_state(&servers[0], &servers[1]);
        subject.reset();
        reference.reset();
    }
}

#[test]
fn resp2_on_compact_hashes() {
    compare_with_the_specification(0..40, 2, "");
}

#[test]
fn resp3_on_compact_hashes() {
    compare_with_the_specification(40..80, 3, "");
}

#[test]
fn resp2_on_hashtables() {
    compare_with_the_specification(80..120, 2, HASHTABLES_ONLY);
}

#[test]
fn resp3_on_hashes_that_change_encoding() {
    compare_with_the_specification(120..160, 3, "hash-max-ziplist-entries 3");
}

/// Stricter than Redis 8.8, where HLEN, HSET and HDEL still count a due field.
#[test]
fn a_due_field_is_as_good_as_deleted() {
    only_if!(module_owns_deadlines() && Flavor::Redis88.is_installed());
    let servers = [start_without_timer().0, Launch::of(Flavor::Redis88).start()];
    let replica = replica_of(&servers[0]);
    let mut subject = Player::new(&servers[0], Expiry::Unreaped);
    let mut reference = Player::new(&servers[1], Expiry::Deleted);
    for seed in seeds(160..180) {
        let mut stream = subject.stream(seed);
        let mut turns = [Stream::hash_step, Stream::hash_step, Stream::expiry, Stream::hash_step].into_iter().cycle();
        let next = || turns.next().unwrap()(&mut stream);
        let _episode = Episode::play(seed, next, |step| assert_same_replies(step, &mut subject, &mut reference));
        assert_same_state(&servers[0], &servers[1]);
        replica.catch_up_with(&servers[0]);
        Snapshot::of(&servers[0]).assert_held_by(&replica);
        subject.reset();
        reference.reset();
    }
}

/// Plays episodes on `primary`, and after each hands its state to `check`.
fn after_each_episode(primary: &Server, usual_seeds: Range<u64>, mut check: impl FnMut(Snapshot)) {
    // With native TTLs, a follower loses a field whose HPERSIST reaches it after the deadline.
    let mut player = Player::new(primary, if module_owns_deadlines() { Expiry::Racing } else { Expiry::Timer });
    for seed in seeds(usual_seeds) {
        let mut stream = player.stream(seed);
        let mut turns = [Stream::any_step, Stream::any_step, Stream::any_step, Stream::expiry].into_iter().cycle();
        let _episode = Episode::play(seed, || turns.next().unwrap()(&mut stream), |step| drop(player.play(step)));
        sleep_past(unix_ms() + 2);
        check(Snapshot::of(primary));
        player.reset();
    }
}

#[test]
fn a_replica_and_its_own_replica_end_up_the_same() {
    let primary = Launch::with_module().set("hz 500").start();
    let replica = replica_of(&primary);
    let chained = replica_of(&replica);
    after_each_episode(&primary, 180..210, |state| {
        for (follower, leader) in [(&replica, &primary), (&chained, &replica)] {
            follower.catch_up_with(leader);
            state.assert_held_by(follower);
        }
    });
}

#[test]
fn an_aof_replay_and_an_rdb_reload_end_up_the_same() {
    let server = with_aof(Launch::with_module()).set("hz 500").start();
    let mut client = server.client();
    after_each_episode(&server, 210..230, |state| {
        for reload in ["DEBUG LOADAOF", "DEBUG RELOAD"] {
            client.must(reload);
            state.assert_held_by(&server);
        }
    });
}

#[test]
fn writes_replicate_as_commands_that_redis_8_knows() {
    only_if!(successor().is_installed());
    let (primary, replica) = with_native_replica(successor());
    after_each_episode(&primary, 230..245, |state| {
        replica.catch_up_with(&primary);
        state.assert_held_by(&replica);
    });
    assert_eq!(replica.client().info_number("stats", "unexpected_error_replies"), 0);
}
