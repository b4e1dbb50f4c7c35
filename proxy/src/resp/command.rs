//! Encodes Lapse's own commands.

use bytes::{BufMut, Bytes, BytesMut};
use redis_protocol::redis_keyslot;

#[inline]
pub fn put_header(out: &mut BytesMut, kind: u8, length: usize) {
    if let Ok(digit @ 0..10) = u8::try_from(length) {
        return out.extend_from_slice(&[kind, b'0' + digit, b'\r', b'\n']);
    }
    out.put_u8(kind);
    out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    out.extend_from_slice(b"\r\n");
}

#[inline]
pub fn put_bulk(out: &mut BytesMut, bytes: &[u8]) {
    put_header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

/// Text, bytes or an integer.
pub trait Argument {
    fn put(&self, out: &mut BytesMut);
}

macro_rules! arguments {
    (|$value:ident| $bytes:expr; $($type:ty),+) => {
        $(impl Argument for $type {
            #[inline]
            fn put(&self, out: &mut BytesMut) {
                let $value = self;
                put_bulk(out, $bytes);
            }
        })+
    };
}
arguments!(|value| AsRef::<[u8]>::as_ref(value); str, String, [u8], Vec<u8>, Bytes);
arguments!(|value| itoa::Buffer::new().format(*value).as_bytes(); i32, i64, u8, u16, u32, u64, usize);

impl<T: Argument + ?Sized> Argument for &T {
    fn put(&self, out: &mut BytesMut) {
        (**self).put(out);
    }
}

/// `Command::new("PEXPIRE").key(key).arg(1000)`. It may hold a password, so it has no `Debug`.
#[derive(Clone)]
pub struct Command {
    name: &'static str,
    arguments: BytesMut,
    argument_count: usize,
    slot: Option<u16>,
}

impl Command {
    pub fn new(name: &'static str) -> Self {
        Self { name, arguments: BytesMut::with_capacity(128), argument_count: 0, slot: None }
    }

    #[inline]
    pub fn arg(self, argument: impl Argument) -> Self {
        self.args([argument])
    }

    #[inline]
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Argument>) -> Self {
        for argument in arguments {
            argument.put(&mut self.arguments);
            self.argument_count += 1;
        }
        self
    }

    /// An argument that also decides which node of a cluster gets the command.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.slot.get_or_insert_with(|| redis_keyslot(key.as_ref()));
        self.arg(key.as_ref())
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn slot(&self) -> Option<u16> {
        self.slot
    }

    pub fn encode(&self, out: &mut BytesMut) {
        put_header(out, b'*', self.argument_count + 1);
        put_bulk(out, self.name.as_bytes());
        out.extend_from_slice(&self.arguments);
    }

    pub fn to_bytes(&self) -> Bytes {
        let mut out = BytesMut::with_capacity(self.arguments.len() + 32);
        self.encode(&mut out);
        out.freeze()
    }
}
