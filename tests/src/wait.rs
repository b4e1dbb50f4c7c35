//! Polling for conditions.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Long enough for a failover on a busy machine; a passing test never waits it out.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `holds`, or fails the test naming `what`.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}

/// Polls until `attempt` yields a value, or fails the test naming `what`.
#[track_caller]
pub fn eventually_some<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep((began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
}

pub fn unix_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}
