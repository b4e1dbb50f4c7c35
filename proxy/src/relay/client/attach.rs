//! Attaches TTLs after the write, on a server without the module. The client's reply waits for them.

use std::cell::LazyCell;

use bytes::BytesMut;
use jiff::Timestamp;

use super::call::{Call, Carrier};
use super::lanes::Target;
use super::perform::Unit;
use super::{Client, Hangup};
use crate::relay::ledger::Answer;
use crate::relay::permits::is_denial;
use crate::relay::rulebook::{Course, Obstacle, Rulebook};
use crate::resp::{self, Command, Request};
use crate::rules::{Attachment, KeyState, Means};
use crate::session::Kind;
use crate::session::batch::{self, FieldChange, Footprint};

/// TTLs that are owed if a write succeeds.
pub struct Debt<'a> {
    attachment: Attachment<'a>,
    rule: usize,
    target: Target,
    has_conditions: bool,
    /// Which answer holds the write's reply.
    unit: usize,
    /// In a transaction, which element of EXEC's reply it is.
    element: Option<usize>,
}

impl Debt<'_> {
    pub fn surveys(debts: &[Self], carrier: Carrier) -> Vec<Call> {
        let mut surveys = Errands::new(carrier);
        for debt in debts {
            debt.attachment.survey().inspect(|survey| surveys.push(debt, survey));
        }
        surveys.calls
    }
}

/// The proxy's own commands for some debts, encoded side by side in a few buffers.
struct Errands {
    calls: Vec<Call>,
    buffer: BytesMut,
    carrier: Carrier,
}

impl Errands {
    fn new(carrier: Carrier) -> Self {
        Self { calls: Vec::new(), buffer: BytesMut::new(), carrier }
    }

    fn push(&mut self, debt: &Debt<'_>, command: &Command) {
        const USUAL_COMMAND: usize = 128;
        if self.buffer.capacity() < USUAL_COMMAND {
            self.buffer = BytesMut::with_capacity(8 * USUAL_COMMAND);
        }
        command.encode(&mut self.buffer);
        self.calls.push(Call::new(self.buffer.split().freeze(), debt.target, self.carrier));
    }
}

