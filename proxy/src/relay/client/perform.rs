//! Carries out shareable requests and whole transactions one step at a time, and repairs what the server turned away.

use std::collections::BTreeSet;
use std::time::Instant;

use bytes::Bytes;

use super::attach::Debt;
use super::call::{Call, Carrier, last_error, rejections};
use super::forward::Run;
use super::lanes::Target;
use super::{Client, Hangup};
use crate::cluster::spread::Split;
use crate::relay::ledger::{Answer, Expect};
use crate::relay::permits::{Verdict, is_refusal};
use crate::relay::rulebook::{Course, Rulebook};
use crate::resp::{self, Request, Splice};
use crate::rules::HashWrite;
use crate::session::{Kind, batch};
use crate::upstream::Redirect;

/// One request, or a transaction from MULTI to EXEC, as the client sent it.
pub struct Unit {
    pub bytes: Bytes,
    pub target: Target,
}

/// Why a unit is being sent. Only what is new about it is recorded.
#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    First,
    Redirect,
    Refusal,
}

impl Client {
    fn unit(&self, bytes: Bytes) -> Unit {
        Unit { target: self.lanes.target_of(&bytes), bytes }
    }

    pub(super) async fn perform(&mut self, units: &[Unit]) -> Result<Vec<Answer>, Hangup> {
        let mut answers = self.attempt(units, Occasion::First).await?;
        self.retry(units, &mut answers).await?;
        Ok(answers)
    }

    pub(super) async fn perform_one(&mut self, request: &Bytes) -> Result<Answer, Hangup> {
        Ok(self.perform_each([request.clone()]).await?.remove(0))
    }

    /// One answer for each request or transaction. A request for several slots of a cluster is a unit on each.
    pub(super) async fn perform_each(
        &mut self,
        wholes: impl IntoIterator<Item = Bytes>,
    ) -> Result<Vec<Answer>, Hangup> {
        let (mut units, mut splits) = (Vec::new(), Vec::new());
        for whole in wholes {
            let split = self.lanes.is_cluster().then(|| Split::of(&Request::parse(&whole)?)).flatten();
            match &split {
                Some(split) => {
                    units.extend(split.parts().map(|(slot, bytes)| Unit { bytes, target: Target::Slot(slot) }))
                }
                None => units.push(self.unit(whole)),
            }
            splits.push(split);
        }
        let mut answers = self.perform(&units).await?.into_iter();
        let answer = |split: Option<Split>| match split {
            Some(split) => Some(Answer::of(split.join(answers.by_ref().map(|answer| answer.bytes)))),
            None => answers.next(),
        };
        Ok(splits.into_iter().filter_map(answer).collect())
    }

    pub(super) fn needs_recovery(&self, answer: &Answer) -> bool {
        let is_turned_away = |reply: &[u8]| is_refusal(reply) || self.is_redirect(reply);
        answer.has_error && !answer.is_last && resp::frames(&answer.bytes).any(is_turned_away)
    }

    fn is_redirect(&self, reply: &[u8]) -> bool {
        self.lanes.is_cluster() && Redirect::is_in(reply)
    }

    /// Gathers all that is in flight, and sends again, in order, what the server turned away.
    pub(super) async fn recover(&mut self, first: Run, answer: Answer) -> Result<(), Hangup> {
        let mut runs = vec![(first, answer)];
        self.in_flight = (0, 0);
        while let Some(mut run) = self.runs.pop_front() {
            let answer = self.socket.flushing(&mut run.replies).await;
            runs.push((run, answer));
        }
        let (rulebook, mut units, mut answers) = (self.worker.rulebook(), Vec::new(), Vec::new());
        for (run, mut replies) in runs {
            if replies.is_last {
                return Err(Hangup::After(last_error(&replies)));
            }
            for bytes in batch::units(&run.requests) {
                let unit = self.unit(run.requests.slice_ref(bytes));
                let mut answer = replies.split_off_front(Request::all(bytes).count());
                if rejections(&answer).any(|error| self.is_redirect(error)) {
                    let call = self.prepare(&unit, &rulebook, Occasion::Redirect).await?;
                    answer = self.follow(&call, answer, run.replies.first_receipt().link.address.clone()).await?.0;
                }
                units.push(unit);
                answers.push(answer);
            }
        }
        self.retry(&units, &mut answers).await?;
        answers.into_iter().try_for_each(|answer| self.deliver(answer))
    }

