//! The fast way: runs of requests go to a link as the bytes that they came in, with no allocation per request.

use std::time::Instant;

use bytes::Bytes;
use smallvec::SmallVec;

use super::lanes::Lanes;
use super::{Client, Hangup};
use crate::cluster::Keys;
use crate::cluster::spread::Spread;
use crate::metrics::METRICS;
use crate::relay::fan::{Fan, Gathering};
use crate::relay::permits::Verdict;
use crate::relay::rulebook::{Course, Rulebook};
use crate::resp::Request;
use crate::session::{Kind, ReplyMode, Session, Subscriptions, batch};

/// Small enough that a client's pipeline holds up the others on its link for about a millisecond.
const MAX_IN_FLIGHT: (usize, usize) = (1024, 256 * 1024);
pub const MAX_RUN: usize = 256;
/// A request this large goes on a private link: it would delay others, and a server may close the connection over it.
pub const LARGE: usize = 256 * 1024;

/// Consecutive requests that were forwarded together. A transaction among them is there from MULTI to EXEC.
pub struct Run {
    /// As the client sent them, in case the server turns some away.
    pub requests: Bytes,
    pub count: usize,
    pub replies: Gathering,
    pub sent: Instant,
}

/// What the client needs before it can forward more.
#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    Input,
    Replies,
    /// The next request must be dispatched alone, and nothing is in flight.
    Alone,
}

impl Client {
    pub(super) fn forward(&mut self) -> Result<Next, Hangup> {
        if self.runs.is_empty() {
            self.is_fenced = false;
            self.lanes.catch_up()?;
            self.lanes.release(&self.session);
        }
        if self
            .session
            .transaction
            .as_ref()
            .is_some_and(|open| open.queued.len() > self.worker.settings.limits.request_buffer)
        {
            return Err(Hangup::OverLimit("request_buffer"));
        }
        let mut now = None;
        loop {
            let is_full = self.in_flight.0 >= MAX_IN_FLIGHT.0 || self.in_flight.1 >= MAX_IN_FLIGHT.1;
            if self.is_fenced || is_full || !self.runs.is_empty() && self.lanes.is_stale() {
                return Ok(Next::Replies);
            }
            match self.socket.requests.has_request(self.request_limits()) {
                Ok(false) => return Ok(Next::Input),
                Ok(true) if self.may_stream() && self.forward_run(*now.get_or_insert_with(Instant::now)) => {}
                _ if self.runs.is_empty() => return Ok(Next::Alone),
                _ => self.is_fenced = true,
            }
        }
    }

    fn may_stream(&self) -> bool {
        let session = &self.session;
        let is_held_back = session.transaction.is_some() && self.lanes.is_cluster();
        session.authenticated
            && !session.is_opaque
            && session.replies != ReplyMode::SkipNext
            && !is_held_back
            && self.captive_lane().is_none()
    }

    /// Returns false if the first request cannot start a run.
    fn forward_run(&mut self, now: Instant) -> bool {
        let Self { socket, session, lanes, worker, runs, .. } = self;
        // Where pushes may come between replies, each request is a run of its own, to keep the server's order.
        let has_pushes = session.is_tracking || lanes.listening(Subscriptions::any).is_some();
        if !runs.is_empty() && lanes.is_changing() {
            return false;
        }
        let (rulebook, source) = (worker.rulebook(), socket.requests.bytes());
        let mut draft = Draft {
            rulebook: &rulebook,
            session,
            source,
            now,
            fan: Fan::default(),
            count: 0,
            length: 0,
            writes: false,
        };
        while draft.count < if has_pushes { 1 } else { MAX_RUN } && draft.extend(lanes).is_some() {}
        let Draft { fan, count, length, writes, .. } = draft;
        if count == 0 {
            return false;
        }
        rulebook.publish_counts();
        METRICS.requests.inc_by(count as u64);
        let requests = socket.requests.take(length);
        if let Some(transaction) = &mut session.transaction {
            transaction.queued.extend_from_slice(&requests);
        }
        let replies = fan.send(&requests, |index| {
            let link = lanes.usual(index, session);
            if writes {
                lanes[index].note_write(&link);
            }
            link
        });
        self.in_flight = (self.in_flight.0 + count, self.in_flight.1 + length);
        runs.push_back(Run { requests, count, replies, sent: now });
        true
    }
}

/// A run that is being put together, from the front of `source`.
struct Draft<'a> {
    rulebook: &'a Rulebook,
    session: &'a Session,
    source: &'a [u8],
    now: Instant,
    fan: Fan,
    count: usize,
    length: usize,
    writes: bool,
}

/// A request, and all that has to be known to forward it.
struct Step<'a> {
    request: Request<'a>,
    kind: Kind,
    lane: usize,
    course: Course,
    verdict: Verdict,
}

impl<'a> Draft<'a> {
    /// Adds the next request, or the whole transaction that it begins. `None` if that has to be dispatched alone.
    #[inline]
    fn extend(&mut self, lanes: &mut Lanes) -> Option<()> {
        let request = Request::parse(&self.source[self.length..]).filter(|request| request.frame().len() < LARGE)?;
        match Kind::of(&request) {
            kind if kind.is_shareable() => {
                let lane = lane_for(lanes, &request)?;
                self.plan(request, kind, lane, lanes).map(|step| self.add(&step))
            }
            Kind::Multi if !lanes.in_transaction() => self.add_transaction(lanes),
            _ => None,
        }
    }

    #[inline(never)]
    fn add_transaction(&mut self, lanes: &mut Lanes) -> Option<()> {
        let whole = batch::whole_transaction(&self.source[self.length..]).filter(|whole| whole.len() < LARGE)?;
        // A cluster may answer TRYAGAIN to one with several keys.
        let lane = lanes.view.keys.as_ref().map_or(Some(0), |table| Some(lanes.owner(table.sole_key(whole)?)))?;
        let steps = Request::all(whole).map(|request| self.plan(request, Kind::of(&request), lane, lanes));
        steps.collect::<Option<SmallVec<[_; 16]>>>()?.iter().for_each(|step| self.add(step));
        Some(())
    }

    #[inline(always)]
    fn plan(&self, request: Request<'a>, kind: Kind, lane: usize, lanes: &mut Lanes) -> Option<Step<'a>> {
        let course = self.rulebook.consult(kind, &request, &lanes.node(lane).capabilities);
        let verdict = match course {
            Course::Rewrite(_, write) => lanes.permits(lane, self.session).known(write, self.now)?,
            // A queued write gets its TTLs after the EXEC.
            Course::Attach(..) if self.session.transaction.is_none() => return None,
            _ => Verdict::Both,
        };
        Some(Step { request, kind, lane, course, verdict })
    }

    #[inline(always)]
    fn add(&mut self, &Step { ref request, kind, lane, course, verdict }: &Step<'a>) {
        self.rulebook.apply(course, verdict, request, self.source, self.fan.add(lane, 1));
        self.rulebook.record(course, verdict, &self.session.identity, request);
        self.count += 1;
        self.length += request.frame().len();
        self.writes |= kind.may_write(request);
    }
}

/// `None` for a request that a cluster may answer with TRYAGAIN, since later requests could overtake it, and for one
/// that concerns several shards.
#[inline]
fn lane_for(lanes: &Lanes, request: &Request<'_>) -> Option<usize> {
    let Some(table) = &lanes.view.keys else { return Some(0) };
    match table.locate(request) {
        Keys::One(key) => Some(lanes.owner(key)),
        Keys::None if Spread::of(request).is_none() => Some(lanes.home()),
        _ => None,
    }
}
