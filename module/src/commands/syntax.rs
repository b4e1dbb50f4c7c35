//! The arguments of Redis 8.8's field-TTL commands, with its error texts and its order of checks.

use std::ffi::CStr;

use crate::hash::Retime;
use crate::host::Error;
use crate::index::{MAX_DEADLINE, Millis};

/// How a command counts time.
#[derive(Clone, Copy)]
pub enum Time {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl Time {
    /// Milliseconds to a unit, and the time of zero.
    fn scale(self, now: Millis) -> (Millis, Millis) {
        match self {
            Self::Seconds => (1000, now),
            Self::Millis => (1, now),
            Self::UnixSeconds => (1000, 0),
            Self::UnixMillis => (1, 0),
        }
    }

    fn parse(self, arg: &[u8], now: Millis, command: &CStr) -> Result<Millis, Error> {
        let count = integer(arg).ok_or_else(not_an_integer)?;
        let count = Millis::try_from(count).map_err(|_| Error::new("ERR invalid expire time, must be >= 0"))?;
        let (unit, zero) = self.scale(now);
        Some(count.saturating_mul(unit).saturating_add(zero))
            .filter(|&deadline| deadline <= MAX_DEADLINE)
            .ok_or_else(|| Error::new(format!("ERR invalid expire time in '{}' command", command.to_string_lossy())))
    }

    pub fn show(self, deadline: Millis, now: Millis) -> i64 {
        let (unit, zero) = self.scale(now);
        deadline.saturating_sub(zero).div_ceil(unit) as i64
    }
}

/// An integer as Redis spells one: no `+`, no spaces, no leading zeros.
pub fn integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        b"0" => return Some(0),
        [b'1'..=b'9', ..] => (1, text),
        [b'-', b'1'..=b'9', ..] => (-1, &text[1..]),
        _ => return None,
    };
    // Nineteen digits hold every i64, and cannot overflow a u64.
    let add = |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0'));
    let magnitude = Some(digits).filter(|digits| digits.len() <= 19)?.iter().try_fold(0, add)?;
    i64::try_from(sign * i128::from(magnitude)).ok()
}

pub fn not_an_integer() -> Error {
    Error::new("ERR value is not an integer or out of range")
}

/// The argument in upper case if it can be a keyword. Like Redis, this reads only as far as a NUL.
#[inline]
pub fn keyword<'a>(arg: &[u8], buffer: &'a mut [u8; 8]) -> &'a [u8] {
    let letters = arg.iter().take_while(|&&byte| byte != 0).map(u8::to_ascii_uppercase);
    let len = buffer.iter_mut().zip(letters).map(|(to, from)| *to = from).count();
    &buffer[..len]
}

fn unknown(arg: &[u8]) -> Error {
    Error::new([b"ERR unknown argument: ", arg].concat())
}

/// Takes a count, and that many runs of `width` arguments, off the front of `rest`.
fn counted<'a, A: AsRef<[u8]>>(rest: &mut &'a [A], width: usize, bad_count: &str) -> Result<&'a [A], Error> {
    let count = rest.split_off_first().and_then(|count| integer(count.as_ref()));
    let count = count.filter(|count| (1..=i32::MAX.into()).contains(count)).ok_or_else(|| Error::new(bad_count))?;
    rest.split_off(..count as usize * width).ok_or_else(|| Error::new("ERR wrong number of arguments"))
}

const FIELDS_TWICE: &str = "ERR FIELDS keyword specified multiple times";
const NO_FIELDS: &str = "ERR missing FIELDS argument";

/// `FIELDS n field ...` and nothing else: HTTL and its kin, HPERSIST and HGETDEL.
pub fn only_fields<A: AsRef<[u8]>>(args: &[A]) -> Result<&[A], Error> {
    let (count, fields) = match args {
        [first, count, fields @ ..] if keyword(first.as_ref(), &mut [0; 8]) == b"FIELDS" => (count, fields),
        _ => return Err(Error::new("ERR Mandatory argument FIELDS is missing or not at the right position")),
    };
    match integer(count.as_ref()) {
        Some(count) if count == fields.len() as i64 => Ok(fields),
        Some(1..) => Err(Error::new("ERR The `numfields` parameter must match the number of arguments")),
        _ => Err(Error::new("ERR Number of fields must be a positive integer")),
    }
}

/// NX, XX, GT or LT. A field without a deadline counts as living forever.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    HasNone,
    HasOne,
    Later,
    Earlier,
}

/// The arguments of HEXPIRE and its kin.
pub struct Expire<'a, A> {
    pub deadline: Millis,
    condition: Option<Condition>,
    pub fields: &'a [A],
}