impl Client {
    /// For a unit of one request, whose answer has this `number`.
    pub(super) fn debt_of_request<'a>(&self, rulebook: &Rulebook, unit: &'a Unit, number: usize) -> Option<Debt<'a>> {
        self.debt(rulebook, &Request::parse(&unit.bytes)?, unit.target, number)
    }

    fn debt<'a>(&self, rulebook: &Rulebook, request: &Request<'a>, target: Target, unit: usize) -> Option<Debt<'a>> {
        let capabilities = &self.lanes.node(self.lanes.resolve(target)).capabilities;
        if capabilities.module {
            return None;
        }
        let Course::Attach(rule, write) = rulebook.consult(Kind::of(request), request, capabilities) else {
            return None;
        };
        let attachment = Attachment::new(write, request, rulebook.plan(rule, request));
        // The write may be bound to a lane. What follows it goes wherever its key is.
        let target = if let Target::Lane(_) = target { self.lanes.target_of(request.frame()) } else { target };
        Some(Debt { attachment, rule, target, has_conditions: capabilities.expire_conditions, unit, element: None })
    }

    /// For the requests of one transaction, with or without its MULTI and EXEC.
    pub(super) fn debts_of_transaction<'a>(&self, rulebook: &Rulebook, unit: &'a Unit, number: usize) -> Vec<Debt<'a>> {
        if self.lanes.node(self.lanes.resolve(unit.target)).capabilities.module {
            return Vec::new();
        }
        let requests: Vec<_> = batch::commands(&unit.bytes).collect();
        let mut earlier = Footprint::default();
        let debt = |(position, request): (usize, &Request<'a>)| {
            earlier.note(request);
            let mut debt = self.debt(rulebook, request, unit.target, number)?;
            let (key, attachment) = (debt.attachment.key, &mut debt.attachment);
            attachment.skip_survey(|field| earlier.replaces(key) || earlier.field_change(key, field).is_some());
            // The survey cannot see a deadline that the transaction itself sets, and a guess might shorten it.
            let is_retimed = |field: &[u8]| earlier.field_change(key, field) == Some(FieldChange::Retimed);
            if attachment.write.overwrites() && attachment.exclude_fields(is_retimed) {
                rulebook.unenforced(debt.rule, key, Obstacle::Transaction);
            }
            Some(Debt { element: Some(position), ..debt })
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
        debts: &[Debt<'_>],
        surveys: &[Answer],
        answers: &[Answer],
    ) -> Result<(), Hangup> {
        if debts.is_empty() {
            return Ok(());
        }
        let (due, mut reads) = (due(debts, surveys, answers), Errands::new(Carrier::Usual));
        for (debt, _) in due.iter().filter(|(debt, _)| !debt.has_conditions) {
            reads.push(debt, &debt.attachment.key_survey());
        }
        let reads = self.call_all(&reads.calls).await?;
        let mut reads = reads.iter().map(|answer| &answer.bytes[..]);

        let now_ms = Timestamp::now().as_millisecond();
        let (mut errands, mut shares) = (Errands::new(Carrier::Usual), Vec::with_capacity(due.len()));
        for &(debt, survey) in &due {
            let read = if debt.has_conditions { None } else { reads.next() };
            let failure = [Some(survey), read].into_iter().flatten().find(|reply| reply.starts_with(b"-"));
            let before = errands.calls.len();
            if failure.is_none() {
                let state = read.and_then(resp::integer).map_or(KeyState::Conditional, KeyState::Read);
                debt.attachment.field_commands(survey, now_ms, |command| errands.push(debt, &command));
                debt.attachment.key_commands(state, |command| errands.push(debt, &command));
            }
            shares.push((debt, failure, before..errands.calls.len()));
        }
        errands.calls.iter_mut().for_each(|call| call.writes = true);

        let outcomes = self.call_all(&errands.calls).await?;
        for (debt, failure, share) in shares {
            let failed = || outcomes[share].iter().find(|outcome| outcome.has_error).map(|outcome| &outcome.bytes[..]);
            self.report(rulebook, debt, failure.or_else(failed));
        }
        Ok(())
    }

    fn report(&self, rulebook: &Rulebook, debt: &Debt<'_>, failure: Option<&[u8]>) {
        let Some(error) = failure else { return rulebook.count(debt.rule) };
        let (plan, has_conditions) = (debt.attachment.plan, debt.has_conditions);
        let means = &[Means::Native { fields: plan.field.is_some(), key: plan.key.is_some(), has_conditions }];
        let user = self.session.identity.user();
        let obstacle = if is_denial(error) { Obstacle::Acl { user, means } } else { Obstacle::Error(error) };
        rulebook.unenforced(debt.rule, debt.attachment.key, obstacle);
    }
}

/// The debts whose writes succeeded, each with the reply to its survey.
fn due<'a, 'b>(debts: &'a [Debt<'b>], surveys: &'a [Answer], answers: &[Answer]) -> Vec<(&'a Debt<'b>, &'a [u8])> {
    let (mut due, mut surveys) = (Vec::with_capacity(debts.len()), surveys.iter().map(|survey| &survey.bytes[..]));
    for of_unit in debts.chunk_by(|a, b| a.unit == b.unit) {
        let answer = &answers[of_unit[0].unit].bytes[..];
        let executed =
            LazyCell::new(|| Vec::from_iter(resp::frames(answer).last().into_iter().flat_map(resp::elements)));
        for debt in of_unit {
            let survey = if debt.attachment.needs_survey() { surveys.next() } else { Some(&[][..]) };
            let reply = debt.element.map_or(Some(answer), |element| executed.get(element).copied());
            if reply.is_some_and(|reply| debt.attachment.was_written(reply)) {
                due.extend(survey.map(|survey| (debt, survey)));
            }
        }
    }
    due
}
