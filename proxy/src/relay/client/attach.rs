//! Attaches TTLs after the write, on a server without the module. The client's reply waits for them.

use bytes::Bytes;
use jiff::Timestamp;

use super::call::{Call, Carrier};
use super::lanes::Target;
use super::{Client, Hangup};
use crate::relay::ledger::Answer;
use crate::relay::permits::is_denial;
use crate::relay::rulebook::{Course, Obstacle, Rulebook};
use crate::resp::{self, Command, Request};
use crate::rules::{Attachment, KeyState};
use crate::session::Kind;
use crate::session::batch::{FieldChange, Footprint};

/// TTLs that are owed if a write succeeds.
pub struct Debt {
    attachment: Attachment,
    rule: usize,
    has_conditions: bool,
    /// Which answer holds the write's reply.
    unit: usize,
    /// In a transaction, which element of EXEC's reply it is.
    element: Option<usize>,
}

impl Debt {
    pub fn surveys(debts: &[Self], carrier: Carrier) -> Vec<Call> {
        debts.iter().filter_map(|debt| debt.attachment.survey()).map(|survey| Call::own(&survey, carrier)).collect()
    }
}

impl Client {
    /// For one request, or for the requests of one transaction, with or without its MULTI and EXEC.
    pub(super) fn debts<'a>(
        &self,
        rulebook: &Rulebook,
        bytes: &'a Bytes,
        target: Target,
        unit: usize,
        is_transaction: bool,
    ) -> Vec<Debt> {
        let capabilities = &self.lanes.node(self.lanes.resolve(target)).capabilities;
        if capabilities.module {
            return Vec::new();
        }
        let requests: Vec<_> = Request::all(bytes).filter(|request| !request.is("multi")).collect();
        let mut earlier = Footprint::default();
        let debt = |(position, request): (usize, &Request<'a>)| {
            earlier.note(request);
            let Course::Attach(rule, write) = rulebook.consult(Kind::of(request), request, capabilities) else {
                return None;
            };
            let (key, plan) = (request.argument(0)?, rulebook.plan(rule, request));
            let mut attachment = Attachment::new(write, request, bytes, plan);
            attachment.skip_survey(|field| earlier.replaces(key) || earlier.field_change(key, field).is_some());
            // The survey cannot see a deadline that the transaction itself sets, and a guess might shorten it.
            let is_retimed = |field: &[u8]| earlier.field_change(key, field) == Some(FieldChange::Retimed);
            if write.overwrites() && attachment.exclude_fields(is_retimed) {
                rulebook.unenforced(rule, key, Obstacle::Transaction);
            }
            let element = is_transaction.then_some(position);
            Some(Debt { attachment, rule, has_conditions: capabilities.expire_conditions, unit, element })
        };
        let candidates: Vec<_> = requests.iter().enumerate().map(debt).collect();

        // TTLs that follow the EXEC must not land on a key that has been replaced, or override the application's own.
        let (mut debts, mut later) = (Vec::new(), Footprint::default());
        for (request, candidate) in requests.iter().zip(candidates).rev() {
            let key = request.argument(0).unwrap_or_default();
            match candidate {
                None => later.note(request),
                Some(debt) if later.replaces(key) => rulebook.unenforced(debt.rule, key, Obstacle::Transaction),
                Some(mut debt) => {
                    debt.attachment.plan.key.take_if(|_| later.sets_key_ttl(key));
                    debt.attachment.exclude_fields(|field| later.field_change(key, field).is_some());
                    debts.push(debt);
                }
            }
        }
        debts.reverse();
        debts
    }

    /// `surveys` answer [`Debt::surveys`], and `answers` the units.
    pub(super) async fn settle(
        &mut self,
        rulebook: &Rulebook,
        debts: Vec<Debt>,
        surveys: &[Answer],
        answers: &[Answer],
    ) -> Result<(), Hangup> {
        if debts.is_empty() {
            return Ok(());
        }
        let due = due(debts, surveys, answers);
        let blind = due.iter().filter(|(debt, _)| !debt.has_conditions);
        let reads: Vec<_> = blind
            .map(|(debt, _)| Call::own(&Command::new("PTTL").key(debt.attachment.key()), Carrier::Usual))
            .collect();
        let mut reads = self.call_all(&reads).await?.into_iter();

        let (now_ms, mut calls, mut shares) = (Timestamp::now().as_millisecond(), Vec::new(), Vec::new());
        for (debt, survey) in &due {
            let read = if debt.has_conditions { None } else { reads.next().map(|answer| answer.bytes) };
            let failure =
                [Some(survey), read.as_ref()].into_iter().flatten().find(|reply| reply.starts_with(b"-")).cloned();
            let before = calls.len();
            if failure.is_none() {
                let state = read.as_deref().and_then(resp::integer).map_or(KeyState::Conditional, KeyState::Read);
                let commands = debt
                    .attachment
                    .field_commands(survey, now_ms)
                    .into_iter()
                    .chain(debt.attachment.key_commands(state));
                calls.extend(commands.map(|command| Call { writes: true, ..Call::own(&command, Carrier::Usual) }));
            }
            shares.push((failure, before..calls.len()));
        }

        let outcomes = self.call_all(&calls).await?;
        for ((debt, _), (failure, share)) in due.iter().zip(shares) {
            let failed =
                || outcomes[share].iter().find(|outcome| outcome.has_error).map(|outcome| outcome.bytes.clone());
            self.report(rulebook, debt, failure.or_else(failed));
        }
        Ok(())
    }

    fn report(&self, rulebook: &Rulebook, debt: &Debt, failure: Option<Bytes>) {
        let Some(error) = failure else { return rulebook.count(debt.rule) };
        let commands = match (debt.attachment.plan.field, debt.attachment.plan.key) {
            (Some(_), Some(_)) => "+hpexpire +hpexpireat +hpexpiretime +pexpire",
            (Some(_), None) => "+hpexpire +hpexpireat +hpexpiretime",
            (None, _) => "+pexpire +pttl",
        };
        let user = self.session.identity.user();
        let obstacle = if is_denial(&error) { Obstacle::Acl { user, commands } } else { Obstacle::Error(&error) };
        rulebook.unenforced(debt.rule, debt.attachment.key(), obstacle);
    }
}

/// The debts whose writes succeeded, each with the reply to its survey.
fn due(debts: Vec<Debt>, surveys: &[Answer], answers: &[Answer]) -> Vec<(Debt, Bytes)> {
    let last_replies: Vec<_> =
        answers.iter().map(|answer| resp::frames(&answer.bytes).last().unwrap_or_default()).collect();
    let mut elements = vec![None; answers.len()];
    let mut surveys = surveys.iter().map(|survey| survey.bytes.clone());
    let with_survey = |debt: Debt| {
        let survey = if debt.attachment.needs_survey() { surveys.next()? } else { Bytes::new() };
        let reply = match (debt.element, last_replies[debt.unit]) {
            (None, reply) => reply,
            (Some(element), exec) => {
                *elements[debt.unit].get_or_insert_with(|| Vec::from_iter(resp::elements(exec))).get(element)?
            }
        };
        debt.attachment.was_written(reply).then_some((debt, survey))
    };
    debts.into_iter().filter_map(with_survey).collect()
}
