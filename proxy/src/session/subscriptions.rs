//! Tells replies from the frames that a server sends unasked.

use crate::resp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Channel,
    Pattern,
    Shard,
}

/// One of the six commands that subscribe and unsubscribe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verb {
    pub family: Family,
    pub joins: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    Reply,
    /// One of the frames that answer the awaited verb.
    Confirmation,
    Unasked,
}

/// What one connection listens to, as its confirmations tell.
#[derive(Default)]
pub struct Subscriptions {
    channels: i64,
    patterns: i64,
    shards: i64,
    pub resp2: bool,
    pub monitoring: bool,
}

impl Subscriptions {
    pub fn count(&self, family: Family) -> i64 {
        match family {
            Family::Channel => self.channels,
            Family::Pattern => self.patterns,
            Family::Shard => self.shards,
        }
    }

    pub fn any(&self) -> bool {
        self.channels + self.patterns + self.shards > 0
    }

    /// A RESP2 subscriber may run almost nothing else.
    pub fn is_captive(&self) -> bool {
        self.resp2 && self.any()
    }

    pub fn classify(&mut self, frame: &[u8], awaited: Option<Verb>) -> Arrival {
        let is_push = match frame {
            [b'>', ..] => true,
            [b'*', ..] if awaited.is_some() || self.is_captive() => false,
            [b'+', b'0'..=b'9', ..] if self.monitoring => return Arrival::Unasked,
            _ => return Arrival::Reply,
        };
        let mut elements = resp::elements(frame);
        let (family, joins) = match elements.next().and_then(resp::payload).unwrap_or_default() {
            b"subscribe" => (Family::Channel, true),
            b"unsubscribe" => (Family::Channel, false),
            b"psubscribe" => (Family::Pattern, true),
            b"punsubscribe" => (Family::Pattern, false),
            b"ssubscribe" => (Family::Shard, true),
            b"sunsubscribe" => (Family::Shard, false),
            b"message" | b"pmessage" | b"smessage" => return Arrival::Unasked,
            _ => return if is_push { Arrival::Unasked } else { Arrival::Reply },
        };
        // The server counts channels and patterns together, and shard channels apart.
        let total = elements.nth(1).and_then(resp::integer).unwrap_or(0);
        match family {
            Family::Channel => self.channels = total - self.patterns,
            Family::Pattern => self.patterns = total - self.channels,
            Family::Shard => self.shards = total,
        }
        self.resp2 = !is_push;
        if awaited == Some(Verb { family, joins }) { Arrival::Confirmation } else { Arrival::Unasked }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_is_a_message_only_to_a_resp2_subscriber() {
        let subscribe = Some(Verb { family: Family::Channel, joins: true });
        let lookalike = b"*3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$1\r\nx\r\n";
        for (kind, expected) in [('*', Arrival::Unasked), ('>', Arrival::Reply)] {
            let mut subscriptions = Subscriptions::default();
            assert_eq!(subscriptions.classify(lookalike, None), Arrival::Reply);
            let confirmation = format!("{kind}3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n");
            assert_eq!(subscriptions.classify(confirmation.as_bytes(), subscribe), Arrival::Confirmation);
            assert_eq!(subscriptions.classify(lookalike, None), expected);
        }
    }
}
