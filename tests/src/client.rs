//! A blocking client that hides nothing: RESP2 and RESP3, in the server's order and spelling.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use bstr::{BString, ByteSlice};

use crate::wait::PATIENCE;

/// A command's arguments as bytes: `args!["HSET", key, b"\xff", 1]`.
#[macro_export]
macro_rules! args {
    ($($arg:expr),+ $(,)?) => { Vec::from([$($crate::Arg::to_arg(&$arg)),+]) };
}

/// Anything that can be a command's argument.
pub trait Arg {
    fn to_arg(&self) -> Vec<u8>;
}

macro_rules! impl_arg {
    (|$value:ident| $bytes:expr; $($type:ty),+) => {
        $(impl Arg for $type {
            fn to_arg(&self) -> Vec<u8> {
                let $value = self;
                $bytes
            }
        })+
    };
}
impl_arg!(|value| value.to_string().into_bytes(); str, String, i32, i64, u16, u32, u64, usize, f64);
impl_arg!(|value| value.to_vec(); [u8], Vec<u8>, BString);

impl<const N: usize> Arg for [u8; N] {
    fn to_arg(&self) -> Vec<u8> {
        self.to_vec()
    }
}

impl<T: Arg + ?Sized> Arg for &T {
    fn to_arg(&self) -> Vec<u8> {
        (**self).to_arg()
    }
}

pub fn encode(args: &[impl Arg]) -> Vec<u8> {
    let mut frame = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args.iter().map(Arg::to_arg) {
        frame.extend(format!("${}\r\n", arg.len()).bytes());
        frame.extend(arg);
        frame.extend(b"\r\n");
    }
    frame
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    Status(String),
    Error(String),
    Int(i64),
    Bulk(BString),
    Nil,
    Array(Vec<Reply>),
    /// Keys and values in turn.
    Map(Vec<Reply>),
    Set(Vec<Reply>),
    Push(Vec<Reply>),
    /// A double, boolean or big number, with its type byte.
    Other(String),
}

impl Reply {
    #[track_caller]
    pub fn int(&self) -> i64 {
        let Self::Int(number) = self else { panic!("not an integer: {self:?}") };
        *number
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Status(text) => text.as_bytes(),
            Self::Bulk(bytes) => bytes,
            other => panic!("not a string: {other:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> String {
        self.bytes().to_str_lossy().into_owned()
    }

    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        match self {
            Self::Array(items) | Self::Map(items) | Self::Set(items) | Self::Push(items) => items,
            other => panic!("not an aggregate: {other:?}"),
        }
    }

    #[track_caller]
    pub fn ints(&self) -> Vec<i64> {
        self.items().iter().map(Self::int).collect()
    }

    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        self.items().iter().map(Self::text).collect()
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        let Self::Error(text) = self else { panic!("not an error: {self:?}") };
        text
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }
}

impl PartialEq<i64> for Reply {
    fn eq(&self, expected: &i64) -> bool {
        *self == Self::Int(*expected)
    }
}

/// Equal to a status or a bulk string with that text.
impl PartialEq<&str> for Reply {
    fn eq(&self, expected: &&str) -> bool {
        matches!(self, Self::Status(_) | Self::Bulk(_)) && self.bytes() == expected.as_bytes()
    }
}

pub struct Client {
    stream: BufReader<TcpStream>,
    last_frame: Vec<u8>,
}

impl Client {
    #[track_caller]
    pub fn connect(port: u16) -> Self {
        Self::try_connect(port).unwrap()
    }

