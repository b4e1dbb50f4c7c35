//! An upstream connection that carries clients' requests.
//!
//! Clients append to its outbox, and its task runs after all of them have had their turn, to write them as one batch.

use std::cell::{Cell, Ref, RefCell};
use std::fmt::Display;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, yield_now};

use super::batching::Batching;
use super::ledger::{Answer, Expect, Ledger};
use super::wire::{self, Outbox};
use crate::metrics::METRICS;
use crate::net::{Address, Stream};
use crate::session::{Identity, Subscriptions};
use crate::upstream::{Upstream, UpstreamError};

thread_local!(static FAILURES: Cell<u64> = const { Cell::new(0) });

/// How many of this thread's links have failed. Each failure may mean a server that has restarted as something else.
pub fn failures() -> u64 {
    FAILURES.get()
}

/// The connection closes with its last handle.
pub struct Link {
    pub address: Address,
    pub is_private: bool,
    state: Rc<RefCell<State>>,
    task: AbortHandle,
}

struct State {
    outbox: Outbox,
    batching: Batching,
    ledger: Ledger,
    is_private: bool,
    task: Option<Waker>,
    /// The client of a private link, which wants to hear of pushes and of the end.
    owner: Option<Waker>,
    /// Bytes have moved since the last look at the clock.
    stirred: bool,
    quiet_since: Instant,
    /// The request on the way may rightly take any time.
    is_patient: bool,
    is_retired: bool,
    half_close: bool,
    fault: Option<Fault>,
}

/// Why a link ended, as the error that stands in for each missing reply.
struct Fault {
    error: Bytes,
    /// Its clients cannot go on with another link.
    is_final: bool,
}

impl Fault {
    fn new(cause: impl Display) -> Self {
        Self { error: error_reply(cause), is_final: false }
    }

    fn lost(address: &Address, cause: impl Display) -> Self {
        Self::new(format_args!("lost the connection to {address} ({cause}); the command may or may not have run"))
    }
}

/// An error of the proxy's own, as a client sees it.
pub fn error_reply(cause: impl Display) -> Bytes {
    format!("-ERR lapse: {}\r\n", cause.to_string().replace(['\r', '\n'], " ")).into()
}

/// Resolves to the replies of one [`Link::send`].
pub struct Receipt {
    pub link: Rc<Link>,
    pub number: u64,
    answer: oneshot::Receiver<Answer>,
}

impl Future for Receipt {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        Pin::new(&mut self.answer).poll(cx).map(|answer| answer.expect("a live link answers every ticket"))
    }
}

impl Link {
    /// Requests may be sent at once. They wait until the server has accepted `identity`.
    pub fn open(
        upstream: &Arc<Upstream>,
        address: &Address,
        identity: &Identity,
        is_private: bool,
        reply_limit: usize,
    ) -> Rc<Self> {
        let state = Rc::new(RefCell::new(State {
            outbox: if is_private { Outbox::frugal() } else { Outbox::busy() },
            batching: Batching::default(),
            ledger: Ledger::new(is_private, reply_limit),
            is_private,
            task: None,
            owner: None,
            stirred: false,
            quiet_since: Instant::now(),
            is_patient: false,
            is_retired: false,
            half_close: false,
            fault: None,
        }));
        let task = tokio::task::spawn_local(drive(state.clone(), upstream.clone(), address.clone(), identity.clone()));
        METRICS.upstream_connections.inc();
        Rc::new(Self { address: address.clone(), is_private, state, task: task.abort_handle() })
    }

    pub fn send(self: &Rc<Self>, requests: Bytes, expect: Expect) -> Receipt {
        let state = &mut *self.state.borrow_mut();
        state.stirred |= state.ledger.is_settled();
        state.is_patient = false;
        let (number, answer) = state.ledger.issue(expect);
        state.batching.add();
        state.enqueue(requests);
        Receipt { link: self.clone(), number, answer }
    }

    /// Lifts the timeout from the request that was sent last, for as long as the server answers on other connections.
    pub fn be_patient(&self) {
        self.state.borrow_mut().is_patient = true;
    }

    /// From here on, bytes pass both ways unread. Returns how many wait to be written.
    pub fn send_opaque(&self, bytes: Bytes) -> usize {
        let state = &mut *self.state.borrow_mut();
        state.ledger.is_opaque = true;
        state.enqueue(bytes);
        state.outbox.len()
    }

    /// Tells the server that the client has left, and still reads what it sends.
    pub fn half_close(&self) {
        let state = &mut *self.state.borrow_mut();
        (state.half_close, state.is_retired) = (true, true);
        wake(&mut state.task);
    }

    /// Its clients move to another link once their replies are in.
    pub fn retire(&self) {
        self.state.borrow_mut().is_retired = true;
    }

    pub fn takes_requests(&self) -> bool {
        let state = self.state.borrow();
        !state.is_retired && state.fault.is_none()
    }

    pub fn has_failed(&self) -> bool {
        self.state.borrow().fault.is_some()
    }

