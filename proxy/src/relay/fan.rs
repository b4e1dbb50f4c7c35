//! Requests for several links at once: one ticket on each, and the replies back in the order of the requests.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use smallvec::SmallVec;

use super::ledger::{Answer, Expect};
use super::link::{Link, Receipt};
use crate::resp::{self, Splice};

/// Whose turn it is, and for how many replies. Outside a cluster there is one part and one turn, and nothing is allocated.
type Turns = SmallVec<[(usize, usize); 1]>;

#[derive(Default)]
pub struct Fan {
    parts: SmallVec<[Part; 1]>,
    turns: Turns,
}

struct Part {
    lane: usize,
    requests: Splice,
    replies: usize,
}

impl Fan {
    /// Where to put the next request, which goes on `lane` and has this many replies.
    #[inline]
    pub fn add(&mut self, lane: usize, replies: usize) -> &mut Splice {
        let index = self.parts.iter().position(|part| part.lane == lane).unwrap_or_else(|| {
            self.parts.push(Part { lane, requests: Splice::default(), replies: 0 });
            self.parts.len() - 1
        });
        match self.turns.last_mut() {
            Some((part, count)) if *part == index => *count += replies,
            _ => self.turns.push((index, replies)),
        }
        let part = &mut self.parts[index];
        part.replies += replies;
        &mut part.requests
    }

    pub fn send(self, source: &Bytes, mut link_of: impl FnMut(usize) -> Rc<Link>) -> Gathering {
        let send =
            |part: Part| (link_of(part.lane).send(part.requests.finish(source), Expect::Replies(part.replies)), None);
        Gathering { parts: self.parts.into_iter().map(send).collect(), turns: self.turns }
    }
}

/// Resolves to the replies of a [`Fan`] of at least one request.
pub struct Gathering {
    parts: SmallVec<[(Receipt, Option<Answer>); 1]>,
    turns: Turns,
}

impl Gathering {
    pub fn first_receipt(&self) -> &Receipt {
        &self.parts[0].0
    }

    /// A link that failed may have given too few replies. Nothing after the first gap is passed on.
    fn interleave(&self) -> Answer {
        let answers = || self.parts.iter().filter_map(|(_, answer)| answer.as_ref());
        let mut sources: Vec<_> = answers().map(|answer| resp::frames(&answer.bytes)).collect();
        let mut bytes = BytesMut::with_capacity(answers().map(|answer| answer.bytes.len()).sum());
        let order = self.turns.iter().flat_map(|&(part, count)| std::iter::repeat_n(part, count));
        order.map_while(|part| sources[part].next()).for_each(|reply| bytes.extend_from_slice(reply));
        Answer {
            bytes: bytes.freeze(),
            has_error: answers().any(|answer| answer.has_error),
            is_last: answers().any(|answer| answer.is_last),
        }
    }
}

impl Future for Gathering {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        if let [(receipt, _)] = &mut self.parts[..] {
            return Pin::new(receipt).poll(cx);
        }
        for (receipt, answer) in self.parts.iter_mut().filter(|(_, answer)| answer.is_none()) {
            *answer = Some(std::task::ready!(Pin::new(receipt).poll(cx)));
        }
        Poll::Ready(self.interleave())
    }
}
