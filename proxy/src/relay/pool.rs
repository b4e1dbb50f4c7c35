//! One thread's upstream connections.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::link::Link;
use super::lobby::Lobby;
use super::monitor::{Health, View};
use crate::net::Address;
use crate::session::Identity;
use crate::upstream::Upstream;

const MAX_IDLE_TIME: Duration = Duration::from_secs(10);
const MAX_IDLE_PER_IDENTITY: usize = 16;

type ByDestination<T> = RefCell<HashMap<(Address, Identity), T>>;

pub struct Pool {
    pub lobby: Lobby,
    upstream: Arc<Upstream>,
    reply_limit: usize,
    all: RefCell<Vec<Weak<Link>>>,
    shared: ByDestination<Rc<Link>>,
    /// Private links that carry no state beyond their identity.
    idle: ByDestination<Vec<Rc<Link>>>,
}

impl Pool {
    pub fn new(upstream: Arc<Upstream>, reply_limit: usize) -> Self {
        Self {
            upstream,
            reply_limit,
            all: RefCell::default(),
            shared: RefCell::default(),
            idle: RefCell::default(),
            lobby: Lobby::default(),
        }
    }

    pub fn timeout(&self) -> Duration {
        self.upstream.timeout
    }

    pub fn shared(&self, address: &Address, identity: &Identity) -> Rc<Link> {
        let mut shared = self.shared.borrow_mut();
        let open = || self.open(address, identity, false);
        let link = shared.entry((address.clone(), identity.clone())).or_insert_with(open);
        if !link.takes_requests() {
            *link = open();
        }
        link.clone()
    }

    /// A private link that nobody has used.
    pub fn fresh(&self, address: &Address, identity: &Identity) -> Rc<Link> {
        self.open(address, identity, true)
    }

    pub fn lease(&self, address: &Address, identity: &Identity) -> Rc<Link> {
        let mut idle = self.idle.borrow_mut();
        let link = idle.get_mut(&(address.clone(), identity.clone())).and_then(|links| {
            links.retain(|link| link.is_reusable());
            links.pop()
        });
        link.unwrap_or_else(|| self.fresh(address, identity))
    }

    /// Takes back a private link that has `identity` and no other state.
    pub fn release(&self, link: Rc<Link>, identity: &Identity) {
        let mut idle = self.idle.borrow_mut();
        let links = idle.entry((link.address.clone(), identity.clone())).or_default();
        if link.is_reusable() && links.len() < MAX_IDLE_PER_IDENTITY {
            links.push(link);
        }
    }

    /// Ends links whose server has gone silent or lost its role, and closes those that nobody needs.
    pub fn tend(&self, view: &View, now: Instant) {
        let mut all = self.all.borrow_mut();
        all.retain(|link| link.upgrade().is_some_and(|link| !link.has_failed()));
        for link in all.iter().filter_map(Weak::upgrade) {
            let health = view.index_of(&link.address).map(|index| view.nodes[index].health);
            // A 6.2 primary that has stepped down holds its writes for ten seconds before it redirects them.
            let has_stepped_down = view.topology.shards.iter().any(|shard| shard.replicas.contains(&link.address));
            let is_late = link.quiet_for(now) >= self.timeout() * if has_stepped_down { 2 } else { 1 };
            // A cluster node that lost its slots redirects its waiting clients by itself.
            let will_redirect = view.topology.is_cluster() && !link.is_settled() && !is_late;
            if is_late && (link.is_owed_promptly() || health == Some(Health::Down)) {
                link.give_up(format_args!("no answer in {:?}", self.timeout()));
            } else if health.is_none() && link.is_private && !will_redirect {
                link.give_up("it is no longer a primary");
            }
        }
        let is_wanted = |link: &Rc<Link>| {
            link.takes_requests() && (Rc::strong_count(link) > 1 || link.quiet_for(now) < MAX_IDLE_TIME)
        };
        self.shared.borrow_mut().retain(|_, link| is_wanted(link));
        self.lobby.retain(|link| link.is_reusable() && is_wanted(link));
        self.idle.borrow_mut().retain(|_, links| {
            links.retain(|link| link.is_reusable() && is_wanted(link));
            !links.is_empty()
        });
    }

    fn open(&self, address: &Address, identity: &Identity, is_private: bool) -> Rc<Link> {
        let link = Link::open(&self.upstream, address, identity, is_private, self.reply_limit);
        self.all.borrow_mut().push(Rc::downgrade(&link));
        link
    }
}