    /// Gives refused writes a second attempt, after a new look at what the user and the server allow.
    async fn retry(&mut self, units: &[Unit], answers: &mut [Answer]) -> Result<(), Hangup> {
        let refused = refused_writes(units, answers);
        for &index in &refused {
            let lane = self.lanes.resolve(units[index].target);
            self.lanes.permits(lane, &self.session).forget();
        }
        // A refusal has already doomed an open transaction, and an aborted one has lost its WATCH.
        if self.session.transaction.is_some() || units.iter().any(|unit| matches!(unit.target, Target::Lane(_))) {
            return Ok(());
        }
        for index in refused {
            answers[index] = self.attempt(&units[index..=index], Occasion::Refusal).await?.remove(0);
        }
        Ok(())
    }

    async fn attempt(&mut self, units: &[Unit], occasion: Occasion) -> Result<Vec<Answer>, Hangup> {
        let rulebook = self.worker.rulebook();
        let (mut calls, mut debts) = (Vec::with_capacity(units.len()), Vec::new());
        for (number, unit) in units.iter().enumerate() {
            let call = self.prepare(unit, &rulebook, occasion).await?;
            if self.session.transaction.is_none() {
                match call.expect {
                    Expect::Replies(1) => debts.extend(self.debt_of_request(&rulebook, unit, number)),
                    _ => debts.extend(self.debts_of_transaction(&rulebook, unit, number)),
                }
            }
            calls.push(call);
        }
        calls.splice(0..0, Debt::surveys(&debts, Carrier::Usual));
        let mut surveys = self.call_all(&calls).await?;
        let answers = surveys.split_off(calls.len() - units.len());
        self.settle(&rulebook, &debts, &surveys, &answers).await?;
        rulebook.publish_counts();
        Ok(answers)
    }

    /// The unit as it is to be sent, with its writes rewritten where the user may do that.
    async fn prepare(&mut self, unit: &Unit, rulebook: &Rulebook, occasion: Occasion) -> Result<Call, Hangup> {
        let (mut splice, mut count, mut writes) = (Splice::default(), 0, false);
        for request in Request::all(&unit.bytes) {
            let (kind, index) = (Kind::of(&request), self.lanes.resolve(unit.target));
            let mut course = rulebook.consult(kind, &request, &self.lanes.node(index).capabilities);
            let verdict = match course {
                Course::Rewrite(_, write) => self.verdict(index, write, &request).await,
                _ => Verdict::Both,
            };
            // A new view would give `Target::Lane` another meaning.
            if verdict == Verdict::Missing && !matches!(unit.target, Target::Lane(_)) {
                self.lanes.refresh().await?;
                course =
                    rulebook.consult(kind, &request, &self.lanes.node(self.lanes.resolve(unit.target)).capabilities);
            }
            rulebook.apply(course, verdict, &request, &unit.bytes, &mut splice);
            let is_setback = matches!(verdict, Verdict::OriginalOnly | Verdict::Missing);
            if occasion == Occasion::First || occasion == Occasion::Refusal && is_setback {
                rulebook.record(course, verdict, &self.session.identity, &request);
            }
            (count, writes) = (count + 1, writes || kind.may_write(&request));
        }
        let bytes = splice.finish(&unit.bytes);
        Ok(Call { bytes, expect: Expect::Replies(count), target: unit.target, carrier: Carrier::Usual, writes })
    }

    async fn verdict(&mut self, index: usize, write: HashWrite, request: &Request<'_>) -> Verdict {
        let permits = self.lanes.permits(index, &self.session).clone();
        if let Some(verdict) = permits.known(write, Instant::now()) {
            return verdict;
        }
        let (key, address) = (request.argument(0).unwrap_or_default(), &self.lanes.node(index).address);
        let learning = permits.learn(write, key, &self.worker.pool, address, &self.session.identity);
        // Without a verdict, try the rewrite where a refusal can still be repaired.
        let guess = if self.session.transaction.is_some() { Verdict::OriginalOnly } else { Verdict::Both };
        Box::pin(self.socket.flushing(learning)).await.unwrap_or(guess)
    }
}

/// The units with a hash write that were refused, and that can still run without overtaking what ran after them.
fn refused_writes(units: &[Unit], answers: &[Answer]) -> BTreeSet<usize> {
    let (mut refused, mut later) = (BTreeSet::new(), batch::Later::default());
    if answers.iter().any(|answer| answer.has_error) {
        for (index, (unit, answer)) in units.iter().zip(answers).enumerate().rev() {
            let mut requests = Request::all(&unit.bytes);
            if !rejections(answer).any(is_refusal) {
                requests.for_each(|request| later.note(&request));
            } else if requests.clone().any(|request| matches!(Kind::of(&request), Kind::HashWrite(_)))
                && requests.all(|request| later.commutes_with(&request))
            {
                refused.insert(index);
            }
        }
    }
    refused
}
