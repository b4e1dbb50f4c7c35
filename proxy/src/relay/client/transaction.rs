//! WATCH, and transactions that do not arrive in one piece.
//!
//! On one server they run on a private link. In a cluster the proxy holds them back until EXEC, since only the keys
//! tell which node they belong to.

use bytes::Bytes;

use super::attach::Debt;
use super::call::{Call, Carrier, redirect_in, rejections};
use super::dispatch::OK;
use super::lanes::Target;
use super::perform::Unit;
use super::{Client, Hangup};
use crate::cluster::spread::Spread;
use crate::relay::ledger::Answer;
use crate::relay::link::error_reply;
use crate::resp::{self, Command, Request};
use crate::session::{Kind, Transaction};

const QUEUED: Bytes = Bytes::from_static(b"+QUEUED\r\n");
const CROSSSLOT: Bytes = Bytes::from_static(b"-CROSSSLOT Keys in request don't hash to the same slot\r\n");
const ABORTED: Bytes = Bytes::from_static(b"-EXECABORT Transaction discarded because of previous errors.\r\n");

impl Client {
    pub(super) async fn watch(&mut self, bytes: &Bytes) -> Result<Answer, Hangup> {
        let by_key = self.lanes.target_of(bytes);
        let target = self.lanes.transaction_lane().map_or(by_key, Target::Lane);
        let (answer, index) = self.call_and_locate(Call::new(bytes.clone(), target, Carrier::Private)).await?;
        if !answer.has_error {
            self.lanes[index].in_transaction = true;
            self.session.watched_slot = if let Target::Slot(slot) = by_key { Some(slot) } else { None };
        }
        Ok(answer)
    }

    pub(super) async fn multi(&mut self, request: &Request<'_>, bytes: &Bytes) -> Result<Answer, Hangup> {
        let answer = if self.lanes.is_cluster() && request.argument_count() == 0 {
            Answer::of(OK)
        } else {
            let answer = self.call(Call::new(bytes.clone(), Target::Anywhere, Carrier::Private)).await?;
            self.lanes[0].in_transaction |= !answer.has_error;
            answer
        };
        self.session.transaction = (!answer.has_error).then(Transaction::default);
        Ok(answer)
    }

    /// UNWATCH or DISCARD; or an EXEC without a MULTI, for the server to refuse.
    pub(super) async fn leave_transaction(&mut self, bytes: &Bytes) -> Result<Answer, Hangup> {
        let lane = self.lanes.transaction_lane();
        let answer =
            self.call(Call::new(bytes.clone(), lane.map_or(Target::Anywhere, Target::Lane), Carrier::Private)).await?;
        if let Some(index) = lane.filter(|_| !answer.has_error) {
            (self.lanes[index].in_transaction, self.session.transaction) = (false, None);
        }
        Ok(answer)
    }

    pub(super) async fn continue_transaction(
        &mut self,
        kind: Kind,
        request: &Request<'_>,
        bytes: &Bytes,
    ) -> Result<Answer, Hangup> {
        match kind {
            _ if self.lanes.is_cluster() => self.hold_back(kind, request, bytes).await,
            Kind::Exec => self.exec(bytes).await,
            Kind::Discard => self.leave_transaction(bytes).await,
            _ => {
                let answer = self.perform_one(bytes).await?;
                if let Some(transaction) = self.session.transaction.as_mut().filter(|_| answer.bytes == QUEUED) {
                    transaction.queued.extend_from_slice(bytes);
                }
                Ok(answer)
            }
        }
    }

