//! The offline and online channels.
//!
//! A message has no id, yet proxies must recognize each other's copies of it. So each publishes a random marker in the
//! same breath as it subscribes. All subscribers of a node get messages in one order, so the last marker and the number
//! of messages since then label a message the same way for all of them.

use std::time::Duration;

use super::{Inbox, message, refuse};
use crate::config::Offline;
use crate::net::Address;
use crate::offline::journal::{Heard, MAX_ENTRIES};
use crate::offline::ledger::{self, Entry, Event, Label, StreamId, accepted, channel_source, fingerprint};
use crate::resp::{Command, ReplyExt};
use crate::upstream::{Connection, Fleet, Info, UpstreamError};

/// Longer than anyone waits between two [`Channels::drain`]s, so that a quiet channel is not taken for a dead one.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(3);

/// A subscription. After an error, drop it.
pub struct Channels {
    connection: Connection,
    online_channel: Option<String>,
    id_name: String,
    marker_channel: String,
    last: Label,
    /// The journal had reached this before any message that is still to be received was sent.
    after: StreamId,
}

impl Channels {
    /// `journal_end` is any position that the journal is known to have reached.
    pub async fn subscribe(
        fleet: &Fleet,
        address: &Address,
        settings: &Offline,
        journal_end: StreamId,
    ) -> Result<Self, UpstreamError> {
        let mut connection = fleet.upstream().connect(address, 0).await?;
        connection.timeout = connection.timeout.max(SHORTEST_TIMEOUT);
        // Other nodes, and other sets of channels, count differently.
        let node = Info::fetch(&mut connection, "server").await?;
        let audience = (node.text("run_id"), &settings.channel, &settings.online_channel);
        let marker_channel = format!("{}{}", ledger::PREFIX, fingerprint(&audience));
        let series = fastrand::u64(..);
        let commands = [
            Command::new("PUBLISH").arg(&marker_channel).arg(series),
            Command::new("SUBSCRIBE").arg(&marker_channel).args(settings.channels()),
        ];
        for (command, reply) in commands.iter().zip(connection.pipeline(&commands).await?) {
            accepted(address, command, &reply)?;
        }
        Ok(Self {
            connection,
            online_channel: settings.online_channel.clone(),
            id_name: settings.id_name.clone(),
            marker_channel,
            last: Label { series, index: StreamId::default() },
            after: journal_end,
        })
    }

    pub fn address(&self) -> &Address {
        self.connection.address()
    }

    /// Receives every message that was sent before this call, which must come after the journal reached `journal_end`.
    pub async fn drain(&mut self, inbox: &mut Inbox, journal_end: StreamId) -> Result<(), UpstreamError> {
        self.connection.send([&Command::new("PING")]).await?;
        while !self.receive(inbox).await? {}
        self.after = journal_end;
        Ok(())
    }

    /// Receives one frame, and says whether it answers a PING. Cancelling this loses nothing.
    pub async fn receive(&mut self, inbox: &mut Inbox) -> Result<bool, UpstreamError> {
        match self.connection.receive().await?.items()? {
            [kind, channel, payload] if kind.bytes()? == "message" => {
                self.hear(channel.text()?, payload.bytes()?, inbox);
                Ok(false)
            }
            frame => Ok(frame.first().is_some_and(|kind| kind.bytes().is_ok_and(|kind| kind == "pong"))),
        }
    }

    fn hear(&mut self, channel: &str, payload: &[u8], inbox: &mut Inbox) {
        if channel == self.marker_channel {
            if let Ok(series) = String::from_utf8_lossy(payload).parse() {
                self.last = Label { series, index: StreamId::default() };
            }
            return;
        }
        self.last.index = self.last.index.next();
        let source = channel_source(channel);
        let is_online_channel = self.online_channel.as_deref() == Some(channel);
        let (event, ad) = match message::from_payload(payload, &self.id_name, is_online_channel) {
            Ok(said) => said,
            Err(cause) => return refuse(&source, payload, cause),
        };
        if event == Event::Offline && inbox.len() >= MAX_ENTRIES {
            return refuse(&source, payload, "too many events wait to be recorded");
        }
        let entry = Entry { event, ad, source, scope: self.id_name.clone(), label: self.last };
        inbox.push_back(Heard::new(entry, self.after, None));
    }
}
