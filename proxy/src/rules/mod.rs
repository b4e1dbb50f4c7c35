//! The rule engine: a key goes in, a plan comes out. No I/O and no clock.

mod date;
mod native;
mod pattern;
mod rights;
mod rule;
mod set;
mod template;
mod write;

pub use native::{Attachment, KeyState};
pub use pattern::{Part, Pattern, PatternError};
pub use rights::Means;
pub use rule::{Keep, KeyLifetime, Mode, Plan, Rule, Ttl, Window};
pub use set::{Matcher, RuleSet, TooComplex};
pub use template::{BadId, Template, TemplateError, check_id};
pub use write::HashWrite;
