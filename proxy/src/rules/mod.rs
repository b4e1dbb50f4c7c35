//! The rule engine: a key goes in, a plan comes out. No I/O and no clock.

mod date;
mod pattern;
mod rule;
mod set;
mod template;

pub use pattern::{Part, Pattern, PatternError};
pub use rule::{Keep, KeyLifetime, Mode, Plan, Rule, Ttl, Window};
pub use set::{Matcher, RuleSet, TooComplex};
pub use template::{BadId, Template, TemplateError, check_id};
