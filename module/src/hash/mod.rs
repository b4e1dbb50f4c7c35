//! One hash with its deadlines, wherever those are kept. Each change is also signalled, propagated and announced.

mod indexed;
mod native;

pub use indexed::Indexed;
pub use native::Native;

use crate::host::{Error, OwnedStr, Str};
use crate::index::Millis;
use crate::state::Scope;

/// What a command does to a deadline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retime {
    Keep,
    Clear,
    Set(Millis),
    /// The later of this and the present one.
    AtLeast(Millis),
    /// This, unless there is one already.
    IfNone(Millis),
}

impl Retime {
    pub fn apply(self, old: Option<Millis>) -> Option<Millis> {
        match self {
            Self::Keep => old,
            Self::Clear => None,
            Self::Set(deadline) => Some(deadline),
            Self::AtLeast(deadline) => old.max(Some(deadline)),
            Self::IfNone(deadline) => old.or(Some(deadline)),
        }
    }

    /// The deadline that it gives a field without one.
    pub fn deadline(self) -> Option<Millis> {
        self.apply(None)
    }
}

/// What the commands that both kinds of server may lack are written against. A missing key is an empty hash.
pub trait Hash<'a>: Sized {
    /// Fails if the key holds another type.
    fn open(scope: &'a Scope<'a>, key: &'a Str) -> Result<Self, Error>;
    /// Expires those of these fields that are due. It comes before any other use of them.
    fn expire_due<'f>(&mut self, fields: impl Iterator<Item = &'f Str>);
    fn has(&mut self, field: &Str) -> Result<bool, Error>;
    fn get(&mut self, field: &Str) -> Result<Option<OwnedStr>, Error>;
    /// Writes fields and values, as HSET does. Returns how many fields are new.
    fn set(&mut self, pairs: &[&Str], retime: Retime) -> Result<usize, Error>;
    /// Gives fields that exist a deadline that is still to come, or takes theirs away.
    fn set_deadline(&mut self, fields: &[&Str], deadline: Option<Millis>) -> Result<(), Error>;
    fn delete(&mut self, fields: &[&Str]) -> Result<(), Error>;
}

/// The fields of a list of fields and values.
pub fn fields_of<'a>(pairs: &[&'a Str]) -> impl Iterator<Item = &'a Str> + Clone {
    pairs.iter().copied().step_by(2)
}
