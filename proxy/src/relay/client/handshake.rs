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
use crate::session::{Identity, Kind};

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
        let answer = self.rehearse(&Identity::default(), &Command::new("PING").to_bytes()).await;
        // The server checks the password before any of these.
        let is_in = ["+", "-NOPERM", "-LOADING", "-BUSY", "-MISCONF", "-MASTERDOWN"];
        if is_in.iter().any(|start| answer.bytes.starts_with(start.as_bytes())) {
            return Ok(());
        }
        Err(if answer.bytes.is_empty() { error_reply("the server closed the connection") } else { answer.bytes })
    }

    async fn rehearse(&mut self, identity: &Identity, request: &[u8]) -> Answer {
        self.socket.flushing(self.worker.pool.rehearse(self.lanes.node(self.lanes.home()), identity, request)).await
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
        if request.is("hello") && request.arguments().any(|word| word.eq_ignore_ascii_case(b"setname")) {
            self.lanes.pin(self.lanes.home(), &self.session);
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
    ///
    /// The links are pinned, since even a failed HELLO may have changed their user.
    async fn on_own_connections(&mut self, bytes: &Bytes) -> Result<Answer, Hangup> {
        let lanes = self.lanes.indexes(|lane| lane.private.is_some());
        if lanes.is_empty() {
            let answer = self.rehearse(&self.session.identity.clone(), bytes).await;
            return if answer.is_last { Err(Hangup::After(last_error(&answer))) } else { Ok(answer) };
        }
        let calls: Vec<_> =
            lanes.into_iter().map(|index| Call::new(bytes.clone(), Target::Lane(index), Carrier::Pinned)).collect();
        let mut answers = self.call_all(&calls).await?;
        match answers.iter().find(|answer| answer.has_error) {
            Some(failed) if answers.iter().any(|answer| !answer.has_error) => Err(Hangup::After(failed.bytes.clone())),
            _ => Ok(answers.swap_remove(0)),
        }
    }
}
