//! Reads what an event says. One that could mean two things is refused, since either guess may cost an ad its keys.

use bytes::Bytes;
use serde_json::Value;

use crate::offline::ledger::Event;
use crate::resp::{Reply, ReplyExt};
use crate::rules::{BadId, check_id};

const MAX_MESSAGE: usize = 1 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error(transparent)]
    Id(#[from] BadId),
    #[error("the id has spaces around it")]
    Padded,
    #[error("it is neither a bare id nor a JSON object")]
    NotAnObject,
    #[error("it needs exactly one `{0}`, which is a string or a whole number")]
    NoId(String),
    #[error("its `event` is neither `offline` nor `online`")]
    UnknownEvent,
    #[error("it is longer than 1 MiB")]
    TooLong,
}

/// From a message on a channel: a bare id, or a JSON object.
///
/// On the online channel, `event` is not read: refusing the application's own word for it would cost the ad its keys.
pub fn from_payload(payload: &[u8], id_name: &str, is_online_channel: bool) -> Result<(Event, Bytes), Malformed> {
    if payload.len() > MAX_MESSAGE {
        return Err(Malformed::TooLong);
    }
    let implied = if is_online_channel { Event::Online } else { Event::Offline };
    if !matches!(payload.trim_ascii_start(), [b'{' | b'[' | b'"', ..]) {
        return Ok((implied, id(payload)?));
    }
    let Ok(Value::Object(object)) = serde_json::from_slice(payload) else { return Err(Malformed::NotAnObject) };
    let pairs = object.iter().map(|(name, value)| {
        let text = match value {
            Value::String(text) => Some(text.clone().into()),
            Value::Number(number) if !number.is_f64() => Some(number.to_string().into()),
            _ => None,
        };
        (name.as_bytes(), text)
    });
    from_pairs(pairs, id_name, implied)
}

/// From the fields of a stream entry.
pub fn from_fields(fields: &Reply, id_name: &str) -> Result<(Event, Bytes), Malformed> {
    let pairs = fields.items().unwrap_or_default().chunks_exact(2);
    let pairs = pairs.filter_map(|pair| Some((&pair[0].bytes().ok()?[..], pair[1].bytes().ok().cloned())));
    from_pairs(pairs, id_name, Event::Offline)
}

fn from_pairs<'a>(
    pairs: impl Iterator<Item = (&'a [u8], Option<Bytes>)>,
    id_name: &str,
    implied: Event,
) -> Result<(Event, Bytes), Malformed> {
    let (mut event, mut ids) = (implied, Vec::new());
    for (name, value) in pairs {
        if name == id_name.as_bytes() {
            ids.push(value);
        } else if implied == Event::Offline && name.eq_ignore_ascii_case(b"event") {
            match &value.unwrap_or_default().trim_ascii().to_ascii_lowercase()[..] {
                b"online" => event = Event::Online,
                b"offline" => {}
                _ => return Err(Malformed::UnknownEvent),
            }
        }
    }
    let [Some(text)] = &ids[..] else { return Err(Malformed::NoId(id_name.into())) };
    Ok((event, id(text)?))
}

fn id(text: &[u8]) -> Result<Bytes, Malformed> {
    // As `echo 42 | redis-cli -x PUBLISH ...` sends it.
    let text = text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n")).unwrap_or(text);
    check_id(text)?;
    if text.trim_ascii() == text { Ok(Bytes::copy_from_slice(text)) } else { Err(Malformed::Padded) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_bare_ids_and_objects() {
        for payload in ["42", "42\r\n", r#"{"ad":42}"#, r#" {"why":[1], "ad":"42", "event":"offline"}"#] {
            assert_eq!(from_payload(payload.as_bytes(), "ad", false), Ok((Event::Offline, "42".into())), "{payload}");
        }
        assert_eq!(from_payload(br#"{"ad":7,"Event":"Online"}"#, "ad", false), Ok((Event::Online, "7".into())));
        assert_eq!(from_payload(b"a b\xff", "ad", false).unwrap().1, b"a b\xff"[..]);
    }

    #[test]
    fn refuses_to_guess() {
        let no_id = || Malformed::NoId("ad".into());
        for (payload, cause) in [
            ("", BadId::Empty.into()),
            (r#"{"ad":"*"}"#, BadId::Wildcard.into()),
            ("7:budget", BadId::Separator.into()),
            (" 7", Malformed::Padded),
            ("[7]", Malformed::NotAnObject),
            (r#"{"ad":7"#, Malformed::NotAnObject),
            (r#"{"id":7}"#, no_id()),
            (r#"{"ad":7.0}"#, no_id()),
            (r#"{"ad":123456789012345678901234567890}"#, no_id()),
            (r#"{"ad":7,"event":"paused"}"#, Malformed::UnknownEvent),
            (r#"{"ad":7,"event":null}"#, Malformed::UnknownEvent),
        ] {
            assert_eq!(from_payload(payload.as_bytes(), "ad", false), Err(cause), "{payload}");
        }
    }
}
