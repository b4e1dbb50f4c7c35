//! Hands the replies on one upstream connection to those who asked. No sockets.
//!
//! The one invariant: tickets stand in the order in which their requests were written, and a ticket leaves only when
//! its last reply has been read or the connection is given up. A reply can therefore never reach the wrong request.

use std::collections::VecDeque;
use std::mem;

use bytes::{BufMut, Bytes, BytesMut};
use tokio::sync::oneshot;

use crate::metrics::METRICS;
use crate::resp::{self, Inbox, MalformedReply, ReplyScanner};
use crate::session::{Arrival, Subscriptions, Verb};

/// From this many bytes, the rest of a string is worth a read of its own.
const LARGE_STRING: usize = 64 * 1024;

/// How the errors begin after which a server hangs up. Only a private link looks for them: on a shared one, a script
/// that made one up would close other clients.
const FAREWELLS: [&str; 7] = [
    "-ERR Protocol error: invalid bulk length",
    "-ERR Protocol error: invalid multibulk length",
    "-ERR Protocol error: unauthenticated",
    "-ERR max number of clients",
    "-DENIED Redis is running in protected mode",
    "-DENIED Running in protected mode",
    "-UNBLOCKED force unblock",
];

#[derive(Clone, Copy)]
pub enum Expect {
    Replies(usize),
    /// One for each name; with no names, until none of the family is left. An error ends them too.
    Confirmations(Verb, usize),
    /// One reply, and if that is no error, a line for each command that the server runs.
    Monitor,
}

#[derive(Default)]
pub struct Answer {
    /// Whole frames, as the server sent them.
    pub bytes: Bytes,
    pub has_error: bool,
    /// The client cannot go on: close it after these bytes.
    pub is_last: bool,
}

impl Answer {
    /// Removes the first `count` replies.
    pub fn split_off_front(&mut self, count: usize) -> Self {
        let note = |(length, has_error), reply: &[u8]| (length + reply.len(), has_error || reply.starts_with(b"-"));
        let (length, has_error) = resp::frames(&self.bytes).take(count).fold((0, false), note);
        Self { bytes: self.bytes.split_to(length), has_error, is_last: false }
    }

    /// For a single reply.
    pub fn of(bytes: Bytes) -> Self {
        Self { has_error: bytes.starts_with(b"-"), bytes, is_last: false }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error(transparent)]
    Malformed(#[from] MalformedReply),
    #[error("a reply is larger than limits.reply_buffer")]
    Overflow,
}

struct Ticket {
    expect: Expect,
    left: usize,
    has_error: bool,
    overflowed: bool,
    /// Replies that a push came between.
    earlier: BytesMut,
    sender: oneshot::Sender<Answer>,
}

pub struct Ledger {
    pub subscriptions: Subscriptions,
    /// The bytes are no longer RESP, and all count as pushes.
    pub is_opaque: bool,
    is_private: bool,
    /// The server is hanging up, though that may take a while to show on the socket.
    is_dismissed: bool,
    /// The most bytes that one ticket may gather.
    limit: usize,
    tickets: VecDeque<Ticket>,
    answered: u64,
    /// Each with the number of tickets whose replies go before it.
    pushes: VecDeque<(u64, Bytes)>,
    received: Inbox,
    /// The bytes at the front of `received` that are whole replies for the first ticket.
    gathered: usize,
    /// The start of the unfinished frame has been dropped.
    is_beheaded: bool,
    scanner: ReplyScanner,
}

impl Ledger {
    pub fn new(is_private: bool, limit: usize) -> Self {
        Self {
            subscriptions: Subscriptions::default(),
            is_opaque: false,
            is_private,
            is_dismissed: false,
            limit,
            tickets: VecDeque::new(),
            answered: 0,
            pushes: VecDeque::new(),
            received: Inbox::default(),
            gathered: 0,
            is_beheaded: false,
            scanner: ReplyScanner::default(),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.tickets.is_empty()
    }

    pub fn unanswered(&self) -> usize {
        self.tickets.len()
    }

    pub fn has_pushes(&self) -> bool {
        !self.pushes.is_empty()
    }

    /// Whether nothing is owed, nothing is left over, and the server will listen to more.
    pub fn is_clean(&self) -> bool {
        self.is_settled() && !self.has_pushes() && !self.is_dismissed
    }

    /// Returns the ticket's number, and where its answer will arrive.
    pub fn issue(&mut self, expect: Expect) -> (u64, oneshot::Receiver<Answer>) {
        let (sender, receiver) = oneshot::channel();
        let left = match expect {
            Expect::Replies(count) | Expect::Confirmations(_, count) => count,
            Expect::Monitor => 1,
        };
        self.tickets.push_back(Ticket {
            expect,
            left,
            has_error: false,
            overflowed: false,
            earlier: BytesMut::new(),
            sender,
        });
        (self.answered + self.tickets.len() as u64 - 1, receiver)
    }

    /// The next push that goes before the replies of ticket `number`.
    pub fn push_before(&mut self, number: u64) -> Option<Bytes> {
        self.pushes.front().filter(|(after, _)| *after <= number)?;
        self.pushes.pop_front().map(|(_, push)| push)
    }

    /// Where the rest of a large string is to go, if one is arriving. [`Self::absorb`] has to follow, with no bytes.
    pub fn room(&mut self) -> Option<impl BufMut + use<'_>> {
        let length = self.gathered + self.scanner.known_length();
        let missing = length.saturating_sub(self.received.len());
        (missing >= LARGE_STRING && length <= self.limit && !self.is_opaque).then(|| self.received.room(missing))
    }

