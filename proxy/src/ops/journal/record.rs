//! The entries of an undo file. Each is a RESP array of strings whose first names its kind.

use bytes::{Bytes, BytesMut};

use crate::ops::data::{Deadline, Field};
use crate::resp::{self, Command};

/// Numbers one transaction that was to unlink some keys.
pub type Attempt = u64;

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// A sweep began, on the servers at these addresses.
    Began {
        addresses: Vec<Bytes>,
    },
    /// It ran to its end.
    Finished,
    /// A hash, or one chunk of it.
    Hash {
        attempt: Attempt,
        key: Bytes,
        deadline: Option<Deadline>,
        is_first: bool,
        fields: Vec<Field>,
    },
    /// A key as DUMP gave it.
    Dump {
        attempt: Attempt,
        key: Bytes,
        deadline: Option<Deadline>,
        payload: Bytes,
    },
    /// The attempt's keys are saved in full. Without this record they were never unlinked.
    Unlinking(Attempt),
    /// The attempt's keys were not unlinked after all.
    Kept(Attempt),
    KeyExpiring {
        key: Bytes,
        deadline: Deadline,
    },
    FieldsExpiring {
        key: Bytes,
        deadline: Deadline,
        names: Vec<Bytes>,
    },
    KeyPersisted {
        key: Bytes,
        deadline: Deadline,
    },
    FieldsPersisted {
        key: Bytes,
        fields: Vec<PersistedField>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct PersistedField {
    pub name: Bytes,
    pub deadline: Deadline,
    /// Of the value: a newer one must not inherit the old deadline.
    pub checksum: u32,
}

const NONE: Deadline = -1;

impl Record {
    pub(super) fn encode(&self, out: &mut BytesMut) {
        let saved = |kind, attempt: &Attempt, key: &Bytes, deadline: &Option<Deadline>| {
            Command::new(kind).arg(attempt).arg(key).arg(deadline.unwrap_or(NONE))
        };
        let array = match self {
            Self::Began { addresses } => Command::new("began").args(addresses),
            Self::Finished => Command::new("finished"),
            Self::Hash { attempt, key, deadline, is_first, fields } => {
                fields.iter().fold(saved("hash", attempt, key, deadline).arg(u8::from(*is_first)), |array, field| {
                    array.arg(&field.name).arg(&field.value).arg(field.deadline.unwrap_or(NONE))
                })
            }
            Self::Dump { attempt, key, deadline, payload } => saved("dump", attempt, key, deadline).arg(payload),
            Self::Unlinking(attempt) => Command::new("unlinking").arg(attempt),
            Self::Kept(attempt) => Command::new("kept").arg(attempt),
            Self::KeyExpiring { key, deadline } => Command::new("key-expiring").arg(key).arg(deadline),
            Self::FieldsExpiring { key, deadline, names } => {
                Command::new("fields-expiring").arg(key).arg(deadline).args(names)
            }
            Self::KeyPersisted { key, deadline } => Command::new("key-persisted").arg(key).arg(deadline),
            Self::FieldsPersisted { key, fields } => {
                fields.iter().fold(Command::new("fields-persisted").arg(key), |array, field| {
                    array.arg(&field.name).arg(field.deadline).arg(field.checksum)
                })
            }
        };
        array.encode(out);
    }

    /// `frame` is a part of `block`, whose memory the record shares.
    pub(super) fn decode(block: &Bytes, frame: &[u8]) -> Option<Self> {
        let items: Vec<_> = resp::elements(frame).map(resp::payload).collect::<Option<_>>()?;
        let bytes = |item: &&[u8]| block.slice_ref(item);
        let optional = |item| number(item).map(|deadline| (deadline != NONE).then_some(deadline));
        Some(match &items[..] {
            [b"began", addresses @ ..] => Self::Began { addresses: addresses.iter().map(bytes).collect() },
            [b"finished"] => Self::Finished,
            [b"hash", attempt, key, deadline, is_first, fields @ ..] => Self::Hash {
                attempt: number(attempt)?,
                key: bytes(key),
                deadline: optional(deadline)?,
                is_first: is_first == b"1",
                fields: triples(fields, |[name, value, deadline]| {
                    Some(Field { name: bytes(name), value: bytes(value), deadline: optional(deadline)? })
                })?,
            },
            [b"dump", attempt, key, deadline, payload] => Self::Dump {
                attempt: number(attempt)?,
                key: bytes(key),
                deadline: optional(deadline)?,
                payload: bytes(payload),
            },
            [b"unlinking", attempt] => Self::Unlinking(number(attempt)?),
            [b"kept", attempt] => Self::Kept(number(attempt)?),
            [b"key-expiring", key, deadline] => Self::KeyExpiring { key: bytes(key), deadline: number(deadline)? },
            [b"fields-expiring", key, deadline, names @ ..] => Self::FieldsExpiring {
                key: bytes(key),
                deadline: number(deadline)?,
                names: names.iter().map(bytes).collect(),
            },
            [b"key-persisted", key, deadline] => Self::KeyPersisted { key: bytes(key), deadline: number(deadline)? },
            [b"fields-persisted", key, fields @ ..] => Self::FieldsPersisted {
                key: bytes(key),
                fields: triples(fields, |[name, deadline, checksum]| {
                    Some(PersistedField { name: bytes(name), deadline: number(deadline)?, checksum: number(checksum)? })
                })?,
            },
            _ => return None,
        })
    }
}

fn number<T: std::str::FromStr>(item: &[u8]) -> Option<T> {
    str::from_utf8(item).ok()?.parse().ok()
}

fn triples<'a, I, T>(items: &'a [I], read: impl FnMut(&'a [I; 3]) -> Option<T>) -> Option<Vec<T>> {
    let (triples, []) = items.as_chunks() else { return None };
    triples.iter().map(read).collect()
}
