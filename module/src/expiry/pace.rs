//! How long each slice of expiry may take.
//!
//! While there is a backlog the event loop never sleeps, so the time between two slices is time spent on clients. After
//! such a gap a slice takes its share of it. With no client in sight, each slice is twice the last, up to the setting:
//! a client that sends one command at a time keeps them short, and an idle server soon spends all its time on expiry.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::settings::Settings;

const SHORTEST: Duration = Duration::from_micros(50);

/// Only clients that themselves keep the loop busy for long get this many slices in one, so that expiry keeps up.
const MOST_SLICES: u32 = 5;

#[derive(Default)]
pub struct Pace {
    last_budget: Cell<Duration>,
    /// When the last slice ended, if it left work undone.
    paused_at: Cell<Option<Instant>>,
    command_seen: Cell<bool>,
}

impl Pace {
    pub fn note_command(&self) {
        self.command_seen.set(true);
    }

    pub fn begin(&self, now: Instant, settings: Settings, crowded: bool) -> Duration {
        let shortest = if crowded { settings.slice } else { SHORTEST };
        let budget = match self.paused_at.get() {
            None => settings.slice,
            Some(since) if self.command_seen.get() => {
                let share = (now - since) * settings.busy_percent / (100 - settings.busy_percent);
                share.clamp(shortest, settings.slice * MOST_SLICES)
            }
            Some(_) => (self.last_budget.get() * 2).clamp(shortest, settings.slice),
        };
        self.last_budget.set(budget);
        budget
    }

    pub fn end(&self, now: Instant, finished: bool) {
        self.paused_at.set((!finished).then_some(now));
        self.command_seen.set(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The budgets, in microseconds, of the slices that follow these gaps. A gap of zero has no command in it.
    fn budgets(gaps: &[u64], crowded: bool) -> Vec<u128> {
        let (pace, mut now) = (Pace::default(), Instant::now());
        let slice = |&gap: &u64| {
            pace.end(now, false);
            if gap > 0 {
                pace.note_command();
            }
            now += Duration::from_micros(gap);
            pace.begin(now, Settings::default(), crowded).as_micros()
        };
        gaps.iter().map(slice).collect()
    }

    #[test]
    fn busy_clients_keep_three_quarters_of_the_time() {
        assert_eq!(budgets(&[30, 900, 9000, 1_000_000], false), [50, 300, 3000, 5000]);
    }

    #[test]
    fn an_idle_server_works_up_to_full_slices() {
        assert_eq!(budgets(&[30, 0, 0, 0, 0, 0, 0], false), [50, 100, 200, 400, 800, 1000, 1000]);
    }

    #[test]
    fn near_maxmemory_every_slice_is_full() {
        assert_eq!(budgets(&[30, 0, 9000], true), [1000, 1000, 3000]);
    }
}
