//! One thread's upstream connections.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::ledger::{Answer, Expect};
use super::link::{Link, error_reply};
use super::monitor::{Health, Node, View};
use crate::net::Address;
use crate::resp::{self, Command};
use crate::session::Identity;
use crate::upstream::Upstream;

const MAX_IDLE_TIME: Duration = Duration::from_secs(10);
const MAX_IDLE_PER_IDENTITY: usize = 16;
/// Thousands of clients that connect at once take turns on this many connections.
const LOBBY_SIZE: usize = 16;

type ByDestination<T> = RefCell<HashMap<(Address, Identity), T>>;

pub struct Pool {
    upstream: Arc<Upstream>,
    reply_limit: usize,
    all: RefCell<Vec<Weak<Link>>>,
    shared: ByDestination<Rc<Link>>,
    /// Private links that carry no state beyond their identity.
    idle: ByDestination<Vec<Rc<Link>>>,
    /// Links of no identity, for [`Self::rehearse`].
    lobby: RefCell<Vec<Rc<Link>>>,
    lobby_turns: Semaphore,
}

impl Pool {
    pub fn new(upstream: Arc<Upstream>, reply_limit: usize) -> Self {
        Self {
            upstream,
            reply_limit,
            all: RefCell::default(),
            shared: RefCell::default(),
            idle: RefCell::default(),
            lobby: RefCell::default(),
            lobby_turns: Semaphore::new(LOBBY_SIZE),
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

    /// What the server answers today to `request` on a new connection with `identity`.
    ///
    /// Only for requests that change nothing but their connection: this one is used for nothing else.
    pub async fn rehearse(&self, node: &Node, identity: &Identity, request: &[u8]) -> Answer {
        let Ok(_turn) = timeout(self.timeout(), self.lobby_turns.acquire()).await else {
            return Answer {
                is_last: true,
                ..Answer::of(error_reply(format_args!("{} does not answer", node.address)))
            };
        };
        let used = {
            let mut lobby = self.lobby.borrow_mut();
            let position = lobby.iter().rposition(|link| link.address == node.address && link.is_reusable());
            position.map(|position| lobby.swap_remove(position))
        };
        let reset = used.is_some().then(|| Command::new("RESET"));
        let link = used.unwrap_or_else(|| self.fresh(&node.address, &Identity::default()));
        let mut script = BytesMut::new();
        let steps = reset.into_iter().chain(identity.prelude()).map(|command| command.encode(&mut script)).count();
        script.extend_from_slice(request);
        let answer = link.send(script.freeze(), Expect::Replies(steps + 1)).await;
        let mut replies = resp::frames(&answer.bytes);
        let refusal = replies.by_ref().take(steps).find(|reply| reply.starts_with(b"-"));
        let bytes = refusal.or(replies.next()).map(Bytes::copy_from_slice).unwrap_or_default();
        if node.capabilities.reset && refusal.is_none() {
            self.lobby.borrow_mut().push(link);
        }
        let answer = Answer { is_last: answer.is_last || refusal.is_some(), ..Answer::of(bytes) };
        Answer { is_last: answer.ends_connection(), ..answer }
    }

    /// Ends links whose server has gone silent or lost its role, and closes those that nobody needs.
    pub fn tend(&self, view: &View, now: Instant) {
        let mut all = self.all.borrow_mut();
        all.retain(|link| link.upgrade().is_some_and(|link| !link.has_failed()));
        for link in all.iter().filter_map(Weak::upgrade) {
            let health = view.index_of(&link.address).map(|index| view.nodes[index].health);
            let is_late = link.quiet_for(now) >= self.timeout();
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
        self.lobby.borrow_mut().retain(|link| link.is_reusable() && is_wanted(link));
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
