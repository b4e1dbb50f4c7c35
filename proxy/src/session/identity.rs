//! Who a connection acts as.

use bytes::Bytes;

use crate::resp::{Command, Request};
use crate::upstream::Credentials;

/// Clients share a connection only if all of this is equal, password included.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub credentials: Option<Credentials>,
    pub db: i64,
    pub resp3: bool,
}

impl Identity {
    /// The commands that give a new connection this identity.
    pub fn prelude(&self) -> impl Iterator<Item = Command> + use<> {
        let hello = self.resp3.then(|| Command::new("HELLO").arg(3));
        let select = (self.db != 0).then(|| Command::new("SELECT").arg(self.db));
        [self.credentials.as_ref().map(Credentials::command), hello, select].into_iter().flatten()
    }

    pub fn user(&self) -> &[u8] {
        self.credentials.as_ref().and_then(|credentials| credentials.user.as_deref()).unwrap_or(b"default")
    }

    /// Whether [`Self::prelude`] could still rebuild the connection after `request`. It sets no name, and it selects the
    /// db as the last user, who may not be allowed to.
    pub fn is_rebuildable_after(&self, request: &Request<'_>) -> bool {
        let mut next = self.clone();
        next.apply(request);
        let sets_name = request.is("hello") && request.arguments().any(|word| word.eq_ignore_ascii_case(b"setname"));
        !sets_name && (next.db == 0 || next.user() == self.user())
    }

    /// Follows an AUTH, HELLO, SELECT or RESET that the server accepted.
    pub fn apply(&mut self, request: &Request<'_>) {
        let credentials = |user: Option<&[u8]>, password: Option<&[u8]>| {
            Some(Credentials { user: user.map(Bytes::copy_from_slice), password: Bytes::copy_from_slice(password?) })
        };
        let mut arguments = request.arguments();
        if request.is("auth") {
            let user = if request.argument_count() == 2 { arguments.next() } else { None };
            self.credentials = credentials(user, arguments.next());
        } else if request.is("hello") {
            self.resp3 = arguments.next().map_or(self.resp3, |version| version == b"3");
            while let Some(option) = arguments.next() {
                let value = arguments.next();
                if option.eq_ignore_ascii_case(b"auth") {
                    self.credentials = credentials(value, arguments.next());
                }
            }
        } else if request.is("select") {
            self.db = request.number(0).unwrap_or(self.db);
        } else {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_looks_like_an_option_is_still_a_name() {
        let hello = Command::new("HELLO").args(["3", "SETNAME", "auth", "AUTH", "app", "setname"]).to_bytes();
        let mut identity = Identity::default();
        identity.apply(&Request::parse(&hello).unwrap());
        let prelude: Vec<_> = identity.prelude().map(|command| command.to_bytes()).collect();
        assert_eq!(
            prelude,
            [Command::new("AUTH").args(["app", "setname"]).to_bytes(), Command::new("HELLO").arg(3).to_bytes()]
        );
    }
}
