//! A client's bytes give the same requests however they arrive, and each is one that Redis would frame the same way.

#![no_main]

use bytes::{Bytes, BytesMut};
use lapse_proxy::resp::{ProtocolError, Request, RequestBuffer, RequestLimits, put_bulk, put_header};
use lapse_proxy::session::{Identity, Kind, batch};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, stream @ ..] = input else { return };
    let limits = RequestLimits { max_bulk: 1 << 20, authenticated: choice & 1 == 0 };
    let outcome = cut(stream, usize::MAX, limits);
    assert_eq!(cut(stream, usize::from(choice >> 1) + 1, limits), outcome);

    let requests = outcome.0.concat();
    assert!(batch::whole_transaction(&requests).is_none_or(|whole| requests.starts_with(whole)));
    for request in Request::all(&requests) {
        let mut canonical = BytesMut::new();
        put_header(&mut canonical, b'*', request.argument_count() + 1);
        [request.name()].into_iter().chain(request.arguments()).for_each(|word| put_bulk(&mut canonical, word));
        assert_eq!(canonical, request.frame());
        match Kind::of(&request) {
            Kind::Identity => Identity::default().apply(&request),
            Kind::HashWrite(write) if write.key(&request).is_some() => {
                let mut rewritten = BytesMut::new();
                write.rewrite(&request, b"$3\r\nttl\r\n", &mut rewritten);
                let mut expected: Vec<_> = request.arguments().collect();
                expected.insert(1, b"ttl");
                let parsed = Request::parse(&rewritten).unwrap();
                assert!(parsed.arguments().eq(expected) && parsed.frame() == rewritten);
            }
            _ => {}
        }
    }
});

fn cut(stream: &[u8], step: usize, limits: RequestLimits) -> (Vec<Bytes>, Option<ProtocolError>) {
    let (mut buffer, mut requests) = (RequestBuffer::default(), Vec::new());
    for piece in stream.chunks(step) {
        buffer.extend(piece);
        loop {
            match buffer.has_request(limits) {
                Ok(true) => requests.push(buffer.take(Request::parse(buffer.bytes()).unwrap().frame().len())),
                Ok(false) => break,
                Err(error) => return (requests, Some(error)),
            }
        }
    }
    (requests, None)
}
