//! One thread of the relay, and all that its clients share.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Instant;

use lru::LruCache;
use slab::Slab;
use tokio::sync::{mpsc, watch};
use tracing::debug;

use super::client::Client;
use super::listener::Arrival;
use super::monitor::Watcher;
use super::permits::Permits;
use super::pool::Pool;
use super::rulebook::Rulebook;
use crate::config;
use crate::net::Address;
use crate::rules::RuleSet;
use crate::session::Identity;
use crate::upstream::{Credentials, Upstream};

const USERS_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

type UserOnNode = (Address, Option<Credentials>);

pub struct Worker {
    pub settings: config::Server,
    pub pool: Pool,
    pub watcher: Watcher,
    rules: RefCell<watch::Receiver<RuleSet>>,
    rulebook: RefCell<Rc<Rulebook>>,
    permits: RefCell<LruCache<UserOnNode, Rc<Permits>>>,
    clients: RefCell<Slab<Waker>>,
    is_draining: Cell<bool>,
}

impl Worker {
    pub fn new(
        settings: config::Server,
        upstream: Arc<Upstream>,
        watcher: Watcher,
        mut rules: watch::Receiver<RuleSet>,
    ) -> Self {
        let rulebook = Rulebook::new(rules.borrow_and_update().clone());
        Self {
            pool: Pool::new(upstream, settings.limits.reply_buffer),
            settings,
            watcher,
            rules: rules.into(),
            rulebook: Rc::new(rulebook).into(),
            permits: LruCache::new(USERS_REMEMBERED).into(),
            clients: RefCell::default(),
            is_draining: Cell::new(false),
        }
    }

    /// Serves the clients that arrive. When no more can, it drains them. At each tick it tends its links.
    pub async fn run(self, mut arrivals: mpsc::UnboundedReceiver<Arrival>, mut ticks: watch::Receiver<()>) {
        let worker = Rc::new(self);
        loop {
            tokio::select! {
                arrival = arrivals.recv(), if !worker.is_draining() => match arrival {
                    Some(arrival) => drop(tokio::task::spawn_local(worker.clone().serve(arrival))),
                    None => {
                        worker.is_draining.set(true);
                        worker.clients.borrow().iter().for_each(|(_, client)| client.wake_by_ref());
                    }
                },
                tick = ticks.changed() => match tick {
                    Ok(()) => worker.pool.tend(&worker.watcher.views.borrow(), Instant::now()),
                    Err(_process_is_ending) => return,
                },
            }
        }
    }

    async fn serve(self: Rc<Self>, arrival: Arrival) {
        let Arrival { socket, peer, tls, seat: _seat } = arrival;
        match Box::pin(socket.open(tls, self.pool.timeout())).await {
            Ok(stream) => {
                let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
                let key = self.clients.borrow_mut().insert(waker);
                Client::new(self.clone(), stream, peer).serve().await;
                self.clients.borrow_mut().remove(key);
            }
            Err(error) => debug!(client = ?peer.address, %error, "could not accept a client"),
        }
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.get()
    }

    /// The rules as they are now. Their indexes mean nothing to another rulebook.
    pub fn rulebook(&self) -> Rc<Rulebook> {
        let mut rules = self.rules.borrow_mut();
        if rules.has_changed().unwrap_or(false) {
            self.rulebook.replace(Rc::new(Rulebook::new(rules.borrow_and_update().clone())));
        }
        self.rulebook.borrow().clone()
    }

    pub fn permits(&self, address: &Address, identity: &Identity) -> Rc<Permits> {
        self.permits.borrow_mut().get_or_insert((address.clone(), identity.credentials.clone()), Rc::default).clone()
    }
}
