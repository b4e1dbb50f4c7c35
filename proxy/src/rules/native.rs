//! Carries out a plan on a server without the module.
//!
//! The client's write goes through untouched, and the TTLs follow once it has succeeded: wrapped in one MULTI, they
//! would also land after a write that failed.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{HashWrite, Plan, Ttl, Window};
use crate::resp::{self, Command, Request};

/// The TTLs that one write is owed.
pub struct Attachment<'a> {
    pub plan: Plan,
    pub key: &'a [u8],
    pub write: HashWrite,
    fields: Names<'a>,
    /// Those that may have a deadline which the write is about to clear.
    surveyed: Names<'a>,
}

type Names<'a> = SmallVec<[&'a [u8]; 1]>;

/// What the server can be told about the key's TTL.
pub enum KeyState {
    /// EXPIRE takes NX and GT, so the server decides.
    Conditional,
    /// What PTTL said after the write.
    Read(i64),
}

impl<'a> Attachment<'a> {
    pub fn new(write: HashWrite, request: &Request<'a>, plan: Plan) -> Self {
        let mut arguments = request.arguments();
        let key = arguments.next().unwrap_or_default();
        let fields: Names = plan.field.map(|_| arguments.step_by(2).collect()).unwrap_or_default();
        let surveyed = if write.overwrites() { Names::from_slice(&fields) } else { Names::new() };
        Self { plan, key, write, fields, surveyed }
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
        self.needs_survey().then(|| with_fields(self.command("HPEXPIRETIME"), &self.surveyed))
    }

    pub fn was_written(&self, reply: &[u8]) -> bool {
        !reply.starts_with(b"-") && (self.write != HashWrite::SetIfAbsent || resp::integer(reply) == Some(1))
    }

    pub fn field_commands(&self, survey: &[u8], now_ms: i64, mut send: impl FnMut(Command)) {
        let Some(Ttl { millis, window }) = self.plan.field.filter(|_| !self.fields.is_empty()) else { return };
        let expire = |condition| with_fields(self.command("HPEXPIRE").arg(millis).arg(condition), &self.fields);
        send(expire("NX"));
        if window == Window::Sliding && !self.write.overwrites() {
            send(expire("GT"));
        }
        let mut cleared = BTreeMap::<i64, Names>::new();
        for (field, deadline) in self.surveyed.iter().zip(resp::elements(survey).filter_map(resp::integer)) {
            if deadline > 0 && (window == Window::Fixed || deadline > now_ms + millis as i64) {
                cleared.entry(deadline).or_default().push(field);
            }
        }
        for (deadline, fields) in cleared {
            let restore = self.command("HPEXPIREAT").arg(deadline);
            send(with_fields(restore.args((window == Window::Sliding).then_some("GT")), &fields));
        }
    }

    /// What to ask after the write, for a [`KeyState::Read`].
    pub fn key_survey(&self) -> Command {
        self.command("PTTL")
    }

    pub fn key_commands(&self, state: KeyState, send: impl FnMut(Command)) {
        const NO_TTL: i64 = -1;
        let Some(Ttl { millis, window }) = self.plan.key else { return };
        let conditions: &[_] = match (state, window) {
            (KeyState::Conditional, Window::Fixed) => &[Some("NX")],
            (KeyState::Conditional, Window::Sliding) => &[Some("NX"), Some("GT")],
            (KeyState::Read(NO_TTL), _) => &[None],
            (KeyState::Read(left @ 0..), Window::Sliding) if left < millis as i64 => &[None],
            (KeyState::Read(_), _) => &[],
        };
        conditions.iter().map(|&condition| self.command("PEXPIRE").arg(millis).args(condition)).for_each(send);
    }

    /// It goes where the write went, so the key's slot is not worked out again.
    fn command(&self, name: &'static str) -> Command {
        Command::new(name).arg(self.key)
    }
}

fn with_fields(command: Command, fields: &[&[u8]]) -> Command {
    command.arg("FIELDS").arg(fields.len()).args(fields)
}