    pub fn absorb(&mut self, bytes: &[u8]) -> Result<(), LedgerError> {
        self.received.extend(bytes);
        if self.is_opaque {
            self.pushes.push_back((0, self.received.take(self.received.len()).freeze()));
            return Ok(());
        }
        while let Some(length) = self.scanner.frame_length(&self.received[self.gathered..])? {
            if self.is_private {
                self.sort_frame(length)?;
            } else if self.received[self.gathered] == b'>' && !self.is_beheaded {
                // Someone has redirected invalidations to this connection, and nobody on it asked for them.
                self.cut_out(length);
            } else {
                self.count_reply(length, false)?;
            }
        }
        self.enforce_limit()
    }

    /// Answers every ticket with the replies that it has, and `error` for each that it lacks.
    pub fn abandon(&mut self, error: &[u8], is_last: bool) {
        let mut gathered = mem::take(&mut self.received).take(mem::take(&mut self.gathered));
        for mut ticket in self.tickets.drain(..) {
            let missing = if let Expect::Replies(_) = ticket.expect { ticket.left } else { 1 };
            ticket.earlier.unsplit(mem::take(&mut gathered));
            ticket.earlier.extend_from_slice(&error.repeat(missing));
            ticket.has_error = true;
            ticket.answer(BytesMut::new(), is_last);
        }
    }

    fn sort_frame(&mut self, length: usize) -> Result<(), MalformedReply> {
        let frame = &self.received[self.gathered..][..length];
        self.is_dismissed |= FAREWELLS.iter().any(|farewell| frame.starts_with(farewell.as_bytes()));
        let expect = self.tickets.front().map(|ticket| ticket.expect);
        let awaited = if let Some(Expect::Confirmations(verb, _)) = expect { Some(verb) } else { None };
        match (self.subscriptions.classify(frame, awaited), expect) {
            (Arrival::Unasked, _) | (_, None) => {
                let push = self.cut_out(length);
                let is_mid_ticket = self.tickets.front().is_some_and(|ticket| !ticket.earlier.is_empty());
                self.pushes.push_back((self.answered + u64::from(is_mid_ticket), push));
                Ok(())
            }
            (Arrival::Confirmation, Some(Expect::Confirmations(verb, 0))) => {
                self.tickets[0].left = 1 + usize::from(self.subscriptions.count(verb.family) > 0);
                self.count_reply(length, false)
            }
            (arrival, Some(expect)) => {
                self.subscriptions.monitoring |= matches!(expect, Expect::Monitor) && !frame.starts_with(b"-");
                self.count_reply(length, awaited.is_some() && arrival == Arrival::Reply)
            }
        }
    }

    /// Takes a frame that is no reply from behind the replies gathered so far.
    fn cut_out(&mut self, length: usize) -> Bytes {
        if let Some(ticket) = self.tickets.front_mut() {
            ticket.earlier.unsplit(self.received.take(mem::take(&mut self.gathered)));
        }
        self.received.take(length).freeze()
    }

    #[inline]
    fn count_reply(&mut self, length: usize, ends_ticket: bool) -> Result<(), MalformedReply> {
        let ticket = self.tickets.front_mut().ok_or(MalformedReply)?;
        ticket.has_error |= self.received[self.gathered] == b'-';
        ticket.left = if ends_ticket { 0 } else { ticket.left - 1 };
        (self.gathered, self.is_beheaded) = (self.gathered + length, false);
        if ticket.left == 0 {
            self.answer_first();
        }
        Ok(())
    }

    fn answer_first(&mut self) {
        let replies = self.received.take(mem::take(&mut self.gathered));
        self.answered += 1;
        if let Some(ticket) = self.tickets.pop_front() {
            ticket.answer(replies, self.is_dismissed);
        }
    }

