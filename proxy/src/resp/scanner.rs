//! Finds where replies end, in RESP2 and RESP3, without decoding them.

use std::iter;

use super::{Header, header};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server sent something that is not RESP")]
pub struct MalformedReply;

const MANY_VALUES: usize = 16;

/// Resumes where it stopped, and needs no stack: nested values only add to the count of values still to come.
#[derive(Default)]
pub struct ReplyScanner {
    /// Of the current frame. It may lie beyond the bytes that have arrived, inside a bulk string.
    scanned: usize,
    values_left: usize,
}

impl ReplyScanner {
    /// The length of the frame that `bytes` starts with, once it is whole. Until then, call again with more of it.
    #[inline]
    pub fn frame_length(&mut self, bytes: &[u8]) -> Result<Option<usize>, MalformedReply> {
        let (mut position, mut left) = if self.scanned == 0 { (0, 1) } else { (self.scanned, self.values_left) };
        while left > 0
            && let Some((end, children)) = value(bytes, position)?
        {
            (position, left) = (end, (left - 1).checked_add(children).ok_or(MalformedReply)?);
            if left >= MANY_VALUES {
                (position, left) = skip_short_strings(bytes, position, left);
            }
        }
        let whole = left == 0 && position <= bytes.len();
        (self.scanned, self.values_left) = (if whole { 0 } else { position }, left);
        Ok(whole.then_some(position))
    }

    /// The least length that the unfinished frame can have.
    pub fn known_length(&self) -> usize {
        self.scanned
    }

    /// How many of the `buffered` bytes of an unfinished frame the caller may drop; later calls start after them.
    pub fn discard(&mut self, buffered: usize) -> usize {
        // One byte stays, so that the frame still counts as begun.
        let dropped = self.scanned.min(buffered).saturating_sub(1);
        self.scanned -= dropped;
        dropped
    }
}

