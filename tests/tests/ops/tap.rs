//! A relay in front of a server, which lets a test act at an exact point of a command's conversation.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use bstr::ByteSlice;
use lapse_tests::{Client, Server};

/// The URL of a relay that calls `act`, with a direct client, before each packet that holds the argument `word`.
pub fn before(word: &str, server: &Server, act: impl FnMut(&mut Client) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let (port, word, act) = (server.port(), format!("\r\n{word}\r\n"), Arc::new(Mutex::new(act)));
    thread::spawn(move || {
        for mut inbound in listener.incoming().map(Result::unwrap) {
            let mut outbound = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let (mut from, mut to) = (outbound.try_clone().unwrap(), inbound.try_clone().unwrap());
            [&inbound, &outbound].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            let (word, act, mut packet) = (word.clone(), act.clone(), vec![0; 1 << 20]);
            thread::spawn(move || {
                while let Ok(length @ 1..) = inbound.read(&mut packet) {
                    if packet[..length].contains_str(&word) {
                        act.lock().unwrap()(&mut Client::connect(port));
                    }
                    outbound.write_all(&packet[..length])?;
                }
                outbound.shutdown(Shutdown::Both)
            });
        }
    });
    url
}

/// Like [`before`], and runs these commands before the first such packet only.
pub fn once_before(word: &str, server: &Server, lines: &[&str]) -> String {
    let mut lines: Vec<_> = lines.iter().map(|line| line.to_string()).collect();
    before(word, server, move |client| lines.drain(..).for_each(|line| drop(client.must(line))))
}