    async fn exec(&mut self, exec: &Bytes) -> Result<Answer, Hangup> {
        let queued = self.session.transaction.take().unwrap_or_default().queued.freeze();
        let kinds: Vec<_> = Request::all(&queued).map(|request| Kind::of(&request)).collect();
        // Each of these bends EXEC's reply out of shape.
        if kinds
            .iter()
            .any(|kind| matches!(kind, Kind::Subscription(_) | Kind::Monitor | Kind::ReplyMode | Kind::Takeover))
        {
            return self.pass_unread(exec.clone());
        }
        let leaves_state = kinds
            .iter()
            .any(|kind| matches!(kind, Kind::Identity | Kind::Tracking | Kind::LibraryInfo | Kind::Stateful));
        self.lanes[0].is_pinned |= leaves_state;
        self.session.is_tracking |= kinds.contains(&Kind::Tracking);

        let rulebook = self.worker.rulebook();
        let unit = Unit { bytes: queued.clone(), target: Target::Lane(0) };
        let debts = self.debts_of_transaction(&rulebook, &unit, 0);
        let surveys = self.call_all(&Debt::surveys(&debts, Carrier::Shared)).await?;
        let answer =
            self.call(Call { writes: true, ..Call::new(exec.clone(), Target::Lane(0), Carrier::Private) }).await?;
        self.lanes[0].in_transaction = false;
        for ((request, kind), reply) in Request::all(&queued).zip(kinds).zip(resp::elements(&answer.bytes)) {
            if kind == Kind::Identity && !reply.starts_with(b"-") {
                self.session.apply(&request);
                self.lanes.follow_identity(&self.session);
            }
        }
        self.settle(&rulebook, &debts, &surveys, std::slice::from_ref(&answer)).await?;
        rulebook.publish_counts();
        Ok(answer)
    }

    async fn hold_back(&mut self, kind: Kind, request: &Request<'_>, bytes: &Bytes) -> Result<Answer, Hangup> {
        let Some(mut transaction) = self.session.transaction.take() else { return Ok(Answer::default()) };
        let fits_one_node = Spread::of(request).is_none_or(|spread| !spread.needs_every_shard());
        let reply = match kind {
            Kind::Exec if !transaction.doomed => return self.release(transaction).await,
            Kind::Exec | Kind::Discard => {
                self.unwatch().await?;
                return Ok(Answer::of(if kind == Kind::Exec { ABORTED } else { OK }));
            }
            Kind::Multi => "-ERR MULTI calls can not be nested\r\n".into(),
            Kind::Watch => "-ERR WATCH inside MULTI is not allowed\r\n".into(),
            _ if fits_one_node && (kind.is_shareable() || kind == Kind::Unwatch) => {
                transaction.queued.extend_from_slice(bytes);
                QUEUED
            }
            _ => {
                transaction.doomed = true;
                error_reply("in a cluster, a transaction can hold only core data commands that do not block")
            }
        };
        self.session.transaction = Some(transaction);
        Ok(Answer::of(reply))
    }

    /// Sends a transaction that was held back, and returns the reply to its EXEC.
    async fn release(&mut self, transaction: Transaction) -> Result<Answer, Hangup> {
        let bytes: Bytes =
            [&Command::new("MULTI").to_bytes()[..], &transaction.queued, &Command::new("EXEC").to_bytes()]
                .concat()
                .into();
        let (target, watched) = (self.lanes.target_of(&bytes), self.lanes.transaction_lane());
        let is_other_slot = matches!(target, Target::Slot(slot) if Some(slot) != self.session.watched_slot);
        let is_away_from_watch = is_other_slot && watched.is_some_and(|index| index != self.lanes.resolve(target));
        if is_away_from_watch || !self.lanes.share_a_slot(&bytes) {
            self.unwatch().await?;
            return Ok(Answer::of(CROSSSLOT));
        }
        let answer = self.perform(&[Unit { bytes, target: watched.map_or(target, Target::Lane) }]).await?.remove(0);
        if let Some(index) = self.lanes.transaction_lane() {
            self.lanes[index].in_transaction = false;
        }
        Ok(Answer::of(match (rejections(&answer).next(), resp::frames(&answer.bytes).last()) {
            // The watched keys have moved, which counts as a change: the client starts over.
            _ if redirect_in(&answer, &self.lanes.node(0).address).is_some() => {
                self.lanes.watcher.nudge();
                if self.session.identity.resp3 { "_\r\n" } else { "*-1\r\n" }.into()
            }
            // The client was told QUEUED, so this is its only chance to learn the cause.
            (Some(cause), Some(exec)) if exec == ABORTED => {
                [b"-EXECABORT Transaction discarded because of: ", &cause[1..]].concat().into()
            }
            (_, exec) => answer.bytes.slice_ref(exec.unwrap_or_default()),
        }))
    }

    async fn unwatch(&mut self) -> Result<(), Hangup> {
        if self.lanes.in_transaction() {
            self.leave_transaction(&Command::new("UNWATCH").to_bytes()).await?;
        }
        Ok(())
    }
}
