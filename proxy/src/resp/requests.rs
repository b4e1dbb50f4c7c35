//! A client's byte stream, cut into requests.
//!
//! Only regular requests come out. Whatever would make Redis close a connection is refused here, because that
//! connection may be carrying other clients.

use bytes::{Bytes, BytesMut};
use memchr::memchr;

use super::{Header, Inbox, header, inline, put_bulk, put_header};

/// The longest inline command or header that Redis waits for.
const MAX_LINE: usize = 64 * 1024;
const MAX_WORDS: usize = i32::MAX as usize;
const UNAUTHENTICATED_WORDS: usize = 10;
const UNAUTHENTICATED_BULK: usize = 16 * 1024;

#[derive(Clone, Copy)]
pub struct RequestLimits {
    pub max_bulk: usize,
    pub authenticated: bool,
}

/// Worded as Redis words it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("too big {0}")]
    LineTooLong(&'static str),
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("invalid {0} length")]
    InvalidLength(&'static str),
    #[error("unauthenticated {0} length")]
    Unauthenticated(&'static str),
    #[error("expected '$', got '{0}'")]
    ExpectedBulk(char),
    #[error("invalid CRLF in request")]
    InvalidTerminator,
}

#[derive(Default)]
pub struct RequestBuffer {
    /// Inline commands, re-encoded as arrays. They come before `received`.
    converted: Inbox,
    received: Inbox,
    /// How far the first request of `received` is checked, so that a big one is read once however it arrives.
    checked: usize,
    bulks_left: usize,
}

impl RequestBuffer {
    pub fn extend(&mut self, bytes: &[u8]) {
        self.received.extend(bytes);
    }

    pub fn len(&self) -> usize {
        self.converted.len() + self.received.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether [`Self::bytes`] starts with a whole request.
    pub fn has_request(&mut self, limits: RequestLimits) -> Result<bool, ProtocolError> {
        loop {
            let step = match self.received.first() {
                None => Ok(Step::Starved),
                Some(b'*') => self.check_array(limits),
                Some(_) => self.convert_inline(),
            };
            match step {
                Ok(Step::Consumed) if self.converted.len() < MAX_LINE => {}
                _ if !self.converted.is_empty() => return Ok(true),
                step => return Ok(step? == Step::Whole),
            }
        }
    }

    /// The front of the stream, for [`super::Request::all`].
    pub fn bytes(&self) -> &[u8] {
        if self.converted.is_empty() { &self.received } else { &self.converted }
    }

    /// Removes whole requests from the front of [`Self::bytes`].
    pub fn take(&mut self, length: usize) -> Bytes {
        let source = if self.converted.is_empty() {
            self.checked = 0;
            &mut self.received
        } else {
            &mut self.converted
        };
        source.take(length).freeze()
    }

    fn convert_inline(&mut self) -> Result<Step, ProtocolError> {
        let Some(end) = self.line_end(0, "inline request")? else { return Ok(Step::Starved) };
        let words = inline::split(&self.received[..end]).ok_or(ProtocolError::UnbalancedQuotes)?;
        if !words.is_empty() {
            let mut array = BytesMut::with_capacity(2 * end + 16);
            put_header(&mut array, b'*', words.len());
            words.iter().for_each(|word| put_bulk(&mut array, word));
            self.converted.extend(&array);
        }
        self.received.take(end);
        Ok(Step::Consumed)
    }

    fn check_array(&mut self, limits: RequestLimits) -> Result<Step, ProtocolError> {
        if self.checked == 0 {
            let Header::Length(words @ 1..=MAX_WORDS, end) = header(&self.received, 0) else {
                return self.skip_empty_array();
            };
            if words > UNAUTHENTICATED_WORDS && !limits.authenticated {
                return Err(ProtocolError::Unauthenticated("multibulk"));
            }
            (self.checked, self.bulks_left) = (end, words);
        }
        while self.bulks_left > 0 {
            let Some(end) = self.check_bulk(self.checked, limits)? else { return Ok(Step::Starved) };
            (self.checked, self.bulks_left) = (end, self.bulks_left - 1);
        }
        Ok(Step::Whole)
    }

    /// Redis passes over `*0` and negative counts without a reply.
    fn skip_empty_array(&mut self) -> Result<Step, ProtocolError> {
        let Some(end) = self.line_end(0, "mbulk count string")? else { return Ok(Step::Starved) };
        let is_empty = match &self.received[1..end] {
            [b'-', b'1'..=b'9', digits @ .., b'\r', b'\n'] => digits.iter().all(u8::is_ascii_digit),
            line => line == b"0\r\n",
        };
        if !is_empty {
            return Err(ProtocolError::InvalidLength("multibulk"));
        }
        self.received.take(end);
        Ok(Step::Consumed)
    }

    /// Where the bulk string at `start` ends, if all of it is here.
    fn check_bulk(&self, start: usize, limits: RequestLimits) -> Result<Option<usize>, ProtocolError> {
        let Some(&kind) = self.received.get(start) else { return Ok(None) };
        match (kind, header(&self.received, start)) {
            (b'$', Header::Length(length, payload)) if length <= limits.max_bulk => {
                if length > UNAUTHENTICATED_BULK && !limits.authenticated {
                    return Err(ProtocolError::Unauthenticated("bulk"));
                }
                let end = payload + length + 2;
                match self.received.get(end - 2..end) {
                    None => Ok(None),
                    Some(b"\r\n") => Ok(Some(end)),
                    Some(_) => Err(ProtocolError::InvalidTerminator),
                }
            }
            _ if self.line_end(start, "bulk count string")?.is_none() => Ok(None),
            (b'$', _) => Err(ProtocolError::InvalidLength("bulk")),
            (b'\r' | b'\n', _) => Err(ProtocolError::ExpectedBulk(' ')),
            _ => Err(ProtocolError::ExpectedBulk(kind.into())),
        }
    }

    fn line_end(&self, start: usize, what: &'static str) -> Result<Option<usize>, ProtocolError> {
        let line = &self.received[start..];
        match memchr(b'\n', &line[..line.len().min(MAX_LINE + 1)]) {
            None if line.len() > MAX_LINE => Err(ProtocolError::LineTooLong(what)),
            newline => Ok(newline.map(|newline| start + newline + 1)),
        }
    }
}

#[derive(PartialEq)]
enum Step {
    Whole,
    /// Converted or skipped a line.
    Consumed,
    Starved,
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::resp::Request;

    const LIMITS: RequestLimits = RequestLimits { max_bulk: 1 << 20, authenticated: true };

    /// The requests in a stream that arrives `step` bytes at a time, and the error that ends it.
    fn cut(stream: &[u8], step: usize) -> (Vec<Bytes>, Option<ProtocolError>) {
        let (mut buffer, mut requests) = (RequestBuffer::default(), Vec::new());
        for piece in stream.chunks(step) {
            buffer.extend(piece);
            loop {
                match buffer.has_request(LIMITS) {
                    Ok(true) => requests.push(buffer.take(Request::parse(buffer.bytes()).unwrap().frame().len())),
                    Ok(false) => break,
                    Err(error) => return (requests, Some(error)),
                }
            }
        }
        (requests, None)
    }

    #[test]
    fn yields_arrays_and_inline_commands_in_order() {
        let (requests, error) = cut(b"PING\r\n\r\n*0\r\n*-1\r\n*1\r\n$1\r\na\r\nGET 'k'\n*1\r\n$01\r\n", 100);
        assert_eq!(requests, [&b"*1\r\n$4\r\nPING\r\n"[..], b"*1\r\n$1\r\na\r\n", b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"]);
        assert_eq!(error, Some(ProtocolError::InvalidLength("bulk")));
    }

    #[test]
    fn refuses_an_oversized_request_from_its_header() {
        assert_eq!(cut(b"*1\r\n$1048577\r\n", 1).1, Some(ProtocolError::InvalidLength("bulk")));
        assert_eq!(cut(b"*2147483648\r\n", 1).1, Some(ProtocolError::InvalidLength("multibulk")));
        assert_eq!(cut(&[b'a'; MAX_LINE + 1], 4096).1, Some(ProtocolError::LineTooLong("inline request")));
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn the_outcome_does_not_depend_on_how_bytes_arrive(
            pieces in vec(prop::sample::select(vec![
                "*1\r\n", "*2\r\n", "$1\r\na\r\n", "$0\r\n\r\n", "*1\r\n$2\r\n\r\n\r\n", "PING\r\n",
                "*", "$", "\r", "\n", "-", "0", "1", "\"", " ",
            ]), 0..12),
            step in 1..8_usize,
        ) {
            let stream = pieces.concat();
            prop_assert_eq!(cut(stream.as_bytes(), step), cut(stream.as_bytes(), 1000));
        }
    }
}
