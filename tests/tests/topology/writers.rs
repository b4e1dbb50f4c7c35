//! Clients that keep writing through the proxy while the servers change, and check every reply.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use lapse_tests::{Client, Proxy, Reply, args, eventually};

const WRITERS: usize = 3;
const KEYS: usize = 40;

/// A counter that only one writer increments.
#[derive(Clone, Default)]
pub struct Counter {
    pub key: String,
    pub sent: i64,
    /// The value in the last reply.
    pub value: i64,
    pub errors: Vec<String>,
}

#[derive(Default)]
pub struct Progress {
    clean_rounds: [AtomicU64; WRITERS],
    stop: AtomicBool,
}

impl Progress {
    /// Waits until every writer has had a few more rounds with no error.
    pub fn await_clean_rounds(&self) {
        for rounds in &self.clean_rounds {
            let goal = rounds.load(Ordering::Relaxed) + 3;
            eventually("writes succeed", || rounds.load(Ordering::Relaxed) >= goal);
        }
    }
}

/// Stops the writers even if the disturbance panics.
struct Stopper<'a>(&'a Progress);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, Ordering::Relaxed);
    }
}

pub fn write_during(proxy: &Proxy, disturbance: impl FnOnce(&Progress)) -> Vec<Counter> {
    let progress = &Progress::default();
    thread::scope(|scope| {
        let stopper = Stopper(progress);
        let writers: Vec<_> = (0..WRITERS)
            .map(|writer| {
                let client = proxy.client();
                scope.spawn(move || write(client, writer, progress))
            })
            .collect();
        progress.await_clean_rounds();
        disturbance(progress);
        progress.await_clean_rounds();
        drop(stopper);
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    })
}

/// Each round is one pipeline that increments every counter twice and reads it back. Every other writer puts the first
/// increment into a transaction.
fn write(mut client: Client, writer: usize, progress: &Progress) -> Vec<Counter> {
    let counter = |number| Counter { key: format!("ad:{writer}:{number}"), ..Counter::default() };
    let mut counters: Vec<_> = (0..KEYS).map(counter).collect();
    while !progress.stop.load(Ordering::Relaxed) {
        let round = counters.iter().flat_map(|Counter { key, .. }| {
            let increment = args!["HINCRBY", key, "n", 1];
            let mut commands = vec![increment.clone()];
            if writer % 2 == 1 {
                commands = vec![args!["MULTI"], increment.clone(), args!["EXEC"]];
            }
            commands.extend([increment, args!["HMGET", key, "n", "owner"], args!["HSET", key, "owner", key]]);
            commands
        });
        let replies = client.pipeline(round.collect::<Vec<_>>());
        for (counter, replies) in counters.iter_mut().zip(replies.chunks(replies.len() / KEYS)) {
            counter.sent += 2;
            counter
                .errors
                .extend(replies.iter().filter(|reply| reply.is_error()).map(|reply| reply.error().to_owned()));
            let [.., first, second, read, _] = replies else { unreachable!() };
            if replies.iter().all(|reply| !reply.is_error()) {
                let first = if let Reply::Array(executed) = first { &executed[0] } else { first };
                let owner = &read.items()[1];
                assert!(*owner == counter.key.as_str() || *owner == Reply::Nil, "a stray reply: {replies:?}");
                assert_eq!(
                    (first.int() + 1, read.items()[0].text()),
                    (second.int(), second.int().to_string()),
                    "out of order"
                );
                assert!(second.int() <= counter.sent, "an increment of {} was applied twice", counter.key);
                counter.value = second.int();
            }
        }
        if replies.iter().all(|reply| !reply.is_error()) {
            progress.clean_rounds[writer].fetch_add(1, Ordering::Relaxed);
        } else {
            thread::sleep(std::time::Duration::from_millis(20));
        }
    }
    counters
}

#[track_caller]
pub fn assert_stored_with_ttls(proxy: &Proxy, counters: &[Counter]) {
    let mut client = proxy.client();
    for Counter { key, value, .. } in counters {
        assert_eq!(client.run(format!("HGET {key} n")).text(), value.to_string(), "{key}");
        assert!(client.run(format!("HTTL {key} FIELDS 2 n owner")).ints().iter().all(|ttl| *ttl > 86_000), "{key}");
    }
}
