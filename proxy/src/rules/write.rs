//! The writes that rules cover, and their `LAPSE.*` forms.

use bytes::{BufMut, BytesMut};

use super::{Plan, Window};
use crate::resp::{Request, put_bulk, put_header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashWrite {
    Set,
    MultiSet,
    SetIfAbsent,
    Increment,
    IncrementFloat,
}

impl HashWrite {
    pub const ALL: [Self; 5] = [Self::Set, Self::MultiSet, Self::SetIfAbsent, Self::Increment, Self::IncrementFloat];

    pub fn name(self) -> &'static str {
        &self.module_name()["LAPSE.".len()..]
    }

    /// The module's command that does this write and the TTL in one step, and replies like the original.
    pub fn module_name(self) -> &'static str {
        match self {
            Self::Set => "LAPSE.HSET",
            Self::MultiSet => "LAPSE.HMSET",
            Self::SetIfAbsent => "LAPSE.HSETNX",
            Self::Increment => "LAPSE.HINCRBY",
            Self::IncrementFloat => "LAPSE.HINCRBYFLOAT",
        }
    }

    /// Whether it takes many fields, and clears their deadlines.
    pub fn overwrites(self) -> bool {
        matches!(self, Self::Set | Self::MultiSet)
    }

    /// The key, unless the request is malformed: that one goes on as it is, to earn the server's own error.
    #[inline]
    pub fn key<'a>(self, request: &Request<'a>) -> Option<&'a [u8]> {
        let count = request.argument_count();
        (count == 3 || self.overwrites() && count > 3 && count % 2 == 1).then(|| request.argument(0))?
    }

    /// Appends the module's form of `request`. `ttl` comes from [`Plan::encode`].
    #[inline]
    pub fn rewrite(self, request: &Request<'_>, ttl: &[u8], out: &mut BytesMut) {
        let (key, rest) = request.split_after_key();
        put_header(out, b'*', request.argument_count() + 2);
        match self {
            Self::Set => out.extend_from_slice(b"$10\r\nLAPSE.HSET\r\n"),
            _ => put_bulk(out, self.module_name().as_bytes()),
        }
        for piece in [key, ttl, rest] {
            out.extend_from_slice(piece);
        }
    }
}

impl Plan {
    /// Appends the `ttl` argument of a `LAPSE.*` write, such as `field-nx:60000,key:86400000`, as a bulk string.
    pub fn encode(&self, out: &mut BytesMut) {
        let mut buffer = [0; 64];
        let mut free = &mut buffer[..];
        for (subject, ttl) in [(",field", self.field), (",key", self.key)] {
            if let Some(ttl) = ttl {
                let separator = if ttl.window == Window::Fixed { "-nx:" } else { ":" };
                for piece in [subject, separator, itoa::Buffer::new().format(ttl.millis)] {
                    free.put_slice(piece.as_bytes());
                }
            }
        }
        let unused = free.len();
        put_bulk(out, buffer.get(",".len()..buffer.len() - unused).unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::Command;
    use crate::rules::Ttl;

    #[test]
    fn the_ttl_goes_after_the_key() {
        let (field, key) = (Ttl { millis: 5, window: Window::Fixed }, Ttl { millis: 70, window: Window::Sliding });
        let (mut ttl, mut out) = (BytesMut::new(), BytesMut::new());
        Plan { field: Some(field), key: Some(key) }.encode(&mut ttl);
        let original = Command::new("hset").args(["k", "f", "v"]).to_bytes();
        HashWrite::Set.rewrite(&Request::parse(&original).unwrap(), &ttl, &mut out);
        assert_eq!(out, Command::new("LAPSE.HSET").args(["k", "field-nx:5,key:70", "f", "v"]).to_bytes());
    }
}
