//! The soak's keys, and the proxies' rules for them.

use crate::model::Rule;

const TTL_MS: i64 = 3000;
pub const STREAM: &str = "events";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    SlidingFields,
    FixedFields,
    /// One field to a key, so that the key's TTL is the field's.
    SlidingKeys,
    /// The application sets and clears these TTLs itself.
    Unruled,
}

impl Family {
    pub const ALL: [Self; 4] = [Self::SlidingFields, Self::FixedFields, Self::SlidingKeys, Self::Unruled];

    pub fn prefix(self) -> &'static str {
        ["seen", "cap", "day", "own"][self as usize]
    }

    pub fn rule(self) -> Option<Rule> {
        (self != Self::Unruled).then_some(Rule { ttl: TTL_MS, slides: self != Self::FixedFields })
    }

    /// Writers share one large hash and many small ones, which the server encodes differently.
    pub fn key_of(self, field: &str, number: usize) -> String {
        match self {
            Self::SlidingKeys => format!("{}:{field}", self.prefix()),
            _ if number.is_multiple_of(2) => format!("{}:large", self.prefix()),
            _ => format!("{}:{}", self.prefix(), number % 200),
        }
    }
}

pub fn proxy_settings() -> String {
    format!(
        r#"timeout = "2s"
[offline]
stream = "{STREAM}"
unlink = ["ad:<ad>", "ad:<ad>:<date>"]
[[rule]]
match = "seen:<id>"
field_ttl = "{TTL_MS}ms"
[[rule]]
match = "cap:<id>"
field_ttl = "{TTL_MS}ms"
window = "fixed"
[[rule]]
match = "day:<id>"
key_ttl = "{TTL_MS}ms"
"#
    )
}
