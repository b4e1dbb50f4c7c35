//! Carries out the next request alone, with nothing else in flight.

use bytes::Bytes;

use super::call::{Call, Carrier};
use super::forward::{LARGE, MAX_RUN};
use super::lanes::Target;
use super::{Client, Hangup};
use crate::cluster::spread::Spread;
use crate::cluster::{Claims, Shape};
use crate::metrics::METRICS;
use crate::relay::ledger::Answer;
use crate::relay::link::error_reply;
use crate::resp::Request;
use crate::session::batch::{self, Independent};
use crate::session::{Kind, ReplyMode};
use crate::upstream::Redirect;

pub const OK: Bytes = Bytes::from_static(b"+OK\r\n");

impl Client {
    pub(super) async fn dispatch(&mut self) -> Result<(), Hangup> {
        if !self.session.authenticated && !self.admit().await? {
            return Ok(());
        }
        let whole = self.socket.requests.has_request(self.request_limits());
        whole.map_err(|error| Hangup::After(format!("-ERR Protocol error: {error}\r\n").into()))?;
        let skips = self.session.replies == ReplyMode::SkipNext;
        if !skips && self.perform_shareable().await? {
            return Ok(());
        }
        let bytes = self.take_request();
        let Some(request) = Request::parse(&bytes) else { return Ok(()) };
        let kind = Kind::of(&request);
        self.carry_out(kind, &request, &bytes).await?;
        if skips && kind != Kind::ReplyMode && self.session.replies == ReplyMode::SkipNext {
            self.session.replies = ReplyMode::On;
        }
        Ok(())
    }

    pub(super) fn take_request(&mut self) -> Bytes {
        let length = Request::parse(self.socket.requests.bytes()).map_or(0, |request| request.frame().len());
        self.take_requests(length, 1)
    }

    fn take_requests(&mut self, length: usize, count: usize) -> Bytes {
        METRICS.requests.inc_by(count as u64);
        self.socket.requests.take(length)
    }

    /// Performs as many requests and whole transactions as can share their round trips. Returns whether there were any.
    async fn perform_shareable(&mut self) -> Result<bool, Hangup> {
        let session = &self.session;
        if !session.authenticated || session.is_opaque || session.transaction.is_some() || self.captive_lane().is_some()
        {
            return Ok(false);
        }
        let bytes = self.socket.requests.bytes();
        let mut lengths: Vec<_> = self.companions(bytes).map(<[u8]>::len).collect();
        if lengths.is_empty() && !self.lanes.in_transaction() {
            lengths.extend(batch::whole_transaction(bytes).filter(|whole| !self.spans_shards(whole)).map(<[u8]>::len));
        }
        let length = lengths.iter().sum();
        if length == 0 {
            return Ok(false);
        }
        let count = Request::all(&bytes[..length]).count();
        let mut taken = self.take_requests(length, count);
        let answers = self.perform_each(lengths.into_iter().map(|length| taken.split_to(length))).await?;
        answers.into_iter().try_for_each(|answer| self.deliver(answer))?;
        Ok(true)
    }

    /// The units at the front of `bytes` of which none has to wait for another.
    fn companions<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let (mut claims, mut independent) = (self.lanes.view.keys.as_deref().map(Claims::new), Independent::default());
        let mut length = 0;
        batch::units(bytes).take(MAX_RUN).take_while(move |unit| {
            length += unit.len();
            let Some(first) = Request::parse(unit).filter(|_| length < LARGE) else { return false };
            match claims.as_mut().map_or(Some(Shape::Simple), |claims| claims.admit(unit)) {
                Some(Shape::Simple) => independent.admit(&first),
                Some(Shape::Compound) => !(first.is("multi") && self.lanes.in_transaction()),
                None => false,
            }
        })
    }

    /// What the connection's state makes of a request comes before what the request is.
    async fn carry_out(&mut self, kind: Kind, request: &Request<'_>, bytes: &Bytes) -> Result<(), Hangup> {
        let is_reset = request.is("reset");
        let spread = self.lanes.is_cluster().then(|| Spread::of(request)).flatten();
        let answer = match (kind, self.captive_lane().filter(|_| !is_reset), spread) {
            _ if self.session.is_opaque => self.pass_unread(bytes.clone())?,
            _ if self.session.transaction.is_some() && !is_reset && kind != Kind::Quit => {
                self.continue_transaction(kind, request, bytes).await?
            }
            (Kind::Quit | Kind::Subscription(_), ..) | (_, None, None) => self.by_kind(kind, request, bytes).await?,
            (_, Some(index), _) => self.call(Call::new(bytes.clone(), Target::Lane(index), Carrier::Private)).await?,
            (_, None, Some(spread)) => self.spread(spread, request, bytes).await?,
        };
        self.deliver(hide_redirect(answer))
    }

    async fn by_kind(&mut self, kind: Kind, request: &Request<'_>, bytes: &Bytes) -> Result<Answer, Hangup> {
        let target = self.lanes.target_of(bytes);
        let call = |carrier| Call { writes: kind.may_write(request), ..Call::new(bytes.clone(), target, carrier) };
        match kind {
            Kind::Read | Kind::Write | Kind::HashWrite(_) | Kind::Expire | Kind::Rename | Kind::Script => {
                self.perform_one(bytes).await
            }
            Kind::Blocking => self.call(call(Carrier::Blocking)).await,
            Kind::Admin => self.call(call(Carrier::Private)).await,
            Kind::Stateful => self.keep_state(request, call(Carrier::Private)).await,
            Kind::Tracking => {
                self.session.is_tracking = true;
                self.call(call(Carrier::Pinned)).await
            }
            Kind::Monitor => self.monitor(call(Carrier::Pinned)).await,
            Kind::Subscription(verb) => self.subscribe(verb, request, bytes).await,
            Kind::Takeover => self.pass_unread(bytes.clone()),
            Kind::Identity => self.change_identity(request, bytes).await,
            Kind::LibraryInfo => self.set_library_info(request, bytes).await,
            Kind::ReplyMode => self.set_reply_mode(request, bytes).await,
            Kind::Wait => self.wait(request, bytes).await,
            Kind::Multi => self.multi(request, bytes).await,
            Kind::Watch => self.watch(bytes).await,
            Kind::Unwatch | Kind::Exec | Kind::Discard => self.leave_transaction(bytes).await,
            Kind::Quit => Ok(Answer { is_last: true, ..Answer::of(OK) }),
        }
    }

    fn spans_shards(&self, requests: &[u8]) -> bool {
        let needs_every_shard = |request| Spread::of(&request).is_some_and(Spread::needs_every_shard);
        self.lanes.is_cluster() && (!self.lanes.share_a_slot(requests) || Request::all(requests).any(needs_every_shard))
    }
}

/// A redirect that could not be followed would lead a cluster-aware client around the proxy.
fn hide_redirect(answer: Answer) -> Answer {
    if Redirect::is_in(&answer.bytes) {
        Answer::of(error_reply(
            "this connection is bound to another shard, by a subscription or WATCH; use a second connection",
        ))
    } else {
        answer
    }
}
