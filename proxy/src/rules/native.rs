//! Carries out a plan on a server without the module.
//!
//! The client's write goes through untouched, and the TTLs follow once it has succeeded: wrapped in one MULTI, they
//! would also land after a write that failed.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{HashWrite, Plan, Ttl, Window};
use crate::resp::{self, Command, Request};

/// The TTLs that one write is owed.
pub struct Attachment {
    pub plan: Plan,
    write: HashWrite,
    key: Bytes,
    fields: Vec<Bytes>,
    /// Those that may have a deadline which the write is about to clear.
    surveyed: Vec<Bytes>,
}

/// What the server can be told about the key's TTL.
pub enum KeyState {
    /// EXPIRE takes NX and GT, so the server decides.
    Conditional,
    /// What PTTL said after the write.
    Read(i64),
}

impl Attachment {
    /// `request` lies within `source`.
    pub fn new(write: HashWrite, request: &Request<'_>, source: &Bytes, plan: Plan) -> Self {
        let mut arguments = request.arguments().map(|argument| source.slice_ref(argument));
        let key = arguments.next().unwrap_or_default();
        let fields: Vec<_> = arguments.step_by(2).filter(|_| plan.field.is_some()).collect();
        Self { plan, write, key, surveyed: if write.overwrites() { fields.clone() } else { Vec::new() }, fields }
    }

    pub fn key(&self) -> &Bytes {
        &self.key
    }

    /// Leaves these fields to the application, and returns whether there were any.
    pub fn exclude_fields(&mut self, excluded: impl Fn(&[u8]) -> bool) -> bool {
        let before = self.fields.len();
        self.fields.retain(|field| !excluded(field));
        self.skip_survey(excluded);
        self.fields.len() < before
    }

    /// For fields that will have no deadline by the time of the write, whatever they have now.
    pub fn skip_survey(&mut self, skipped: impl Fn(&[u8]) -> bool) {
        self.surveyed.retain(|field| !skipped(field));
    }

    pub fn needs_survey(&self) -> bool {
        !self.surveyed.is_empty()
    }

    /// What to ask just before the write: HSET is about to clear deadlines that the rule must respect.
    pub fn survey(&self) -> Option<Command> {
        self.needs_survey().then(|| with_fields(Command::new("HPEXPIRETIME").key(&self.key), self.surveyed.iter()))
    }

    pub fn was_written(&self, reply: &[u8]) -> bool {
        !reply.starts_with(b"-") && (self.write != HashWrite::SetIfAbsent || resp::integer(reply) == Some(1))
    }

    pub fn field_commands(&self, survey: &[u8], now_ms: i64) -> Vec<Command> {
        let Some(Ttl { millis, window }) = self.plan.field.filter(|_| !self.fields.is_empty()) else {
            return Vec::new();
        };
        let expire = |condition| {
            with_fields(Command::new("HPEXPIRE").key(&self.key).arg(millis).arg(condition), self.fields.iter())
        };
        let mut commands = vec![expire("NX")];
        if window == Window::Sliding && !self.write.overwrites() {
            commands.push(expire("GT"));
        }
        let mut cleared = BTreeMap::<i64, Vec<&Bytes>>::new();
        for (field, deadline) in self.surveyed.iter().zip(resp::elements(survey).filter_map(resp::integer)) {
            if deadline > 0 && (window == Window::Fixed || deadline > now_ms + millis as i64) {
                cleared.entry(deadline).or_default().push(field);
            }
        }
        commands.extend(cleared.into_iter().map(|(deadline, fields)| {
            let restore = Command::new("HPEXPIREAT").key(&self.key).arg(deadline);
            with_fields(restore.args((window == Window::Sliding).then_some("GT")), fields.into_iter())
        }));
        commands
    }

    pub fn key_commands(&self, state: KeyState) -> Vec<Command> {
        const NO_TTL: i64 = -1;
        let Some(Ttl { millis, window }) = self.plan.key else { return Vec::new() };
        let expire = || Command::new("PEXPIRE").key(&self.key).arg(millis);
        match (state, window) {
            (KeyState::Conditional, Window::Fixed) => vec![expire().arg("NX")],
            (KeyState::Conditional, Window::Sliding) => vec![expire().arg("NX"), expire().arg("GT")],
            (KeyState::Read(NO_TTL), _) => vec![expire()],
            (KeyState::Read(left @ 0..), Window::Sliding) if left < millis as i64 => vec![expire()],
            (KeyState::Read(_), _) => Vec::new(),
        }
    }
}

fn with_fields<'a>(command: Command, fields: impl ExactSizeIterator<Item = &'a Bytes>) -> Command {
    command.arg("FIELDS").arg(fields.len()).args(fields)
}
