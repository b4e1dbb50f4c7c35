//! The Redis protocol.
//!
//! Forwarded traffic is never decoded: scanners find where its frames end, and the original bytes travel on.
//! [`Command`] and [`Reply`] are for Lapse's own conversations with a server.

mod command;
mod inbox;
mod inline;
mod reply;
mod request;
mod requests;
mod scanner;
mod splice;

pub use command::{Argument, Command, put_bulk, put_header};
pub use inbox::Inbox;
pub use reply::{Reply, ReplyExt, UnexpectedReply, decode};
pub use request::Request;
pub use requests::{ProtocolError, RequestBuffer, RequestLimits};
pub use scanner::{MalformedReply, ReplyScanner, elements, frames, integer, payload};
pub use splice::Splice;

/// What a header line such as `$12\r\n` holds.
enum Header {
    /// The number, and where the line ends.
    Length(usize, usize),
    Incomplete,
    /// Anything but a length as Redis itself spells one.
    Irregular,
}

/// Reads the header whose type byte is at `start`.
#[inline(always)]
fn header(bytes: &[u8], start: usize) -> Header {
    const MAX_DIGITS: usize = 18;
    // Nearly every length has one digit or two.
    match bytes.get(start + 1..start + 5) {
        Some(&[ones @ b'0'..=b'9', b'\r', b'\n', _]) => return Header::Length(usize::from(ones - b'0'), start + 4),
        Some(&[tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n']) => {
            return Header::Length(usize::from((tens - b'0') * 10 + (ones - b'0')), start + 5);
        }
        _ => {}
    }
    let line = &bytes[start + 1..];
    let (digits, rest) = line.split_at(line.iter().take(MAX_DIGITS).take_while(|byte| byte.is_ascii_digit()).count());
    match (digits, rest) {
        (_, [] | [b'\r']) => Header::Incomplete,
        ([b'0'] | [b'1'..=b'9', ..], [b'\r', b'\n', ..]) => {
            let length = digits.iter().fold(0, |length, digit| length * 10 + usize::from(digit - b'0'));
            Header::Length(length, start + digits.len() + 3)
        }
        _ => Header::Irregular,
    }
}
