//! Sends requests and sees them through, across redirects.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::forward::LARGE;
use super::lanes::Target;
use super::{Client, Hangup, relay_pushes};
use crate::metrics::METRICS;
use crate::net::Address;
use crate::relay::fan::Fan;
use crate::relay::ledger::{Answer, Expect};
use crate::relay::link::{Link, Receipt, error_reply};
use crate::resp::{self, Command};
use crate::upstream::Redirect;

/// One request, or a whole transaction.
#[derive(Clone)]
pub struct Call {
    pub bytes: Bytes,
    pub expect: Expect,
    pub target: Target,
    pub carrier: Carrier,
    pub writes: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Carrier {
    /// The client's private link if it has one, or else the shared one.
    Usual,
    Shared,
    Private,
    Pinned,
    /// A private link, which is closed the moment that the client leaves: a pop must not take data that nobody receives.
    Blocking,
}

impl Carrier {
    fn is_prompt(self) -> bool {
        matches!(self, Self::Usual | Self::Shared)
    }
}

impl Call {
    fn replies(&self) -> usize {
        if let Expect::Replies(count) = self.expect { count } else { 1 }
    }

    pub fn new(bytes: Bytes, target: Target, carrier: Carrier) -> Self {
        Self { bytes, expect: Expect::Replies(1), target, carrier, writes: false }
    }

    pub fn own(command: &Command, carrier: Carrier) -> Self {
        Self::new(command.to_bytes(), command.slot().map_or(Target::Anywhere, Target::Slot), carrier)
    }
}

/// The errors in an answer that shows the server ran nothing: a lone error, or those of an aborted transaction.
pub fn rejections(answer: &Answer) -> impl Iterator<Item = &[u8]> {
    let replies = resp::frames(if answer.has_error { &answer.bytes } else { &[] });
    let is_error = |reply: &&[u8]| reply.starts_with(b"-");
    let ran_nothing = match replies.clone().skip(1).last() {
        None => true,
        // If MULTI itself was denied, the commands after it ran one by one.
        Some(exec) => answer.bytes.starts_with(b"+OK") && is_error(&exec),
    };
    replies.filter(move |reply| ran_nothing && is_error(reply))
}

pub fn redirect_in(answer: &Answer, sender: &Address) -> Option<Redirect> {
    rejections(answer).find_map(|error| Redirect::parse(&error[1..], sender))
}

impl Client {
    pub(super) async fn call(&mut self, call: Call) -> Result<Answer, Hangup> {
        Ok(self.call_all(&[call]).await?.remove(0))
    }

    /// Also returns the lane of the node that answered in the end.
    pub(super) async fn call_and_locate(&mut self, call: Call) -> Result<(Answer, usize), Hangup> {
        let receipt = self.link_for(&call, self.lanes.resolve(call.target)).send(call.bytes.clone(), call.expect);
        let (answer, sender) = self.see_through(&call, receipt).await?;
        Ok((answer, self.lanes.view.index_of(&sender).ok_or_else(Hangup::quietly)?))
    }

    /// Sends calls with one kind of carrier all at once, and follows their redirects in order.
    pub(super) async fn call_all(&mut self, calls: &[Call]) -> Result<Vec<Answer>, Hangup> {
        for call in calls.iter().filter(|call| call.bytes.len() >= LARGE && call.carrier == Carrier::Usual) {
            self.lanes.private(self.lanes.resolve(call.target), &self.session);
        }
        let began = Instant::now();
        let answers = match calls {
            [first, _, ..] if first.carrier.is_prompt() => self.call_as_one(calls).await?,
            _ => self.call_each(calls).await?,
        };
        if calls.first().is_some_and(|call| call.carrier == Carrier::Usual) {
            METRICS.latency.observe(began.elapsed().as_secs_f64());
        }
        Ok(answers)
    }

    async fn call_each(&mut self, calls: &[Call]) -> Result<Vec<Answer>, Hangup> {
        let send =
            |call: &Call| self.link_for(call, self.lanes.resolve(call.target)).send(call.bytes.clone(), call.expect);
        let receipts: Vec<_> = calls.iter().map(send).collect();
        let mut answers = Vec::with_capacity(calls.len());
        for (call, receipt) in calls.iter().zip(receipts) {
            answers.push(self.see_through(call, receipt).await?.0);
        }
        Ok(answers)
    }

    /// A ticket for each link costs much less than one for each call.
    async fn call_as_one(&mut self, calls: &[Call]) -> Result<Vec<Answer>, Hangup> {
        let mut fan = Fan::default();
        for call in calls {
            fan.add(self.lanes.resolve(call.target), call.replies()).insert(&[]).extend_from_slice(&call.bytes);
        }
        let writes = calls.iter().any(|call| call.writes);
        let typical = Call { writes, ..Call::new(Bytes::new(), Target::Anywhere, calls[0].carrier) };
        let gathering = fan.send(&Bytes::new(), |index| self.link_for(&typical, index));
        let sender = gathering.first_receipt().link.address.clone();
        let mut all = self.socket.flushing(gathering).await;
        if all.is_last {
            return Err(Hangup::After(last_error(&all)));
        }
        let mut answers = Vec::with_capacity(calls.len());
        for call in calls {
            let answer = all.split_off_front(call.replies());
            answers.push(if answer.has_error { self.follow(call, answer, sender.clone()).await?.0 } else { answer });
        }
        Ok(answers)
    }

