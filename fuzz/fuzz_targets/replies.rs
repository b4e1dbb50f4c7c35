//! A server's frames end at the same places however they arrive, also while the scanner's input is being discarded.

#![no_main]

use lapse_proxy::resp::{self, ReplyScanner};
use lapse_proxy::session::{Family, Subscriptions, Verb};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, stream @ ..] = input else { return };
    let (ends, _) = scan(stream, usize::MAX, false);
    assert_eq!(scan(stream, usize::from(choice >> 1) + 1, choice & 1 == 0), scan(stream, usize::MAX, false));
    assert_eq!(resp::frames(stream).count(), ends.len());

    let mut subscriptions = Subscriptions::default();
    for frame in resp::frames(stream) {
        assert!(resp::elements(frame).all(|element| element.len() < frame.len()));
        assert!(resp::payload(frame).is_none_or(|payload| payload.len() < frame.len()));
        subscriptions.classify(frame, (choice & 2 == 0).then_some(Verb { family: Family::Channel, joins: true }));
    }
});

/// Where the frames end, and whether what follows them is malformed.
fn scan(stream: &[u8], step: usize, discards: bool) -> (Vec<usize>, bool) {
    let (mut scanner, mut ends, mut start, mut arrived) = (ReplyScanner::default(), Vec::new(), 0, 0);
    for piece in stream.chunks(step) {
        arrived += piece.len();
        loop {
            match scanner.frame_length(&stream[start..arrived]) {
                Ok(Some(length)) => start += length,
                Ok(None) => break,
                Err(_) => return (ends, true),
            }
            ends.push(start);
        }
        if discards {
            start += scanner.discard(arrived - start);
        }
    }
    (ends, false)
}
