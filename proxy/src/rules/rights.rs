//! The commands that a user must be allowed, beyond a write itself, for it to get its TTLs.

use super::HashWrite;

/// How a server is made to attach TTLs.
#[derive(Clone, Copy)]
pub enum Means {
    /// The module's form of this write.
    Module(HashWrite),
    Native {
        fields: bool,
        key: bool,
        /// EXPIRE takes NX and GT, so the key's TTL need not be read first.
        has_conditions: bool,
    },
}

impl Means {
    /// In lower case, as ACL rules name them.
    pub fn commands(self) -> Vec<String> {
        let (fields, key, has_conditions) = match self {
            Self::Module(write) => return vec![write.module_name().to_ascii_lowercase()],
            Self::Native { fields, key, has_conditions } => (fields, key, has_conditions),
        };
        let commands = [
            ("hpexpire", fields),
            ("hpexpireat", fields),
            ("hpexpiretime", fields),
            ("pexpire", key),
            ("pttl", key && !has_conditions),
        ];
        commands.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| name.into()).collect()
    }
}
