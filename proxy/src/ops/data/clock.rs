//! The servers' time. Nothing is deleted on the word of the operator's own clock.

use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};

use super::Deadline;
use crate::resp::{Command, ReplyExt};
use crate::upstream::Fleet;

/// Bounds on what the primaries' clocks show.
#[derive(Clone, Copy)]
pub struct Clock {
    set_at: Instant,
    /// An `Instant` stands still while a laptop sleeps, and a deadline counted by it alone could lie in the past.
    wall_time: SystemTime,
    earliest: Deadline,
    latest: Deadline,
}

impl Clock {
    pub async fn read(fleet: &Fleet) -> Result<Self> {
        let (set_at, wall_time) = (Instant::now(), SystemTime::now());
        let mut clock = Self { set_at, wall_time, earliest: Deadline::MAX, latest: Deadline::MIN };
        for primary in fleet.topology().primaries() {
            let asked = clock.elapsed();
            let reply = fleet.ask(primary, Command::new("TIME")).await?;
            let part = |index: usize| reply.items().ok()?.get(index)?.text().ok()?.parse::<i64>().ok();
            let (seconds, micros) = part(0).zip(part(1)).context("the server's reply is not a time")?;
            let shown = seconds * 1000 + micros / 1000;
            // The margins cover rounding to whole milliseconds.
            clock.earliest = clock.earliest.min(shown - clock.elapsed() - 1);
            clock.latest = clock.latest.max(shown - asked + 2);
        }
        Ok(clock)
    }

    /// What has passed on every primary.
    pub fn earliest(&self) -> Deadline {
        self.earliest + self.elapsed()
    }

    /// What has passed on no primary: a TTL counted from here is nowhere cut short.
    pub fn latest(&self) -> Deadline {
        self.latest + self.elapsed().max(self.wall_time.elapsed().unwrap_or_default().as_millis() as i64)
    }

    fn elapsed(&self) -> i64 {
        self.set_at.elapsed().as_millis() as i64
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn time_asleep_shortens_no_ttl_and_ends_no_keep() {
        let wall_time = SystemTime::now() - Duration::from_secs(3600);
        let clock = Clock { set_at: Instant::now(), wall_time, earliest: 0, latest: 0 };
        assert!(clock.latest() >= 3_600_000 && clock.earliest() < 3_600_000);
    }
}
