//! Decoded RESP2 replies to Lapse's own commands.

use bytes::Bytes;
use redis_protocol::resp2::decode::decode_bytes;
pub use redis_protocol::resp2::types::BytesFrame as Reply;

use super::MalformedReply;
use crate::text::Printable;

/// Decodes one whole frame. An error may quote a key, so its text is made safe to show.
pub fn decode(frame: &Bytes) -> Result<Reply, MalformedReply> {
    if let [b'-', text @ .., b'\r', b'\n'] = &frame[..] {
        return Ok(Reply::Error(Printable(text).to_string().into()));
    }
    decode_bytes(frame).ok().flatten().map(|(reply, _)| reply).ok_or(MalformedReply)
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum UnexpectedReply {
    #[error("{0}")]
    Error(String),
    #[error("the server's reply is not {0}")]
    Type(&'static str),
}

/// Typed access. An error reply fails each accessor with the server's own words.
pub trait ReplyExt {
    fn error(&self) -> Option<&str>;
    fn int(&self) -> Result<i64, UnexpectedReply>;
    fn bytes(&self) -> Result<&Bytes, UnexpectedReply>;
    fn text(&self) -> Result<&str, UnexpectedReply>;
    fn items(&self) -> Result<&[Reply], UnexpectedReply>;
    /// The value under `name` in an array of names and values.
    fn field(&self, name: &str) -> Result<&Reply, UnexpectedReply>;
}

impl ReplyExt for Reply {
    fn error(&self) -> Option<&str> {
        if let Self::Error(text) = self { Some(text) } else { None }
    }

    fn int(&self) -> Result<i64, UnexpectedReply> {
        if let Self::Integer(number) = self { Ok(*number) } else { Err(unexpected(self, "an integer")) }
    }

    fn bytes(&self) -> Result<&Bytes, UnexpectedReply> {
        match self {
            Self::BulkString(bytes) | Self::SimpleString(bytes) => Ok(bytes),
            _ => Err(unexpected(self, "a string")),
        }
    }

    fn text(&self) -> Result<&str, UnexpectedReply> {
        str::from_utf8(self.bytes()?).map_err(|_| UnexpectedReply::Type("UTF-8"))
    }

    fn items(&self) -> Result<&[Reply], UnexpectedReply> {
        if let Self::Array(items) = self { Ok(items) } else { Err(unexpected(self, "an array")) }
    }

    fn field(&self, name: &str) -> Result<&Reply, UnexpectedReply> {
        let pair = self.items()?.chunks_exact(2).find(|pair| pair[0].bytes().is_ok_and(|key| key == name));
        pair.map(|pair| &pair[1]).ok_or(UnexpectedReply::Type("complete"))
    }
}

fn unexpected(reply: &Reply, wanted: &'static str) -> UnexpectedReply {
    reply.error().map_or(UnexpectedReply::Type(wanted), |text| UnexpectedReply::Error(text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_an_error_quotes_cannot_steer_a_terminal() {
        let reply = decode(&Bytes::from_static(b"-NOPERM no access to the 'x\x1b[2J\xff' key\r\n")).unwrap();
        assert_eq!(reply.error(), Some(r"NOPERM no access to the 'x\x1b[2J\xff' key"));
    }
}