    fn link_for(&mut self, call: &Call, index: usize) -> Rc<Link> {
        let link = match call.carrier {
            Carrier::Usual if call.bytes.len() < LARGE => self.lanes.usual(index, &self.session),
            Carrier::Shared => self.lanes.shared(index, &self.session),
            Carrier::Usual | Carrier::Private | Carrier::Blocking => self.lanes.private(index, &self.session),
            Carrier::Pinned => self.lanes.pin(index, &self.session),
        };
        if call.writes {
            self.lanes[index].note_write(&link);
        }
        link
    }

    async fn see_through(&mut self, call: &Call, receipt: Receipt) -> Result<(Answer, Address), Hangup> {
        let sender = receipt.link.address.clone();
        let answer = self.receive(receipt, call.carrier).await?;
        self.follow(call, answer, sender).await
    }

    /// Follows the redirects that start with `answer`. Returns the last answer, and the node that gave it.
    pub(super) async fn follow(
        &mut self,
        call: &Call,
        mut answer: Answer,
        mut sender: Address,
    ) -> Result<(Answer, Address), Hangup> {
        let (mut began, mut hops) = (None, 0);
        while let Some(redirect) = redirect_in(&answer, &sender).filter(|_| self.lanes.is_cluster()) {
            if matches!(call.target, Target::Lane(_)) {
                break;
            }
            METRICS.redirects.inc();
            if hops > 1 || redirect == Redirect::TryAgain {
                sleep(Duration::from_millis(hops.min(20))).await;
            }
            if began.get_or_insert_with(Instant::now).elapsed() > self.worker.pool.timeout() {
                let error = error_reply("the command did not run: its slot kept moving");
                return Ok((Answer::of(error.repeat(call.replies()).into()), sender));
            }
            hops += 1;
            let Some(index) = self.lane_after(&redirect, call.target).await? else { continue };
            let link = self.link_for(call, index);
            if let Redirect::Ask(_) = redirect {
                drop(link.send(Command::new("ASKING").to_bytes(), Expect::Replies(1)));
            }
            let receipt = link.send(call.bytes.clone(), call.expect);
            sender = link.address.clone();
            answer = self.receive(receipt, call.carrier).await?;
        }
        Ok((answer, sender))
    }

    /// Only a primary that the monitor knows is followed: a script can make up a redirect to any address.
    async fn lane_after(&mut self, redirect: &Redirect, target: Target) -> Result<Option<usize>, Hangup> {
        self.lanes.catch_up()?;
        let (Redirect::Moved(address) | Redirect::Ask(address)) = redirect else {
            return Ok(Some(self.lanes.resolve(target)));
        };
        match self.lanes.view.index_of(address) {
            None => self.lanes.refresh().await?,
            Some(index)
                if matches!((redirect, target), (Redirect::Moved(_), Target::Slot(_)))
                    && index != self.lanes.resolve(target) =>
            {
                self.lanes.watcher.nudge();
            }
            Some(_) => {}
        }
        Ok(self.lanes.view.index_of(address))
    }

    async fn receive(&mut self, mut receipt: Receipt, carrier: Carrier) -> Result<Answer, Hangup> {
        let link = receipt.link.clone();
        let answer = if carrier.is_prompt() {
            self.socket.flushing(receipt).await
        } else {
            link.be_patient();
            let mut answer = self.attend(Some((receipt.number, &link)), &mut receipt).await?;
            if answer.is_none() && carrier != Carrier::Blocking {
                answer = timeout(self.worker.pool.timeout(), &mut receipt).await.ok();
            }
            match answer {
                Some(answer) => answer,
                None => {
                    link.half_close();
                    receipt.await
                }
            }
        };
        if answer.is_last { Err(Hangup::After(last_error(&answer))) } else { Ok(answer) }
    }

    /// Awaits `work` of any length, with the socket served meanwhile. `None` if the client leaves or the proxy drains first.
    ///
    /// With a ticket and its link, the pushes that go before its replies pass as they come.
    pub(super) async fn attend<T>(
        &mut self,
        ticket: Option<(u64, &Link)>,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, Hangup> {
        let mut work = pin!(work);
        poll_fn(|cx| {
            if let Some((number, link)) = ticket {
                relay_pushes(link, number, &mut self.socket, cx)?;
            }
            if let Poll::Ready(outcome) = work.as_mut().poll(cx) {
                return Poll::Ready(Ok(Some(outcome)));
            }
            let _ = self.socket.poll_flush(cx);
            while self.socket.poll_fill(cx, true)? {}
            if self.socket.has_ended || self.worker.is_draining() { Poll::Ready(Ok(None)) } else { Poll::Pending }
        })
        .await
    }
}

/// What to tell a client whose link has failed. Replies that came before the failure may belong to later requests than
/// the one it is waiting for.
pub fn last_error(answer: &Answer) -> Bytes {
    resp::frames(&answer.bytes)
        .last()
        .filter(|reply| reply.starts_with(b"-"))
        .map(Bytes::copy_from_slice)
        .unwrap_or_default()
}