impl<'a, A: AsRef<[u8]>> Expire<'a, A> {
    pub fn parse(args: &'a [A], time: Time, now: Millis, command: &CStr) -> Result<Self, Error> {
        let (first, mut rest) = args.split_first().ok_or_else(|| Error::arity(command))?;
        let deadline = time.parse(first.as_ref(), now, command)?;
        let (mut fields, mut condition, mut conflict) = (None, None, false);
        while let Some(arg) = rest.split_off_first() {
            let given = match keyword(arg.as_ref(), &mut [0; 8]) {
                b"FIELDS" if fields.is_some() => return Err(Error::new(FIELDS_TWICE)),
                b"FIELDS" if rest.len() < 2 => {
                    return Err(Error::new("ERR FIELDS requires at least numfields and one field argument"));
                }
                b"FIELDS" => {
                    fields = Some(counted(&mut rest, 1, "ERR Parameter `numFields` should be greater than 0")?);
                    continue;
                }
                b"NX" => Condition::HasNone,
                b"XX" => Condition::HasOne,
                b"GT" => Condition::Later,
                b"LT" => Condition::Earlier,
                _ => return Err(unknown(arg.as_ref())),
            };
            conflict |= condition.replace(given).is_some_and(|other| other != given);
        }
        let fields = fields.ok_or_else(|| Error::new(NO_FIELDS))?;
        if conflict {
            return Err(Error::new("ERR Multiple condition flags specified"));
        }
        Ok(Self { deadline, condition, fields })
    }

    pub fn allows(&self, old: Option<Millis>) -> bool {
        self.condition.is_none_or(|condition| match condition {
            Condition::HasNone => old.is_none(),
            Condition::HasOne => old.is_some(),
            Condition::Later => old.is_some_and(|old| self.deadline > old),
            Condition::Earlier => old.is_none_or(|old| self.deadline < old),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Get,
    Set,
}

/// The arguments of HGETEX and HSETEX.
pub struct WithTtl<'a, A> {
    pub retime: Option<Retime>,
    /// FXX is true and FNX false.
    pub must_exist: Option<bool>,
    /// Fields, or for HSETEX fields and values.
    pub list: &'a [A],
}

impl<'a, A: AsRef<[u8]>> WithTtl<'a, A> {
    pub fn parse(mut rest: &'a [A], access: Access, now: Millis, command: &CStr) -> Result<Self, Error> {
        let set = access == Access::Set;
        let (mut list, mut retime, mut must_exist) = (None, None, None);
        while let Some(arg) = rest.split_off_first() {
            let time = match keyword(arg.as_ref(), &mut [0; 8]) {
                b"FIELDS" if list.is_some() => return Err(Error::new(FIELDS_TWICE)),
                b"FIELDS" if rest.is_empty() => return Err(Error::arity(command)),
                b"FIELDS" => {
                    list = Some(counted(&mut rest, if set { 2 } else { 1 }, "ERR invalid number of fields")?);
                    continue;
                }
                word @ (b"FXX" | b"FNX") if set => match must_exist.replace(word == b"FXX") {
                    Some(_) => return Err(Error::new("ERR Only one of FXX or FNX arguments can be specified")),
                    None => continue,
                },
                b"EX" => Some(Time::Seconds),
                b"PX" => Some(Time::Millis),
                b"EXAT" => Some(Time::UnixSeconds),
                b"PXAT" => Some(Time::UnixMillis),
                b"KEEPTTL" if set => None,
                b"PERSIST" if !set => None,
                _ => return Err(unknown(arg.as_ref())),
            };
            if retime.is_some() {
                let last = if set { "KEEPTTL" } else { "PERSIST" };
                return Err(Error::new(format!(
                    "ERR Only one of EX, PX, EXAT, PXAT or {last} arguments can be specified"
                )));
            }
            retime = Some(match time {
                Some(time) => {
                    let count = rest.split_off_first().ok_or_else(|| Error::new("ERR missing expire time"))?;
                    Retime::Set(time.parse(count.as_ref(), now, command)?)
                }
                None if set => Retime::Keep,
                None => Retime::Clear,
            });
        }
        Ok(Self { retime, must_exist, list: list.ok_or_else(|| Error::new(NO_FIELDS))? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_spelled_one_way() {
        for (text, number) in [("0", 0), ("-7", -7), ("-9223372036854775808", i64::MIN)] {
            assert_eq!(integer(text.as_bytes()), Some(number));
        }
        for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0", "9223372036854775808"] {
            assert_eq!(integer(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn a_keyword_ends_at_a_nul_but_not_at_the_buffer() {
        assert_eq!(keyword(b"nx\0tail", &mut [0; 8]), b"NX");
        assert_ne!(keyword(b"keepttls", &mut [0; 8]), b"KEEPTTL");
    }

    #[test]
    fn deadlines_stop_at_the_largest_that_redis_takes() {
        let parse = |time: Time, count: Millis| time.parse(count.to_string().as_bytes(), 1000, c"hexpire").ok();
        assert_eq!(parse(Time::Millis, MAX_DEADLINE - 1000), Some(MAX_DEADLINE));
        assert_eq!(parse(Time::Millis, MAX_DEADLINE - 999), None);
        assert_eq!(parse(Time::UnixSeconds, i64::MAX as Millis), None);
    }

    #[test]
    fn options_may_follow_the_fields() {
        let args = ["fields", "1", "EX", "px", "fnx", "ex", "2"];
        let parsed = WithTtl::parse(&args, Access::Set, 5, c"hsetex").unwrap();
        assert_eq!(
            (parsed.list, parsed.retime, parsed.must_exist),
            (&args[2..4], Some(Retime::Set(2005)), Some(false))
        );
    }
}
