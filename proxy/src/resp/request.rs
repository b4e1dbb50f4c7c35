//! One whole request, seen in place.

use std::iter;

use super::{Header, header};

/// An array of bulk strings, spelled as Redis accepts it.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    frame: &'a [u8],
    name: &'a [u8],
    /// The encoded arguments after the name.
    tail: &'a [u8],
    argument_count: usize,
}

impl<'a> Request<'a> {
    /// The request that `bytes` starts with, if it is whole and regular.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (b'*', Header::Length(words @ 1.., start)) = (*bytes.first()?, header(bytes, 0)) else { return None };
        let (name, tail_start) = bulk(bytes, start)?;
        let end = (1..words).try_fold(tail_start, |position, _| Some(bulk(bytes, position)?.1))?;
        Some(Self { frame: &bytes[..end], name, tail: &bytes[tail_start..end], argument_count: words - 1 })
    }

    /// The requests that `bytes` starts with.
    #[inline]
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        iter::from_fn(move || Self::parse(bytes).inspect(|request| bytes = &bytes[request.frame.len()..]))
    }

    pub fn frame(&self) -> &'a [u8] {
        self.frame
    }

    pub fn name(&self) -> &'a [u8] {
        self.name
    }

    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name.as_bytes())
    }

    /// How many arguments follow the name.
    pub fn argument_count(&self) -> usize {
        self.argument_count
    }

    pub fn arguments(&self) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        let (tail, mut position) = (self.tail, 0);
        iter::from_fn(move || {
            let (argument, end) = bulk(tail, position)?;
            position = end;
            Some(argument)
        })
    }

    /// Counted from 0, after the name.
    pub fn argument(&self, index: usize) -> Option<&'a [u8]> {
        self.arguments().nth(index)
    }

    pub fn argument_is(&self, index: usize, word: &str) -> bool {
        self.argument(index).is_some_and(|argument| argument.eq_ignore_ascii_case(word.as_bytes()))
    }

    pub fn number(&self, index: usize) -> Option<i64> {
        str::from_utf8(self.argument(index)?).ok()?.parse().ok()
    }

    /// The encoded arguments, split after the first.
    #[inline]
    pub fn split_after_key(&self) -> (&'a [u8], &'a [u8]) {
        self.tail.split_at(bulk(self.tail, 0).map_or(0, |(_, end)| end))
    }
}

/// The bulk string at `start`, and where it ends.
#[inline(always)]
fn bulk(bytes: &[u8], start: usize) -> Option<(&[u8], usize)> {
    let (b'$', Header::Length(length, start)) = (*bytes.get(start)?, header(bytes, start)) else { return None };
    let end = start + length + 2;
    Some((bytes.get(start..end)?.strip_suffix(b"\r\n")?, end))
}
