//! A subscriber to a server's notifications.

use bstr::BString;
use lapse_tests::{Client, Server};

pub struct Events(Client);

impl Events {
    /// Sets `notify-keyspace-events` to `flags` and listens on every channel.
    pub fn of(server: &Server, flags: &str) -> Self {
        let mut client = server.client();
        client.must(format!("CONFIG SET notify-keyspace-events {flags}"));
        client.must("PSUBSCRIBE *");
        Self(client)
    }

    /// The channel and payload of every message since the last call.
    pub fn messages(&mut self) -> Vec<(BString, BString)> {
        self.0.send("PING");
        let mut messages = Vec::new();
        while let [_, _, channel, payload] = self.0.read().items() {
            messages.push((channel.bytes().into(), payload.bytes().into()));
        }
        messages
    }

    /// The payloads alone: event names under the flag `K`, key names under `E`.
    pub fn payloads(&mut self) -> Vec<BString> {
        self.messages().into_iter().map(|(_, payload)| payload).collect()
    }
}
