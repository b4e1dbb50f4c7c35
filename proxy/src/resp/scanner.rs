//! Finds where replies end, in RESP2 and RESP3, without decoding them.

use std::iter;

use super::{Header, header};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server sent something that is not RESP")]
pub struct MalformedReply;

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
        }
        let whole = left == 0 && position <= bytes.len();
        (self.scanned, self.values_left) = (if whole { 0 } else { position }, left);
        Ok(whole.then_some(position))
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
        leaf.prop_recursive(4, 40, 5, |inner| {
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
            let rest = [&frame[dropped..], b"+next\r\n"].concat();
            prop_assert_eq!(scanner.frame_length(&rest), Ok(Some(frame.len() - dropped)));
        }
    }
}
