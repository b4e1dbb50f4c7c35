//! Carries out the next request alone, with nothing else in flight.

use bytes::Bytes;

use super::call::{Call, Carrier};
use super::forward::{LARGE, MAX_RUN};
use super::lanes::{Lane, Target};
use super::{Client, Hangup};
use crate::cluster::Keys;
use crate::cluster::spread::Spread;
use crate::metrics::METRICS;
use crate::relay::ledger::{Answer, Expect};
use crate::relay::link::error_reply;
use crate::relay::permits::is_refusal;
use crate::resp::{Command, Request};
use crate::session::{Family, Kind, ReplyMode, Verb, batch};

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

    /// Performs a whole transaction, or as many requests as can share their round trips. Returns whether there were any.
    async fn perform_shareable(&mut self) -> Result<bool, Hangup> {
        let session = &self.session;
        if !session.authenticated || session.is_opaque || session.transaction.is_some() || self.captive_lane().is_some()
        {
            return Ok(false);
        }
        let bytes = self.socket.requests.bytes();
        let is_watching = self.lanes.iter().any(|lane| lane.in_transaction);
        let starts_transaction =
            !is_watching && Request::parse(bytes).is_some_and(|first| Kind::of(&first) == Kind::Multi);
        let lengths: Vec<_> = if starts_transaction {
            batch::whole_transaction(bytes).into_iter().collect()
        } else {
            let is_simple = |request: &Request<'_>| {
                let keys = self.lanes.view.keys.as_ref().map(|table| table.locate(request));
                request.frame().len() < LARGE && matches!(keys, None | Some(Keys::One(_)))
            };
            batch::independent(Request::all(bytes).take(MAX_RUN).take_while(is_simple))
                .map(|request| request.frame().len())
                .collect()
        };
        let length = lengths.iter().sum();
        if length == 0 || starts_transaction && self.spans_shards(&bytes[..length]) {
            return Ok(false);
        }
        let count = Request::all(&bytes[..length]).count();
        let mut taken = self.take_requests(length, count);
        let units: Vec<_> = lengths.into_iter().map(|length| self.unit(taken.split_to(length))).collect();
        self.perform(&units).await?.into_iter().try_for_each(|answer| self.deliver(answer))?;
        Ok(true)
    }

    async fn carry_out(&mut self, kind: Kind, request: &Request<'_>, bytes: &Bytes) -> Result<(), Hangup> {
        let target = self.lanes.target_of(bytes);
        let call = |carrier| Call { writes: true, ..Call::new(bytes.clone(), target, carrier) };
        let is_reset = request.is("reset");
        let answer = match (kind, self.captive_lane(), self.lanes.is_cluster().then(|| Spread::of(request)).flatten()) {
            _ if self.session.is_opaque => return self.pass_unread(bytes.clone()),
            (Kind::Quit, ..) => return self.deliver(Answer { is_last: true, ..Answer::of(OK) }),
            _ if self.session.transaction.is_some() && !is_reset => {
                return self.continue_transaction(kind, request, bytes).await;
            }
            (Kind::Subscription(verb), ..) => match self.subscribe(verb, request, bytes).await? {
                refusal if refusal.has_error => refusal,
                // Like messages, confirmations pass even under CLIENT REPLY OFF.
                confirmations => return self.socket.write(confirmations.bytes),
            },
            (_, Some(index), _) if !is_reset => {
                self.call(Call::new(bytes.clone(), Target::Lane(index), Carrier::Private)).await?
            }
            (_, _, Some(spread)) => self.spread(spread, request, bytes).await?,
            (Kind::Read | Kind::Write | Kind::HashWrite(_) | Kind::Expire | Kind::Rename | Kind::Script, ..) => {
                self.perform(&[self.unit(bytes.clone())]).await?.remove(0)
            }
            (Kind::Blocking, ..) => self.call(call(Carrier::Blocking)).await?,
            (Kind::Admin, ..) => {
                self.call(Call { writes: request.is("flushall") || request.is("flushdb"), ..call(Carrier::Private) })
                    .await?
            }
            (Kind::Stateful, ..) => self.keep_state(request, call(Carrier::Private)).await?,
            (Kind::Tracking, ..) => {
                self.session.is_tracking = true;
                self.call(Call::new(bytes.clone(), target, Carrier::Pinned)).await?
            }
            // The server ignores a second MONITOR.
            (Kind::Monitor, ..)
                if self.lanes[0].private.as_ref().is_some_and(|link| link.subscriptions().monitoring) =>
            {
                Answer::default()
            }
            (Kind::Monitor, ..) => {
                self.call(Call { expect: Expect::Monitor, ..Call::new(bytes.clone(), target, Carrier::Pinned) }).await?
            }
            (Kind::Takeover, ..) => return self.pass_unread(bytes.clone()),
            (Kind::Identity, ..) => self.change_identity(request, bytes).await?,
            (Kind::LibraryInfo, ..) => self.set_library_info(request, bytes).await?,
            (Kind::ReplyMode, ..) => self.set_reply_mode(request, bytes).await?,
            (Kind::Wait, ..) => self.wait(request, bytes).await?,
            (Kind::Multi, ..) => self.multi(request, bytes).await?,
            (Kind::Watch, ..) => self.watch(bytes).await?,
            (Kind::Unwatch | Kind::Exec | Kind::Discard, ..) => self.leave_transaction(bytes).await?,
        };
        self.deliver(hide_redirect(answer))
    }

    /// Current clients try commands that older servers lack, and that must not cost each a connection.
    async fn keep_state(&mut self, request: &Request<'_>, call: Call) -> Result<Answer, Hangup> {
        let shows_client = request.is("client") && (request.argument_is(0, "info") || request.argument_is(0, "list"));
        let carrier = if shows_client { Carrier::Pinned } else { call.carrier };
        let (answer, index) = self.call_and_locate(Call { carrier, writes: !request.is("client"), ..call }).await?;
        let is_unknown_subcommand =
            answer.bytes.get(..23).is_some_and(|start| start.eq_ignore_ascii_case(b"-ERR unknown subcommand"));
        if !is_refusal(&answer.bytes) && !is_unknown_subcommand {
            self.lanes.pin(index, &self.session);
        }
        Ok(answer)
    }

    /// The lane of a RESP2 subscriber: everything goes there as it is, for the server to refuse in its own words.
    pub(super) fn captive_lane(&self) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.private.as_ref().is_some_and(|link| link.subscriptions().is_captive()))
    }

    /// All of a client's subscriptions are on one link, so that the counts in the confirmations are right.
    async fn subscribe(&mut self, verb: Verb, request: &Request<'_>, bytes: &Bytes) -> Result<Answer, Hangup> {
        let is_subscribed = |lane: &Lane| lane.private.as_ref().is_some_and(|link| link.subscriptions().any());
        let target = match (self.lanes.iter().position(is_subscribed), verb.family, request.argument(0)) {
            (Some(index), ..) => Target::Lane(index),
            (None, Family::Shard, Some(channel)) => Target::Slot(redis_protocol::redis_keyslot(channel)),
            (None, ..) => Target::Anywhere,
        };
        let expect = Expect::Confirmations(verb, request.argument_count());
        self.call(Call { expect, ..Call::new(bytes.clone(), target, Carrier::Private) }).await
    }

    /// The server keeps replying, so that replies still line up, and the proxy drops them.
    async fn set_reply_mode(&mut self, request: &Request<'_>, bytes: &Bytes) -> Result<Answer, Hangup> {
        let modes = [("on", ReplyMode::On), ("off", ReplyMode::Off), ("skip", ReplyMode::SkipNext)];
        let mode = modes.into_iter().find(|(word, _)| request.argument_count() == 2 && request.argument_is(1, word));
        let harmless =
            if mode.is_some() { Command::new("CLIENT").args(["REPLY", "ON"]).to_bytes() } else { bytes.clone() };
        let answer = self.call(Call::new(harmless, Target::Anywhere, Carrier::Private)).await?;
        match (mode.filter(|_| !answer.has_error), self.session.replies) {
            (None, ReplyMode::SkipNext) => {
                self.session.replies = ReplyMode::On;
                return Ok(Answer::default());
            }
            (None, _) | (Some((_, ReplyMode::SkipNext)), ReplyMode::Off) => {}
            (Some((_, mode)), _) => self.session.replies = mode,
        }
        Ok(answer)
    }

    /// From here on the connection is the client's alone and passes bytes unread, as replication needs.
    pub(super) fn pass_unread(&mut self, bytes: Bytes) -> Result<(), Hangup> {
        self.session.is_opaque = true;
        let (rulebook, index) = (self.worker.rulebook(), self.lanes.home());
        Request::all(&bytes).for_each(|request| rulebook.pass_unread(&request, &self.lanes.node(index).capabilities));
        let backlog = self.lanes.pin(index, &self.session).send_opaque(bytes);
        if backlog > self.worker.settings.limits.request_buffer {
            Err(Hangup::OverLimit("request_buffer"))
        } else {
            Ok(())
        }
    }

    fn spans_shards(&self, requests: &[u8]) -> bool {
        let needs_every_shard = |request| Spread::of(&request).is_some_and(Spread::needs_every_shard);
        self.lanes.is_cluster() && (!self.lanes.share_a_slot(requests) || Request::all(requests).any(needs_every_shard))
    }
}

/// A redirect that could not be followed would lead a cluster-aware client around the proxy.
fn hide_redirect(answer: Answer) -> Answer {
    if answer.bytes.starts_with(b"-MOVED ") || answer.bytes.starts_with(b"-ASK ") {
        Answer::of(error_reply(
            "this connection is bound to another shard, by a subscription or WATCH; use a second connection",
        ))
    } else {
        answer
    }
}