/// Where the value at `start` ends, not counting its children, and how many of those follow.
#[inline(always)]
fn value(bytes: &[u8], start: usize) -> Result<Option<(usize, usize)>, MalformedReply> {
    let line = || Ok(bytes[start..].iter().position(|&byte| byte == b'\n').map(|newline| (start + newline + 1, 0)));
    let Some(&kind) = bytes.get(start) else { return Ok(None) };
    if matches!(kind, b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(') {
        return line();
    }
    match (kind, header(bytes, start)) {
        (b'$' | b'=' | b'!', Header::Length(length, end)) => Ok(Some((end + length + 2, 0))),
        (b'*' | b'~' | b'>', Header::Length(length, end)) => Ok(Some((end, length))),
        (b'%', Header::Length(pairs, end)) => Ok(Some((end, pairs * 2))),
        // Attributes belong to the value that follows them.
        (b'|', Header::Length(pairs, end)) => Ok(Some((end, pairs * 2 + 1))),
        (_, Header::Incomplete) => Ok(None),
        (b'$' | b'*', Header::Irregular) if bytes[start + 1] == b'-' => line(),
        _ => Err(MalformedReply),
    }
}

/// Moves past up to `left` bulk strings of under 100 bytes, which make up most large replies. Returns the position and
/// the count that remain.
fn skip_short_strings(bytes: &[u8], mut position: usize, mut left: usize) -> (usize, usize) {
    let head = |position| bytes.get(position..).and_then(<[u8]>::first_chunk::<5>);
    let size = |position| match *head(position)? {
        [b'$', ones @ b'0'..=b'9', b'\r', b'\n', _] => Some(usize::from(ones - b'0') + 6),
        [b'$', tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n'] => {
            Some(usize::from((tens - b'0') * 10 + (ones - b'0')) + 7)
        }
        _ => None,
    };
    // A hash's fields often have one length and its values another. While that holds, the processor need not wait for
    // one header to find the next, which is six times as fast.
    if let Some((field, value)) = size(position).and_then(|field| Some((field, size(position + field)?))) {
        let heads = (head(position), head(position + field));
        while left >= 2 && (head(position), head(position + field)) == heads {
            (position, left) = (position + field + value, left - 2);
        }
    }
    while let Some(size) = size(position).filter(|_| left > 0) {
        (position, left) = (position + size, left - 1);
    }
    (position, left)
}

/// The whole frames that `bytes` starts with.
pub fn frames(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    iter::from_fn(move || bytes.split_off(..ReplyScanner::default().frame_length(bytes).ok()??))
}

/// The elements of an array, set, map or push; none for any other frame.
pub fn elements(frame: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    match value(frame, 0) {
        Ok(Some((end, 1..))) => frames(&frame[end..]),
        _ => frames(&[]),
    }
}

/// The text of a string, an error or a number.
pub fn payload(frame: &[u8]) -> Option<&[u8]> {
    let start = match (frame.first()?, header(frame, 0)) {
        (b'$', Header::Length(_, start)) => start,
        (b'+' | b'-' | b':', _) => 1,
        _ => return None,
    };
    frame.get(start..frame.len().checked_sub(2)?)
}

pub fn integer(frame: &[u8]) -> Option<i64> {
    str::from_utf8(frame.strip_prefix(b":")?.trim_ascii_end()).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn any_frame() -> impl Strategy<Value = Vec<u8>> {
        let lines = vec!["+OK", "-ERR x", ":-7", "_", ",1.5", "#t", "(99", "$-1", "*-1", "*0", "=5\r\ntxt:a"];
        let leaf = prop_oneof![
            prop::sample::select(lines).prop_map(|line| format!("{line}\r\n").into_bytes()),
            vec(any::<u8>(), 0..120)
                .prop_map(|text| [format!("${}\r\n", text.len()).as_bytes(), &text, b"\r\n"].concat()),
        ];
        let strings = vec(prop::sample::select(vec![9, 12, 12, 12, 12, 12, 100]), 15..24).prop_map(|lengths| {
            let string = |length: &usize| format!("${length}\r\n{}\r\n", "$".repeat(*length));
            format!("*{}\r\n{}", lengths.len(), lengths.iter().map(string).collect::<String>()).into_bytes()
        });
        prop_oneof![4 => leaf, 1 => strings].prop_recursive(4, 40, 5, |inner| {
            (prop::sample::select(vec!['*', '~', '>', '%', '|']), vec((inner.clone(), inner), 0..3)).prop_map(
                |(kind, pairs)| {
                    let length = if "%|".contains(kind) { pairs.len() } else { pairs.len() * 2 };
                    let mut frame = format!("{kind}{length}\r\n").into_bytes();
                    frame.extend(pairs.into_iter().flat_map(|(first, second)| [first, second].concat()));
                    frame.extend(if kind == '|' { &b":1\r\n"[..] } else { b"" });
                    frame
                },
            )
        })
    }

    #[test]
    fn depth_costs_no_stack() {
        let frame = ["*1\r\n".repeat(1_000_000).as_bytes(), b":1\r\n"].concat();
        assert_eq!(ReplyScanner::default().frame_length(&frame), Ok(Some(frame.len())));
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn a_frame_ends_at_its_last_byte(frame in any_frame(), discarding: bool) {
            let (mut scanner, mut dropped) = (ReplyScanner::default(), 0);
            for end in 0..frame.len() {
                prop_assert_eq!(scanner.frame_length(&frame[dropped..end]), Ok(None));
                dropped += if discarding { scanner.discard(end - dropped) } else { 0 };
            }
            let stream = [&frame[..], &b"$12\r\nthe next one\r\n".repeat(2)].concat();
            prop_assert_eq!(scanner.frame_length(&stream[dropped..]), Ok(Some(frame.len() - dropped)));
            prop_assert_eq!(scanner.frame_length(&stream), Ok(Some(frame.len())));
        }
    }
}