    pub fn try_connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream: BufReader::new(stream), last_frame: Vec::new() })
    }

    pub fn socket(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    /// Calls a command written as words: `run("HSET h a 1")`.
    #[track_caller]
    pub fn run(&mut self, line: impl AsRef<str>) -> Reply {
        self.try_run(line).unwrap()
    }

    pub fn try_run(&mut self, line: impl AsRef<str>) -> io::Result<Reply> {
        self.try_call(&line.as_ref().split_whitespace().collect::<Vec<_>>())
    }

    /// Like [`Self::run`], but an error reply fails the test.
    #[track_caller]
    pub fn must(&mut self, line: impl AsRef<str>) -> Reply {
        let reply = self.run(&line);
        assert!(!reply.is_error(), "{}: {reply:?}", line.as_ref());
        reply
    }

    #[track_caller]
    pub fn call(&mut self, args: &[impl Arg]) -> Reply {
        self.try_call(args).unwrap()
    }

    pub fn try_call(&mut self, args: &[impl Arg]) -> io::Result<Reply> {
        self.socket().write_all(&encode(args))?;
        self.try_read()
    }

    /// Sends any number of commands, a few thousand at a time, and returns their replies.
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item = Vec<Vec<u8>>>) -> Vec<Reply> {
        let mut frames = commands.into_iter().map(|args| encode(&args)).peekable();
        let mut replies = Vec::new();
        while frames.peek().is_some() {
            let batch: Vec<_> = frames.by_ref().take(4096).collect();
            self.send_bytes(&batch.concat());
            replies.extend(batch.iter().map(|_| self.read()));
        }
        replies
    }

    /// Sends a command written as words, without waiting for a reply.
    #[track_caller]
    pub fn send(&mut self, line: impl AsRef<str>) {
        self.send_bytes(&encode(&line.as_ref().split_whitespace().collect::<Vec<_>>()));
    }

    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.socket().write_all(bytes).unwrap();
    }

    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.try_read().unwrap()
    }

    pub fn try_read(&mut self) -> io::Result<Reply> {
        self.last_frame.clear();
        self.read_value()
    }

    /// The bytes of the reply that was read last.
    pub fn last_frame(&self) -> &[u8] {
        &self.last_frame
    }

    pub fn info(&mut self, section: &str) -> HashMap<String, String> {
        let text = self.must(format!("INFO {section}")).text();
        text.lines().filter_map(|line| line.split_once(':')).map(|(name, value)| (name.into(), value.into())).collect()
    }

    #[track_caller]
    pub fn info_number(&mut self, section: &str, name: &str) -> i64 {
        self.info(section).get(name).unwrap_or_else(|| panic!("INFO {section} lacks {name}")).parse().unwrap()
    }

    fn read_value(&mut self) -> io::Result<Reply> {
        let start = self.last_frame.len();
        self.stream.read_until(b'\n', &mut self.last_frame)?;
        let Some([kind, line @ ..]) = self.last_frame[start..].strip_suffix(b"\r\n") else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let (kind, line) = (*kind, line.to_str_lossy().into_owned());
        let number = || line.parse::<i64>().unwrap_or_else(|_| panic!("not RESP: {}{line}", kind as char));
        Ok(match kind {
            b'+' => Reply::Status(line),
            b'-' => Reply::Error(line),
            b',' | b'#' | b'(' => Reply::Other(format!("{}{line}", kind as char)),
            b'_' => Reply::Nil,
            b':' => Reply::Int(number()),
            _ if number() < 0 => Reply::Nil,
            b'$' => Reply::Bulk(self.read_blob(number())?.into()),
            b'=' => Reply::Bulk(self.read_blob(number())?["txt:".len()..].into()),
            b'*' => Reply::Array(self.read_values(number())?),
            b'%' => Reply::Map(self.read_values(number() * 2)?),
            b'~' => Reply::Set(self.read_values(number())?),
            b'>' => Reply::Push(self.read_values(number())?),
            _ => panic!("not RESP: {}{line}", kind as char),
        })
    }

    fn read_values(&mut self, count: i64) -> io::Result<Vec<Reply>> {
        (0..count).map(|_| self.read_value()).collect()
    }

    fn read_blob(&mut self, length: i64) -> io::Result<&[u8]> {
        let start = self.last_frame.len();
        let end = start + length as usize;
        self.last_frame.resize(end + 2, 0);
        self.stream.read_exact(&mut self.last_frame[start..])?;
        Ok(&self.last_frame[start..end])
    }
}
