//! Where events come from.

mod channels;
mod message;
mod stream;

use std::collections::VecDeque;

pub use channels::Channels;
pub use message::from_fields;
pub use stream::{Stream, await_entries, read_range};

use super::journal::Heard;
use super::metrics::METRICS;
use crate::text::Printable;

/// Events that are heard and not yet recorded, oldest first.
pub type Inbox = VecDeque<Heard>;

/// Logs and counts an event that is passed over.
pub fn refuse(source: &str, text: &[u8], cause: impl std::fmt::Display) {
    METRICS.refused.inc();
    tracing::warn!(source, event = %Printable(text).shortened(), "refused an offline event: {cause}");
}
