//! The links that one client uses: a lane to each primary.

use std::ops::{Index, IndexMut};
use std::rc::Rc;
use std::sync::Arc;

use redis_protocol::redis_keyslot;

use super::Hangup;
use crate::cluster::Keys;
use crate::relay::ledger::Expect;
use crate::relay::link::Link;
use crate::relay::monitor::{Health, Node, View, Watcher};
use crate::relay::permits::Permits;
use crate::relay::worker::Worker;
use crate::resp::Request;
use crate::session::{Session, Subscriptions};

#[derive(Default)]
pub struct Lane {
    shared: Option<Rc<Link>>,
    /// While there is one, it carries everything for this node.
    pub private: Option<Rc<Link>>,
    /// The private link has state that lasts as long as the client.
    pub is_pinned: bool,
    /// The private link is inside WATCH or MULTI.
    pub in_transaction: bool,
    /// The client uses WAIT, so its writes go on a private link.
    pub waits: bool,
    /// The links that carried the last writes: only there does WAIT cover them. The newest alone would not do, since
    /// a write that changes nothing is not replicated.
    pub written: Vec<Rc<Link>>,
    permits: Option<Rc<Permits>>,
}

impl Lane {
    pub fn uses(&self, link: &Rc<Link>) -> bool {
        self.private.iter().chain(&self.shared).any(|own| Rc::ptr_eq(own, link))
    }

    pub fn note_write(&mut self, link: &Rc<Link>) {
        const REMEMBERED: usize = 4;
        if self.written.last().is_none_or(|last| !Rc::ptr_eq(last, link)) {
            self.written.retain(|earlier| !Rc::ptr_eq(earlier, link) && !earlier.has_failed());
            self.written.drain(..self.written.len().saturating_sub(REMEMBERED - 1));
            self.written.push(link.clone());
        }
    }

    /// Whether the client could not go on without its private link.
    pub fn has_state(&self) -> bool {
        self.private.as_ref().is_some_and(|link| self.is_pinned || self.in_transaction || link.subscriptions().any())
    }
}

/// Where a request should go.
#[derive(Clone, Copy)]
pub enum Target {
    /// To the owner of the slot, wherever it moves.
    Slot(u16),
    Anywhere,
    /// To this lane and no other.
    Lane(usize),
}

pub struct Lanes {
    /// It changes only while no run is in flight, so that a request never overtakes an earlier one that is being redirected.
    pub view: Arc<View>,
    pub watcher: Watcher,
    lanes: Vec<Lane>,
    worker: Rc<Worker>,
}

impl Lanes {
    pub fn new(worker: Rc<Worker>) -> Self {
        let mut watcher = worker.watcher.clone();
        let view = watcher.views.borrow_and_update().clone();
        Self { lanes: view.nodes.iter().map(|_| Lane::default()).collect(), view, watcher, worker }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter()
    }

    pub fn indexes(&self, holds: impl Fn(&Lane) -> bool) -> Vec<usize> {
        (0..self.lanes.len()).filter(|&index| holds(&self.lanes[index])).collect()
    }