    /// Reads past replies that are too large to hold, so that only their own client suffers.
    fn enforce_limit(&mut self) -> Result<(), LedgerError> {
        let too_large = self.received.len() > self.limit;
        if let Some(ticket) = self.tickets.front_mut().filter(|ticket| too_large || ticket.overflowed) {
            if !mem::replace(&mut ticket.overflowed, true) {
                METRICS.clients_dropped.with_label_values(&["reply_buffer"]).inc();
            }
            if self.is_private {
                return Err(LedgerError::Overflow);
            }
            let unfinished = self.scanner.discard(self.received.len() - self.gathered);
            self.is_beheaded |= unfinished > 0;
            self.received.take(mem::take(&mut self.gathered) + unfinished);
        }
        Ok(())
    }
}

impl Ticket {
    fn answer(mut self, replies: BytesMut, is_last: bool) {
        self.earlier.unsplit(replies);
        let answer = if self.overflowed {
            let bytes = Bytes::from_static(b"-ERR lapse: the reply is larger than limits.reply_buffer\r\n");
            Answer { is_last: true, ..Answer::of(bytes) }
        } else {
            Answer { bytes: self.earlier.freeze(), has_error: self.has_error, is_last }
        };
        // A client that has left no longer wants it.
        self.sender.send(answer).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::Family;

    fn feed(ledger: &mut Ledger, bytes: &[u8]) {
        bytes.chunks(3).for_each(|piece| ledger.absorb(piece).unwrap());
    }

    #[test]
    fn an_oversized_reply_costs_only_its_own_client() {
        let mut ledger = Ledger::new(false, 20);
        let [(_, mut greedy), (_, mut modest)] = [2, 1].map(|count| ledger.issue(Expect::Replies(count)));
        feed(&mut ledger, format!("*2\r\n$50\r\n{}\r\n:1\r\n+next\r\n:7\r\n", "-".repeat(50)).as_bytes());
        assert!(greedy.try_recv().unwrap().is_last);
        assert_eq!(modest.try_recv().unwrap().bytes, ":7\r\n");
    }

    #[test]
    fn the_rest_of_a_large_string_has_room_of_its_own_within_the_limit() {
        let rest = [&[b'x'; 99_998][..], b"\r\n"].concat();
        let mut ledger = Ledger::new(false, 200_000);
        let [(_, mut first), _second] = [2, 1].map(|count| ledger.issue(Expect::Replies(count)));
        feed(&mut ledger, b":1\r\n$100000\r\nxx");
        assert_eq!(ledger.room().unwrap().remaining_mut(), rest.len());
        ledger.room().unwrap().put_slice(&rest);
        ledger.absorb(&[]).unwrap();
        assert_eq!(first.try_recv().unwrap().bytes, [b":1\r\n$100000\r\nxx", &rest[..]].concat());
        feed(&mut ledger, b"$300000\r\nxx");
        assert!(ledger.room().is_none());
    }

    #[test]
    fn a_lost_connection_keeps_the_replies_that_came() {
        let mut ledger = Ledger::new(false, 100);
        let [(_, mut first), (_, mut second)] = [3, 1].map(|count| ledger.issue(Expect::Replies(count)));
        feed(&mut ledger, b":1\r\n$5\r\nab");
        ledger.abandon(b"-E\r\n", false);
        assert_eq!(first.try_recv().unwrap().bytes, ":1\r\n-E\r\n-E\r\n");
        assert_eq!(second.try_recv().unwrap().bytes, "-E\r\n");
    }

    #[test]
    fn a_farewell_ends_a_private_link_before_it_closes() {
        for is_private in [true, false] {
            let mut ledger = Ledger::new(is_private, 100);
            let (_, mut receiver) = ledger.issue(Expect::Replies(2));
            feed(&mut ledger, b":1\r\n-ERR Protocol error: invalid bulk length\r\n");
            assert_eq!((receiver.try_recv().unwrap().is_last, ledger.is_clean()), (is_private, !is_private));
        }
    }

    #[test]
    fn a_push_never_overtakes_a_reply() {
        let mut ledger = Ledger::new(true, 100);
        let (number, mut receiver) = ledger.issue(Expect::Replies(2));
        feed(&mut ledger, b">1\r\n+early\r\n:1\r\n>1\r\n+late\r\n:2\r\n");
        assert_eq!(receiver.try_recv().unwrap().bytes, ":1\r\n:2\r\n");
        assert_eq!([ledger.push_before(number), ledger.push_before(number)], [Some(">1\r\n+early\r\n".into()), None]);
        assert_eq!(ledger.push_before(number + 1), Some(">1\r\n+late\r\n".into()));
    }

    #[test]
    fn unsubscribing_from_everything_ends_when_the_family_is_empty() {
        let confirmation =
            |word: &str, count: u8| format!("*3\r\n${}\r\n{word}\r\n$1\r\nc\r\n:{count}\r\n", word.len());
        let mut ledger = Ledger::new(true, 1000);
        let mut exchange = |family, joins, names, frames: &[String]| {
            let (_, mut receiver) = ledger.issue(Expect::Confirmations(Verb { family, joins }, names));
            feed(&mut ledger, frames.concat().as_bytes());
            assert_eq!(receiver.try_recv().unwrap().bytes, frames.concat());
        };
        exchange(Family::Pattern, true, 1, &[confirmation("psubscribe", 1)]);
        exchange(Family::Channel, true, 2, &[confirmation("subscribe", 2), confirmation("subscribe", 3)]);
        exchange(Family::Channel, false, 0, &[confirmation("unsubscribe", 2), confirmation("unsubscribe", 1)]);
    }
}
