//! Who a client is. The server decides each time; the proxy only remembers the outcome.

use bytes::Bytes;
use tracing::warn;

use super::call::{Call, Carrier, last_error};
use super::lanes::Target;
use super::{Client, Hangup};
use crate::metrics::METRICS;
use crate::relay::ledger::Answer;
use crate::relay::link::error_reply;
use crate::resp::{Command, ProtocolError, Request};
use crate::session::Kind;

const DENIED: &str = "-DENIED Lapse is in protected mode: the server behind it has no password, so only loopback \
    clients are accepted. Give the server's default user a password, or set protected_mode = false in Lapse's config.\r\n";

impl Client {
    /// The server sees every client as coming from the proxy, so its own protected mode cannot work.
    pub(super) async fn check_protected_mode(&mut self) -> Result<(), Hangup> {
        let remote = self.socket.peer.address.filter(|address| !address.ip().to_canonical().is_loopback());
        let Some(client) = remote.filter(|_| self.worker.settings.protected_mode) else { return Ok(()) };
        match self.knock().await {
            Err(refusal) if refusal.starts_with(b"-NOAUTH") => Ok(()),
            Err(failure) => Err(Hangup::After(failure)),
            Ok(()) => {
                let dropped = METRICS.clients_dropped.with_label_values(&["protected_mode"]);
                dropped.inc();
                if dropped.get().is_power_of_two() {
                    warn!(%client, "refused a remote client: the server has no password, and protected_mode is on");
                }
                Err(Hangup::After(DENIED.into()))
            }
        }
    }

    /// For a client that has not been let in: whether its next request is still to be dispatched.
    pub(super) async fn admit(&mut self) -> Result<bool, Hangup> {
        let whole = self.socket.requests.has_request(self.request_limits());
        let kind = Request::parse(self.socket.requests.bytes()).map(|request| Kind::of(&request));
        let needs_access = match whole {
            Ok(_) => !matches!(kind, Some(Kind::Identity | Kind::Quit)),
            Err(ref error) => matches!(error, ProtocolError::Unauthenticated(_)),
        };
        if !needs_access {
            return Ok(true);
        }
        match self.knock().await {
            Ok(()) => self.session.authenticated = true,
            Err(refusal) if whole.is_ok() => {
                self.take_request();
                self.reply(refusal)?;
            }
            Err(refusal) if refusal.starts_with(b"-NOAUTH") => return Ok(true),
            Err(failure) => return Err(Hangup::After(failure)),
        }
        Ok(false)
    }

    /// Whether the server lets in a new connection that gives no password. The error is its reply if not.
    async fn knock(&mut self) -> Result<(), Bytes> {
        let answer = self.rehearse(Command::new("PING").to_bytes()).await;
        // The server checks the password before any of these.
        let is_in = ["+", "-NOPERM", "-LOADING", "-BUSY", "-MISCONF", "-MASTERDOWN"];
        if is_in.iter().any(|start| answer.bytes.starts_with(start.as_bytes())) {
            return Ok(());
        }
        Err(if answer.bytes.is_empty() { error_reply("the server closed the connection") } else { answer.bytes })
    }

    async fn rehearse(&mut self, request: Bytes) -> Answer {
        let (pool, address) = (&self.worker.pool, &self.lanes.node(self.lanes.home()).address);
        let identity = self.session.authenticated.then_some(&self.session.identity);
        self.socket.flushing(pool.lobby.rehearse(pool, address, identity, request)).await
    }

    /// AUTH, HELLO, SELECT or RESET.
    pub(super) async fn change_identity(&mut self, request: &Request<'_>, bytes: &Bytes) -> Result<Answer, Hangup> {
        let has_private = self.lanes.iter().any(|lane| lane.private.is_some());
        if request.is("select")
            && self.session.authenticated
            && request.number(0) == Some(self.session.identity.db)
            && !has_private
        {
            return self.call(Call::new(bytes.clone(), Target::Anywhere, Carrier::Usual)).await;
        }
        if !self.session.identity.is_rebuildable_after(request) {
            self.lanes.pin(self.lanes.home(), &self.session);
        }
        // Pinning repeats the library info, and from 7.2 on a failed AUTH gets no reply if others are still unsent.
        if !request.is("reset") && !self.session.library_info.is_empty() {
            self.on_private_links(Command::new("PING").to_bytes()).await?;
        }
        let answer = self.on_own_connections(bytes).await?;
        if !answer.has_error {
            self.session.apply(request);
            self.lanes.follow_identity(&self.session);
            if request.is("reset") {
                self.lanes.close_private_links();
            }
        }
        Ok(answer)
    }

    /// Current clients all open with CLIENT SETINFO, which must not cost each a connection.
    pub(super) async fn set_library_info(&mut self, request: &Request<'_>, bytes: &Bytes) -> Result<Answer, Hangup> {
        let answer = self.on_own_connections(bytes).await?;
        if !answer.has_error {
            self.session.remember_library_info(request);
        }
        Ok(answer)
    }

    /// Runs a request that changes its connection: on each private link, or else in rehearsal.
    async fn on_own_connections(&mut self, bytes: &Bytes) -> Result<Answer, Hangup> {
        let mut answers = self.on_private_links(bytes.clone()).await?;
        if answers.is_empty() {
            answers.push(self.rehearse(bytes.clone()).await);
        }
        let any_succeeded = answers.iter().any(|answer| !answer.has_error);
        match answers.iter().find(|answer| answer.is_last || answer.has_error && any_succeeded) {
            Some(failed) => Err(Hangup::After(last_error(failed))),
            None => Ok(answers.swap_remove(0)),
        }
    }

    /// The links are pinned, since even a failed HELLO may have changed their user.
    async fn on_private_links(&mut self, bytes: Bytes) -> Result<Vec<Answer>, Hangup> {
        let call = |index| Call::new(bytes.clone(), Target::Lane(index), Carrier::Pinned);
        let calls: Vec<_> = self.lanes.indexes(|lane| lane.private.is_some()).into_iter().map(call).collect();
        self.call_all(&calls).await
    }
}