    /// The first lane whose private link listens in this way.
    pub fn listening(&self, holds: impl Fn(&Subscriptions) -> bool) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.private.as_ref().is_some_and(|link| holds(&link.subscriptions())))
    }

    pub fn node(&self, index: usize) -> &Node {
        &self.view.nodes[index]
    }

    pub fn is_cluster(&self) -> bool {
        self.view.keys.is_some()
    }

    /// The lane that is inside WATCH or MULTI.
    pub fn transaction_lane(&self) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.in_transaction)
    }

    pub fn in_transaction(&self) -> bool {
        self.transaction_lane().is_some()
    }

    pub fn is_stale(&self) -> bool {
        self.watcher.views.has_changed().unwrap_or(false)
    }

    pub async fn refresh(&mut self) -> Result<(), Hangup> {
        self.watcher.refresh().await;
        self.catch_up()
    }

    pub fn catch_up(&mut self) -> Result<(), Hangup> {
        if !self.is_stale() {
            return Ok(());
        }
        let view = self.watcher.views.borrow_and_update().clone();
        let carried =
            |node: &Node| self.view.index_of(&node.address).map(|index| std::mem::take(&mut self.lanes[index]));
        let lanes = view.nodes.iter().map(carried).map(Option::unwrap_or_default).collect();
        let departed = std::mem::replace(&mut self.lanes, lanes);
        self.view = view;
        if departed.iter().any(Lane::has_state) { Err(Hangup::quietly()) } else { Ok(()) }
    }

    /// Where requests without a key go: to the client's own connection if it has one.
    pub fn home(&self) -> usize {
        let own = || self.lanes.iter().position(Lane::has_state);
        let up = || self.view.nodes.iter().position(|node| node.health == Health::Up);
        if self.lanes.len() == 1 { 0 } else { own().or_else(up).unwrap_or(0) }
    }

    /// By the first key of the first request that has one.
    pub fn target_of(&self, requests: &[u8]) -> Target {
        self.slots_of(requests).next().map_or(Target::Anywhere, Target::Slot)
    }

    /// Whether the requests' first keys all lie in one slot. Other nodes would each redirect a part of them, forever.
    pub fn share_a_slot(&self, requests: &[u8]) -> bool {
        let mut slots = self.slots_of(requests);
        slots.next().is_none_or(|first| slots.all(|slot| slot == first))
    }

    fn slots_of(&self, requests: &[u8]) -> impl Iterator<Item = u16> {
        let keys =
            self.view.keys.iter().flat_map(move |table| Request::all(requests).map(|request| table.locate(&request)));
        keys.filter_map(|keys| match keys {
            Keys::One(key) | Keys::Many(key) => Some(redis_keyslot(key)),
            Keys::None | Keys::Hidden => None,
        })
    }

    pub fn resolve(&self, target: Target) -> usize {
        match target {
            Target::Slot(slot) => self.view.topology.owner(slot),
            Target::Anywhere => self.home(),
            Target::Lane(index) => index,
        }
    }

    #[inline]
    pub fn owner(&self, key: &[u8]) -> usize {
        self.resolve(Target::Slot(redis_keyslot(key)))
    }

    /// Whether [`Self::usual`] is about to give another link than the last time, on some lane.
    pub fn is_changing(&self) -> bool {
        let is_leaving =
            |lane: &Lane| lane.private.is_none() && lane.shared.as_ref().is_some_and(|link| !link.takes_requests());
        self.lanes.iter().any(is_leaving)
    }

    pub fn usual(&mut self, index: usize, session: &Session) -> Rc<Link> {
        let lane = &self.lanes[index];
        if lane.private.is_some() || lane.waits { self.private(index, session) } else { self.shared(index, session) }
    }

    pub fn shared(&mut self, index: usize, session: &Session) -> Rc<Link> {
        let shared = &mut self.lanes[index].shared;
        shared.take_if(|link| !link.takes_requests());
        shared
            .get_or_insert_with(|| self.worker.pool.shared(&self.view.nodes[index].address, &session.identity))
            .clone()
    }

    pub fn private(&mut self, index: usize, session: &Session) -> Rc<Link> {
        let lease = || self.worker.pool.lease(&self.view.nodes[index].address, &session.identity);
        self.lanes[index].private.get_or_insert_with(lease).clone()
    }

    /// Gives the client a connection of its own for good. Nobody uses that connection afterward.
    pub fn pin(&mut self, index: usize, session: &Session) -> Rc<Link> {
        let lane = &mut self.lanes[index];
        let link = lane
            .private
            .get_or_insert_with(|| self.worker.pool.fresh(&self.view.nodes[index].address, &session.identity));
        if !std::mem::replace(&mut lane.is_pinned, true) {
            session.library_info.iter().for_each(|request| drop(link.send(request.clone(), Expect::Replies(1))));
        }
        link.clone()
    }

    pub fn permits(&mut self, index: usize, session: &Session) -> &Rc<Permits> {
        self.lanes[index]
            .permits
            .get_or_insert_with(|| self.worker.permits(&self.view.nodes[index].address, &session.identity))
    }

    /// After the session's identity has changed.
    pub fn follow_identity(&mut self, session: &Session) {
        for lane in &mut self.lanes {
            (lane.shared, lane.permits) = (None, None);
            lane.private.iter().for_each(|link| link.set_protocol(session.identity.resp3));
        }
    }

    /// After RESET.
    pub fn close_private_links(&mut self) {
        self.lanes
            .iter_mut()
            .for_each(|lane| (lane.private, lane.is_pinned, lane.in_transaction) = (None, false, false));
    }

    /// Lets go of retired links, and of those that no longer need to be private. No request may be in flight.
    pub fn release(&mut self, session: &Session) {
        for (lane, node) in self.lanes.iter_mut().zip(&self.view.nodes) {
            lane.shared.take_if(|link| !link.takes_requests());
            let Some(link) = lane.private.clone().filter(|_| !lane.has_state()) else { continue };
            let has_written = lane.written.iter().any(|written| Rc::ptr_eq(written, &link));
            if !(lane.waits || has_written && node.capabilities.propagates) {
                lane.written.retain(|written| !Rc::ptr_eq(written, &link));
                lane.private = None;
                self.worker.pool.release(link, &session.identity);
            } else if link.has_failed() {
                lane.private = None;
            }
        }
    }
}

impl Index<usize> for Lanes {
    type Output = Lane;

    fn index(&self, index: usize) -> &Lane {
        &self.lanes[index]
    }
}

impl IndexMut<usize> for Lanes {
    fn index_mut(&mut self, index: usize) -> &mut Lane {
        &mut self.lanes[index]
    }
}