    /// Whether another client could take it over and notice nothing of the last.
    pub fn is_reusable(&self) -> bool {
        self.takes_requests() && self.state.borrow().ledger.is_clean()
    }

    pub fn is_settled(&self) -> bool {
        self.state.borrow().ledger.is_settled()
    }

    pub fn subscriptions(&self) -> Ref<'_, Subscriptions> {
        Ref::map(self.state.borrow(), |state| &state.ledger.subscriptions)
    }

    /// After a HELLO.
    pub fn set_protocol(&self, resp3: bool) {
        self.state.borrow_mut().ledger.subscriptions.resp2 = !resp3;
    }

    /// The next push that goes before the replies of ticket `number`. If there is none, `cx` hears when that changes.
    pub fn poll_push(&self, number: u64, cx: &Context<'_>) -> Option<Bytes> {
        let state = &mut *self.state.borrow_mut();
        state.owner.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        state.ledger.push_before(number)
    }

    /// How long nothing has moved, as seen by these calls.
    pub fn quiet_for(&self, now: Instant) -> Duration {
        let state = &mut *self.state.borrow_mut();
        if std::mem::take(&mut state.stirred) {
            state.quiet_since = now;
        }
        now.saturating_duration_since(state.quiet_since)
    }

    /// Whether a reply is owed that should not take long.
    pub fn is_owed_promptly(&self) -> bool {
        let state = self.state.borrow();
        !state.is_patient && !state.ledger.is_settled()
    }

    pub fn give_up(&self, cause: impl Display) {
        self.task.abort();
        self.state.borrow_mut().fail(Fault::lost(&self.address, cause));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
        METRICS.upstream_connections.dec();
    }
}

impl State {
    fn enqueue(&mut self, bytes: Bytes) {
        match &self.fault {
            Some(fault) => self.ledger.abandon(&fault.error, fault.is_final),
            None => self.outbox.push(bytes),
        }
        wake(&mut self.task);
    }

    fn fail(&mut self, mut fault: Fault) {
        METRICS.upstream_failures.inc_by((!self.ledger.is_settled()).into());
        FAILURES.set(FAILURES.get() + u64::from(!self.is_retired));
        // What a client set up on a private link is gone with it, and its next requests must not run without that.
        fault.is_final |= self.is_private;
        self.ledger.abandon(&fault.error, fault.is_final);
        self.outbox = Outbox::frugal();
        self.fault.get_or_insert(fault);
        wake(&mut self.owner);
    }

    fn write_batch(&mut self, stream: &mut Stream, cx: &mut Context<'_>) {
        if self.batching.lingers(self.ledger.unanswered(), self.outbox.len()) {
            // This wakes the task again once the sockets have been looked at, behind the clients that are ready.
            let _ = pin!(yield_now()).poll(cx);
            self.task = None;
            return;
        }
        self.task.get_or_insert_with(|| cx.waker().clone());
        let unsent = self.outbox.len();
        // A failed write also shows as the end of reading, after the replies that did come.
        if self.outbox.poll_flush(stream, cx).is_ready() && self.half_close {
            self.half_close = Pin::new(&mut *stream).poll_shutdown(cx).is_pending();
        }
        // A frozen server's kernel still takes small requests, so writing shows life only while a backlog drains.
        self.stirred |= (1..unsent).contains(&self.outbox.len());
    }

    /// Ready when the server has closed the connection.
    fn poll_pump(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write_batch(stream, cx);
        loop {
            let in_place = self.ledger.room().map(|mut room| pin!(stream.read_buf(&mut room)).poll(cx));
            let absorbed = match in_place {
                Some(read) => (ready!(read)? > 0).then(|| self.ledger.absorb(&[])),
                None => {
                    ready!(wire::poll_read(stream, cx, |bytes| (!bytes.is_empty()).then(|| self.ledger.absorb(bytes))))?
                }
            };
            let Some(absorbed) = absorbed else { return Poll::Ready(Ok(())) };
            absorbed.map_err(io::Error::other)?;
            self.stirred = true;
            if self.ledger.has_pushes() {
                wake(&mut self.owner);
            }
        }
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

async fn drive(state: Rc<RefCell<State>>, upstream: Arc<Upstream>, address: Address, identity: Identity) {
    let fault = match Box::pin(upstream.dial_as(&address, identity.prelude())).await {
        Ok(mut stream) => match poll_fn(|cx| state.borrow_mut().poll_pump(&mut stream, cx)).await {
            // The server hung up on this very client, as CLIENT KILL and SHUTDOWN do: pass that on as it is.
            Ok(()) if state.borrow().is_private => Fault { error: Bytes::new(), is_final: true },
            Ok(()) => Fault::lost(&address, "the server closed it"),
            Err(cause) => Fault::lost(&address, cause),
        },
        Err(UpstreamError::Refused { text, .. }) => Fault { error: format!("-{text}\r\n").into(), is_final: true },
        Err(error) => Fault::new(error),
    };
    state.borrow_mut().fail(fault);
}
