//! What the desk and the worker share. They run on one thread, and neither keeps a borrow across an await.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use crate::offline::agenda::Agenda;

/// A reading of the sources that is older than this, because the process was held up, is not acted on.
const FRESH: Duration = Duration::from_secs(1);

pub struct Board {
    pub agenda: RefCell<Agenda>,
    /// Wakes the desk.
    pub bell: Notify,
    /// The spell for which this proxy holds the lease, if it does. In a new one, the worker starts afresh.
    pub term: watch::Sender<Option<u64>>,
    /// When the last complete reading of the sources began.
    pub read_at: watch::Sender<Option<Instant>>,
    clock: Cell<(u64, Instant)>,
}

impl Board {
    pub fn new(agenda: Agenda) -> Self {
        let (term, read_at, bell) = Default::default();
        Self { agenda: agenda.into(), bell, term, read_at, clock: Cell::new((0, Instant::now())) }
    }

    /// The server's time, so that proxies need not agree on theirs.
    pub fn now(&self) -> u64 {
        let (server_time, then) = self.clock.get();
        server_time + then.elapsed().as_millis() as u64
    }

    pub fn set_clock(&self, server_time: u64) {
        self.clock.set((server_time, Instant::now()));
    }

    pub fn set_duty(&self, is_on_duty: bool) {
        if is_on_duty != self.term.borrow().is_some() {
            self.agenda.borrow_mut().release_all();
            self.term.send_replace(is_on_duty.then(|| fastrand::u64(..)));
        }
    }

    /// Returns once the agenda reflects every event that was sent before this call.
    pub async fn confirm(&self) {
        loop {
            let asked = Instant::now();
            self.bell.notify_one();
            self.read_at.subscribe().wait_for(|read_at| *read_at >= Some(asked)).await.ok();
            if self.read_at.borrow().is_some_and(|read_at| read_at.elapsed() < FRESH) {
                return;
            }
        }
    }
}
