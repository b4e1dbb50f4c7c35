//! What one field may hold, given all that its only writer has sent and been told. Times are Unix milliseconds.
//!
//! A client knows only that a command ran between its sending and its reply, and after a failure not even whether it
//! ran. So the model keeps every state that fits the story so far, and a reply that fits none of them is a fault.

use std::collections::BTreeSet;

use lapse_tests::Reply;

/// Some moment from `from` to `to`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub from: i64,
    pub to: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub ttl: i64,
    pub slides: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Get,
    Deadline,
    Set(i64),
    Increment,
    SetWithTtl(i64, i64),
    Expire(i64),
    Persist,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    value: i64,
    deadline: Option<Span>,
}

#[derive(Debug)]
pub struct Model {
    rule: Option<Rule>,
    /// `None` is an absent field.
    states: BTreeSet<Option<Entry>>,
}

impl Model {
    pub fn new(rule: Option<Rule>) -> Self {
        Self { rule, states: [None].into() }
    }

    /// The error lists the states that the reply contradicts.
    pub fn answered(&mut self, op: Op, when: Span, reply: &Reply) -> Result<(), String> {
        let outcomes = self.states_during(when).map(|state| self.apply(state, op, when));
        let fitting: BTreeSet<_> = outcomes.filter(|(_, due)| due.admits(reply)).map(|(state, _)| state).collect();
        if fitting.is_empty() {
            return Err(format!(
                "{op:?} during {when:?} answered {reply:?}, but the field was one of {:?}",
                self.states
            ));
        }
        self.states = fitting;
        Ok(())
    }

    /// The command ran once within `when`, or not at all.
    pub fn doubted(&mut self, op: Op, when: Span) {
        let if_it_ran: Vec<_> = self.states_during(when).map(|state| self.apply(state, op, when).0).collect();
        self.states.extend(if_it_ran);
    }

    fn states_during(&self, when: Span) -> impl Iterator<Item = Option<Entry>> {
        self.states.iter().flat_map(move |&state| {
            let deadline = state.and_then(|entry| entry.deadline);
            let may_live = deadline.is_none_or(|deadline| deadline.to >= when.from);
            let may_be_gone = deadline.is_some_and(|deadline| deadline.from <= when.to);
            [may_live.then_some(state), may_be_gone.then_some(None)].into_iter().flatten()
        })
    }

    fn apply(&self, state: Option<Entry>, op: Op, when: Span) -> (Option<Entry>, Expected) {
        let after = |ttl| Span { from: when.from + ttl, to: when.to + ttl };
        let old = state.and_then(|entry| entry.deadline);
        let ruled = self.rule.map(|rule| match (old, after(rule.ttl)) {
            (Some(old), new) if rule.slides => Span { from: old.from.max(new.from), to: old.to.max(new.to) },
            (old, new) => old.unwrap_or(new),
        });
        let integer = |number| Expected::Exactly(Reply::Int(number));
        let per_field = |number| Expected::OneIn(Span { from: number, to: number });
        match (op, state) {
            (Op::Get, None) => (None, Expected::Exactly(Reply::Nil)),
            (Op::Get, Some(entry)) => (state, Expected::Exactly(Reply::Bulk(entry.value.to_string().into()))),
            (Op::Set(value), _) => (Some(Entry { value, deadline: ruled }), integer(state.is_none().into())),
            (Op::Increment, _) => {
                let value = state.map_or(0, |entry| entry.value) + 1;
                (Some(Entry { value, deadline: ruled.or(old) }), integer(value))
            }
            (Op::SetWithTtl(value, ttl), _) => (Some(Entry { value, deadline: Some(after(ttl)) }), integer(1)),
            (Op::Delete, _) => (None, integer(state.is_some().into())),
            (Op::Deadline | Op::Expire(_) | Op::Persist, None) => (None, per_field(-2)),
            (Op::Deadline, Some(_)) => (state, old.map_or(per_field(-1), Expected::OneIn)),
            (Op::Expire(ttl), Some(entry)) => (Some(Entry { deadline: Some(after(ttl)), ..entry }), per_field(1)),
            (Op::Persist, Some(entry)) => (Some(Entry { deadline: None, ..entry }), per_field(old.map_or(-1, |_| 1))),
        }
    }
}

enum Expected {
    Exactly(Reply),
    /// An array of one integer in this range.
    OneIn(Span),
}

impl Expected {
    fn admits(&self, reply: &Reply) -> bool {
        match (self, reply) {
            (Self::Exactly(expected), _) => expected == reply,
            (Self::OneIn(span), Reply::Array(items)) => {
                matches!(items[..], [Reply::Int(number)] if (span.from..=span.to).contains(&number))
            }
            (Self::OneIn(_), _) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: i64) -> Span {
        Span { from: time, to: time + 10 }
    }

    /// Holds 7, until some time from 1000 to 1010.
    fn written() -> Model {
        let mut model = Model::new(Some(Rule { ttl: 1000, slides: true }));
        model.answered(Op::Set(7), at(0), &Reply::Int(1)).unwrap();
        model
    }

    #[test]
    fn a_field_may_go_neither_early_nor_late() {
        let fits = |time, reply| written().answered(Op::Get, at(time), &reply).is_ok();
        assert_eq!([989, 1000, 1011].map(|time| fits(time, Reply::Nil)), [false, true, true]);
        assert_eq!([989, 1000, 1011].map(|time| fits(time, Reply::Bulk("7".into()))), [true, true, false]);
    }

    #[test]
    fn a_ruled_field_must_have_its_deadline() {
        let fits = |deadline| written().answered(Op::Deadline, at(20), &Reply::Array(vec![Reply::Int(deadline)]));
        assert_eq!([-1, 999, 1005, 1011].map(|deadline| fits(deadline).is_ok()), [false, false, true, false]);
    }

    #[test]
    fn a_doubted_increment_counts_at_most_once() {
        let fits = |value: &str| {
            let mut model = written();
            model.doubted(Op::Increment, at(20));
            model.answered(Op::Get, at(40), &Reply::Bulk(value.into())).is_ok()
        };
        assert_eq!(["7", "8", "9"].map(fits), [true, true, false]);
    }
}
