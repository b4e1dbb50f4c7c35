//! What a client has told the server about itself, and what its commands need. No sockets.

pub mod batch;
mod commands;
mod identity;
mod subscriptions;

use bytes::{Bytes, BytesMut};

pub use commands::{Kind, Word};
pub use identity::Identity;
pub use subscriptions::{Arrival, Family, Subscriptions, Verb};

use crate::resp::Request;

#[derive(Default)]
pub struct Session {
    pub identity: Identity,
    /// Whether the server has let this very client in. Until then it shares nothing: a shared connection may have been
    /// opened before the password changed.
    pub authenticated: bool,
    pub replies: ReplyMode,
    pub is_tracking: bool,
    /// Replies can no longer be matched with requests, so bytes pass both ways unread.
    pub is_opaque: bool,
    /// Between a MULTI and its EXEC, unless they arrived together.
    pub transaction: Option<Transaction>,
    /// In a cluster, the slot of the last WATCH.
    pub watched_slot: Option<u16>,
    /// The CLIENT SETINFO requests to repeat on a connection of the client's own.
    pub library_info: Vec<Bytes>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ReplyMode {
    #[default]
    On,
    Off,
    SkipNext,
}

#[derive(Default)]
pub struct Transaction {
    /// As the client sent them.
    pub queued: BytesMut,
    /// The proxy refused one of them.
    pub doomed: bool,
}

impl Session {
    /// Follows an AUTH, HELLO, SELECT or RESET that the server accepted.
    pub fn apply(&mut self, request: &Request<'_>) {
        self.identity.apply(request);
        self.authenticated = !request.is("reset");
        if request.is("reset") {
            (self.is_tracking, self.transaction) = (false, None);
            // A SKIP applies to the RESET itself.
            if self.replies == ReplyMode::Off {
                self.replies = ReplyMode::On;
            }
        }
    }

    /// Follows a CLIENT SETINFO that the server accepted.
    pub fn remember_library_info(&mut self, request: &Request<'_>) {
        let attribute = |request: &Request<'_>| request.argument(1).map(<[u8]>::to_ascii_lowercase);
        self.library_info
            .retain(|earlier| Request::parse(earlier).is_some_and(|earlier| attribute(&earlier) != attribute(request)));
        self.library_info.push(Bytes::copy_from_slice(request.frame()));
    }
}
