//! Commands that change how a connection behaves from then on.

use bytes::Bytes;

use super::call::{Call, Carrier};
use super::lanes::Target;
use super::{Client, Hangup};
use crate::relay::ledger::{Answer, Expect};
use crate::relay::permits::is_refusal;
use crate::resp::{Command, Request};
use crate::session::{Family, ReplyMode, Subscriptions, Verb};

impl Client {
    /// Current clients try commands that older servers lack, and that must not cost each a connection.
    pub(super) async fn keep_state(&mut self, request: &Request<'_>, call: Call) -> Result<Answer, Hangup> {
        let shows_client = request.is("client") && (request.argument_is(0, "info") || request.argument_is(0, "list"));
        let carrier = if shows_client { Carrier::Pinned } else { call.carrier };
        let (answer, index) = self.call_and_locate(Call { carrier, ..call }).await?;
        let is_unknown_subcommand =
            answer.bytes.get(..23).is_some_and(|start| start.eq_ignore_ascii_case(b"-ERR unknown subcommand"));
        if !is_refusal(&answer.bytes) && !is_unknown_subcommand {
            self.lanes.pin(index, &self.session);
        }
        Ok(answer)
    }

    /// The lane of a RESP2 subscriber: everything goes there as it is, for the server to refuse in its own words.
    pub(super) fn captive_lane(&self) -> Option<usize> {
        self.lanes.listening(Subscriptions::is_captive)
    }

    /// All of a client's subscriptions are on one link, so that the counts in the confirmations are right.
    pub(super) async fn subscribe(
        &mut self,
        verb: Verb,
        request: &Request<'_>,
        bytes: &Bytes,
    ) -> Result<Answer, Hangup> {
        let target = match (self.lanes.listening(Subscriptions::any), verb.family, request.argument(0)) {
            (Some(index), ..) => Target::Lane(index),
            (None, Family::Shard, Some(channel)) => Target::Slot(redis_protocol::redis_keyslot(channel)),
            (None, ..) => Target::Anywhere,
        };
        let expect = Expect::Confirmations(verb, request.argument_count());
        let answer = self.call(Call { expect, ..Call::new(bytes.clone(), target, Carrier::Private) }).await?;
        if answer.has_error {
            return Ok(answer);
        }
        // Like messages, confirmations pass even under CLIENT REPLY OFF.
        self.socket.write(answer.bytes).map(|()| Answer::default())
    }

    /// The server keeps replying, so that replies still line up, and the proxy drops them.
    pub(super) async fn set_reply_mode(&mut self, request: &Request<'_>, bytes: &Bytes) -> Result<Answer, Hangup> {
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
    pub(super) fn pass_unread(&mut self, bytes: Bytes) -> Result<Answer, Hangup> {
        self.session.is_opaque = true;
        let (rulebook, index) = (self.worker.rulebook(), self.lanes.home());
        Request::all(&bytes).for_each(|request| rulebook.pass_unread(&request, &self.lanes.node(index).capabilities));
        let backlog = self.lanes.pin(index, &self.session).send_opaque(bytes);
        if backlog > self.worker.settings.limits.request_buffer {
            Err(Hangup::OverLimit("request_buffer"))
        } else {
            Ok(Answer::default())
        }
    }

    pub(super) async fn monitor(&mut self, call: Call) -> Result<Answer, Hangup> {
        match self.lanes.listening(|subscriptions| subscriptions.monitoring) {
            // The server ignores a second MONITOR.
            Some(_) => Ok(Answer::default()),
            None => self.call(Call { expect: Expect::Monitor, ..call }).await,
        }
    }
}
