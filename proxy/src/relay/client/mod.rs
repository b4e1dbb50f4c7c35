//! Serves one client.
//!
//! Requests take one of two ways. Most stream to their links in runs, many at a time ([`forward`]). Any other waits
//! until nothing is in flight, and is then carried out alone by plain sequential code ([`dispatch`]). That pause is
//! what keeps a client's requests in order when they change links, nodes or identity.

mod attach;
mod call;
mod cluster;
mod dispatch;
mod forward;
mod handshake;
mod lanes;
mod modes;
mod perform;
mod socket;
mod transaction;
mod wait;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tracing::warn;

use forward::{Next, Run};
use lanes::Lanes;
pub use socket::Peer;
use socket::Socket;

use super::ledger::Answer;
use super::link::{Link, Receipt};
use super::worker::Worker;
use crate::metrics::METRICS;
use crate::net::Stream;
use crate::resp::RequestLimits;
use crate::session::{ReplyMode, Session};

/// Why a client's connection ends.
enum Hangup {
    /// After the replies that are waiting, and these bytes.
    After(Bytes),
    /// At once, for passing the limit with this name.
    OverLimit(&'static str),
}

impl Hangup {
    fn quietly() -> Self {
        Self::After(Bytes::new())
    }
}

pub struct Client {
    worker: Rc<Worker>,
    socket: Socket,
    session: Session,
    lanes: Lanes,
    runs: VecDeque<Run>,
    /// The requests in `runs`, and their bytes.
    in_flight: (usize, usize),
    /// Nothing more is forwarded until `runs` is empty.
    is_fenced: bool,
}

impl Client {
    pub fn new(worker: Rc<Worker>, stream: Stream, peer: Peer) -> Self {
        Self {
            socket: Socket::new(stream, peer, worker.settings.limits),
            session: Session::default(),
            lanes: Lanes::new(worker.clone()),
            runs: VecDeque::with_capacity(1),
            in_flight: (0, 0),
            is_fenced: false,
            worker,
        }
    }

    pub async fn serve(&mut self) {
        let Err(hangup) = self.converse().await;
        // The client may take long to read its last replies, and should hold no link meanwhile.
        self.lanes = Lanes::new(self.worker.clone());
        self.runs.clear();
        let socket = &mut self.socket;
        match hangup {
            Hangup::After(last_words) => Box::pin(socket.close(last_words)).await,
            Hangup::OverLimit(setting) => {
                METRICS.clients_dropped.with_label_values(&[setting]).inc();
                warn!(
                    client = socket.peer.address.map(tracing::field::display),
                    "closed a client that passed its {setting} limit"
                );
            }
        }
    }

    // The rare paths are boxed to keep an idle client's task small.
    async fn converse(&mut self) -> Result<std::convert::Infallible, Hangup> {
        Box::pin(self.check_protected_mode()).await?;
        loop {
            match self.forward()? {
                Next::Alone => Box::pin(self.dispatch()).await?,
                Next::Input if self.runs.is_empty() && self.is_done() => return Err(Hangup::quietly()),
                next => {
                    if let Some((run, answer)) = poll_fn(|cx| self.poll_progress(cx, next == Next::Input)).await? {
                        Box::pin(self.recover(run, answer)).await?;
                    }
                }
            }
        }
    }

    fn is_done(&self) -> bool {
        let is_at_rest =
            || self.socket.requests.is_empty() && self.session.transaction.is_none() && !self.lanes.in_transaction();
        self.socket.has_ended && !self.session.is_opaque || self.worker.is_draining() && is_at_rest()
    }

    /// Moves replies out and requests in. Ready when there may be more to forward, or with a run that needs repair.
    fn poll_progress(
        &mut self,
        cx: &mut Context<'_>,
        wants_input: bool,
    ) -> Poll<Result<Option<(Run, Answer)>, Hangup>> {
        let runs_before = self.runs.len();
        while let Poll::Ready((run, answer)) = self.poll_first_run(cx)? {
            if self.needs_recovery(&answer) {
                return Poll::Ready(Ok(Some((run, answer))));
            }
            self.deliver(answer)?;
        }
        if self.runs.is_empty() {
            self.watch_private_links(cx)?;
        }
        let _ = self.socket.poll_flush(cx);
        let has_input = self.socket.poll_fill(cx, wants_input)?;
        let can_go_on =
            if wants_input { self.runs.is_empty() && self.is_done() } else { self.runs.len() < runs_before };
        if has_input || can_go_on { Poll::Ready(Ok(None)) } else { Poll::Pending }
    }

    fn poll_first_run(&mut self, cx: &mut Context<'_>) -> Poll<Result<(Run, Answer), Hangup>> {
        let Some(run) = self.runs.front_mut() else { return Poll::Pending };
        let Receipt { link, number, .. } = run.replies.first_receipt();
        if link.is_private {
            relay_pushes(link, *number, &mut self.socket, cx)?;
        }
        let answer = ready!(Pin::new(&mut run.replies).poll(cx));
        let Some(run) = self.runs.pop_front() else { return Poll::Pending };
        self.in_flight = (self.in_flight.0 - run.count, self.in_flight.1 - run.requests.len());
        METRICS.latency.observe(run.sent.elapsed().as_secs_f64());
        Poll::Ready(Ok((run, answer)))
    }

    /// Passes on what they bring unasked. A client whose state went with its link is closed, as it would be without the proxy.
    fn watch_private_links(&mut self, cx: &Context<'_>) -> Result<(), Hangup> {
        for lane in self.lanes.iter() {
            let Some(link) = &lane.private else { continue };
            if self.session.is_opaque && self.socket.has_ended && link.takes_requests() {
                link.half_close();
            }
            relay_pushes(link, u64::MAX, &mut self.socket, cx)?;
            if link.has_failed() && lane.has_state() {
                return Err(Hangup::quietly());
            }
        }
        Ok(())
    }

    fn deliver(&mut self, answer: Answer) -> Result<(), Hangup> {
        self.reply(answer.bytes)?;
        if answer.is_last { Err(Hangup::quietly()) } else { Ok(()) }
    }

    fn reply(&mut self, bytes: impl Into<Bytes>) -> Result<(), Hangup> {
        match (self.session.replies, self.session.authenticated) {
            (ReplyMode::On, true) => self.socket.write(bytes.into()),
            (ReplyMode::On, false) => self.socket.write_to_stranger(bytes.into()),
            (ReplyMode::Off | ReplyMode::SkipNext, _) => Ok(()),
        }
    }

    fn request_limits(&self) -> RequestLimits {
        RequestLimits { max_bulk: self.worker.settings.limits.max_bulk, authenticated: self.session.authenticated }
    }
}

/// Passes on the pushes that go before the replies of ticket `number`.
fn relay_pushes(link: &Link, number: u64, socket: &mut Socket, cx: &Context<'_>) -> Result<(), Hangup> {
    while let Some(push) = link.poll_push(number, cx) {
        if link.subscriptions().any() { socket.write_message(push)? } else { socket.write(push)? }
    }
    Ok(())
}
